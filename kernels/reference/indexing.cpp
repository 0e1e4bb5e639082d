#include "kernels/reference/indexing.h"

#include <cmath>
#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"

namespace milrun::ref {
namespace {

int64_t wrapped(const Indexing& indexing, double index, int64_t extent) {
  return static_cast<int64_t>(index) + (index < 0 && indexing.negative_wraps ? extent : 0);
}

// Calls `visit(picked position, position in the indexed tensor, whether in range)` for each picked element, in order.
// An index out of range is clamped.
template <class Visit>
void for_each_pick(const Indexing& indexing, In indices, const Visit& visit) {
  const Shape picked{indexing.batches, indexing.outer, indexing.picks, indexing.inner};
  const int depth = indexing.extents.rank();
  int64_t flat = 0;
  for_each_index(picked, [&](const Index& index) {
    const int64_t first = indexing.index_per_element ? flat : (index[0] * indexing.picks + index[2]) * depth;
    int64_t position = index[0] * indexing.outer + index[1];
    bool in_range = true;
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t extent = indexing.extents[axis];
      const int64_t wanted = wrapped(indexing, indices[first + axis], extent);
      in_range = in_range && wanted >= 0 && wanted < extent;
      position = position * extent + std::max<int64_t>(0, std::min(wanted, extent - 1));
    }
    visit(flat++, position * indexing.inner + index[3], in_range);
  });
}

void validate(const Indexing& indexing, In indices) {
  if (!indexing.validates) return;
  if (const std::optional<std::string> bad = find_bad_index(indexing, indices)) throw Error(*bad);
}

double combine(ScatterMode mode, bool integers, double old, double update) {
  switch (mode) {
    case ScatterMode::kAdd:
      return old + update;
    case ScatterMode::kSub:
      return old - update;
    case ScatterMode::kMul:  // A double cannot hold every product of two int32.
      return integers ? static_cast<int32_t>(static_cast<int64_t>(old) * static_cast<int64_t>(update)) : old * update;
    case ScatterMode::kDiv:
      return old / update;
    case ScatterMode::kMax:
      return std::isnan(update) ? update : std::max(old, update);
    case ScatterMode::kMin:
      return std::isnan(update) ? update : std::min(old, update);
    default:
      return update;
  }
}

}  // namespace

void gather(const Indexing& indexing, In x, In indices, Out y) {
  validate(indexing, indices);
  for_each_pick(indexing, indices, [&](int64_t picked, int64_t position, bool) { y[picked] = x[position]; });
}

void scatter(const Indexing& indexing, ScatterMode mode, bool integers, In data, In indices, In updates, Out y) {
  validate(indexing, indices);
  std::ranges::copy(data, y.begin());
  for_each_pick(indexing, indices, [&](int64_t picked, int64_t position, bool in_range) {
    if (!in_range) return;
    const double combined = combine(mode, integers, y[position], updates[picked]);
    y[position] = integers ? round_to(combined, kInt32) : combined;
  });
}

std::optional<std::string> find_bad_index(const Indexing& indexing, In indices) {
  for (int64_t i = 0, count = indices.size(); i < count; ++i) {
    const int64_t extent = indexing.extents[i % indexing.extents.rank()];
    const int64_t wanted = wrapped(indexing, indices[i], extent);
    if (wanted >= 0 && wanted < extent) continue;
    return str("index ", static_cast<int64_t>(indices[i]), " at ", unravel(i, indices.shape()),
               " is outside an axis of size ", extent);
  }
  return std::nullopt;
}

std::optional<int64_t> find_conflict(const Indexing& indexing, In indices, In updates) {
  std::unordered_map<int64_t, double> written;
  std::optional<int64_t> conflict;
  for_each_pick(indexing, indices, [&](int64_t picked, int64_t position, bool in_range) {
    if (conflict || !in_range) return;
    const double first = written.try_emplace(position, updates[picked]).first->second;
    if (first != updates[picked] && !(std::isnan(first) && std::isnan(updates[picked]))) conflict = position;
  });
  return conflict;
}

void one_hot(In indices, int axis, double on, double off, Out y) {
  const Out vectors = y.around(axis);
  for_each_index(vectors.shape(), [&](const Index& index) {
    vectors[index] = indices[index[0] * vectors.size(2) + index[2]] == index[1] ? on : off;
  });
}

int64_t count_non_zero(In x) { return x.size() - std::ranges::count(x, 0); }

void non_zero(In x, Out y) {
  double* row = y.begin();
  for_each_index(x.shape(), [&](const Index& index) {
    if (x[index] != 0) row = std::ranges::copy(index, row).out;
  });
}

}  // namespace milrun::ref
