#include "golden/selfcheck/torch/oracle.h"

#include <cctype>
#include <cmath>

#include "golden/selfcheck/torch/oracle_rules.h"
#include "golden/sources/torch/tensors.h"
#include "golden/sources/torchscript_rules.h"

namespace milrun::golden {
namespace aten {
namespace {

// A good vector exp or tanh is off by up to three units in the last place.
constexpr double kUlps = 4;

double smallest_normal(DType dtype) { return ulp(0, dtype) / ulp(1, dtype); }

at::Tensor widened(const Tensor& tensor) {
  const int width = bit_width(tensor.dtype());
  if (width >= 8) return to_torch(tensor).to(is_float(tensor.dtype()) ? at::kDouble : at::kLong);
  const Tensor bytes(kUint8, {static_cast<int64_t>(tensor.size_bytes())}, tensor.storage());
  const at::Tensor fields = unpack_bits(widened(bytes), width, tensor.count()).reshape(sizes_of(tensor.shape()));
  return tensor.dtype() == kInt4 ? at::where(fields >= 8, fields - 16, fields) : fields;
}

at::Tensor wrapped(const at::Tensor& integers, DType dtype) {
  if (bit_width(dtype) == 64) return integers;
  const auto lowest = static_cast<int64_t>(lowest_value(dtype));
  return (integers - lowest).bitwise_and((int64_t{1} << bit_width(dtype)) - 1) + lowest;
}

// A real number is truncated, and so are the ends of its interval. What is not finite gives 0.
Estimate as_integers(const Estimate& real) {
  const at::Tensor whole = real.value.nan_to_num(0, 0, 0).fmod(0x1p62).to(at::kLong);
  if (!real.slack.defined()) return whole;
  const at::Tensor spread = magnitude((real.value + real.slack).trunc() - (real.value - real.slack).trunc());
  const at::Tensor may_wrap = magnitude(real.value) + real.slack > INT32_MAX;
  return Estimate(whole, spread).unless(may_wrap);
}

Expectation expectation(Estimate estimate, DType declared) {
  if (is_integer(declared) && estimate.value.is_floating_point()) estimate = as_integers(estimate);
  const at::Tensor value = is_integer(declared) ? wrapped(estimate.value, declared) : estimate.value;
  const auto doubles = [&](const at::Tensor& x) { return from_torch(x.to(at::kDouble).expand_as(value).contiguous()); };
  return {doubles(value), estimate.slack.defined() ? doubles(estimate.slack) : Tensor()};
}

// --- Lists, state and classes, whose values ATen has no type for.

using Expectations = std::vector<Expectation>;

Expectations only(Datum value) { return {{std::move(value)}}; }
const List& list_of(Args a) { return std::get<List>(a.call().datum("ls")); }

List with_elements(List list, const Sizes& positions, const std::vector<Tensor>& elements) {
  for (size_t i = 0; i < positions.size(); ++i) list.elements.set(positions[i], elements.at(i));
  return list;
}

Shape element_shape(const List& list) {
  for (size_t i = 0; i < list.elements.size(); ++i) {
    if (list.elements[i].defined()) return list.elements[i].shape();
  }
  return list.element_shape.value();
}

// An element that was never written reads as zeros.
at::Tensor element_of(const List& list, int64_t position) {
  if (list.elements[position].defined()) return widened(list.elements[position]).to(at::kDouble);
  const Shape shape = element_shape(list);
  return at::zeros(sizes_of(shape), at::kDouble);
}

Expectations list_gather(Args a) {
  std::vector<at::Tensor> elements;
  for (const int64_t position : a.integers("indices")) elements.push_back(element_of(list_of(a), position));
  if (elements.empty()) return only(Tensor(kFp64, element_shape(list_of(a)).inserted(0, 0)));
  return only(from_torch(at::stack(elements)));
}

Expectations list_scatter(Args a) {
  std::vector<Tensor> rows;
  for (const at::Tensor& row : a["value"].unbind()) rows.push_back(from_torch(row.clone()));
  return only(with_elements(list_of(a), a.integers("indices"), rows));
}

Expectations classify(Args a) {
  const Tensor& classes = a.call().tensor("classes");
  const at::Tensor scores = a["probabilities"].flatten();
  const auto best = scores.nan_to_num(-kInfinity, kInfinity, -kInfinity).argmax().item<int64_t>();
  const Tensor label = classes.dtype() == kString ? Tensor::of_strings({}, {classes.strings()[best]})
                                                  : from_torch(a["classes"][best].clone());
  return {{label}, {Dictionary{classes, from_torch(scores)}}};
}

Expectations read_state(Args a) {
  const Operation& op = a.call().op();
  return only(a.call().context().state(op.arguments[op.find_argument("input")].value));
}

std::map<Name, Expectations (*)(Args)> container_rules() {
  return {
      {"classify", classify},
      {"identity", [](Args a) { return only(a.call().datum("x")); }},
      {"list_gather", list_gather},
      {"list_length", [](Args a) { return only(Tensor::scalar(kInt32, list_of(a).elements.size())); }},
      {"list_read", [](Args a) { return only(from_torch(element_of(list_of(a), a.integer("index")))); }},
      {"list_scatter", list_scatter},
      {"list_write",
       [](Args a) { return only(with_elements(list_of(a), a.integers("index"), {a.call().tensor("value")})); }},
      {"make_list", [](Args a) { return only(List{TensorSequence(a.integer("init_length", 1))}); }},
      {"read_state", read_state},
      {"write_state", [](Args a) { return only(a.call().tensor("data")); }},
  };
}

class AtenOracle final : public OpOracle {
 public:
  AtenOracle() {
    for (const auto family : {elementwise_rules, layer_rules, image_rules, tensor_rules, weight_rules})
      rules_.merge(family());
  }

  bool knows(std::string_view op) const override { return rules_.contains(op) || container_rules_.contains(op); }

  Expectations evaluate(const Call& call) override try {
    const Operation& op = call.op();
    require(knows(op.type), "the oracle has no rule for ", describe(call.function(), op));
    const c10::InferenceMode without_gradients;
    const Arguments arguments(call);
    if (container_rules_.contains(op.type)) return container_rules_.at(op.type)(arguments);
    Expectations results;
    for (const Estimate& estimate : rules_.at(op.type)(arguments)) {
      const bool is_declared = results.size() < op.results.size();
      results.push_back(expectation(estimate, is_declared ? call.result_dtype(results.size()) : kFp64));
    }
    return results;
  } catch (const c10::Error& error) {
    if (tells_of_no_memory(error.what())) throw LimitReached("libtorch ran out of memory");
    throw call.explained(Error("milrun ran it, but libtorch cannot: ", error.what_without_backtrace()));
  }

 private:
  Rules rules_;
  std::map<Name, Expectations (*)(Args)> container_rules_ = container_rules();
};

}  // namespace

Estimate Estimate::unless(const at::Tensor& mask) const {
  return {value, at::where(mask, kInfinity, slack.defined() ? slack : at::zeros({}, at::kDouble))};
}

Arguments::Arguments(const Call& call) : call_(call), working_(call.context().working_dtype(kFp32)) {}

at::Tensor Arguments::tensor(Name name, int nth) const {
  const Tensor& given = call_.tensor(name, nth);
  at::Tensor& wide = widened_[&given];
  if (!wide.defined()) wide = widened(given);
  return wide;
}

std::vector<at::Tensor> Arguments::all(Name name) const {
  std::vector<at::Tensor> tensors;
  for (int nth = 0; nth < call_.count(name); ++nth) tensors.push_back(tensor(name, nth));
  return tensors;
}

at::Tensor Arguments::tensor_or(Name name, double fallback) const {
  return has(name) ? tensor(name, 0) : at::scalar_tensor(fallback, at::kDouble);
}

std::string Arguments::text(Name name, const char* fallback) const {
  std::string word = has(name) ? call_.text(name) : fallback;
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

Sizes Arguments::integers(Name name, const Sizes& fallback) const {
  return has(name) ? call_.integers(name) : fallback;
}

Sizes Arguments::axes(Name name, int64_t rank) const {
  const Sizes given = integers(name);
  Sizes chosen;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!has(name) || std::ranges::count(given, axis) + std::ranges::count(given, axis - rank) > 0) {
      chosen.push_back(axis);
    }
  }
  return chosen;
}

// The floor lets a kernel flush a result that is too small to be a normal number.
at::Tensor Arguments::error(const at::Tensor& scale) const {
  return magnitude(scale).mul_(kUlps * ulp(1, working_)).add_(smallest_normal(working_));
}

Estimate Arguments::near(const at::Tensor& value, const at::Tensor& scale) const {
  if (!value.is_floating_point()) return value;
  return {value, scale.defined() ? error(value) + error(scale) : error(value)};
}

// Errors that are as likely up as down grow with the root of their number. Those of like terms pile up in a plain loop,
// which is allowed for only at fp64: an fp32 kernel must add a long row in blocks.
double Arguments::growth(int64_t terms) const {
  constexpr double kPiledUp = 1.0 / 16;  // Half of a machine epsilon for every other term.
  return std::sqrt(std::max<int64_t>(terms, 1)) + (working_ == kFp64 ? terms * kPiledUp : 0);
}

Estimate Arguments::sum(const at::Tensor& value, const at::Tensor& total, int64_t terms) const {
  if (!value.is_floating_point()) return value;
  return Estimate(value, error(total) * growth(terms)).unless(overflows(total));
}

Estimate Arguments::rising(Unary function, const Estimate& x) const {
  const at::Tensor y = function(x.value);
  const at::Tensor spread = function(x.value + x.slack) - function((x.value - x.slack).clamp_min(0));
  return Estimate(y, magnitude(spread) + error(y)).unless(x.slack.isinf());
}

at::Tensor Arguments::rounded(const at::Tensor& value) const {
  return working_ == kFp32 ? value.to(at::kFloat).to(at::kDouble) : value;
}

at::Tensor Arguments::overflows(const at::Tensor& intermediate) const {
  constexpr double kRoomForRounding = 0.999;
  return intermediate > highest_value(working_) * kRoomForRounding;
}

at::Tensor Arguments::underflows(const at::Tensor& intermediate) const {
  return intermediate.abs() < smallest_normal(working_) / ulp(1, working_);
}

at::Tensor magnitude(const at::Tensor& x) { return x.abs().nan_to_num_(0, 0, 0); }

at::Tensor quotient(const at::Tensor& x, const at::Tensor& y, const char* integer_rounding) {
  return x.is_floating_point() ? x / y : at::div(x, y.masked_fill(y == 0, 1), integer_rounding) * (y != 0);
}

at::Tensor unpack_bits(const at::Tensor& bytes, int64_t width, int64_t count) {
  const at::Tensor bits = bytes.reshape({-1, 1}).to(at::kByte).bitwise_right_shift(at::arange(8, at::kByte)) & 1;
  const at::Tensor fields = bits.flatten().narrow(0, 0, count * width).reshape({count, width});
  return fields.bitwise_left_shift(at::arange(width, at::kByte)).sum(1);
}

at::Tensor along(const at::Tensor& vector, int64_t axis, int64_t rank) {
  if (vector.dim() == 0) return vector;
  Sizes shape(rank, 1);
  shape[at::maybe_wrap_dim(axis, rank)] = vector.numel();
  return vector.reshape(shape);
}

}  // namespace aten

std::unique_ptr<OpOracle> make_aten_oracle() { return std::make_unique<aten::AtenOracle>(); }

}  // namespace milrun::golden
