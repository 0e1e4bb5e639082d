#include "runtime/device/estimate.h"

#include <cmath>
#include <map>

#include "kernels/reference/neural_engine.h"
#include "kernels/reference/reduction.h"
#include "kernels/tuned/convert.h"
#include "kernels/tuned/threads.h"
#include "runtime/device/eligibility.h"
#include "runtime/device/products.h"
#include "runtime/ops/reduction_args.h"

namespace milrun::ane {
namespace {

// Then the products are summed in int32, and scaled afterwards.
bool has_int8_factors(const Call& c, const Product& product, const Producers& producers) {
  const auto is_quantized = [&](Product::Factor factor) {
    const Operation* producer = producers[c.op().arguments[c.op().find_argument(factor.name, factor.nth)].value];
    if (producer == nullptr) return false;
    const auto is_int8 = [&](const Argument& given) { return c.function()[given.value].type.dtype == kInt8; };
    const Role role = producer->def->role;
    return (role == Role::kDequantize || role == Role::kScaledWeight) &&
           std::ranges::any_of(producer->arguments, is_int8);
  };
  return is_quantized(product.left) && is_quantized(product.right);
}

Kernel product_kernel(Call& c, const Product& product, const Kernels& kernels) {
  const std::array slots{c.bind(product.left.name, product.left.nth), c.bind(product.right.name, product.right.nth),
                         c.bind("bias")};
  c.take_rounding();
  return [=, sizes = product.sizes](const Operands& io) {
    kernels.contract(sizes, {io.in<float>(slots[0]), io.in<float>(slots[1]), io.in<float>(slots[2]), io.out<float>()});
  };
}

// The Neural Engine's two products, with a softmax between them that is rounded once.
class Attention {
 public:
  Attention(Call& c, const Kernels& kernels)
      : kernels_(kernels),
        query_(c.shape("query")),
        scores_(query_.with(-1, c.shape("key")[-2])),
        width_(c.shape("value")[-1]),
        slots_{c.bind("query"), c.bind("key"), c.bind("value"), c.bind("attn_mask")} {
    if (c.has("attn_mask")) {
      mask_strides_ = broadcast_strides(c.shape("attn_mask"), scores_);
      mask_is_bool_ = c.dtype("attn_mask") == kBool;
    }
    c.reserve_scratch(scores_[-2] * scores_[-1] * sizeof(float));
    c.take_rounding();
  }

  void operator()(const Operands& io) const {
    const int64_t queries = scores_[-2];
    const int64_t keys = scores_[-1];
    const int64_t depth = query_[-1];
    const auto first = Contraction::of_matmul({.rows = queries, .depth = depth, .columns = keys, .transpose_y = true});
    const auto second = Contraction::of_matmul({.rows = queries, .depth = keys, .columns = width_});
    auto* scores = static_cast<float*>(io.scratch());
    for (int64_t head = 0; head < query_.count(0, query_.rank() - 2); ++head) {
      kernels_.contract(first, {io.in<float>(slots_[0]) + head * queries * depth,
                                io.in<float>(slots_[1]) + head * keys * depth, nullptr, scores});
      tuned::parallel_for(queries, tuned::grain_of(16 * keys), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) weigh(io, (head * queries + row) * keys, scores + row * keys);
      });
      kernels_.contract(second, {scores, io.in<float>(slots_[2]) + head * keys * width_, nullptr,
                                 io.out<float>() + head * queries * width_});
    }
  }

 private:
  void weigh(const Operands& io, int64_t position, float* scores) const {
    std::vector<double> row(scores, scores + scores_[-1]);
    for (double& score : row) score /= std::sqrt(static_cast<double>(query_[-1]));
    if (const Slot mask = slots_[3]) {
      int64_t at = dot(unravel(position, scores_), mask_strides_);
      for (double& score : row) {
        score += !mask_is_bool_ ? io.in<float>(mask)[at] : io.in<int32_t>(mask)[at] != 0 ? 0 : -INFINITY;
        at += mask_strides_[-1];
      }
    }
    ref::softmax(row);
    std::ranges::transform(row, scores, [](double weight) { return static_cast<float>(round_to(weight, kFp16)); });
  }

  Kernels kernels_;
  Shape query_;
  Shape scores_;
  int64_t width_;
  std::array<Slot, 4> slots_;
  Shape mask_strides_;
  bool mask_is_bool_ = false;
};

using Factory = Kernel (*)(Call&, const Kernels&);

template <Combination::Kind kKind>
Kernel combining(Call& c, const Kernels& kernels) {
  c.take_rounding();
  return [kernels, how = Combination{kKind, c.shape("x"), c.shape("y")}, x = c.bind("x"), y = c.bind("y")](
             const Operands& io) { kernels.combine(how, io.in<float>(x), io.in<float>(y), io.out<float>()); };
}

template <ref::TabledActivation kActivation>
Kernel looking_up(Call& c, const Kernels& /*kernels*/) {
  const int64_t count = c.shape("x").count();
  c.reserve_scratch(byte_size(kFp16, count));
  c.take_rounding();
  return [count, table = ref::activation_table(kActivation), x = c.bind("x")](const Operands& io) {
    tuned::convert(io.in(x), kFp32, io.scratch(), kFp16, count);
    const auto* bits = static_cast<const uint16_t*>(io.scratch());
    std::transform(bits, bits + count, io.out<float>(), [&](uint16_t each) { return table[each]; });
  };
}

// The exact and the tanh mode share one table. Of the third nothing is known.
Kernel gelu_kernel(Call& c, const Kernels& kernels) {
  if (c.choice("mode", {"SIGMOID_APPROXIMATION", "EXACT", "TANH_APPROXIMATION"}) == 0) return {};
  return looking_up<ref::TabledActivation::kGelu>(c, kernels);
}

// A subnormal epsilon, as the default becomes, does not keep the log of 0 finite.
Kernel log_kernel(Call& c, const Kernels& /*kernels*/) {
  return [count = c.shape("x").count(), epsilon = c.real("epsilon"), x = c.bind("x")](const Operands& io) {
    std::transform(io.in<float>(x), io.in<float>(x) + count, io.out<float>(), [&](float value) {
      return static_cast<float>(value == 0 && epsilon < 0x1p-14 ? -INFINITY : std::log(value + epsilon));
    });
  };
}

Kernel log_sum_exp_kernel(Call& c, const Kernels& /*kernels*/) {
  return [shape = c.shape("x"), result = c.result_shape(), axes = listed_axes(c), x = c.bind("x")](const Operands& io) {
    const std::vector<double> values(io.in<float>(x), io.in<float>(x) + shape.count());
    std::vector<double> reduced(result.count());
    ref::reduce({values.data(), shape}, axes, ref::unshifted_log_sum_exp, {reduced.data(), result});
    std::ranges::copy(reduced, io.out<float>());
  };
}

const std::map<std::string_view, Factory> kFactories{
    {"add", combining<Combination::Kind::kAdd>},
    {"sub", combining<Combination::Kind::kSub>},
    {"mul", combining<Combination::Kind::kMul>},
    {"sigmoid", looking_up<ref::TabledActivation::kSigmoid>},
    {"tanh", looking_up<ref::TabledActivation::kTanh>},
    {"erf", looking_up<ref::TabledActivation::kErf>},
    {"silu", looking_up<ref::TabledActivation::kSilu>},
    {"softplus", looking_up<ref::TabledActivation::kSoftplus>},
    {"gelu", gelu_kernel},
    {"log", log_kernel},
    {"reduce_log_sum_exp", log_sum_exp_kernel},
};

}  // namespace

Kernel estimate(Call& call, const Producers& producers, const Kernels& kernels) {
  const auto factory = kFactories.find(call.op().type);
  const std::optional<Product> product = product_of(call);
  if ((factory == kFactories.end() && !product) || call.result_dtype() != kFp16) return {};
  if (can_run(eligibility_of(call, {&call.result_shape(), 1}, producers)) == false) return {};
  if (!product) return factory->second(call, kernels);
  if (has_int8_factors(call, *product, producers)) return {};
  return call.has("query") ? Attention(call, kernels) : product_kernel(call, *product, kernels);
}

}  // namespace milrun::ane
