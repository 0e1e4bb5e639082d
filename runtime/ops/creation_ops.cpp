#include <cmath>

#include "kernels/reference/creation.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

OpDef fill_op(std::string_view name, Opset since, Parameter source, ShapeRule shapes) {
  return {
      .name = name,
      .versions = {since},
      .parameters = {std::move(source), parameter("value", kNumbersAndBool).or_default(0.0)},
      .nature = Nature::kExact,
      .dtypes = dtype_of("value"),
      .shapes = std::move(shapes),
      .reference = [](Call& c) { std::ranges::fill(c.out(), c.real("value")); },
      .tuned = tuned_fill,
  };
}

std::string range_open_behaviour(const Call& c) {
  const double start = c.real("start");
  const double end = c.real("end");
  const double step = c.real("step");
  const auto is_whole = [](double value) { return value == std::trunc(value); };
  if (is_whole(start) && is_whole(end) && is_whole(step)) return "";
  const double steps = (end - start) / step;
  const double excess = std::abs(steps - std::round(steps));
  if (steps < 0 || excess == 0 || excess > 2 * ulp(steps, c.dtype("start"))) return "";
  return str("its length depends on rounding: (end - start) / step is within ", excess, " of ", std::round(steps));
}

OpDef range_1d() {
  return {
      .name = "range_1d",
      .parameters = {input("start", kNumbers).sizes_result(), input("end").like("start").sizes_result(),
                     input("step").like("start").sizes_result()},
      .role = Role::kRange,
      .dtypes = dtype_of("start"),
      .shapes = [](const Call& c) { return std::vector{Shape{resolve_range(c).length}}; },
      .reference = [](Call& c) { ref::fill_sequence(resolve_range(c), c.out()); },
      .tuned = [](Call& c) { return tuned_sequence(c, resolve_range(c)); },
      .open_behaviour = range_open_behaviour,
      .reading =
          "Element i is `start + i * step`. The length of a float range is worked out in fp32 at every precision, "
          "which matches a device's. A range that runs the wrong way is empty.",
  };
}

OpDef linspace() {
  return {
      .name = "linspace",
      .parameters = {input("start", kFloats), input("end").like("start"), input("steps", kInt32)},
      .dtypes = dtype_of("start"),
      .shapes =
          [](const Call& c) {
            const int64_t steps = c.integer("steps");
            require(steps >= 0, "steps must not be negative, but is ", steps);
            return std::vector{Shape{steps}};
          },
      .reference = [](Call& c) { ref::fill_sequence(resolve_linspace(c), c.out()); },
      .tuned = [](Call& c) { return tuned_sequence(c, resolve_linspace(c)); },
      .reading =
          "Exactly `steps` elements from `start` to `end`, both exact, as `torch.linspace` gives them. One step "
          "gives `start`. The shape is static whenever `steps` is constant.",
      .is_extension = true,
  };
}

}  // namespace

Sequence resolve_range(const Call& c) {
  const DType arithmetic = is_float(c.dtype("start")) ? kFp32 : kFp64;
  return ref::range_sequence(c.real("start"), c.real("end"), c.real("step"), arithmetic);
}

Sequence resolve_linspace(const Call& c) {
  return ref::linspace_sequence(c.real("start"), c.real("end"), c.integer("steps"), c.result_working_dtype());
}

std::vector<OpDef> creation_ops() {
  return {
      fill_op("fill", kIos15, input("shape", kInt32),
              [](const Call& c) { return std::vector{shape_argument(c, "shape")}; }),
      fill_op("fill_like", kIos16, input("ref_tensor", kNumbersAndBool), shape_of("ref_tensor")),
      range_1d(),
      linspace(),
      {
          .name = "shape",
          .parameters = {input("x", kNumbersAndBool)},
          .nature = Nature::kExact,
          .role = Role::kMeasure,
          .dtypes = always(kInt32),
          .shapes = [](const Call& c) { return std::vector{Shape{c.rank("x")}}; },
          .reference = [](Call& c) { std::ranges::copy(c.shape("x"), c.out().begin()); },
          .tuned = tuned_shape,
      },
  };
}

}  // namespace milrun
