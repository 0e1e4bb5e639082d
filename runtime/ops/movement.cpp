#include "runtime/ops/movement.h"

#include "kernels/reference/movement.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {

Parameter movable(std::string_view name) { return input(name, kNumbersAndBool).widened(kIos17, kSmallIntegers); }

Parameter positions(std::string_view name) { return input(name, kInt32).widened(kIos17, kInt8 | kInt16); }

Shape shape_argument(const Call& c, std::string_view name) {
  const Shape shape(c.integers(name));
  shape.checked_count();
  return shape;
}

OpDef strided_op(StridedRule resolve, OpDef def) {
  def.nature = Nature::kExact;
  def.shapes = [resolve](const Call& c) { return std::vector{resolve(c).result_shape}; };
  def.reference = [resolve](Call& c) { ref::read_strided(resolve(c).source, c.in("x"), c.out()); };
  def.tuned = [resolve](Call& c) { return tuned_strided_read(c, resolve(c).source); };
  return def;
}

}  // namespace milrun
