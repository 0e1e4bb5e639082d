#include "bench/libtorch_work.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <map>

namespace milrun::bench {
namespace {

// The row's arguments, in its order. Indices are int64.
using Given = const std::vector<at::Tensor>&;
using Results = c10::SmallVector<at::Tensor, 4>;
using Work = Results (*)(Given);

template <int kStride, bool kDepthwise = false>
Results conv(Given a) {
  return {at::conv2d(a[0], a[1], a[2], {kStride, kStride}, {a[1].size(2) / 2, a[1].size(3) / 2}, {1, 1},
                     kDepthwise ? a[0].size(1) : 1)};
}

template <bool kAdds>
Results index_put(Given a) {
  return {at::index_put(a[0], {a[1]}, a[2], kAdds)};
}

Results copied_pieces(Given a) {
  Results pieces;
  for (const at::Tensor& view : at::tensor_split(a[0], 4, 1)) pieces.push_back(view.contiguous());
  return pieces;
}

const std::map<std::string, Work>& work_by_row() {
  static const std::map<std::string, Work> all{
      {"linspace", [](Given a) -> Results { return {at::linspace(-1.5, 997.0, *a[2].data_ptr<int64_t>())}; }},
      {"range_1d", [](Given a) -> Results { return {at::arange(0.0, *a[1].data_ptr<float>(), 0.5)}; }},
      {"split", copied_pieces},
      {"concat", [](Given a) -> Results { return {at::cat({a[0], a[1]}, 1)}; }},
      {"scatter_nd", index_put<false>},
      {"scatter_nd_by_adding", index_put<true>},
      {"scatter_nd_of_elements", index_put<false>},
      {"gather", [](Given a) -> Results { return {at::index_select(a[0], 0, a[1])}; }},
      {"gather_of_fp16", [](Given a) -> Results { return {at::index_select(a[0], 0, a[1]).to(at::kFloat)}; }},
      {"transpose", [](Given a) -> Results { return {a[0].t().contiguous()}; }},
      {"pad", [](Given a) -> Results { return {at::reflection_pad2d(a[0], {1, 1, 1, 1})}; }},
      {"add", [](Given a) -> Results { return {a[0] + a[1]}; }},
      {"mul_by_row", [](Given a) -> Results { return {a[0] * a[1]}; }},
      {"real_div_by_column", [](Given a) -> Results { return {a[0] / a[1]}; }},
      {"maximum", [](Given a) -> Results { return {at::maximum(a[0], a[1])}; }},
      {"less", [](Given a) -> Results { return {a[0] < a[1]}; }},
      {"select", [](Given a) -> Results { return {at::where(a[0], a[1], a[2])}; }},
      {"cast", [](Given a) -> Results { return {a[0].to(at::kHalf)}; }},
      {"relu", [](Given a) -> Results { return {at::relu(a[0])}; }},
      {"exp", [](Given a) -> Results { return {at::exp(a[0])}; }},
      {"log", [](Given a) -> Results { return {at::log(a[0])}; }},
      {"rsqrt", [](Given a) -> Results { return {at::rsqrt(a[0])}; }},
      {"sin", [](Given a) -> Results { return {at::sin(a[0])}; }},
      {"erf", [](Given a) -> Results { return {at::erf(a[0])}; }},
      {"tanh", [](Given a) -> Results { return {at::tanh(a[0])}; }},
      {"sigmoid", [](Given a) -> Results { return {at::sigmoid(a[0])}; }},
      {"silu", [](Given a) -> Results { return {at::silu(a[0])}; }},
      {"softplus", [](Given a) -> Results { return {at::softplus(a[0])}; }},
      {"gelu", [](Given a) -> Results { return {at::gelu(a[0])}; }},
      {"softmax", [](Given a) -> Results { return {at::softmax(a[0], -1)}; }},
      {"layer_norm", [](Given a) -> Results { return {at::layer_norm(a[0], {a[0].size(1)}, a[2], a[3])}; }},
      {"instance_norm",
       [](Given a) -> Results { return {at::instance_norm(a[0], {}, {}, {}, {}, true, 0.1, 1e-5, false)}; }},
      {"batch_norm",
       [](Given a) -> Results { return {at::batch_norm(a[0], {}, {}, a[1], a[2], false, 0.1, 1e-5, false)}; }},
      {"reduce_sum", [](Given a) -> Results { return {a[0].sum(1)}; }},
      {"reduce_mean_of_columns", [](Given a) -> Results { return {a[0].mean(0)}; }},
      {"reduce_max", [](Given a) -> Results { return {a[0].amax(1)}; }},
      {"reduce_l2_norm", [](Given a) -> Results { return {at::linalg_vector_norm(a[0], 2, 1)}; }},
      {"max_pool", [](Given a) -> Results { return {at::max_pool2d(a[0], {3, 3}, {2, 2})}; }},
      {"avg_pool", [](Given a) -> Results { return {at::avg_pool2d(a[0], {3, 3}, {2, 2})}; }},
      {"upsample_bilinear",
       [](Given a) -> Results { return {at::upsample_bilinear2d(a[0], {2 * a[0].size(2), 2 * a[0].size(3)}, true)}; }},
      {"matmul", [](Given a) -> Results { return {at::matmul(a[0], a[1])}; }},
      {"matmul_of_batches", [](Given a) -> Results { return {at::bmm(a[0], a[1].mT())}; }},
      {"linear", [](Given a) -> Results { return {at::linear(a[0], a[1], a[2])}; }},
      {"linear_of_vector", [](Given a) -> Results { return {at::linear(a[0], a[1])}; }},
      {"linear_of_fp16_vector", [](Given a) -> Results { return {at::linear(a[0], a[1])}; }},
      {"attention", [](Given a) -> Results { return {at::scaled_dot_product_attention(a[0], a[1], a[2])}; }},
      {"attention_of_one_query",
       [](Given a) -> Results { return {at::scaled_dot_product_attention(a[0], a[1], a[2])}; }},
      {"einsum", [](Given a) -> Results { return {at::einsum("nchw,nwhu->nchu", {a[0], a[1]})}; }},
      {"conv_3x3", conv<1>},
      {"conv_3x3_by_stride_2", conv<2>},
      {"conv_1x1", conv<1>},
      {"conv_depthwise", conv<1, true>},
      {"conv_transpose", [](Given a) -> Results { return {at::conv_transpose2d(a[0], a[1], {}, {2, 2})}; }},
  };
  return all;
}

at::Tensor to_libtorch(const RowArgument& argument) {
  const Tensor& value = argument.value;
  if (value.dtype() == kString) return {};
  const std::map<DType, at::ScalarType> types{
      {kBool, at::kBool}, {kFp16, at::kHalf}, {kFp32, at::kFloat}, {kInt32, at::kLong}};
  Tensor wide = value.as(kFp64);
  const at::Tensor tensor =
      at::from_blob(wide.mutable_data(), {value.shape().begin(), value.shape().end()}, at::kDouble)
          .to(types.at(value.dtype()));
  return argument.name == "indices" ? tensor.flatten() : tensor;
}

Tensor from_libtorch(const at::Tensor& tensor) {
  const at::Tensor wide = tensor.to(at::kDouble).contiguous();
  const double* values = wide.data_ptr<double>();
  return Tensor::of(kFp64, Shape(std::span(wide.sizes().data(), wide.dim())), {values, values + wide.numel()});
}

void set_up_libtorch() {
  static const c10::InferenceMode no_autograd;
  at::set_num_threads(1);
}

}  // namespace

LibtorchWork libtorch_work(const Row& row, const RowCall& call) {
  set_up_libtorch();
  std::vector<at::Tensor> given;
  std::ranges::transform(call.arguments, std::back_inserter(given), to_libtorch);
  const Work work = work_by_row().at(row.name);
  return {[=] { work(given); },
          [=] {
            std::vector<Tensor> results;
            std::ranges::transform(work(given), std::back_inserter(results), from_libtorch);
            return results;
          }};
}

std::function<void()> libtorch_additions(int count, int64_t elements) {
  set_up_libtorch();
  return [count, x = at::ones({elements})] {
    at::Tensor sum = x;
    for (int i = 0; i < count; ++i) sum = sum + x;
  };
}

}  // namespace milrun::bench
