#include "runtime/ops/image_args.h"

#include <cmath>

#include "runtime/ops/numeric_args.h"

namespace milrun {
namespace {

ResizeGeometry with_last_sizes(const Call& c, const Shape& sizes, Sampling sampling) {
  const Shape& x = c.shape("x");
  const Shape output = x.slice(0, x.rank() - sizes.rank()).joined(sizes);
  require(output.checked_count() == 0 || x.count() > 0, "x is empty, so it cannot be resized to ", output);
  return {.input = x, .output = output, .axes = sizes.rank(), .sampling = sampling};
}

ResizeGeometry to_target_size(const Call& c, Sampling sampling) {
  require_rank(c, "x", 3);
  return with_last_sizes(c, {size_argument(c, "target_size_height"), size_argument(c, "target_size_width")}, sampling);
}

// The size of the result's axis where the program declares one.
std::optional<int64_t> declared_size(const Call& c, int axis) {
  if (c.op().results.empty()) return std::nullopt;
  const std::optional<Shape>& shape = c.function()[c.op().results[0]].type.shape;
  return shape && shape->rank() >= -axis ? std::optional((*shape)[axis]) : std::nullopt;
}

// coremltools multiplies at fp32 or at fp64, depending on its numpy: 0.7f times 10 is 7 or just under.
int64_t scaled_size(const Call& c, std::string_view name, int axis) {
  const double scale = c.real(name);
  const double product = scale * static_cast<double>(c.shape("x")[axis]);
  require(scale > 0 && product <= highest_value(kInt32), name, " is ", scale,
          ", but must be positive and give a size that fits int32");
  const auto exact = static_cast<int64_t>(product);
  if (c.dtype(name) == kInt32 || declared_size(c, axis) == exact) return exact;
  return static_cast<int64_t>(round_to(product, kFp32));
}

ResizeGeometry by_scale_factors(const Call& c, Sampling sampling) {
  require_rank(c, "x", 3);
  return with_last_sizes(c, {scaled_size(c, "scale_factor_height", -2), scaled_size(c, "scale_factor_width", -1)},
                         sampling);
}

struct BoxLayout {
  bool width_first;
  bool by_centre;
};

BoxLayout box_layout(const Call& c) {
  const int mode = c.choice("box_coordinate_mode", {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST",
                                                    "CENTER_SIZE_HEIGHT_FIRST", "CENTER_SIZE_WIDTH_FIRST"});
  return {.width_first = mode % 2 == 1, .by_centre = mode >= 2};
}

ref::Interval box_interval(const Call& c, const double* coordinates, int axis) {
  const auto [width_first, by_centre] = box_layout(c);
  const auto last_pixel = static_cast<double>(c.shape("x")[axis] - 1);
  const double scale = c.real("spatial_scale") * (c.flag("normalized_coordinates") ? last_pixel : 1);
  const double* pair = coordinates + ((axis == -1) == width_first ? 0 : 1);
  const double a = pair[0] * scale;
  const double b = pair[2] * scale;
  const ref::Interval interval = by_centre ? ref::Interval{a - b / 2, a + b / 2} : ref::Interval{a, b};
  // All that is known of this mode on a device: given such a box, it takes the whole image.
  const bool inverted_and_outside =
      interval.first > interval.last && (interval.first > last_pixel || interval.last < 0);
  return inverted_and_outside && sampling_mode(c) == Sampling::kHalfPixel ? ref::Interval{0, last_pixel} : interval;
}

ref::Box box_at(const Call& c, double image, const double* coordinates) {
  const int64_t images = c.shape("x")[0];
  require(image >= 0 && image < static_cast<double>(images), "a box is for image ", image, ", but x has ", images);
  return {static_cast<int64_t>(image), box_interval(c, coordinates, -2), box_interval(c, coordinates, -1)};
}

}  // namespace

int64_t size_argument(const Call& c, std::string_view name) {
  const int64_t size = c.integer(name);
  require(size >= 0, name, " is ", size, ", but must not be negative");
  return size;
}

Sampling sampling_mode(const Call& c) {
  // In the order of `Sampling`.
  return static_cast<Sampling>(c.choice(
      "sampling_mode", {"DEFAULT", "UNALIGN_CORNERS", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS"}));
}

ResizeGeometry resize_geometry(const Call& c) {
  const bool nearest = c.choice("interpolation_mode", {"LINEAR", "NEAREST_NEIGHBOR"}) == 1;
  const Sampling sampling = sampling_mode(c);
  require_rank(c, "shape", 1, 1);
  const int64_t given = c.shape("shape")[0];
  const int64_t axes = c.integer("resized_dims");
  require(axes >= 0 && axes <= given && given <= c.rank("x"), "resized_dims is ", axes, ", shape has ", given,
          " sizes and x has rank ", c.rank("x"), "; none of these may exceed the next");
  Shape sizes(std::span<const int64_t>(c.integers("shape")).last(axes));
  for (int axis = -sizes.rank(); axis < 0; ++axis) {
    if (sizes[axis] == 0) sizes[axis] = c.shape("x")[axis];
  }
  return with_last_sizes(c, sizes, nearest ? Sampling::kNearestToCentre : sampling);
}

ResizeGeometry resize_bilinear_geometry(const Call& c) { return to_target_size(c, sampling_mode(c)); }

ResizeGeometry resize_nearest_geometry(const Call& c) { return to_target_size(c, Sampling::kNearestToCentre); }

ResizeGeometry upsample_bilinear_geometry(const Call& c) {
  const bool align_corners = c.flag("align_corners");
  const bool half_pixel = c.has("half_pixel_centers") ? c.flag("half_pixel_centers") : !align_corners;
  require(!align_corners || !half_pixel, "align_corners and half_pixel_centers cannot both be true");
  if (align_corners) return by_scale_factors(c, Sampling::kCorners);
  return by_scale_factors(c, half_pixel ? Sampling::kHalfPixel : Sampling::kScaled);
}

ResizeGeometry upsample_nearest_geometry(const Call& c) { return by_scale_factors(c, Sampling::kNearestBelow); }

ref::Sampler sampler_of(const Call& c) {
  return {
      .nearest = c.choice("sampling_mode", {"bilinear", "nearest"}) == 1,
      .padding = static_cast<ref::Sampler::Padding>(
          c.choice("padding_mode", {"constant", "border", "reflection", "symmetric"})),
      .padding_value = c.real("padding_value"),
      .coordinates = static_cast<ref::Sampler::Coordinates>(
          c.choice("coordinates_mode", {"unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"})),
      .align_corners = c.flag("align_corners"),
  };
}

Shape crop_counts(const Call& c) {
  box_layout(c);
  require_rank(c, "x", 4, 4);
  const int64_t images = c.shape("x")[0];
  if (c.has("roi")) {
    require_rank(c, "roi", 5, 5);
    const Shape& roi = c.shape("roi");
    const bool indexed = roi[2] == 5;
    require_shape(c, "roi", {roi[0], 1, indexed ? 5 : 4, 1, 1});
    return {roi[0], indexed ? 1 : images};
  }
  require_rank(c, "boxes", 2, 2);
  const int64_t boxes = c.shape("boxes")[0];
  require_shape(c, "boxes", {boxes, 4});
  require_shape(c, "box_indices", {boxes});
  require(c.has("box_indices") || boxes <= images, "there are ", boxes, " boxes for ", images,
          " images, so box_indices must be given");
  require(is_float(c.dtype("boxes")) || !c.flag("normalized_coordinates"), "normalized boxes must be floats");
  return {boxes};
}

std::vector<ref::Box> crop_boxes(const Call& c) {
  const ref::In rows = c.in(c.has("roi") ? "roi" : "boxes");
  const std::optional<ref::In> indices = c.optional_in("box_indices");
  const int64_t width = rows.shape().count(1, rows.rank());
  std::vector<ref::Box> boxes;
  // The last axis of a crop's index counts the images before iOS17, and the boxes from then on.
  for_each_index(crop_counts(c), [&](const Index& crop) {
    const double* row = &rows[crop[0] * width];
    const double image = indices ? (*indices)[crop[0]] : static_cast<double>(crop[-1]);
    boxes.push_back(width == 5 ? box_at(c, row[0], row + 1) : box_at(c, image, row));
  });
  return boxes;
}

}  // namespace milrun
