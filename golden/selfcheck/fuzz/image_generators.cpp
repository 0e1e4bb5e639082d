// Calls of the ops that resize and sample images, and of non-maximum suppression.
#include "golden/selfcheck/fuzz/generators.h"

namespace milrun::golden {
namespace {

using enum Draw::Values;

void give_sampling_mode(Draw& d) {
  d.word("sampling_mode", {"DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS"});
}

Shape give_image(Draw& d, int lowest_rank = 4, int highest_rank = 4) {
  return give_x(d, lowest_rank, highest_rank, 1, 8);
}

// Mostly inside [low, high], and often on a multiple of a half.
Tensor positions(Draw& d, DType dtype, const Shape& shape, double low, double high) {
  const double margin = d.pick({0.0, 0.25, 2.0}) * (high - low + 1);
  const double grain = d.pick({0.5, 1.0 / 1024});
  Tensor drawn = d.whole_numbers(kFp64, shape, (low - margin) / grain, (high + margin) / grain);
  for (double& position : drawn.mutable_values<double>()) position *= grain;
  return drawn.as(dtype);
}

void upsample(Draw& d) {
  const Shape x = give_image(d, 3, 5);
  for (const auto& [name, size] : {std::pair{"scale_factor_height", x[-2]}, {"scale_factor_width", x[-1]}}) {
    const double factor = is_float(d.dtype(name)) ? d.pick({1.0, 2.0, 1.5, 2.7, 0.5, 1.0001}) : d.integer(1, 3);
    d.give_constant(name, Tensor::scalar(d.dtype(name), size * factor < 1 ? 1 : factor));
  }
  if (!d.flag("align_corners") && d.wants("half_pixel_centers")) d.flag("half_pixel_centers");
}

void resize_to_target(Draw& d) {
  const Shape x = give_image(d, 3, 5);
  d.number("target_size_height", d.size(1, 2 * x[-2] + 3));
  d.number("target_size_width", d.size(1, 2 * x[-1] + 3));
  give_sampling_mode(d);
}

void resize(Draw& d) {
  const Shape x = give_image(d, 1, 4);
  const int listed = d.integer(1, x.rank());
  Draw::Integers sizes;
  for (const int64_t size : x.slice(x.rank() - listed, x.rank()))
    sizes.push_back(d.chance(0.2) ? 0 : d.size(1, 2 * size + 1));
  d.list("shape", sizes);
  d.number("resized_dims", d.integer(1, listed));
  if (d.word("interpolation_mode", {"LINEAR", "NEAREST_NEIGHBOR"}) == "LINEAR") give_sampling_mode(d);
}

void crop_resize(Draw& d) {
  const Shape x = give_image(d);
  const bool has_indices = d.chance(0.5);
  const int64_t count = d.integer(1, has_indices || !d.since(kIos17) ? 3 : std::min<int64_t>(x[0], 3));
  const char* name = d.since(kIos17) ? "boxes" : "roi";
  const bool is_normalized = is_float(d.dtype(name)) && d.flag("normalized_coordinates");
  const int columns = has_indices && !d.since(kIos17) ? 5 : 4;
  Tensor boxes = positions(d, d.dtype(name), {count, columns}, 0, is_normalized ? 1 : std::min(x[2], x[3]) - 1);
  if (columns == 5) {
    for (int64_t box = 0; box < count; ++box) boxes.set(box * 5, d.integer(0, std::min<int64_t>(x[0] - 1, 100)));
  } else if (has_indices) {
    d.give("box_indices", d.whole_numbers(d.dtype("box_indices"), {count}, 0, x[0] - 1));
  }
  d.give(name, d.since(kIos17) ? boxes : boxes.reshaped({count, 1, columns, 1, 1}));
  for (const char* target : {"target_height", "target_width"}) d.number(target, d.integer(1, 5));
  d.number("spatial_scale", d.pick({1.0, 0.5}));
  d.word("box_coordinate_mode",
         {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST", "CENTER_SIZE_HEIGHT_FIRST", "CENTER_SIZE_WIDTH_FIRST"});
  give_sampling_mode(d);
  d.optional_data("pad_value", {}, kModerate);
}

void affine(Draw& d) {
  const Shape x = give_image(d);
  d.give("transform_matrix", positions(d, d.dtype("transform_matrix"), {d.chance(0.5) ? x[0] : 1, 6}, -1, 1));
  for (const char* name : {"output_height", "output_width"}) d.number(name, d.integer(1, 6));
  d.word("sampling_mode", {"bilinear"});
  d.word("padding_mode", {"constant"});
  d.word("coordinates_mode", {"normalized_minus_one_to_one"});
  d.number("padding_value", 0);
  d.flag("align_corners");
}

void resample(Draw& d) {
  const Shape x = give_image(d);
  const std::string mode =
      d.word("coordinates_mode", {"unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"});
  const Shape grid = {x[0], d.integer(1, 4), d.integer(1, 4), 2};
  const double high = mode == "unnormalized" ? std::min(x[2], x[3]) - 1 : 1;
  const DType dtype = d.dtype("coordinates");
  d.give("coordinates", d.chance(0.1)
                            ? d.values(dtype, grid)
                            : positions(d, dtype, grid, mode == "normalized_minus_one_to_one" ? -1 : 0, high));
  d.word("sampling_mode", {"bilinear", "nearest"});
  d.word("padding_mode", {"constant", "border", "reflection", "symmetric"});
  d.data("padding_value", {}, kModerate);
  d.flag("align_corners");
}

// Boxes lie on a coarse grid, so that many overlaps equal the threshold exactly.
void non_maximum_suppression(Draw& d) {
  const int64_t batch = d.integer(1, 2);
  const int64_t count = d.size(1, 33);
  const auto layout = [&](int64_t width) {
    return d.since(kIos17) ? Shape{batch, width, count} : Shape{batch, count, width};
  };
  d.give("boxes", d.whole_numbers(d.dtype("boxes"), layout(4), d.pick({1, 0, -1}), 4));
  d.data("scores", layout(d.integer(1, 3)));
  d.number("iou_threshold", d.pick({0.0, 0.125, 0.25, 0.5, 1.0}));
  d.optional_data("score_threshold", {}, kModerate);
  d.number("max_boxes", d.integer(1, 8));
  d.flag("per_class_suppression");
}

}  // namespace

Generators image_generators() {
  return {
      {"affine", affine},
      {"crop_resize", crop_resize},
      {"non_maximum_suppression", non_maximum_suppression},
      {"resample", resample},
      {"resize", resize},
      {"resize_bilinear", resize_to_target},
      {"resize_nearest_neighbor", resize_to_target},
      {"upsample_bilinear", upsample},
      {"upsample_nearest_neighbor", upsample},
  };
}

}  // namespace milrun::golden
