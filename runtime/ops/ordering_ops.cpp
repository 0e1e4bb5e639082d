#include <cmath>

#include "kernels/reference/ordering.h"
#include "runtime/ops/call.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

bool holds_nan(const ref::In& x) {
  return std::ranges::any_of(x, [](double value) { return std::isnan(value); });
}

ref::Ranking resolve_ranking(const Call& c) {
  const Shape& x = c.shape("x");
  const int axis = c.axis("axis", x.rank());
  const bool all = !c.has("k") || (c.integer("k") == -1 && c.opset() >= kIos17);
  const int64_t count = all ? x[axis] : c.integer("k");
  require(count >= 0 && count <= x[axis], "k is ", count, ", but axis ", axis, " has ", x[axis], " elements");
  return {axis, count, c.flag("ascending")};
}

Shape ranked_shape(const Call& c) {
  const ref::Ranking ranking = resolve_ranking(c);
  return c.shape("x").with(ranking.axis, ranking.count);
}

std::string ranking_open_behaviour(const Call& c, bool gives_positions) {
  if (holds_nan(c.in("x"))) return "x holds NaN, which was ranked above every number";
  const int64_t tied = gives_positions ? ref::count_tied_lines(resolve_ranking(c), c.in("x")) : 0;
  return tied > 0 ? str("equal elements tie in ", tied, " of its lines; the lowest index was put first") : "";
}

OpDef argsort() {
  return {
      .name = "argsort",
      .parameters = {input("x", kNumbers), parameter("axis", kInt32).or_default(-1),
                     parameter("ascending", kBool).or_default(false)},
      .nature = Nature::kExact,
      .role = Role::kRanking,
      .dtypes = always(kInt32),
      .shapes = [](const Call& c) { return std::vector{ranked_shape(c)}; },
      .reference = [](Call& c) { ref::ranked_positions(resolve_ranking(c), c.in("x"), c.out()); },
      .tuned = [](Call& c) { return tuned_ranking(c, resolve_ranking(c), /*gives_values=*/false); },
      .open_behaviour = [](const Call& c) { return ranking_open_behaviour(c, /*gives_positions=*/true); },
      .reading = "Among equal elements the lowest index comes first, in either direction. NaN is above every number.",
  };
}

std::vector<DType> topk_dtypes(const Call& c) {
  if (!c.flag("return_indices")) return {c.dtype("x")};
  return {c.dtype("x"), c.choice("output_indices_dtype", {"int32", "uint16"}) == 0 ? kInt32 : kUint16};
}

std::string topk_open_behaviour(const Call& c) {
  const ref::Ranking ranking = resolve_ranking(c);
  const bool gives_positions = c.flag("return_indices");
  if (!c.flag("sort") && ranking.count > 1) return "sort is false, so a device may give the results in any order";
  if (const int64_t size = c.shape("x")[ranking.axis]; gives_positions && size - 1 > highest_value(c.result_dtype(1))) {
    return str(c.result_dtype(1), " cannot hold every index of an axis of size ", size, "; larger ones wrap");
  }
  return ranking_open_behaviour(c, gives_positions);
}

OpDef topk() {
  return {
      .name = "topk",
      .versions = {kIos15, kIos16, kIos17},
      .parameters = {input("x", kNumbers).widened(kIos17, kSmallIntegers),
                     parameter("k", kInt32).widened(kIos17, kInt8 | kInt16).or_default(1),
                     parameter("axis", kInt32).or_default(-1), parameter("ascending", kBool).or_default(false),
                     parameter("sort", kBool).since(kIos16).or_default(true),
                     parameter("return_indices", kBool).since(kIos16).or_default(true),
                     parameter("output_indices_dtype", kString).since(kIos17).or_default("int32")},
      .nature = Nature::kExact,
      .role = Role::kRanking,
      .dtypes = topk_dtypes,
      .shapes = [](const Call& c) { return std::vector<Shape>(c.flag("return_indices") ? 2 : 1, ranked_shape(c)); },
      .reference =
          [](Call& c) {
            ref::ranked_values(resolve_ranking(c), c.in("x"), c.out(0));
            if (c.flag("return_indices")) ref::ranked_positions(resolve_ranking(c), c.in("x"), c.out(1));
          },
      .tuned = [](Call& c) { return tuned_ranking(c, resolve_ranking(c), /*gives_values=*/true); },
      .open_behaviour = topk_open_behaviour,
      .reading =
          "The results are sorted even if `sort` is false. Among equal elements the lowest index comes first. NaN is "
          "above every number.",
  };
}

ref::Suppression resolve_suppression(const Call& c) {
  const bool boxes_last = c.opset() >= kIos17;
  return {c.real("iou_threshold"), boxes_last ? -HUGE_VAL : c.real("score_threshold"), c.integer("max_boxes"),
          c.flag("per_class_suppression"), boxes_last};
}

std::vector<DType> suppression_dtypes(const Call& c) {
  std::vector<DType> dtypes{c.dtype("boxes"), c.dtype("boxes"), kInt32};
  if (c.opset() < kIos17) dtypes.push_back(kInt32);
  return dtypes;
}

std::vector<Shape> suppression_shapes(const Call& c) {
  const bool boxes_last = c.opset() >= kIos17;
  const int box_axis = boxes_last ? 2 : 1;
  const int field_axis = boxes_last ? 1 : 2;
  const Shape& boxes = c.shape("boxes");
  const Shape& scores = c.shape("scores");
  require(
      scores.rank() == 3 && scores[field_axis] > 0 && boxes == scores.with(field_axis, 4), "in ", c.opset(),
      boxes_last ? " boxes must be [n, 4, B] and scores [n, K, B]" : " boxes must be [n, B, 4] and scores [n, B, K]",
      ", with K at least 1");
  const int64_t most = c.integer("max_boxes");
  require(most >= 0, "max_boxes must not be negative, but is ", most);
  std::vector<Shape> shapes{boxes.with(box_axis, most), scores.with(box_axis, most), {boxes[0], most}};
  if (!boxes_last) shapes.push_back({boxes[0]});
  return shapes;
}

// A tensor without boxes can have any number of batches.
int64_t batches_with_boxes(const Call& c) { return c.shape("boxes").count() > 0 ? c.shape("boxes")[0] : 0; }

void run_suppression(Call& c) {
  const ref::Suppression suppression = resolve_suppression(c);
  for (int result = 0; result < std::ssize(c.op().results); ++result) {
    std::ranges::fill(c.out(result), result == 2 ? -1 : 0);
  }
  for (int64_t batch = 0; batch < batches_with_boxes(c); ++batch) {
    const ref::Survivors survivors = ref::suppress(suppression, c.in("boxes"), c.in("scores"), batch);
    ref::copy_survivors(suppression, survivors, c.in("boxes"), batch, c.out(0));
    ref::copy_survivors(suppression, survivors, c.in("scores"), batch, c.out(1));
    std::ranges::copy(survivors.boxes, c.out(2).begin() + batch * suppression.max_boxes);
    if (!suppression.boxes_last) c.out(3)[batch] = static_cast<double>(survivors.boxes.size());
  }
}

std::string suppression_open_behaviour(const Call& c) {
  if (holds_nan(c.in("boxes")) || holds_nan(c.in("scores"))) return "a box or a score is NaN";
  for (int64_t batch = 0; batch < batches_with_boxes(c); ++batch) {
    const ref::Survivors survivors = ref::suppress(resolve_suppression(c), c.in("boxes"), c.in("scores"), batch);
    if (survivors.tied) return str("boxes of batch ", batch, " have equal scores; the lowest index was put first");
    if (survivors.borderline) return str("two boxes of batch ", batch, " have an IoU within rounding of iou_threshold");
  }
  return "";
}

bool suppression_is_given_corners(const Call& c) {
  for (int64_t batch = 0; batch < batches_with_boxes(c); ++batch) {
    if (ref::look_like_corners(resolve_suppression(c), c.in("boxes"), batch)) return true;
  }
  return false;
}

OpDef non_maximum_suppression() {
  return {
      .name = "non_maximum_suppression",
      .versions = {kIos15, kIos17},
      .parameters = {input("boxes", kFloats), input("scores").like("boxes"), parameter("iou_threshold").like("boxes"),
                     parameter("score_threshold").like("boxes").until(kIos17), parameter("max_boxes", kInt32),
                     parameter("per_class_suppression", kBool).or_default(false)},
      .nature = Nature::kExact,
      .role = Role::kChoice,
      .dtypes = suppression_dtypes,
      .shapes = suppression_shapes,
      .reference = run_suppression,
      .open_behaviour = suppression_open_behaviour,
      .is_given_corners = suppression_is_given_corners,
      .reading =
          "A box is ranked by its best class, and belongs to that class alone; NaN counts as the lowest score, and "
          "among equal scores the lowest index comes first. If every score is under `score_threshold`, the best box "
          "is kept, as on a device. A box with a negative size overlaps nothing, as in torchvision. Unused places "
          "hold zeros, and the index -1.",
  };
}

}  // namespace

std::vector<OpDef> ordering_ops() { return {argsort(), topk(), non_maximum_suppression()}; }

}  // namespace milrun
