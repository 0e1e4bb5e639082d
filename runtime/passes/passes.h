#pragma once

#include "runtime/passes/rewrite.h"

// Rewrites for runs that nobody observes. None adds, drops or moves a rounding, or changes the order of a sum.
namespace milrun {

// Runs each op whose arguments are all constant, once. Its readers may then treat the result as a weight.
void fold_constants(Rewrite& rewrite);

// Runs only the first of several views or integer ops that are sure to give the same. A model with flexible shapes
// works out the same sizes in every layer.
void share_size_arithmetic(Rewrite& rewrite);

// Leaves the results of convolutions and pools with their channels last, as those kernels compute them, for as long as
// their readers can take that: other such ops, elementwise ops, norms, resizes and what moves elements. A transpose
// between the two layouts then copies nothing.
void keep_channels_last(Rewrite& rewrite);

// Moves an elementwise op into the kernel that makes its operand, where the value is still in the cache.
void fuse_elementwise_into_producer(Rewrite& rewrite);

// Lets attention read its keys and values where they lie, in place of the slices and repeats that pick them from a
// cache.
void attend_in_place(Rewrite& rewrite);

// Where an fp16 value is widened, updated by slice and rounded again, as the state of an fp32 model is, rounds only the
// update. The state can then be written in place.
void round_updates_alone(Rewrite& rewrite);

// Lets a `linear`, `matmul`, 1x1 `conv` or `gather` read a quantized or palettized weight as it is. This one works on a
// schedule that expands its weights on demand, and comes before all else: see `PlanOptions::Weights`. Unlike the
// others, it changes the order of the sums in a product of a few rows.
void keep_weights_compressed(Rewrite& rewrite);

// The others, in order.
std::shared_ptr<const Program> optimize(const Schedule& schedule, const std::vector<bool>& watched = {});

}  // namespace milrun
