#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/shape.h"

namespace milrun::golden {

// Sorts the elements of a tensor into groups, such as a mask and the logits beside it, or boxes and their scores, so
// that each can be held to a scale of its own. Most tensors are of one group, whose scale is their largest magnitude.
class Scales {
 public:
  Scales(std::span<const double> values, const Shape& shape);
  // All of one group.
  explicit Scales(std::span<const double> values);

  // For an output of one group.
  void raise_to(double scale) { groups_[0].scale = std::max(groups_[0].scale, scale); }

  int count() const { return static_cast<int>(groups_.size()); }
  int group(int64_t element) const { return group_of_.empty() ? 0 : group_of_[element]; }
  double of_group(int group) const { return groups_[group].scale; }
  double of(int64_t element) const { return of_group(group(element)); }
  // Whether it only stands for "not this one".
  bool is_mask(int64_t element) const { return groups_[group(element)].is_mask; }

 private:
  struct Group {
    double peak = 0;
    double scale = 0;
    bool is_mask = false;
  };
  class Splitter;

  std::vector<Group> groups_;
  std::vector<uint8_t> group_of_;
};

// Of the finite ones.
double largest_finite_magnitude(std::span<const double> values);

}  // namespace milrun::golden
