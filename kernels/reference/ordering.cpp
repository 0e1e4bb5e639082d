#include "kernels/reference/ordering.h"

#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/dtype.h"
#include "kernels/reference/movement.h"
#include "kernels/reference/reduction.h"

namespace milrun::ref {
namespace {

bool is_less(double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

// The positions of the first `count` values.
std::vector<int64_t> first_positions(Values values, int64_t count, bool ascending) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
    if (is_less(values[a], values[b])) return ascending;
    return is_less(values[b], values[a]) ? !ascending : a < b;
  });
  order.resize(count);
  return order;
}

void write_ranked(const Ranking& ranking, In x, bool positions, Out y) {
  std::vector<double> whole_lines(x.size());
  const auto rank = [&](std::span<double> line) {
    std::vector<double> first;
    for (const int64_t i : first_positions(line, ranking.count, ranking.ascending))
      first.push_back(positions ? i : line[i]);
    std::ranges::copy(first, line.begin());
  };
  map_groups(x, AxisSet().set(ranking.axis), rank, {whole_lines.data(), x.shape()});
  read_strided({y.shape(), x.shape().strides()}, {whole_lines.data(), x.shape()}, y);
}

template <class T>
T& field_of(const Suppression& suppression, const Array<T>& array, int64_t batch, int64_t box, int64_t field) {
  return suppression.boxes_last ? array(batch, field, box) : array(batch, box, field);
}

struct Candidate {
  std::array<double, 4> box;
  int64_t best_class = 0;
};

double intersection_over_union(const std::array<double, 4>& a, const std::array<double, 4>& b) {
  double intersection = 1;
  for (const int axis : {0, 1}) {
    const double reach_a = a[axis + 2] / 2;
    const double reach_b = b[axis + 2] / 2;
    const double overlap =
        std::min(a[axis] + reach_a, b[axis] + reach_b) - std::max(a[axis] - reach_a, b[axis] - reach_b);
    intersection *= std::max(0.0, overlap);
  }
  return intersection > 0 ? intersection / (a[2] * a[3] + b[2] * b[3] - intersection) : 0;
}

}  // namespace

void ranked_positions(const Ranking& ranking, In x, Out y) { write_ranked(ranking, x, /*positions=*/true, y); }
void ranked_values(const Ranking& ranking, In x, Out y) { write_ranked(ranking, x, /*positions=*/false, y); }

int64_t count_tied_lines(const Ranking& ranking, In x) {
  // The first element that is left out could have taken the last place.
  const int64_t count = std::min(ranking.count + 1, x.size(ranking.axis));
  int64_t tied = 0;
  any_group(x, AxisSet().set(ranking.axis), [&](Values line) {
    const std::vector<int64_t> order = first_positions(line, count, ranking.ascending);
    tied += std::ranges::adjacent_find(order, {}, [&](int64_t i) { return line[i]; }) != order.end() ? 1 : 0;
    return false;
  });
  return tied;
}

Survivors suppress(const Suppression& suppression, In boxes, In scores, int64_t batch) {
  const int64_t count = scores.size(suppression.boxes_last ? 2 : 1);
  const int64_t classes = scores.size(suppression.boxes_last ? 1 : 2);
  std::vector<Candidate> candidates(count);
  std::vector<double> best_scores(count, -HUGE_VAL);
  for (int64_t box = 0; box < count; ++box) {
    for (int field = 0; field < 4; ++field)
      candidates[box].box[field] = field_of(suppression, boxes, batch, box, field);
    for (int64_t kind = 0; kind < classes; ++kind) {
      if (const double score = field_of(suppression, scores, batch, box, kind); score > best_scores[box]) {
        best_scores[box] = score;
        candidates[box].best_class = kind;
      }
    }
  }

  Survivors survivors;
  std::vector<int64_t>& kept = survivors.boxes;
  for (const int64_t box : first_positions(best_scores, count, /*ascending=*/false)) {
    if (!kept.empty() && best_scores[box] == best_scores[kept.back()]) survivors.tied = true;
    if (std::ssize(kept) == suppression.max_boxes) break;
    if (!kept.empty() && best_scores[box] < suppression.score_threshold) break;
    const auto suppresses = [&](int64_t better) {
      if (suppression.per_class && candidates[better].best_class != candidates[box].best_class) return false;
      const double iou = intersection_over_union(candidates[better].box, candidates[box].box);
      if (iou > 0 && iou < 1 && std::abs(iou - suppression.iou_threshold) <= ulp(iou, kFp32))
        survivors.borderline = true;
      return iou > suppression.iou_threshold;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(box);
  }
  return survivors;
}

bool look_like_corners(const Suppression& suppression, In boxes, int64_t batch) {
  constexpr double kHighestChance = 1e-6;
  constexpr int kCellsPerAxis = 8;
  const auto at = [&](int64_t box, int field) { return field_of(suppression, boxes, batch, box, field); };
  const int64_t count = boxes.size(suppression.boxes_last ? 2 : 1);
  std::array lowest{HUGE_VAL, HUGE_VAL};
  std::array highest{-HUGE_VAL, -HUGE_VAL};
  for (int64_t box = 0; box < count; ++box) {
    for (const int axis : {0, 1}) {
      if (!std::isfinite(at(box, axis)) || !(at(box, axis + 2) >= at(box, axis))) return false;
      lowest[axis] = std::min(lowest[axis], at(box, axis));
      highest[axis] = std::max(highest[axis], at(box, axis));
    }
  }
  // The many boxes around one object are one piece of evidence, so one stands for each cell of a grid.
  std::map<std::array<double, 2>, int64_t> by_cell;
  for (int64_t box = 0; box < count; ++box) {
    const auto cell = [&](int axis) {
      const double share = (at(box, axis) - lowest[axis]) / (highest[axis] - lowest[axis]);
      return share > 0 ? std::min(std::floor(share * kCellsPerAxis), kCellsPerAxis - 1.0) : 0;
    };
    by_cell.try_emplace({cell(0), cell(1)}, box);
  }
  // That each would still be in order with the last two values of any of them.
  double chance = 1;
  for (const auto& own : by_cell) {
    const auto reaches = [&](const auto& other) {
      return at(other.second, 2) >= at(own.second, 0) && at(other.second, 3) >= at(own.second, 1);
    };
    chance *= static_cast<double>(std::ranges::count_if(by_cell, reaches)) / static_cast<double>(by_cell.size());
  }
  return chance < kHighestChance;
}

void copy_survivors(const Suppression& suppression, const Survivors& survivors, In x, int64_t batch, Out y) {
  for (int64_t place = 0; place < std::ssize(survivors.boxes); ++place) {
    for (int64_t field = 0; field < x.size(suppression.boxes_last ? 1 : 2); ++field) {
      field_of(suppression, y, batch, place, field) = field_of(suppression, x, batch, survivors.boxes[place], field);
    }
  }
}

}  // namespace milrun::ref
