#include "golden/sources/torch/tensors.h"

#include <ATen/ops/from_blob.h>

#include "base/error.h"

namespace milrun::golden {
namespace {

constexpr std::pair<DType, at::ScalarType> kSameDTypes[] = {
    {kBool, at::kBool},   {kFp16, at::kHalf}, {kFp32, at::kFloat}, {kFp64, at::kDouble}, {kInt8, at::kChar},
    {kInt16, at::kShort}, {kInt32, at::kInt}, {kInt64, at::kLong}, {kUint8, at::kByte},
};

}  // namespace

at::Tensor to_torch(const Tensor& tensor) {
  for (const auto& [ours, theirs] : kSameDTypes) {
    if (ours != tensor.dtype()) continue;
    const at::IntArrayRef sizes(tensor.shape().begin(), tensor.shape().end());
    return at::from_blob(const_cast<void*>(tensor.data()), sizes, [keep = tensor.storage()](void*) {}, theirs);
  }
  return to_torch(tensor.as(bit_width(tensor.dtype()) < 32 ? kInt32 : kInt64));
}

Tensor from_torch(const at::Tensor& tensor) {
  require(!tensor.is_complex(), "the source gives complex numbers, which Core ML cannot return");
  if (tensor.is_quantized()) return from_torch(tensor.dequantize());
  for (const auto& [ours, theirs] : kSameDTypes) {
    if (theirs != tensor.scalar_type()) continue;
    const Shape shape(std::span(tensor.sizes().data(), tensor.sizes().size()));
    if (tensor.numel() == 0) return {ours, shape};
    const auto owner = std::make_shared<const at::Tensor>(tensor.resolve_neg().contiguous());
    return {ours, shape, std::shared_ptr<const void>(owner, owner->const_data_ptr())};
  }
  return from_torch(tensor.to(tensor.is_floating_point() ? at::kFloat : at::kLong));
}

}  // namespace milrun::golden
