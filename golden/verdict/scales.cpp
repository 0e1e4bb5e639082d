#include "golden/verdict/scales.h"

#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

// The peaks of some groups of elements, by their power of two.
class Peaks {
 public:
  struct Gap {
    double above;
    double below;
    int64_t elements_below;

    bool is_wide() const { return above >= policy::kGroupGap * below; }
    bool is_no_chance() const {
      return static_cast<double>(elements_below) * std::log(below / above) < std::log(policy::kGroupChance);
    }
  };

  void add(double peak, int64_t elements) {
    Binade& binade = binades_[std::bit_cast<uint32_t>(static_cast<float>(std::min(peak, 1e38))) >> 23];
    binade = {std::min(binade.lowest, peak), std::max(binade.highest, peak), binade.elements + elements};
    elements_ += elements;
  }

  // The highest gap that `suits`, among those below a large value.
  template <class Suits>
  std::optional<Gap> find_gap(const Suits& suits) const {
    Gap gap{INFINITY, 0, elements_};
    for (auto binade = binades_.rbegin(); binade != binades_.rend() && gap.above >= policy::kLargeValue; ++binade) {
      if (binade->elements == 0) continue;
      gap.below = binade->highest;
      if (gap.elements_below < elements_ && gap.is_wide() && suits(gap)) return gap;
      gap = {binade->lowest, 0, gap.elements_below - binade->elements};
    }
    return std::nullopt;
  }

 private:
  struct Binade {
    double lowest = INFINITY;
    double highest = 0;
    int64_t elements = 0;
  };
  std::array<Binade, 256> binades_;
  int64_t elements_ = 0;
};

}  // namespace

// Takes the lower part of one group for a new group, if it has two. Zeros say nothing, and go with their neighbours.
class Scales::Splitter {
 public:
  Splitter(Scales& scales, int group, std::span<const double> values, const Shape& shape)
      : scales_(scales), group_(group), values_(values), shape_(shape) {}

  bool split() {
    Peaks elements;
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      if (const double size = magnitude(i); size > 0) elements.add(size, 1);
    }
    if (const auto gap = elements.find_gap([](const Peaks::Gap&) { return true; });
        gap && is_mask(gap->above, gap->below)) {
      scales_.groups_[group_].is_mask = true;
      return split_elements(*gap, gap->below);
    }
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (shape_[axis] > 1 && shape_[axis] < shape_.count() && split_slices(axis)) return true;
    }
    const auto gap = elements.find_gap([](const Peaks::Gap& found) { return found.is_no_chance(); });
    return gap && split_elements(*gap, std::max(gap->below, 1.0));
  }

 private:
  // 0 for what is of another group, or not finite.
  double magnitude(int64_t element) const {
    return scales_.group(element) == group_ && std::isfinite(values_[element]) ? std::abs(values_[element]) : 0;
  }

  bool is_mask(double from, double ordinary) const {
    const double peak = scales_.groups_[group_].peak;
    if (from < policy::kSmallestFill || peak > policy::kWidestMask * from) return false;
    int64_t negative = 0;
    int64_t positive = 0;
    bool is_added = true;
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      if (magnitude(i) >= from) ++(values_[i] < 0 ? negative : positive);
      is_added &= magnitude(i) < from || std::abs(std::remainder(magnitude(i), from)) <=
                                             policy::kWidestMasked * ordinary * magnitude(i) / from;
    }
    const bool is_fill = from == peak && negative + positive > 1;
    const bool is_huge = from >= policy::kSmallestMask;
    return positive == 0 ? is_fill || (is_huge && is_added) : negative == 0 && is_fill && is_huge;
  }

  template <class Visit>
  void for_each_element(int axis, const Visit& visit) const {
    const int64_t run = shape_.count(axis + 1, shape_.rank());
    for (int64_t i = 0; i < std::ssize(values_);) {
      for (int64_t slice = 0; slice < shape_[axis]; ++slice) {
        for (const int64_t end = i + run; i < end; ++i) visit(i, slice);
      }
    }
  }

  bool split_slices(int axis) {
    std::vector<double> peak(shape_[axis]);
    std::vector<int64_t> elements(shape_[axis]);
    for_each_element(axis, [&](int64_t i, int64_t slice) {
      peak[slice] = std::max(peak[slice], magnitude(i));
      elements[slice] += magnitude(i) > 0 ? 1 : 0;
    });
    Peaks slices;
    for (size_t slice = 0; slice < peak.size(); ++slice) {
      if (peak[slice] > 0) slices.add(peak[slice], elements[slice]);
    }
    const auto gap = slices.find_gap([](const Peaks::Gap& found) { return found.is_no_chance(); });
    if (!gap) return false;

    const bool are_whole_slices = shape_.count() / shape_[axis] >= policy::kSmallestSlice;
    const double as_tail =
        are_whole_slices ? std::clamp(policy::kTailAllowance * gap->below, policy::kSmallestTailScale, 1.0) : 1;
    const uint8_t lower = add_group(gap->below, std::max(gap->below, as_tail));
    for_each_element(axis, [&, above = gap->above](int64_t i, int64_t slice) {
      if (scales_.group(i) == group_ && peak[slice] < above) scales_.group_of_[i] = lower;
    });
    return true;
  }

  bool split_elements(const Peaks::Gap& gap, double scale) {
    const uint8_t lower = add_group(gap.below, scale);
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      if (scales_.group(i) == group_ && std::abs(values_[i]) < gap.above) scales_.group_of_[i] = lower;
    }
    return true;
  }

  uint8_t add_group(double peak, double scale) {
    scales_.group_of_.resize(values_.size());
    scales_.groups_.push_back({peak, scale});
    return static_cast<uint8_t>(scales_.count() - 1);
  }

  Scales& scales_;
  int group_;
  std::span<const double> values_;
  const Shape& shape_;
};

Scales::Scales(std::span<const double> values) {
  const double peak = largest_finite_magnitude(values);
  groups_.push_back({peak, peak});
}

Scales::Scales(std::span<const double> values, const Shape& shape) : Scales(values) {
  for (int group = 0; group < count() && groups_.size() < policy::kMostGroups;) {
    const bool may_split = groups_[group].peak >= policy::kLargeValue && !groups_[group].is_mask;
    if (!may_split || !Splitter(*this, group, values, shape).split()) ++group;
  }
}

double largest_finite_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace milrun::golden
