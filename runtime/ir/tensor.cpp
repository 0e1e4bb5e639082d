#include "runtime/ir/tensor.h"

#include <cstring>

#include "base/error.h"
#include "kernels/reference/convert.h"
#include "kernels/tuned/convert.h"

namespace milrun {

Tensor::Tensor(DType dtype, const Shape& shape)
    : Tensor(dtype, shape, allocate_bytes(byte_size(dtype, shape.checked_count()))) {
  require(dtype != kString, "a tensor of strings cannot be computed");
}

Tensor Tensor::full(DType dtype, const Shape& shape, double value) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.mutable_data(), 0, tensor.size_bytes());
  if (value != 0) {
    for (int64_t i = 0, count = tensor.count(); i < count; ++i) tensor.set(i, value);
  }
  return tensor;
}

Tensor Tensor::of(DType dtype, const Shape& shape, const std::vector<double>& values) {
  require(std::ssize(values) == shape.checked_count(), values.size(), " values do not fill shape ", shape);
  Tensor tensor(dtype, shape);
  tuned::convert(values.data(), kFp64, tensor.mutable_data(), dtype, tensor.count());
  return tensor;
}

Tensor Tensor::of_strings(const Shape& shape, std::vector<std::string> values) {
  require(std::ssize(values) == shape.checked_count(), values.size(), " strings do not fill shape ", shape);
  return {kString, shape, std::make_shared<const std::vector<std::string>>(std::move(values))};
}

std::span<const std::string> Tensor::strings() const {
  require(dtype_ == kString, "expected strings, found ", dtype_);
  return *static_cast<const std::vector<std::string>*>(data());
}

double Tensor::at(int64_t flat) const { return ref::load(data(), dtype_, flat); }

void Tensor::set(int64_t flat, double value) { ref::store(mutable_data(), dtype_, flat, value); }

std::vector<double> Tensor::to_vector() const {
  std::vector<double> values(count());
  tuned::convert(data(), dtype_, values.data(), kFp64, count());
  return values;
}

Tensor Tensor::as(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  tuned::convert(data(), dtype_, result.mutable_data(), dtype, count());
  return result;
}

Tensor Tensor::rounded_to(DType dtype) const { return as(dtype).as(dtype_); }

Tensor Tensor::clone() const {
  if (dtype_ == kString) return *this;
  Tensor copy(dtype_, shape_);
  std::memcpy(copy.mutable_data(), data(), size_bytes());
  return copy;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == kString) return std::ranges::equal(a.strings(), b.strings());
  return std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

// The bits of `position + 1`, from the lowest up to its leading 1, spell the path from the root to an element.
struct TensorSequence::Node {
  Tensor value;
  std::shared_ptr<const Node> children[2];
};

const Tensor& TensorSequence::operator[](size_t position) const {
  static const Tensor kUnwritten;
  const Node* node = root_.get();
  for (size_t path = position + 1; node != nullptr && path > 1; path /= 2) node = node->children[path % 2].get();
  return node != nullptr ? node->value : kUnwritten;
}

void TensorSequence::set(size_t position, Tensor value) {
  const auto make_own = [](std::shared_ptr<const Node>& link) {
    const auto copy = link ? std::make_shared<Node>(*link) : std::make_shared<Node>();
    link = copy;
    return copy.get();
  };
  Node* node = make_own(root_);
  for (size_t path = position + 1; path > 1; path /= 2) node = make_own(node->children[path % 2]);
  node->value = std::move(value);
  size_ = std::max(size_, position + 1);
}

const Tensor& NamedDatum::tensor() const {
  const auto* held = std::get_if<Tensor>(&datum);
  require(held != nullptr, "'", name, "' is not an array");
  return *held;
}

const NamedDatum* find_feature(const Features& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &NamedDatum::name);
  return found == features.end() ? nullptr : &*found;
}

}  // namespace milrun
