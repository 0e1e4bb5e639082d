// The oracle's rules for ops that sample images or select boxes.
#include <cmath>

#include "golden/selfcheck/torch/oracle_rules.h"

namespace milrun::golden::aten {
namespace {

// --- Sampling.

// Reads images [N, C, H, W] bilinearly at pixel positions [N, h, w]. ATen mirrors about the outer pixels' centres when
// it aligns corners, which is MIL's `reflection`, and otherwise about their edges, which is `symmetric`.
at::Tensor sample(const at::Tensor& images, const at::Tensor& rows, const at::Tensor& columns,
                  const std::string& padding, bool is_nearest = false) {
  const bool aligns = padding == "reflection";
  const auto normalized = [&](const at::Tensor& position, int64_t size) {
    return aligns ? 2 * position / std::max<int64_t>(size - 1, 1) - 1 : (2 * position + 1) / size - 1;
  };
  const at::Tensor grid =
      at::stack(at::broadcast_tensors({normalized(columns, images.size(3)), normalized(rows, images.size(2))}), -1);
  const int64_t padding_mode = padding == "constant" ? 0 : padding == "border" ? 1 : 2;
  return at::grid_sampler(images, grid.expand({images.size(0), -1, -1, -1}), is_nearest ? 1 : 0, padding_mode, aligns);
}

// `blend` mixes neighbours along the last `axes` axes, at positions whose terms reach `extent`. Rounding a position
// moves the result by that much of the largest pixel. It also decides whether a NaN or infinity nearby gets a weight.
template <class Blend>
Estimate interpolated(Args a, const at::Tensor& x, int64_t axes, const at::Tensor& extent, const Blend& blend) {
  constexpr double kDefiniteWeight = 0.01;
  const at::Tensor value = blend(x);
  if (value.numel() == 0) return value;
  at::Tensor peak = magnitude(x);
  at::Tensor near_special = ~x.isfinite();
  for (int64_t axis = -axes; axis < 0; ++axis) {
    peak = peak.amax(axis, true);
    near_special = near_special | near_special.roll(1, axis) | near_special.roll(-1, axis);
  }
  Estimate result = Estimate(value, a.error(peak) * (extent + 1)).unless(a.overflows(2 * peak));
  if (!near_special.any().item<bool>()) return result;
  const at::Tensor is_reached = blend(at::zeros_like(x).masked_fill(near_special, NAN)).isnan();
  return result.unless(is_reached & (blend(x.isnan().to(at::kDouble)) < kDefiniteWeight));
}

// Where `count` samples lie, counted from the first of `span` + 1 pixels.
at::Tensor grid_points(const std::string& mode, const at::Tensor& span, int64_t count) {
  const at::Tensor i = at::arange(count, at::kDouble);
  if (mode == "default") return i * (span + 1) / count;
  if (mode == "unalign_corners") return (i + 0.5) * (span + 1) / count - 0.5;
  if (mode == "offset_corners") return (i + 0.5) * span.clamp_min(1) / count;
  if (count == 1) return i + span * (mode == "align_corners" ? 0.5 : 0);
  return i * span / (count - 1);
}

// `sizes` are for the last axes.
Estimate resize_linear(Args a, const Sizes& sizes, const std::string& mode) {
  const at::Tensor x = a["x"].to(at::kDouble);
  const auto axes = std::ssize(sizes);
  const auto blend = [&](at::Tensor y) {
    for (int64_t axis = -axes; axis < 0; ++axis) {
      const at::Tensor last = at::scalar_tensor(x.size(axis) - 1, at::kDouble);
      const at::Tensor points = grid_points(mode, last, sizes[axes + axis]).clamp(at::zeros_like(last), last);
      const auto pixels = [&](const at::Tensor& at) { return y.index_select(axis, at.to(at::kLong)); };
      y = at::lerp(pixels(points.floor()), pixels(points.ceil()), along(points.frac(), axis, x.dim()));
    }
    return y;
  };
  const at::Tensor extent = at::_shape_as_tensor(x).narrow(0, x.dim() - axes, axes).sum();
  return interpolated(a, x, axes, extent, blend);
}

// In integers, since a position that is rounded may fall on the other side of a pixel's edge.
at::Tensor resize_nearest(at::Tensor x, const Sizes& sizes, bool from_centres) {
  for (int64_t axis = -std::ssize(sizes); axis < 0; ++axis) {
    const int64_t count = sizes[sizes.size() + axis];
    const at::Tensor halves = 2 * at::arange(count) + (from_centres ? 1 : 0);
    x = x.index_select(axis, at::div(halves * x.size(axis), 2 * count, "floor"));
  }
  return x;
}

Sizes scaled_sizes(Args a) {
  const auto size = [&](int axis, Name factor) {
    return static_cast<int64_t>(a.call().shape("x")[axis] * a.real(factor, 1));
  };
  return {size(-2, "scale_factor_height"), size(-1, "scale_factor_width")};
}

Sizes target_sizes(Args a) { return {a.integer("target_size_height", 1), a.integer("target_size_width", 1)}; }

Estimate upsample_bilinear(Args a) {
  if (a.flag("align_corners", true)) return resize_linear(a, scaled_sizes(a), "strict_align_corners");
  return resize_linear(a, scaled_sizes(a), a.flag("half_pixel_centers", true) ? "unalign_corners" : "default");
}

Estimate resize(Args a) {
  const Sizes listed = a.integers("shape");
  Sizes sizes(listed.end() - a.integer("resized_dims"), listed.end());
  for (int64_t axis = -std::ssize(sizes); axis < 0; ++axis) {
    if (sizes[sizes.size() + axis] == 0) sizes[sizes.size() + axis] = a.call().shape("x")[axis];
  }
  if (a.text("interpolation_mode", "linear") != "linear") return resize_nearest(a["x"], sizes, /*from_centres=*/true);
  return resize_linear(a, sizes, a.text("sampling_mode", "default"));
}

// The nearest pixel, which is found after mirroring, since that decides which way a half goes.
at::Tensor nearest_pixels(const at::Tensor& points, const at::Tensor& sizes, const std::string& padding) {
  if (padding == "constant" || padding == "border") return points.round();
  const double edge = padding == "symmetric" ? 0.5 : 0;
  const at::Tensor span = (sizes - 1 + 2 * edge).clamp_min(1);
  return (span - ((points + edge).abs().fmod(2 * span) - span).abs() - edge).round().clamp_min(0);
}

// `coordinates` is [N, h, w, 2], width first, and `terms` bounds what was added up to make each.
Estimate resample(Args a, const at::Tensor& coordinates, const at::Tensor& terms) {
  const at::Tensor x = a["x"];
  const std::string mode = a.text("coordinates_mode");
  const std::string padding = a.text("padding_mode");
  const at::Tensor sizes = at::tensor({x.size(3), x.size(2)}).to(at::kDouble);
  at::Tensor points = coordinates;
  at::Tensor extent = terms + sizes;
  if (mode != "unnormalized") {
    const at::Tensor fraction = mode == "normalized_zero_to_one" ? coordinates : (coordinates + 1) / 2;
    points = a.flag("align_corners") ? fraction * (sizes - 1) : fraction * sizes - 0.5;
    extent = (terms + 1) * sizes;
  }
  const at::Tensor doubt = a.error(extent);
  const auto either = [](const at::Tensor& per_axis) { return per_axis.any(-1).unsqueeze(1); };
  const at::Tensor is_lost = (doubt > 0.25) | ~points.isfinite();

  const bool is_nearest = a.text("sampling_mode") == "nearest";
  const at::Tensor read_at = (is_nearest ? nearest_pixels(points, sizes, padding) : points).masked_fill(is_lost, 0);
  const auto blend = [&](const at::Tensor& images) {
    return sample(images, read_at.select(-1, 1), read_at.select(-1, 0), padding, is_nearest);
  };
  const double filler = padding == "constant" ? a.real("padding_value") : 0;
  const at::Tensor padded = filler * (1 - blend(at::ones_like(x)));
  if (is_nearest) {
    const at::Tensor from_half = (points - points.floor() - 0.5).abs();
    return Estimate(blend(x) + padded).unless(either(is_lost | ((from_half < doubt) & (from_half > 0))));
  }
  const at::Tensor reach = extent.sum(-1).unsqueeze(1);
  Estimate inner = interpolated(a, x, 2, reach, blend);
  if (!inner.slack.defined()) return inner;
  // One pixel outside the image, its edge has no weight or next to none.
  const at::Tensor grazes = either((points + 1).abs().minimum((points - sizes).abs()) < doubt);
  return Estimate(inner.value + padded, inner.slack + a.error(filler * reach))
      .unless(either(is_lost) | (grazes & ~x.isfinite().all({2, 3}, true)));
}

Estimate affine(Args a) {
  const at::Tensor matrix = a["transform_matrix"].unflatten(1, {2, 3});
  const Sizes size = {matrix.size(0), 1, a.integer("output_height"), a.integer("output_width")};
  return resample(a, at::affine_grid_generator(matrix, size, a.flag("align_corners")),
                  matrix.abs().sum(-1).view({-1, 1, 1, 2}));
}

// Where each box starts and ends on an axis of x, in pixels, as columns.
std::pair<at::Tensor, at::Tensor> box_ends(Args a, const at::Tensor& boxes, int64_t axis) {
  const std::string layout = a.text("box_coordinate_mode", "corners_height_first");
  const int64_t column = (axis == 2) == layout.ends_with("height_first") ? 0 : 1;
  const double unit =
      a.real("spatial_scale", 1) * (a.flag("normalized_coordinates") ? a.call().shape("x")[axis] - 1 : 1);
  const at::Tensor first = boxes.narrow(1, column, 1) * unit;
  const at::Tensor second = boxes.narrow(1, column + 2, 1) * unit;
  if (layout.starts_with("center")) return {first - second / 2, first + second / 2};
  return {first, second};
}

// Box i is cut from image i. A point that rounding could move over the edge of the image is open.
Estimate crop_each(Args a, const at::Tensor& images, const at::Tensor& boxes) {
  const std::string mode = a.text("sampling_mode", "default");
  at::Tensor extent = at::zeros({}, at::kDouble);
  at::Tensor outside = at::zeros({}, at::kBool);
  at::Tensor on_edge = outside;
  const auto points_along = [&](int64_t axis, Name target) {
    const int64_t last = images.size(axis) - 1;
    auto [start, end] = box_ends(a, boxes, axis);
    if (mode == "unalign_corners") {
      const at::Tensor means_whole_image = (end < start) & ((start > last) | (end < 0));
      start = start.masked_fill(means_whole_image, 0);
      end = end.masked_fill(means_whole_image, last);
    }
    const at::Tensor span = (end - start).abs();
    const at::Tensor offsets = grid_points(mode, span, a.integer(target, 1)).clamp_min(0).minimum(span);
    const at::Tensor points = (start + offsets * (end - start).sign()).unsqueeze(axis == 2 ? 2 : 1);
    const at::Tensor reach = (start.abs() + end.abs() + last + 1).unsqueeze(2);
    const at::Tensor beyond = (-points).maximum(points - last);
    outside = outside | (beyond >= a.error(reach));
    on_edge = on_edge |
              ((beyond.abs() < a.error(reach)) & ((start.maximum(end) > last) | (start.minimum(end) < 0)).unsqueeze(2));
    extent = extent + reach;
    return points;
  };
  const at::Tensor rows = points_along(2, "target_height");
  const at::Tensor columns = points_along(3, "target_width");
  const Estimate inner = interpolated(a, images, 2, extent.unsqueeze(1),
                                      [&](const at::Tensor& x) { return sample(x, rows, columns, "border"); });
  return Estimate(inner.value.masked_fill(outside.unsqueeze(1), a.real("pad_value", 0)), inner.slack)
      .unless(on_edge.unsqueeze(1));
}

Estimate crop_resize(Args a) {
  const at::Tensor x = a["x"];
  if (a.since(kIos17)) {
    const at::Tensor boxes = a["boxes"].to(at::kDouble);
    return crop_each(a, a.has("box_indices") ? x.index_select(0, a["box_indices"]) : x.narrow(0, 0, boxes.size(0)),
                     boxes);
  }
  const at::Tensor roi = a["roi"].flatten(1);
  const int64_t per_box = roi.size(1) == 5 ? 1 : x.size(0);
  const at::Tensor images = roi.size(1) == 5 ? roi.select(1, 0).to(at::kLong) : at::arange(per_box).repeat(roi.size(0));
  const Estimate crops = crop_each(a, x.index_select(0, images), roi.slice(1, -4).repeat_interleave(per_box, 0));
  const auto by_box = [&](const at::Tensor& y) { return y.unflatten(0, {roi.size(0), per_box}); };
  return {by_box(crops.value), by_box(crops.slack)};
}

// --- Boxes.

// Between every two of the boxes [B, 4].
at::Tensor intersection_over_union(const at::Tensor& boxes) {
  const at::Tensor sides = boxes.narrow(1, 2, 2);
  const at::Tensor low = boxes.narrow(1, 0, 2) - sides / 2;
  const at::Tensor high = boxes.narrow(1, 0, 2) + sides / 2;
  const at::Tensor shared = (high.unsqueeze(1).minimum(high) - low.unsqueeze(1).maximum(low)).clamp_min(0).prod(-1);
  return shared / (sides.prod(1, true) + sides.prod(1) - shared);
}

// If every score is under the threshold, the best box is kept all the same.
at::Tensor surviving_boxes(Args a, const at::Tensor& boxes, const at::Tensor& scores) {
  const auto [best, classes] = scores.nan_to_num(-kInfinity, kInfinity, -kInfinity).max(1);
  at::Tensor rivals = intersection_over_union(boxes) > a.real("iou_threshold");
  if (a.flag("per_class_suppression")) rivals &= classes.unsqueeze(1) == classes;
  const at::Tensor order = best.argsort(/*stable=*/true, 0, /*descending=*/true);
  at::Tensor waiting = order.masked_select(best.take(order) >= a.tensor_or("score_threshold", -kInfinity));
  if (waiting.numel() == 0) return order.slice(0, 0, 1);
  Sizes kept;
  while (waiting.numel() > 0 && std::ssize(kept) < a.integer("max_boxes")) {
    kept.push_back(waiting[0].item<int64_t>());
    waiting = waiting.slice(0, 1);
    waiting = waiting.masked_select(~rivals[kept.back()].take(waiting));
  }
  return at::tensor(kept);
}

Results non_maximum_suppression(Args a) {
  const auto boxes_first = [&](const at::Tensor& x) { return a.since(kIos17) ? x.mT() : x; };
  const at::Tensor boxes = boxes_first(a["boxes"]);
  const at::Tensor scores = boxes_first(a["scores"]);
  const at::Tensor indices = at::full({boxes.size(0), a.integer("max_boxes")}, -1, at::kLong);
  for (int64_t image = 0; image < boxes.size(0); ++image) {
    const at::Tensor kept = surviving_boxes(a, boxes[image], scores[image]);
    indices[image].slice(0, 0, kept.numel()).copy_(kept);
  }
  const auto chosen = [&](const at::Tensor& x) {
    return boxes_first(at::constant_pad_nd(x, {0, 0, 1, 0}).take_along_dim(indices.unsqueeze(2) + 1, 1));
  };
  Results results{chosen(boxes), chosen(scores), indices};
  if (!a.since(kIos17)) results.emplace_back((indices >= 0).sum(1));
  return results;
}

}  // namespace

Rules image_rules() {
  return {
      {"affine", affine},
      {"crop_resize", crop_resize},
      {"non_maximum_suppression", non_maximum_suppression},
      {"resample", [](Args a) { return resample(a, a["coordinates"].to(at::kDouble), a["coordinates"].abs()); }},
      {"resize", resize},
      {"resize_bilinear", [](Args a) { return resize_linear(a, target_sizes(a), a.text("sampling_mode", "default")); }},
      {"resize_nearest_neighbor",
       [](Args a) { return resize_nearest(a["x"], target_sizes(a), /*from_centres=*/true); }},
      {"upsample_bilinear", upsample_bilinear},
      {"upsample_nearest_neighbor",
       [](Args a) { return resize_nearest(a["x"], scaled_sizes(a), /*from_centres=*/false); }},
  };
}

}  // namespace milrun::golden::aten
