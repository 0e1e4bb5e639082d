#include "kernels/reference/window.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/window_args.h"

namespace milrun {
namespace {

std::vector<Parameter> pool_parameters(std::initializer_list<Parameter> more = {}) {
  std::vector parameters{input("x", kFloats),
                         parameter("kernel_sizes", kInt32),
                         parameter("strides", kInt32).optional(),
                         parameter("pad_type", kString),
                         parameter("pad", kInt32).optional(),
                         parameter("ceil_mode", kBool).or_default(false)};
  parameters.insert(parameters.end(), more);
  return parameters;
}

std::vector<Shape> pool_shape(const Call& c) {
  const Window window = pool_window(c);
  return {c.shape("x").slice(0, 2).joined(window.output)};
}

bool has_empty_window(const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (std::max(window.pad_before[axis], window.overhang(axis)) >= window.kernel[axis]) return true;
  }
  return false;
}

std::string unclear_divisor(const Call& c) {
  const Window window = pool_window(c);
  if (c.flag("exclude_padding_from_average")) {
    return has_empty_window(window) ? "a window holds only padding, for which milrun gives NaN; MIL leaves it open"
                                    : "";
  }
  if (!overhangs_padding(c, window)) return {};
  return "ceil_mode takes a window past the padding; milrun divides it by the whole kernel, as a device was seen to do "
         "without padding, and PyTorch does not";
}

OpDef avg_pool_op() {
  return {
      .name = "avg_pool",
      .parameters = pool_parameters({parameter("exclude_padding_from_average", kBool).or_default(false)}),
      .shapes = pool_shape,
      .reference =
          [](Call& c) { ref::avg_pool(pool_window(c), c.flag("exclude_padding_from_average"), c.in("x"), c.out()); },
      .tuned = tuned_pool(),
      .open_behaviour = unclear_divisor,
      .reading =
          "Where padding counts, a window that overhangs through `ceil_mode` is divided by the whole kernel, as on a "
          "device; PyTorch leaves the overhang out. Where it does not, a window of only padding gives NaN.",
  };
}

OpDef l2_pool_op() {
  return {
      .name = "l2_pool",
      .parameters = pool_parameters(),
      .shapes =
          [](const Call& c) {
            require_rank(c, "x", 3, 4);
            return pool_shape(c);
          },
      .reference = [](Call& c) { ref::l2_pool(pool_window(c), c.in("x"), c.out()); },
  };
}

OpDef max_pool_op() {
  return {
      .name = "max_pool",
      .parameters = pool_parameters(),
      .nature = Nature::kExact,
      .shapes = pool_shape,
      .reference = [](Call& c) { ref::max_pool(pool_window(c), c.in("x"), c.out()); },
      .tuned = tuned_pool(),
      .reading = "A window of only padding gives -inf, as on a device.",
  };
}

}  // namespace

std::vector<OpDef> pooling_ops() { return {avg_pool_op(), l2_pool_op(), max_pool_op()}; }

}  // namespace milrun
