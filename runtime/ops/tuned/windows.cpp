#include <cmath>

#include "kernels/tuned/channelwise.h"
#include "kernels/tuned/conv.h"
#include "kernels/tuned/plane_conv.h"
#include "kernels/tuned/reduce.h"
#include "kernels/tuned/resize.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"
#include "runtime/ops/window_args.h"

namespace milrun {
namespace {

using Kind = tuned::Channelwise::Kind;
using Method = tuned::Conv::Method;

Kernel channelwise(Call& c, Kind kind, const Window& window, const Fusion& fusion) {
  const tuned::Channelwise kernel(kind, c.shape("x")[0], c.shape("x")[1], window, fusion.layouts,
                                  c.result_working_dtype());
  c.reserve_scratch(kernel.scratch_bytes());
  const std::array slots{c.bind("x"), c.bind("weight"), c.bind("bias")};
  return [kernel, slots, finish = Finish(c, fusion)](const Operands& io) {
    kernel(io.in(slots[0]), io.in(slots[1]), io.in(slots[2]), io.out(), io.scratch(), finish(io));
  };
}

Kernel plane_conv(Call& c, const ConvGeometry& geometry, const Fusion& fusion) {
  const tuned::PlaneConv kernel(geometry.batch, geometry.groups, geometry.window, c.result_working_dtype());
  const std::array slots{c.bind("x"), c.bind("weight"), c.bind("bias")};
  return [kernel, slots, finish = Finish(c, fusion)](const Operands& io) {
    kernel(io.in(slots[0]), io.in(slots[1]), io.in(slots[2]), io.out(), finish(io));
  };
}

Kernel convolution(Call& c, const ConvGeometry& geometry, Method method, const Fusion& fusion) {
  WeightSlot weight(c, "weight");
  const tuned::Conv conv(geometry, method, fusion.layouts, c.result_working_dtype(), weight.dtype());
  // The phases of a transposed convolution, and so its packing, depend on the size of the result.
  const std::string key = method == Method::kTransposed
                              ? str("phases of ", geometry.window.input, geometry.window.pad_before)
                          : method == Method::kWinograd ? "winograd"
                                                        : "panels";
  weight.pack_if_constant(c, "weight", key, conv);
  c.reserve_scratch(conv.scratch_bytes());
  return [conv, weight, x = c.bind("x"), bias = c.bind("bias"), finish = Finish(c, fusion)](const Operands& io) {
    conv({io.in(x), weight.stored(io), weight.packed(), io.in(bias), io.out(), io.scratch()}, finish(io));
  };
}

bool suits_winograd(const Call& c, const ConvGeometry& geometry) {
  if (c.result_working_dtype() != kFp32 || !c.is_constant("weight") || !tuned::Winograd::suits(geometry)) return false;
  const Tensor& weight = c.tensor("weight");
  return *c.shared<bool>("suits winograd",
                         [&] { return tuned::Winograd::suits_weight(geometry, weight.data(), weight.dtype()); });
}

Kernel make_conv(Call& c, const Fusion& fusion) {
  const ConvGeometry geometry = conv_geometry(c);
  if (geometry.groups > 1 && geometry.groups == geometry.in_channels && geometry.groups == geometry.out_channels) {
    if (tuned::PlaneConv::suits(geometry.window, fusion.layouts)) return plane_conv(c, geometry, fusion);
    return channelwise(c, Kind::kConvolution, geometry.window, fusion);
  }
  return convolution(c, geometry, suits_winograd(c, geometry) ? Method::kWinograd : Method::kDirect, fusion);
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
  return convolution(c, conv_transpose_geometry(c), Method::kTransposed, fusion);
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
