#include "runtime/ops/numeric_args.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {

Parameter float_parameter(std::string_view name) { return parameter(name).like("x").from(kIos17, kFloats); }

void require_rank(const Call& c, std::string_view name, int lowest, int highest) {
  const int rank = c.rank(name);
  if (rank >= lowest && rank <= highest) return;
  const std::string more = highest == Shape::kMaxRank ? " or more" : str(" to ", highest);
  throw Error(name, " has rank ", rank, ", but must have rank ", lowest, highest == lowest ? "" : more);
}

void require_shape(const Call& c, std::string_view name, const Shape& expected) {
  if (!c.has(name)) return;
  require(c.shape(name) == expected, name, " has shape ", c.shape(name), ", but must have shape ", expected);
}

void require_scalars(const Call& c, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (c.has(name)) require(c.shape(name).count() == 1, name, " must be one number, but has shape ", c.shape(name));
  }
}

ref::Arithmetic arithmetic_of(const Call& c, std::initializer_list<std::string_view> names) {
  return {std::ranges::all_of(names, [&](std::string_view name) { return !c.has(name) || c.dtype(name) == kInt32; })};
}

OpDef exact(OpDef def) {
  def.nature = Nature::kExact;
  return def;
}

OpDef unary(std::string_view name, DTypeSet dtypes, double (*function)(double)) {
  return {
      .name = name,
      .parameters = {input("x", dtypes)},
      .reference = [function](Call& c) { std::ranges::transform(c.in("x"), c.out().begin(), function); },
      .tuned = tuned_elementwise(name),
  };
}

OpDef pointwise(OpDef def, double (*function)(double, double, double)) {
  const std::string_view first = def.parameters[1].name;
  const std::string_view last = def.parameters.back().name;
  def.shapes = [=](const Call& c) {
    require_scalars(c, {first, last});
    return std::vector{c.shape("x")};
  };
  def.reference = [=](Call& c) {
    const double alpha = c.real(first);
    const double beta = c.real(last);
    std::ranges::transform(c.in("x"), c.out().begin(), [=](double x) { return function(x, alpha, beta); });
  };
  def.tuned = tuned_elementwise(def.name);
  return def;
}

std::optional<double> find_element(const Call& c, std::string_view name, const std::function<bool(double)>& test) {
  const ref::In values = c.in(name);
  const double* found = std::find_if(values.begin(), values.end(), test);
  return found == values.end() ? std::nullopt : std::optional(*found);
}

std::string int32_beyond_fp32(ref::In values) {
  const double* found = std::find_if(values.begin(), values.end(), [](double x) { return round_to(x, kFp32) != x; });
  if (found == values.end()) return {};
  return str("it meets the int32 ", static_cast<int64_t>(*found),
             "; a device may compute it at fp32, and lose the low bits above 2^24");
}

}  // namespace milrun
