#pragma once

#include <functional>
#include <memory>

#include "kernels/movement.h"
#include "kernels/reference/ordering.h"
#include "kernels/sampling.h"
#include "kernels/tuned/image.h"
#include "runtime/ops/op_def.h"

// The values of `OpDef::tuned`, by family. Each gives an empty kernel for what it does not cover, which includes every
// empty tensor.
namespace milrun {

struct CodedWeight;
using TunedFactory = std::function<Kernel(Call&)>;

// --- elementwise.cpp
// Goes by the op's name, and is empty for one that has no tuned formula.
TunedFactory tuned_elementwise(std::string_view op);
Kernel tuned_cast(Call& c);

// --- movement.cpp
Kernel tuned_strided_read(Call& c, const StridedView& view);
Kernel tuned_slice_update(Call& c);
Kernel tuned_join(Call& c, const Pieces& pieces);
Kernel tuned_split(Call& c, const Pieces& pieces);
Kernel tuned_pad(Call& c, tuned::Layout layout);
Kernel tuned_shape(Call& c);
Kernel tuned_fill(Call& c);
Kernel tuned_sequence(Call& c, const Sequence& sequence);
Kernel tuned_gather(Call& c);
// Picks rows of a weight, of which the op has only an outline.
Kernel tuned_coded_gather(Call& c, const std::shared_ptr<const CodedWeight>& x);
Kernel tuned_scatter(Call& c);

// --- statistics.cpp
// Goes by the op's name, as `tuned_elementwise` does.
// It takes an x with its channels last only if it `reduces_images`: the whole of each channel, and no more.
TunedFactory tuned_reduction(std::string_view op, tuned::Layout layout = {});
bool reduces_images(const Call& c);
TunedFactory tuned_softmax();
TunedFactory tuned_layer_norm();
TunedFactory tuned_instance_norm();
TunedFactory tuned_batch_norm();
TunedFactory tuned_l2_norm();
// Writes the ranked values, if it `gives_values`, and their positions, if the op has a further result.
Kernel tuned_ranking(Call& c, const ref::Ranking& ranking, bool gives_values);

// --- products.cpp
TunedFactory tuned_linear();
TunedFactory tuned_matmul();
Kernel tuned_einsum(Call& c);
// The key or the value may come as a `DeferredCopy`.
TunedFactory tuned_attention(bool key_is_deferred = false, bool value_is_deferred = false);

// --- windows.cpp
TunedFactory tuned_conv();
TunedFactory tuned_conv_transpose();
TunedFactory tuned_pool();
TunedFactory tuned_resize(ResizeGeometry (*geometry)(const Call&));

// --- recurrent.cpp
Kernel tuned_recurrent(Call& c);

}  // namespace milrun
