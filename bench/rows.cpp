#include "bench/rows.h"

#include <numeric>

#include "base/random.h"
#include "runtime/ops/builder.h"
#include "runtime/ops/registry.h"

namespace milrun::bench {
namespace {

using Arguments = std::vector<RowArgument>;

Tensor uniform(const Shape& shape, uint64_t seed = 1, double low = -3, double high = 3) {
  Random random(seed);
  Tensor tensor(kFp32, shape);
  for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(random.uniform(low, high));
  return tensor;
}

Tensor weight(const Shape& shape, uint64_t seed = 2) { return uniform(shape, seed, -0.1, 0.1); }
Tensor positive(const Shape& shape, uint64_t seed = 1) { return uniform(shape, seed, 0.1, 4); }
Tensor integers(const std::vector<double>& values) { return Tensor::of(kInt32, {std::ssize(values)}, values); }

// Distinct positions below `limit`, in random order.
Tensor positions(const Shape& shape, int64_t limit) {
  std::vector<double> all(limit);
  std::iota(all.begin(), all.end(), 0);
  Random random(3);
  for (int64_t i = 0; i < shape.count(); ++i) std::swap(all[i], all[random.integer(i, limit - 1)]);
  all.resize(shape.count());
  return Tensor::of(kInt32, shape, all);
}

// With as many elements as the matrix, but for the ragged size.
Shape image(int64_t side) {
  if (side == 1024) return {1, 64, 128, 128};
  return side == 64 ? Shape{1, 16, 16, 16} : Shape{2, 19, 13, 11};
}

Row unary(const char* op, Tensor (*values)(const Shape&, uint64_t) = nullptr) {
  return {"elementwise", op, op,
          [=](int64_t n) { return Arguments{{"x", values != nullptr ? values({n, n}, 1) : uniform({n, n})}}; }};
}

Row binary(const char* name, const char* op, Shape (*y_shape)(int64_t) = nullptr) {
  return {"elementwise", name, op, [=](int64_t n) {
            return Arguments{{"x", uniform({n, n})}, {"y", positive(y_shape != nullptr ? y_shape(n) : Shape{n, n}, 2)}};
          }};
}

Row reduction(const char* name, const char* op, int axis) {
  return {"reduction", name, op, [=](int64_t n) {
            return Arguments{{"x", uniform({n, n})}, {"axes", integers({static_cast<double>(axis)})}};
          }};
}

// Of half of the rows, or of one element in sixteen.
Row scatter(const char* name, const char* mode, bool by_rows) {
  return {"movement", name, "scatter_nd", [=](int64_t n) {
            const int64_t count = by_rows ? n / 2 : n * n / 16;
            return Arguments{{"data", uniform(by_rows ? Shape{n, n} : Shape{n * n})},
                             {"indices", positions({count, 1}, by_rows ? n : n * n)},
                             {"updates", uniform(by_rows ? Shape{count, n} : Shape{count}, 2)},
                             {"mode", mode}};
          }};
}

// `groups` is 0 for one group per channel.
Row conv(const char* name, int64_t kernel, double stride, int groups) {
  return {"conv",
          name,
          "conv",
          [=](int64_t n) {
            const int64_t channels = image(n)[1];
            const int64_t inputs = groups == 0 ? 1 : channels / groups;
            const int64_t margin = kernel / 2;
            return Arguments{{"x", uniform(image(n))},
                             {"weight", weight({channels, inputs, kernel, kernel})},
                             {"bias", weight({channels})},
                             {"strides", integers({stride, stride})},
                             {"pad_type", "custom"},
                             {"pad", Tensor::full(kInt32, {4}, static_cast<double>(margin))},
                             {"groups", static_cast<int>(channels / inputs)}};
          },
          {"weight"}};
}

Row pool(const char* op) {
  return {"pool", op, op, [](int64_t n) {
            return Arguments{{"x", uniform(image(n))},
                             {"kernel_sizes", integers({3, 3})},
                             {"strides", integers({2, 2})},
                             {"pad_type", "valid"}};
          }};
}

std::vector<Row> movement_rows() {
  return {
      {"movement",
       "linspace",
       "linspace",
       [](int64_t n) { return Arguments{{"start", -1.5}, {"end", 997.0}, {"steps", static_cast<int>(n * n)}}; },
       {"start", "end", "steps"}},
      {"movement",
       "range_1d",
       "range_1d",
       [](int64_t n) { return Arguments{{"start", 0.0}, {"end", 0.5 * static_cast<double>(n * n)}, {"step", 0.5}}; },
       {"start", "end", "step"}},
      {"movement", "split", "split",
       [](int64_t n) { return Arguments{{"x", uniform({n / 4 * 4, n / 4 * 4})}, {"num_splits", 4}, {"axis", 1}}; }},
      {"movement", "concat", "concat",
       [](int64_t n) {
         return Arguments{{"values", uniform({n, n / 2})}, {"values", uniform({n, n / 2}, 2)}, {"axis", 1}};
       }},
      scatter("scatter_nd", "update", true),
      scatter("scatter_nd_by_adding", "add", true),
      scatter("scatter_nd_of_elements", "update", false),
      {"movement", "gather", "gather",
       [](int64_t n) { return Arguments{{"x", uniform({2 * n, n})}, {"indices", positions({n}, 2 * n)}}; }},
      {"movement",
       "gather_of_fp16",
       "gather",
       [](int64_t n) { return Arguments{{"x", uniform({2 * n, n}).as(kFp16)}, {"indices", positions({n}, 2 * n)}}; },
       {"x"}},
      {"movement", "transpose", "transpose",
       [](int64_t n) { return Arguments{{"x", uniform({n, n})}, {"perm", integers({1, 0})}}; }},
      {"movement",
       "pad",
       "pad",
       [](int64_t n) {
         return Arguments{{"x", uniform(image(n))}, {"pad", integers({1, 1, 1, 1})}, {"mode", "reflect"}};
       },
       {"pad"}},
  };
}

std::vector<Row> arithmetic_rows() {
  return {
      binary("add", "add"),
      binary("mul_by_row", "mul", [](int64_t n) { return Shape{n}; }),
      binary("real_div_by_column", "real_div", [](int64_t n) { return Shape{n, 1}; }),
      binary("maximum", "maximum"),
      binary("less", "less"),
      {"elementwise", "select", "select",
       [](int64_t n) {
         return Arguments{{"cond", uniform({n, n}, 3, 0, 2).as(kInt32).as(kBool)},
                          {"a", uniform({n, n})},
                          {"b", uniform({n, n}, 2)}};
       }},
      {"elementwise", "cast", "cast", [](int64_t n) { return Arguments{{"x", uniform({n, n})}, {"dtype", "fp16"}}; }},
      unary("relu"),
      unary("exp"),
      unary("log", positive),
      unary("rsqrt", positive),
      unary("sin"),
      unary("erf"),
      unary("tanh"),
      unary("sigmoid"),
      unary("silu"),
      unary("softplus"),
      unary("gelu"),
      {"softmax", "softmax", "softmax", [](int64_t n) { return Arguments{{"x", uniform({n, n})}}; }},
      {"norm", "layer_norm", "layer_norm",
       [](int64_t n) {
         return Arguments{
             {"x", uniform({n, n})}, {"axes", integers({1})}, {"gamma", positive({n})}, {"beta", weight({n})}};
       }},
      {"norm", "instance_norm", "instance_norm", [](int64_t n) { return Arguments{{"x", uniform(image(n))}}; }},
      {"norm", "batch_norm", "batch_norm",
       [](int64_t n) {
         const Shape channels{image(n)[1]};
         return Arguments{{"x", uniform(image(n))}, {"mean", weight(channels)}, {"variance", positive(channels)}};
       }},
      reduction("reduce_sum", "reduce_sum", 1),
      reduction("reduce_mean_of_columns", "reduce_mean", 0),
      reduction("reduce_max", "reduce_max", 1),
      reduction("reduce_l2_norm", "reduce_l2_norm", 1),
      pool("max_pool"),
      pool("avg_pool"),
      {"resize", "upsample_bilinear", "upsample_bilinear",
       [](int64_t n) {
         const Shape x = image(n);
         return Arguments{{"x", uniform(x.with(1, x[1] / 4))}, {"scale_factor_height", 2}, {"scale_factor_width", 2}};
       }},
  };
}

std::vector<Row> product_rows() {
  return {
      {"matmul", "matmul", "matmul",
       [](int64_t n) { return Arguments{{"x", uniform({n, n})}, {"y", weight({n, n})}}; }},
      {"matmul", "matmul_of_batches", "matmul",
       [](int64_t n) {
         return Arguments{{"x", uniform({8, n / 4, 64})}, {"y", weight({8, n / 4, 64})}, {"transpose_y", true}};
       }},
      {"matmul", "linear", "linear",
       [](int64_t n) {
         return Arguments{{"x", uniform({n / 8, n})}, {"weight", weight({n, n})}, {"bias", weight({n})}};
       }},
      {"matmul", "linear_of_vector", "linear",
       [](int64_t n) { return Arguments{{"x", uniform({1, n})}, {"weight", weight({n, n})}}; }},
      {"matmul", "linear_of_fp16_vector", "linear",
       [](int64_t n) { return Arguments{{"x", uniform({1, n}).as(kFp16)}, {"weight", weight({n, n}).as(kFp16)}}; }},
      {"matmul", "attention", "scaled_dot_product_attention",
       [](int64_t n) {
         const Shape shape{1, 8, n / 4, 64};
         return Arguments{{"query", uniform(shape)}, {"key", weight(shape)}, {"value", uniform(shape, 3)}};
       }},
      {"matmul", "attention_of_one_query", "scaled_dot_product_attention",
       [](int64_t n) {
         const Shape cache{1, 8, n, n % 64 == 0 ? 64 : n};
         return Arguments{{"query", uniform(cache.with(2, 1))}, {"key", weight(cache)}, {"value", uniform(cache, 3)}};
       }},
      {"matmul", "einsum", "einsum",
       [](int64_t n) {
         return Arguments{{"values", uniform({1, n / 4, 8, 64})},
                          {"values", weight({1, 64, 8, n / 4})},
                          {"equation", "nchw,nwhu->nchu"}};
       }},
      conv("conv_3x3", 3, 1, 1),
      conv("conv_3x3_by_stride_2", 3, 2, 1),
      conv("conv_1x1", 1, 1, 1),
      conv("conv_depthwise", 3, 1, 0),
      {"conv", "conv_transpose", "conv_transpose",
       [](int64_t n) {
         const int64_t channels = image(n)[1];
         return Arguments{{"x", uniform(image(n))},
                          {"weight", weight({channels, channels / 4, 2, 2})},
                          {"strides", integers({2, 2})}};
       }},
  };
}

int64_t multiply_adds(const std::string& op, const Arguments& arguments, const Shape& result) {
  const Shape& x = arguments[0].value.shape();
  const Shape& y = arguments[1 % arguments.size()].value.shape();
  if (op == "matmul" || op == "linear" || op == "einsum") return result.count() * x[-1];
  if (op == "scaled_dot_product_attention") return 2 * result.count() * y[-2];
  if (op == "conv") return result.count() * y.count(1, y.rank());
  return op == "conv_transpose" ? x.count() * y.count(1, y.rank()) : 0;
}

}  // namespace

RowCall Row::call(Size size) const {
  RowCall made{.arguments = arguments(static_cast<int64_t>(size))};
  Builder builder;
  std::vector<Argument> values;
  for (const auto& [parameter, value] : made.arguments) {
    if (find_op(op)->find_parameter(parameter, kIos18)->wants_constant ||
        std::ranges::count(constants, parameter) > 0) {
      values.push_back({parameter, builder.constant(value)});
    } else {
      made.inputs.push_back({parameter + std::to_string(values.size()), value});
      values.push_back({parameter, builder.input(made.inputs.back().name, value.dtype(), value.shape())});
    }
  }
  const std::vector<ValueId> results = builder.multi_op(op, std::move(values));
  made.multiply_adds = multiply_adds(op, made.arguments, builder.function()[results[0]].type.shape.value());
  made.program = std::make_shared<const Program>(std::move(builder).finish(results));
  return made;
}

const std::vector<Row>& rows() {
  static const std::vector<Row> all = [] {
    std::vector<Row> joined;
    for (const auto& part : {movement_rows(), arithmetic_rows(), product_rows()}) {
      joined.insert(joined.end(), part.begin(), part.end());
    }
    return joined;
  }();
  return all;
}

}  // namespace milrun::bench
