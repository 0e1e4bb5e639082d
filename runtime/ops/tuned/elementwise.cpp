#include "runtime/ops/tuned/elementwise.h"

#include <cmath>
#include <limits>
#include <map>

#include "kernels/tuned/convert.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {
namespace {

using tuned::Binary;
using tuned::Coefficients;
using tuned::Unary;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A function of x. Its coefficients are the named arguments, or else the fixed ones.
struct UnaryRule {
  Unary function;
  Coefficients fixed;
  std::string_view a;
  std::string_view b;
};

const std::map<std::string_view, UnaryRule>& unary_rules() {
  using enum Unary;
  static const std::map<std::string_view, UnaryRule> rules{
      {"abs", {kAbs}},
      {"ceil", {kCeil}},
      {"clamped_relu", {kClampedRelu, {}, "alpha", "beta"}},
      {"clip", {kClip, {}, "alpha", "beta"}},
      {"cos", {kCos}},
      {"elu", {kElu, {}, "alpha"}},
      {"erf", {kErf}},
      {"exp", {kExp}},
      {"floor", {kFloor}},
      {"gelu", {kGelu}},
      {"inverse", {kInverse, {}, "epsilon"}},
      {"leaky_relu", {kLeakyRelu, {}, "alpha"}},
      {"linear_activation", {kLinear, {}, "alpha", "beta"}},
      {"log", {kLog, {}, "epsilon"}},
      {"pow", {kSquare}},
      {"relu", {kClip, {0, kInfinity}}},
      {"relu6", {kClip, {0, 6}}},
      {"round", {kRound}},
      {"rsqrt", {kRsqrt, {}, "epsilon"}},
      {"scaled_tanh", {kScaledTanh, {}, "alpha", "beta"}},
      {"sigmoid", {kSigmoid}},
      {"sigmoid_hard", {kHardSigmoid, {}, "alpha", "beta"}},
      {"silu", {kSwish, {1}}},
      {"sin", {kSin}},
      {"softplus", {kSoftplus}},
      {"softsign", {kSoftsign}},
      {"sqrt", {kSqrt}},
      {"square", {kSquare}},
      {"tanh", {kTanh}},
      {"threshold", {kClip, {0, kInfinity}, "alpha"}},
      {"thresholded_relu", {kThresholded, {}, "alpha"}},
  };
  return rules;
}

const std::map<std::string_view, Binary>& binary_rules() {
  using enum Binary;
  static const std::map<std::string_view, Binary> rules{
      {"add", kAdd},
      {"equal", kEqual},
      {"greater", kGreater},
      {"greater_equal", kGreaterOrEqual},
      {"less", kLess},
      {"less_equal", kLessOrEqual},
      {"logical_and", kMinimum},
      {"logical_or", kMaximum},
      {"logical_xor", kNotEqual},
      {"maximum", kMaximum},
      {"minimum", kMinimum},
      {"mul", kMultiply},
      {"not_equal", kNotEqual},
      {"prelu", kLeakyRelu},
      {"real_div", kDivide},
      {"sub", kSubtract},
  };
  return rules;
}

// For the two ops whose function depends on an argument.
std::optional<UnaryRule> resolved(const Call& c, const UnaryRule& rule) {
  if (c.op().type == "gelu") {
    constexpr UnaryRule kModes[] = {{Unary::kGelu}, {Unary::kGeluByTanh}, {Unary::kSwish, {1.702}}};
    return kModes[c.choice("mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"})];
  }
  if (c.op().type != "pow") return rule;
  if (!c.is_constant("y") || c.shape("y").count() != 1 || c.rank("y") > c.rank("x")) return std::nullopt;
  if (c.real("y") == 2) return UnaryRule{Unary::kSquare};
  return c.real("y") == 3 ? std::optional(UnaryRule{Unary::kCube}) : std::nullopt;
}

Formula unary_formula(const Call& c, const UnaryRule& named, DType dtype) {
  const std::optional<UnaryRule> rule = resolved(c, named);
  if (!rule) return {};
  const Coefficients coefficients{rule->a.empty() ? rule->fixed.a : c.real(rule->a),
                                  rule->b.empty() ? rule->fixed.b : c.real(rule->b)};
  if (std::isnan(coefficients.a) || std::isnan(coefficients.b)) return {};
  return {tuned::unary_kernel(rule->function, dtype), coefficients, {"x"}};
}

bool has_formula(const Call& c) { return formula_of(c, kFp32).has_value(); }

Kernel make(Call& c, const Fusion& fusion) {
  const Formula formula = *formula_of(c, c.context().working_dtype(kFp32));
  std::vector<tuned::Elementwise::Operand> operands;
  std::array<Slot, tuned::Elementwise::kMostOperands> slots;
  Shape result;
  for (const std::string_view name : formula.operands) {
    slots[operands.size()] = c.bind(name);
    operands.push_back(
        {shape_in_memory(name, c.shape(name), c.result_shape().rank(), fusion.layouts.y), c.working_dtype(name)});
    result = broadcast(result, operands.back().shape);
  }
  const tuned::Elementwise kernel(formula.kernel, formula.coefficients, operands, {result, c.result_working_dtype()});
  return [kernel, slots, finish = Finish(c, fusion)](const Operands& io) {
    const void* data[] = {io.in(slots[0]), io.in(slots[1]), io.in(slots[2])};
    kernel(data, io.out(), finish(io));
  };
}

// A cast to an integer saturates where `convert` wraps. That differs only outside int32, so such values are rare.
template <class T>
void saturate_outliers(const T* x, int32_t* y, int64_t count) {
  constexpr auto kLimit = static_cast<T>(0x1p31);
  for (int64_t i = 0; i < count; ++i) {
    if (std::abs(x[i]) >= kLimit) [[unlikely]] {
      y[i] = x[i] > 0 ? std::numeric_limits<int32_t>::max() : std::numeric_limits<int32_t>::min();
    }
  }
}

}  // namespace

std::optional<Formula> formula_of(const Call& c, DType floats) {
  const auto held = [&](std::string_view name) { return is_float(c.dtype(name)) ? floats : kInt32; };
  const std::string& op = c.op().type;
  Formula formula;
  if (const auto unary = unary_rules().find(op); unary != unary_rules().end()) {
    formula = unary_formula(c, unary->second, held("x"));
  } else if (const auto binary = binary_rules().find(op); binary != binary_rules().end()) {
    formula = {tuned::binary_kernel(binary->second, held("x")), {}, {"x", op == "prelu" ? "alpha" : "y"}};
  } else if (op == "select") {
    formula = {tuned::select_kernel(held("a")), {}, {"cond", "a", "b"}};
  }
  return formula.kernel != nullptr ? std::optional(std::move(formula)) : std::nullopt;
}

Shape shape_in_memory(std::string_view name, const Shape& given, int rank, tuned::Layout layout) {
  const Shape shape = name == "alpha" ? Shape::filled(rank, 1).with(1, given[0])  // prelu's slopes go by channel.
                                      : Shape::filled(rank - given.rank(), 1).joined(given);
  return tuned::in_memory_order(shape, layout);
}

TunedFactory tuned_elementwise(std::string_view op) {
  if (!unary_rules().contains(op) && !binary_rules().contains(op) && op != "select") return {};
  return Fusable{has_formula, make, Fusable::Layouts::kAlike};
}

Kernel tuned_cast(Call& c) {
  const DType from = c.working_dtype("x");
  const DType to = c.result_working_dtype();
  const int64_t count = c.shape("x").count();
  const Slot x = c.bind("x");
  if (c.result_dtype() == kBool) {
    const std::array operands{tuned::Elementwise::Operand{{count}, from}, tuned::Elementwise::Operand{{}, from}};
    const tuned::Elementwise is_nonzero(tuned::binary_kernel(Binary::kNotEqual, from), {}, operands, {{count}, to});
    return [=](const Operands& io) {
      static constexpr uint64_t kZero = 0;
      const void* data[] = {io.in(x), &kZero};
      is_nonzero(data, io.out(), {});
    };
  }
  if (from == to && c.result_dtype() == kFp16 && c.take_rounding()) {
    if (std::ranges::count(c.function().body.outputs, c.op().results[0]) > 0) {  // It leaves as fp16 anyway.
      c.write_as(kFp16);
      return [=](const Operands& io) { tuned::convert(io.in(x), from, io.out(), kFp16, count); };
    }
    const tuned::Elementwise::Operand all{{count}, to};
    const tuned::Elementwise round(rounding_stage(to).kernel, {}, {&all, 1}, all);
    return [=](const Operands& io) {
      const void* data = io.in(x);
      round(&data, io.out(), {});
    };
  }
  if (from == to && (is_float(to) || c.result_dtype() == kInt32)) c.allow_views(x, {0});
  return [=](const Operands& io) {
    tuned::convert(io.in(x), from, io.out(), to, count);
    if (to == kInt32 && from == kFp32) saturate_outliers(io.in<float>(x), io.out<int32_t>(), count);
    if (to == kInt32 && from == kFp64) saturate_outliers(io.in<double>(x), io.out<int32_t>(), count);
  };
}

}  // namespace milrun
