#include "runtime/ops/call.h"

#include <cctype>

#include "kernels/reference/convert.h"

namespace milrun {

int Call::position(std::string_view name, int nth) const {
  const int found = op_.find_argument(name, nth);
  require(found >= 0, "argument ", name, " is missing");
  return found;
}

// A version that lacks a parameter behaves as if it had the default, so this looks through all versions.
const Tensor* Call::default_of(std::string_view name) const {
  if (op_.find_argument(name) >= 0) return nullptr;
  const Parameter* found = op_.def->find_parameter(name, op_.opset);
  for (const Parameter& other : op_.def->parameters) {
    if (found == nullptr && other.name == name) found = &other;
  }
  return found != nullptr && found->default_value.defined() ? &found->default_value : nullptr;
}

bool Call::has(std::string_view name) const { return op_.find_argument(name) >= 0 || default_of(name) != nullptr; }

int Call::count(std::string_view name) const {
  return static_cast<int>(std::ranges::count(op_.arguments, name, &Argument::name));
}

const Type& Call::type(std::string_view name, int nth) const {
  return function_[op_.arguments[position(name, nth)].value].type;
}

DType Call::dtype(std::string_view name, int nth) const {
  const Tensor* fallback = default_of(name);
  return fallback != nullptr ? fallback->dtype() : type(name, nth).dtype;
}

const Tensor& Call::held(std::string_view name, int nth) const {
  int argument = op_.find_argument(name, nth);
  if (argument < 0) {
    if (const Tensor* fallback = default_of(name)) return *fallback;
    argument = position(name, nth);
  }
  const Datum* given = operands_[argument].datum;
  if (given == nullptr) throw KnownOnlyAtRunTime{};
  const auto* tensor = std::get_if<Tensor>(given);
  require(tensor != nullptr, name, " is not a tensor");
  return *tensor;
}

const Shape& Call::shape(std::string_view name, int nth) const {
  if (context_ == nullptr && default_of(name) == nullptr) {
    const Type& declared = type(name, nth);
    if (declared.shape && declared.shape->is_static()) return *declared.shape;
  }
  return held(name, nth).shape();
}

bool Call::is_constant(std::string_view name, int nth) const {
  return default_of(name) != nullptr || operands_[position(name, nth)].is_constant;
}

void Call::note_read(int argument) const {
  if (!operands_[argument].is_constant && std::ranges::count(computed_values_read_, argument) == 0)
    computed_values_read_.push_back(argument);
}

const Datum& Call::datum(std::string_view name, int nth) const {
  const int argument = position(name, nth);
  const Operand& operand = operands_[argument];
  if (operand.datum == nullptr) throw KnownOnlyAtRunTime{};
  note_read(argument);
  return *operand.datum;
}

const Tensor& Call::tensor(std::string_view name, int nth) const {
  const Tensor& value = held(name, nth);
  if (context_ == nullptr && !value.defined()) throw KnownOnlyAtRunTime{};
  if (const int argument = op_.find_argument(name, nth); argument >= 0) note_read(argument);
  return value;
}

double Call::real(std::string_view name) const {
  const Tensor& value = tensor(name);
  require(value.count() == 1, name, " must be one number, but has shape ", value.shape());
  return value.at(0);
}

int64_t Call::integer(std::string_view name) const { return static_cast<int64_t>(round_to(real(name), kInt64)); }

const std::string& Call::text(std::string_view name) const {
  const Tensor& value = tensor(name);
  require(value.count() == 1, name, " must be one string, but has shape ", value.shape());
  return value.strings()[0];
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  const std::string& given = text(name);
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* found = std::ranges::find_if(
      options, [&](std::string_view option) { return std::ranges::equal(option, given, {}, lower, lower); });
  if (found == options.end()) throw Error(name, " is '", given, "', but must be one of: ", join(options));
  return static_cast<int>(found - options.begin());
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  const Tensor& value = tensor(name);
  if (value.dtype() == kInt32 && reinterpret_cast<uintptr_t>(value.data()) % sizeof(int32_t) == 0)
    return {value.values<int32_t>().begin(), value.values<int32_t>().end()};
  std::vector<int64_t> result(value.count());
  ref::convert(value.data(), value.dtype(), result.data(), kInt64, value.count());
  return result;
}

ref::In Call::in(std::string_view name, int nth) const {
  const Tensor& value = tensor(name, nth);
  auto found = std::ranges::find(widened_, &value, &std::pair<const Tensor*, Tensor>::first);
  if (found == widened_.end()) found = widened_.emplace(found, &value, value.as(kFp64));
  return {found->second.values<double>().data(), value.shape()};
}

std::optional<ref::In> Call::optional_in(std::string_view name) const {
  return has(name) ? std::optional(in(name)) : std::nullopt;
}

ref::Out Call::out(int result) {
  results_.resize(result_shapes_.size());
  auto& tensor = std::get<Tensor>(results_[result]);
  if (!tensor.defined()) tensor = Tensor(kFp64, result_shapes_[result]);
  return {tensor.mutable_values<double>().data(), tensor.shape()};
}

Slot Call::bind_as(std::string_view name, int nth, DType dtype) {
  request_.bindings.push_back({op_.find_argument(name, nth), default_of(name), dtype});
  return {static_cast<int>(request_.bindings.size()) - 1};
}

Slot Call::bind(std::string_view name, int nth) {
  return has(name) ? bind_as(name, nth, working_dtype(name, nth)) : Slot{};
}

Slot Call::bind_as_held(std::string_view name, int nth) {
  return has(name) ? bind_as(name, nth, held_dtype(name, nth)) : Slot{};
}

DType Call::held_dtype(std::string_view name, int nth) const { return held(name, nth).dtype(); }

std::optional<DType> Call::take_rounding() {
  request_.kernel_rounds = true;
  return rounding_;
}

void Call::set_results(std::span<const Shape> shapes, std::optional<DType> rounding) {
  result_shapes_ = shapes;
  rounding_ = rounding;
}

Error Call::explained(const std::exception& error) const {
  constexpr size_t kMostShown = 8;
  std::string types;
  for (size_t i = 0; i < std::min(op_.arguments.size(), kMostShown); ++i) {
    Type shown = function_[op_.arguments[i].value].type;
    const auto* tensor = operands_[i].datum != nullptr ? std::get_if<Tensor>(operands_[i].datum) : nullptr;
    if (tensor != nullptr && shown.is_tensor()) shown.shape = tensor->shape();
    types += str(i == 0 ? "\n  " : "  ", op_.arguments[i].name, ": ", shown);
  }
  return Error(describe(function_, op_), ": ", error.what(), types, op_.arguments.size() > kMostShown ? "  ..." : "");
}

}  // namespace milrun
