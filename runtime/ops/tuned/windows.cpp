#include <cmath>
#include <utility>

#include "kernels/tuned/channelwise.h"
#include "kernels/tuned/conv.h"
#include "kernels/tuned/convert.h"
#include "kernels/tuned/plane_conv.h"
#include "kernels/tuned/pointwise_conv.h"
#include "kernels/tuned/reduce.h"
#include "kernels/tuned/resize.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/winograd.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"
#include "runtime/ops/window_args.h"

namespace milrun {
namespace {

using Kind = tuned::Channelwise::Kind;
using Method = tuned::Conv::Method;

constexpr int64_t kFewestFilters = 8;  // Of a group, to fill the vectors of a product.

Kernel channelwise(Call& c, Kind kind, const Window& window, const Fusion& fusion) {
  const Shape& x = c.shape("x");
  const int64_t channels = c.result_shape()[1];
  const int64_t element_bytes = byte_size(c.result_working_dtype(), 1);
  tuned::Layouts layouts = fusion.layouts;
  // Where each channel has several filters, it is first written out that often.
  std::optional<tuned::ViewCopy> repeat;
  if (channels > x[1]) {
    const Shape sizes = tuned::channels_last(x).joined({channels / x[1]});
    const Shape strides = tuned::whole_view(x, std::exchange(layouts.x, tuned::Layout::kChannelsLast)).strides;
    repeat = {sizes, {tuned::channels_last(strides).joined({0})}, {sizes.strides()}, element_bytes};
  }
  const tuned::Channelwise kernel(kind, x[0], channels, window, layouts, c.result_working_dtype());
  c.reserve_scratch(kernel.scratch_bytes() + (repeat ? x.with(1, channels).count() * element_bytes : 0));
  const std::array slots{c.bind("x"), c.bind("weight"), c.bind("bias")};
  const bool has_weight = kind == Kind::kConvolution;
  const Tensor packed = has_weight && c.is_constant("weight")
                            ? pack_once(c, "weight", "by tap", kernel, c.result_working_dtype())
                            : Tensor();
  return [=, finish = Finish(c, fusion)](const Operands& io) {
    const tuned::Scratch packed_here(has_weight && !packed.defined() ? kernel.packed_bytes() : 0);
    if (has_weight && !packed.defined()) kernel.pack(io.in(slots[1]), packed_here.data());
    void* repeated = tuned::skip_bytes(io.scratch(), kernel.scratch_bytes());
    if (repeat) (*repeat)(io.in(slots[0]), repeated);
    kernel(repeat ? repeated : io.in(slots[0]), packed.defined() ? packed.data() : packed_here.data(), io.in(slots[2]),
           io.out(), io.scratch(), finish(io));
  };
}

// For the kernels that keep the channels first. The weight is small beside the image, so no wide copy of it is kept.
template <class Convolution>
Kernel unpacked_convolution(Call& c, const Convolution& conv, const Fusion& fusion) {
  const WeightSlot weight(c, "weight");
  const DType dtype = c.result_working_dtype();
  const int64_t count = weight.dtype() == dtype ? 0 : c.shape("weight").count();
  c.reserve_scratch(byte_size(dtype, count));
  return [=, x = c.bind("x"), bias = c.bind("bias"), finish = Finish(c, fusion)](const Operands& io) {
    if (count > 0) tuned::convert(weight.stored(io), weight.dtype(), io.scratch(), dtype, count);
    conv(io.in(x), count > 0 ? io.scratch() : weight.stored(io), io.in(bias), io.out(), finish(io));
  };
}

template <class Convolution>
Kernel packed_convolution(Call& c, const Convolution& conv, std::string_view packing, const Fusion& fusion) {
  WeightSlot weight(c, "weight");
  weight.pack_if_constant(c, "weight", packing, conv);
  c.reserve_scratch(conv.scratch_bytes());
  return [conv, weight, x = c.bind("x"), bias = c.bind("bias"), finish = Finish(c, fusion)](const Operands& io) {
    conv({io.in(x), weight.stored(io), weight.packed(), io.in(bias), io.out(), io.scratch()}, finish(io));
  };
}

int winograd_side(const Call& c, const ConvGeometry& geometry) {
  const int fastest = tuned::Winograd::side_for(geometry);
  if (fastest == 0 || c.result_working_dtype() != kFp32 || !c.is_constant("weight")) return 0;
  const Tensor& weight = c.tensor("weight");
  const auto allowed = [&] {
    return Tensor::scalar(kInt32, tuned::Winograd::side_for_weight(geometry, weight.data(), weight.dtype()));
  };
  return std::min(fastest, c.shared("largest winograd tile", allowed).values<int32_t>()[0]);
}

Kernel coded_convolution(Call& c, const ConvGeometry& geometry, const Fusion& fusion) {
  const tuned::Conv conv(geometry, Method::kDirect, fusion.layouts, kFp32, kFp32);
  c.reserve_scratch(conv.scratch_bytes());
  return [conv, weight = packed_once(c, *fusion.coded), x = c.bind("x"), bias = c.bind("bias"),
          finish = Finish(c, fusion)](const Operands& io) {
    conv({io.in(x), nullptr, nullptr, io.in(bias), io.out(), io.scratch(), &weight.matrix}, finish(io));
  };
}

Kernel make_conv(Call& c, const Fusion& fusion) {
  const ConvGeometry geometry = conv_geometry(c);
  if (fusion.coded) return coded_convolution(c, geometry, fusion);
  const DType dtype = c.result_working_dtype();
  if (geometry.groups > 1 && geometry.groups == geometry.in_channels &&
      geometry.out_channels < kFewestFilters * geometry.groups) {
    if (geometry.out_channels > geometry.groups || !tuned::PlaneConv::suits(geometry.window, fusion.layouts))
      return channelwise(c, Kind::kConvolution, geometry.window, fusion);
    return unpacked_convolution(c, tuned::PlaneConv(geometry.batch, geometry.groups, geometry.window, dtype), fusion);
  }
  if (tuned::PointwiseConv::suits(geometry, fusion.layouts))
    return unpacked_convolution(c, tuned::PointwiseConv(geometry, dtype), fusion);
  const DType weight_dtype = c.held_dtype("weight");
  if (const int side = winograd_side(c, geometry); side > 0)
    return packed_convolution(c, tuned::Winograd(geometry, side, fusion.layouts, weight_dtype), str("winograd ", side),
                              fusion);
  return packed_convolution(c, tuned::Conv(geometry, Method::kDirect, fusion.layouts, dtype, weight_dtype), "panels",
                            fusion);
}

bool is_finite(const Tensor& weight) {
  const Tensor wide = weight.as(kFp64);
  double total = 0;
  tuned::reduce(tuned::Reduction::kSum, kFp64, {1, wide.count(), 1}, wide.data(), &total);
  return std::isfinite(total);
}

bool covers_conv_transpose(const Call& c) {
  return tuned::Conv::covers(conv_transpose_geometry(c), Method::kTransposed) && is_finite(c.tensor("weight"));
}

bool covers_pool(const Call& c) {
  const Window window = pool_window(c);
  return c.shape("x").count() > 0 && window.output.count() > 0 &&
         tuned::ImageStaging::Reach::of(window).is_modest(window.input, window.output);
}

Kernel make_pool(Call& c, const Fusion& fusion) {
  if (c.op().type == "max_pool") return channelwise(c, Kind::kMaximum, pool_window(c), fusion);
  return channelwise(c, c.flag("exclude_padding_from_average") ? Kind::kMeanOfInside : Kind::kMean, pool_window(c),
                     fusion);
}

bool covers_conv(const Call& c) { return tuned::Conv::covers(conv_geometry(c), Method::kDirect); }

Kernel make_conv_transpose(Call& c, const Fusion& fusion) {
  const ConvGeometry geometry = conv_transpose_geometry(c);
  const tuned::Conv conv(geometry, Method::kTransposed, fusion.layouts, c.result_working_dtype(),
                         c.held_dtype("weight"));
  // The phases, and so the packing, depend on the size of the result.
  return packed_convolution(c, conv, str("phases of ", geometry.window.input, geometry.window.pad_before), fusion);
}

}  // namespace

TunedFactory tuned_conv() { return Fusable{covers_conv, make_conv, Fusable::Layouts::kEach}; }

TunedFactory tuned_conv_transpose() {
  return Fusable{covers_conv_transpose, make_conv_transpose, Fusable::Layouts::kEach};
}

TunedFactory tuned_pool() { return Fusable{covers_pool, make_pool, Fusable::Layouts::kEach}; }

TunedFactory tuned_resize(ResizeGeometry (*geometry)(const Call&)) {
  const auto covers = [geometry](const Call& c) {
    return is_float(c.dtype("x")) && geometry(c).axes > 0 && geometry(c).output.count() > 0;
  };
  const auto make = [geometry](Call& c, const Fusion& fusion) -> Kernel {
    const tuned::Resize resize(geometry(c), fusion.layouts.y, c.result_working_dtype());
    c.reserve_scratch(resize.scratch_bytes());
    return [resize, x = c.bind("x"), finish = Finish(c, fusion)](const Operands& io) {
      resize(io.in(x), io.out(), io.scratch(), finish(io));
    };
  };
  return Fusable{covers, make, Fusable::Layouts::kAlike};
}

}  // namespace milrun
