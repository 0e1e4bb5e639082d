#include <cmath>

#include "kernels/reference/movement.h"
#include "runtime/ops/image_args.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using GeometryRule = ResizeGeometry (*)(const Call&);

// Completes an op that resizes a whole image.
OpDef resizing(GeometryRule geometry, OpDef def) {
  def.shapes = [geometry](const Call& c) { return std::vector{geometry(c).output}; };
  def.reference = [geometry](Call& c) { ref::resize(geometry(c), c.in("x"), c.out()); };
  def.tuned = tuned_resize(geometry);
  return def;
}

// The usual rules for the nearest pixel agree when every pixel is repeated equally often.
std::string unclear_nearest(const ResizeGeometry& geometry) {
  if (geometry.sampling != Sampling::kNearestToCentre || geometry.output.count() == 0) return {};
  for (int axis = -geometry.axes; axis < 0; ++axis) {
    if (geometry.output[axis] % geometry.input[axis] == 0) continue;
    return str("an axis goes from ", geometry.input[axis], " to ", geometry.output[axis],
               ", and MIL does not say which pixel is then the nearest");
  }
  return {};
}

std::string unclear_scale(const Call& c, const ResizeGeometry& geometry) {
  constexpr double kConverterNudge = 0.01;  // coremltools adds a little to each fractional size.
  if (geometry.sampling == Sampling::kCorners || geometry.output.count() == 0) return {};
  for (const auto& [name, axis] : {std::pair{"scale_factor_height", -2}, std::pair{"scale_factor_width", -1}}) {
    const double size = c.real(name) * static_cast<double>(geometry.input[axis]);
    if (std::abs(size - static_cast<double>(geometry.output[axis])) <= kConverterNudge) continue;
    return str(name, " gives the fractional size ", size,
               "; milrun samples by the ratio of the sizes, and a device may "
               "sample by the factor");
  }
  return {};
}

OpDef upsampling(std::string_view name, GeometryRule geometry) {
  const auto factor = [](std::string_view axis) {
    return parameter(axis, kFp32 | kInt32).or_default(1).sizes_result();
  };
  return resizing(geometry,
                  {.name = name,
                   .parameters = {input("x", kFloats), factor("scale_factor_height"), factor("scale_factor_width")},
                   .open_behaviour = [geometry](const Call& c) { return unclear_scale(c, geometry(c)); }});
}

OpDef upsample_nearest_op() {
  OpDef def = upsampling("upsample_nearest_neighbor", upsample_nearest_geometry);
  def.nature = Nature::kExact;
  def.reading = "Output i of m takes input floor(i * n / m) of n, whatever the factor that gave m.";
  return def;
}

OpDef upsample_bilinear_op() {
  OpDef def = upsampling("upsample_bilinear", upsample_bilinear_geometry);
  def.versions.push_back(kIos16);
  def.parameters.push_back(parameter("align_corners", kBool).or_default(true));
  def.parameters.push_back(parameter("half_pixel_centers", kBool).since(kIos16).optional());
  def.reading = "Samples by the ratio of the sizes, whatever the factor that gave them.";
  return def;
}

OpDef resize_nearest_op() {
  return resizing(resize_nearest_geometry,
                  {.name = "resize_nearest_neighbor",
                   .parameters = {input("x", kFloats), parameter("target_size_height", kInt32),
                                  parameter("target_size_width", kInt32)},
                   .nature = Nature::kExact,
                   .open_behaviour = [](const Call& c) { return unclear_nearest(resize_nearest_geometry(c)); },
                   .reading = "Output i of m takes input floor((i + 0.5) * n / m) of n."});
}

OpDef resize_bilinear_op() {
  return resizing(resize_bilinear_geometry,
                  {.name = "resize_bilinear",
                   .parameters = {input("x", kFloats), parameter("target_size_height", kInt32).or_default(1),
                                  parameter("target_size_width", kInt32).or_default(1),
                                  parameter("sampling_mode", kString).or_default("DEFAULT")}});
}

OpDef resize_op() {
  return resizing(
      resize_geometry,
      {.name = "resize",
       .versions = {kIos17},
       .parameters = {input("x", kNumbers), input("shape", kInt32 | kInt16 | kUint16 | kUint32),
                      parameter("resized_dims", kUint32), parameter("interpolation_mode", kString).or_default("LINEAR"),
                      parameter("sampling_mode", kString).or_default("DEFAULT")},
       .open_behaviour = [](const Call& c) { return unclear_nearest(resize_geometry(c)); },
       .reading = "`NEAREST_NEIGHBOR` samples as `resize_nearest_neighbor` does, under every "
                  "`sampling_mode`. An int32 result is truncated."});
}

int64_t cropped_size(const Call& c, std::string_view name, int axis) {
  const std::vector<int64_t> ends = c.integers(name);
  const int64_t size = c.shape("x")[axis];
  require(ends.size() == 2 && ends[0] >= 0 && ends[1] >= 0 && ends[0] + ends[1] <= size, name, " is [", join(ends),
          "], but must be two amounts that are not negative and add up to at most ", size);
  return size - ends[0] - ends[1];
}

OpDef crop_op() {
  return {
      .name = "crop",
      .parameters = {input("x", kFloats), parameter("crop_height", kInt32), parameter("crop_width", kInt32)},
      .nature = Nature::kExact,
      .shapes =
          [](const Call& c) {
            require_rank(c, "x", 3);
            const Shape sizes{cropped_size(c, "crop_height", -2), cropped_size(c, "crop_width", -1)};
            return std::vector{c.shape("x").slice(0, c.rank("x") - 2).joined(sizes)};
          },
      .reference =
          [](Call& c) {
            const Shape strides = c.shape("x").strides();
            ref::read_strided(
                {c.result_shape(), strides, c.integers("crop_height")[0] * strides[-2] + c.integers("crop_width")[0]},
                c.in("x"), c.out());
          },
  };
}

std::vector<Shape> crop_resize_shape(const Call& c) {
  sampling_mode(c);
  require_scalars(c, {"spatial_scale", "pad_value"});
  const Shape counts = crop_counts(c);
  return {counts.joined({c.shape("x")[1], size_argument(c, "target_height"), size_argument(c, "target_width")})};
}

void crop_resize(Call& c) {
  const ref::Out y = c.out();
  if (y.size() == 0) return;
  const std::vector<ref::Box> boxes = crop_boxes(c);
  ref::crop_resize(c.in("x"), boxes, sampling_mode(c), c.real("pad_value"),
                   y.reshaped({std::ssize(boxes), y.size(-3), y.size(-2), y.size(-1)}));
}

std::string unclear_box(const Call& c) {
  if (crop_resize_shape(c)[0].count() == 0) return {};
  if (sampling_mode(c) == Sampling::kHalfPixel) {
    return "under UNALIGN_CORNERS a device was seen to ignore a box and to resize the whole image";
  }
  const auto leaves = [&](ref::Interval interval, int axis) {
    const auto last = static_cast<double>(c.shape("x")[axis] - 1);
    const auto is_inside = [=](double position) { return position >= 0 && position <= last; };
    return !is_inside(interval.first) || !is_inside(interval.last);
  };
  const auto is_outside = [&](const ref::Box& box) { return leaves(box.rows, -2) || leaves(box.columns, -1); };
  if (c.opset() >= kIos16 || std::ranges::none_of(crop_boxes(c), is_outside)) return {};
  return "a box leaves the image, where milrun gives 0; before iOS16 MIL leaves the result open";
}

OpDef crop_resize_op() {
  return {
      .name = "crop_resize",
      .versions = {kIos15, kIos16, kIos17},
      .parameters = {input("x", kFloats), input("roi").like("x").until(kIos17),
                     input("boxes", kFloats | kUint16).since(kIos17),
                     input("box_indices", kInt32 | kUint16).since(kIos17).optional(),
                     parameter("target_height", kInt32).or_default(1), parameter("target_width", kInt32).or_default(1),
                     parameter("normalized_coordinates", kBool).or_default(false),
                     parameter("spatial_scale", kFp32).or_default(1.0),
                     parameter("box_coordinate_mode", kString).or_default("CORNERS_HEIGHT_FIRST"),
                     parameter("sampling_mode", kString).or_default("DEFAULT"),
                     parameter("pad_value").like("x").since(kIos16).or_default(0.0)},
      .shapes = crop_resize_shape,
      .reference = crop_resize,
      .open_behaviour = unclear_box,
      .reading =
          "A box from pixel a to pixel b is resized like an image of abs(b - a) + 1 pixels, mirrored if b < a. A point "
          "outside x gives `pad_value`. Under `UNALIGN_CORNERS` a box that is both inverted and outside stands for the "
          "whole image, as coremltools' test expects. An image index outside x is an error.",
  };
}

std::vector<Parameter> with_sampler(std::vector<Parameter> parameters) {
  parameters.insert(parameters.end(), {parameter("sampling_mode", kString), parameter("padding_mode", kString),
                                       parameter("padding_value").like("x"), parameter("coordinates_mode", kString),
                                       parameter("align_corners", kBool)});
  return parameters;
}

std::vector<Shape> sampled_shape(const Call& c, int64_t height, int64_t width) {
  sampler_of(c);
  const Shape shape = c.shape("x").with(2, height).with(3, width);
  require(shape.checked_count() == 0 || c.shape("x").count() > 0, "x has no pixels to sample");
  return {shape};
}

std::vector<Shape> resample_shape(const Call& c) {
  require_rank(c, "x", 4, 4);
  require_rank(c, "coordinates", 4, 4);
  const Shape& points = c.shape("coordinates");
  require_shape(c, "coordinates", {c.shape("x")[0], points[1], points[2], 2});
  return sampled_shape(c, points[1], points[2]);
}

std::string unclear_point(const Call& c) {
  const ref::Sampler sampler = sampler_of(c);
  const ref::In points = c.in("coordinates");
  for (int64_t i = 0; i < points.size(); ++i) {
    if (!std::isfinite(points[i])) return str("coordinates holds ", points[i], "; MIL leaves the result open");
    const double position = sampler.position(points[i], c.shape("x")[3 - i % 2]);
    if (sampler.nearest && position - std::floor(position) == 0.5) {
      return "a point lies halfway between two pixels; milrun takes the even one, and MIL names neither";
    }
  }
  return {};
}

OpDef resample_op() {
  return {
      .name = "resample",
      .versions = {kIos15, kIos16, kIos17},
      .parameters =
          with_sampler({input("x", kFloats),
                        input("coordinates", kFp32 | kInt32).widened(kIos16, kFp16).widened(kIos17, kSmallIntegers)}),
      .shapes = resample_shape,
      .reference = [](Call& c) { ref::resample(c.in("x"), c.in("coordinates"), sampler_of(c), c.out()); },
      .open_behaviour = unclear_point,
      .reading = "`nearest` takes the even pixel at a half, as in PyTorch. A NaN coordinate gives NaN.",
  };
}

std::vector<Shape> affine_shape(const Call& c) {
  require_rank(c, "x", 4, 4);
  if (c.shape("transform_matrix") != Shape{1, 6}) require_shape(c, "transform_matrix", {c.shape("x")[0], 6});
  c.choice("sampling_mode", {"bilinear"});
  c.choice("padding_mode", {"constant"});
  c.choice("coordinates_mode", {"normalized_minus_one_to_one"});
  require(c.real("padding_value") == 0, "padding_value is ", c.real("padding_value"), ", but must be 0");
  return sampled_shape(c, size_argument(c, "output_height"), size_argument(c, "output_width"));
}

OpDef affine_op() {
  return {
      .name = "affine",
      .parameters = with_sampler({input("x", kFloats), input("transform_matrix").like("x"),
                                  parameter("output_height", kInt32), parameter("output_width", kInt32)}),
      .shapes = affine_shape,
      .reference = [](Call& c) { ref::affine(c.in("x"), c.in("transform_matrix"), sampler_of(c), c.out()); },
      .open_behaviour = [](const Call& c) -> std::string {
        return c.flag("align_corners") ? "" : "align_corners is false, which MIL defines but says is not supported";
      },
      .reading = "PyTorch's `affine_grid` followed by `grid_sample`, with or without `align_corners`.",
  };
}

}  // namespace

std::vector<OpDef> image_ops() {
  return {affine_op(),          crop_op(),           crop_resize_op(),       resample_op(),        resize_op(),
          resize_bilinear_op(), resize_nearest_op(), upsample_bilinear_op(), upsample_nearest_op()};
}

}  // namespace milrun
