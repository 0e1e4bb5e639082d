#pragma once

#include <span>
#include <string_view>

#include "kernels/movement.h"
#include "runtime/ops/call.h"

// What the ops that move elements share, and their arguments as kernels want them. Each resolver refuses whatever
// would take a kernel outside its tensors.
namespace milrun {

inline constexpr DTypeSet kNumbersAndBool = kNumbers | kBool;

// Data of any dtype that MIL computes with, and from iOS17 the small integers too.
Parameter movable(std::string_view name);
// Positions or sizes: int32, and from iOS17 int8 or int16.
Parameter positions(std::string_view name);

// An argument that holds a shape. Refuses negative and overflowing sizes.
Shape shape_argument(const Call& c, std::string_view name);
// Refuses a negative factor, and a product that no tensor could hold.
inline int64_t checked_product(int64_t a, int64_t b) { return Shape{a, b}.checked_count(); }

// The result has the elements of a view of `x`, in order, though maybe not the view's shape.
struct StridedCopy {
  StridedView source;
  Shape result_shape;
};
using StridedRule = StridedCopy (*)(const Call&);
// Completes the declaration of an op that is one strided copy of `x`.
OpDef strided_op(StridedRule resolve, OpDef def);

// slice_by_index, and the part of `x` that slice_update replaces.
StridedCopy resolve_slice(const Call& c);
// Its view has no axis of size 1.
StridedCopy resolve_tile(const Call& c);

struct Joining {
  Pieces pieces;
  Shape result_shape;
};
Joining resolve_concat(const Call& c);
Joining resolve_stack(const Call& c);
Pieces resolve_split(const Call& c);
// As written. The second also refuses an axis that is too short for it, which must not keep a model from loading.
Padding written_padding(const Call& c);
Padding resolve_pad(const Call& c);

struct Picking {
  Indexing indexing;
  Shape picked_shape;  // Of a gather's result, or a scatter's updates.
};
// These serve all three gathers, and all three scatters. They read the shape of `indices`, but not its values.
Picking resolve_gather(const Call& c);
Picking resolve_scatter(const Call& c);
ScatterMode scatter_mode(const Call& c);

Sequence resolve_range(const Call& c);
Sequence resolve_linspace(const Call& c);

}  // namespace milrun
