#include "kernels/reference/ordering.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/dtype.h"

namespace milrun::ref {
namespace {

bool is_less(double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

// The positions of the first `count` values.
std::vector<int64_t> first_positions(const std::vector<double>& values, int64_t count, bool ascending) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
    if (is_less(values[a], values[b])) return ascending;
    return is_less(values[b], values[a]) ? !ascending : a < b;
  });
  order.resize(count);
  return order;
}

// Calls `visit(outer, inner, line, its first positions)` for each line.
template <class Visit>
void for_each_ranked_line(const Ranking& ranking, In x, const Visit& visit) {
  if (x.size() == 0) return;
  const In lines = x.around(ranking.axis);
  std::vector<double> line(lines.size(1));
  for_each_index({lines.size(0), lines.size(2)}, [&](const Index& index) {
    for (int64_t i = 0; i < lines.size(1); ++i) line[i] = lines(index[0], i, index[1]);
    visit(index[0], index[1], line, first_positions(line, ranking.count, ranking.ascending));
  });
}

void write_ranked(const Ranking& ranking, In x, bool positions, Out y) {
  const Out lines = y.around(ranking.axis);
  for_each_ranked_line(ranking, x, [&](int64_t outer, int64_t inner, const auto& line, const auto& order) {
    for (int64_t i = 0; i < ranking.count; ++i) lines(outer, i, inner) = positions ? order[i] : line[order[i]];
  });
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
  const Ranking one_more{ranking.axis, std::min(ranking.count + 1, x.size(ranking.axis)), ranking.ascending};
  int64_t tied = 0;
  for_each_ranked_line(one_more, x, [&](int64_t, int64_t, const auto& line, const auto& order) {
    const auto are_equal = [&](int64_t a, int64_t b) { return line[a] == line[b]; };
    if (std::ranges::adjacent_find(order, are_equal) != order.end()) ++tied;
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

void copy_survivors(const Suppression& suppression, const Survivors& survivors, In x, int64_t batch, Out y) {
  for (int64_t place = 0; place < std::ssize(survivors.boxes); ++place) {
    for (int64_t field = 0; field < x.size(suppression.boxes_last ? 1 : 2); ++field) {
      field_of(suppression, y, batch, place, field) = field_of(suppression, x, batch, survivors.boxes[place], field);
    }
  }
}

}  // namespace milrun::ref
