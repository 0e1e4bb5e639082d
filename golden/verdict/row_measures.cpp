#include <Eigen/Core>
#include <cmath>
#include <ranges>

#include "golden/verdict/metrics.h"
#include "kernels/tuned/convert.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::golden {
namespace {

using Row = Eigen::ArrayXd;

// One row of both sides: `width` elements from `first` on, `stride` apart.
struct RowPair {
  RowPair(const Target& target, const Tensor& actual, int64_t first, int64_t width, int64_t stride)
      : ours(width), theirs(width) {
    for (auto [tensor, values] : {std::pair(&actual, &ours), std::pair(&target.expected, &theirs)}) {
      for (int64_t i = 0; stride > 1 && i < width; ++i) (*values)[i] = tensor->at(first + i * stride);
      if (stride > 1) continue;
      tuned::convert(tuned::skip_bytes(tensor->data(), byte_size(tensor->dtype(), first)), tensor->dtype(),
                     values->data(), kFp64, width);
    }
    if (target.scales->count() == 1 && target.left_out.empty() && std::isfinite(theirs.sum())) return;
    const auto is_mask = [&](int64_t i) { return target.scales->is_mask(first + i * stride); };
    // A constant that is added to a whole row hides nothing in it.
    const bool is_only_shifted =
        std::ranges::all_of(std::views::iota(0, width), is_mask) && (theirs != theirs[0]).any();
    for (int64_t i = 0; i < width; ++i) {
      if (std::isfinite(theirs[i]) && (is_only_shifted || !is_mask(i)) && !target.is_left_out(first + i * stride))
        places.push_back(i);
    }
    ours = Row(ours(places));
    theirs = Row(theirs(places));
  }

  int64_t place_of(Eigen::Index kept) const { return places.empty() ? kept : places[kept]; }
  std::optional<Eigen::Index> find(int64_t place) const {
    const auto kept = places.empty() ? place : std::ranges::find(places, place) - places.begin();
    return kept >= 0 && kept < theirs.size() ? std::optional(kept) : std::nullopt;
  }

  Row ours;
  Row theirs;
  std::vector<int64_t> places;  // Of the elements that are left; empty if all are.
};

bool are_probabilities(const Row& row) {
  return row.minCoeff() >= 0 && std::abs(row.sum() - 1) <= policy::kProbabilitySlack;
}

double cosine_of(const Row& a, const Row& b) {
  const double lengths = a.matrix().norm() * b.matrix().norm();
  if (lengths == 0) return (a == b).all() ? 1 : 0;
  return (a * b).sum() / lengths;
}

// Turns the row into the logarithms of its probabilities, and gives those probabilities.
Row take_logarithms(Row& row, bool of_probabilities) {
  Row shares(row.size());
  if (of_probabilities) {
    shares = (row.max(0) / row.max(0).sum()).max(policy::kLeastProbability);
    row = shares.log();
    return shares;
  }
  row -= row.maxCoeff();
  const tuned::Stream scores{row.data()};
  tuned::unary_kernel(tuned::Unary::kExp, kFp64)(&scores, shares.data(), row.size(), {});
  const double total = shares.sum();
  row -= std::log(total);
  shares *= 1 / total;
  return shares;
}

}  // namespace

RowMeasures measure_rows(const Target& target, const Tensor& actual, int axis, std::span<const int64_t> next_tokens) {
  const bool has_rows = actual.rank() > 0 && actual.shape()[axis] > 1;
  const int64_t width = has_rows ? actual.shape()[axis] : std::max<int64_t>(actual.count(), 1);
  const int64_t rows = actual.count() / width;
  const int64_t stride = has_rows ? actual.shape().count(axis + 1, actual.rank()) : 1;
  const auto pair_at = [&](int64_t row) {
    return RowPair(target, actual, row / stride * stride * width + row % stride, width, stride);
  };
  RowMeasures all{.are_probabilities = has_rows};
  for (int64_t row = 0; row < rows && all.are_probabilities; ++row) {
    const RowPair pair = pair_at(row);
    all.are_probabilities = pair.theirs.size() == 0 || are_probabilities(pair.theirs);
  }
  for (std::vector<double>* values : {&all.cosine, &all.top1, &all.kl}) values->assign(has_rows ? rows : 0, NAN);
  all.top.resize(all.kl.size());
  all.source_top.resize(all.kl.size());

  struct Sums {
    double peak = 0;
    Tally squared_error;
    Tally surprise;
    Tally source_surprise;
  };
  std::vector<Sums> sums(rows);
  tuned::parallel_for(rows, tuned::grain_of(width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      RowPair pair = pair_at(row);
      if (pair.theirs.size() == 0) continue;
      sums[row] = {pair.theirs.abs().maxCoeff(),
                   {(pair.ours - pair.theirs).square().sum(), static_cast<double>(pair.ours.size())}};
      if (std::isnan(sums[row].squared_error.sum)) sums[row].squared_error.sum = INFINITY;
      if (!has_rows) continue;
      all.top[row] = pair.place_of(std::ranges::max_element(pair.ours) - pair.ours.begin());
      all.source_top[row] = pair.place_of(std::ranges::max_element(pair.theirs) - pair.theirs.begin());
      // A row with a NaN is as wrong as can be, which no mean may pass over.
      const bool is_finite = std::isfinite(sums[row].squared_error.sum) || pair.ours.allFinite();
      const bool is_spoiled = !is_finite && (pair.ours.hasNaN() || (pair.ours == INFINITY).any());
      all.cosine[row] = is_finite ? cosine_of(pair.ours, pair.theirs) : 0;
      auto& [ours, theirs, places] = pair;
      take_logarithms(ours, all.are_probabilities);
      const Row shares = take_logarithms(theirs, all.are_probabilities);
      const double kl = (shares * (theirs - ours)).sum();
      all.top1[row] = !is_spoiled && all.top[row] == all.source_top[row] ? 1 : 0;
      all.kl[row] = is_spoiled || std::isnan(kl) ? INFINITY : std::max(kl, 0.0);
      if (const auto next = std::ssize(next_tokens) == rows ? pair.find(next_tokens[row]) : std::nullopt) {
        sums[row].surprise = {is_spoiled ? INFINITY : -ours[*next], 1};
        sums[row].source_surprise = {-theirs[*next], 1};
      }
    }
  });
  for (const Sums& row : sums) {
    all.peak = std::max(all.peak, row.peak);
    all.squared_error.add(row.squared_error);
    all.mean_squared_error.push_back(row.squared_error.mean());
    all.surprise.add(row.surprise);
    all.source_surprise.add(row.source_surprise);
  }
  return all;
}

}  // namespace milrun::golden
