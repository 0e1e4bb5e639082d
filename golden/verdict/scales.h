#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/shape.h"

namespace milrun::golden {

// Sorts the elements of a tensor into kinds, such as a mask and the logits beside it, or boxes and their scores, so
// that each can be held to a scale of its own. Most tensors are of one kind, whose scale is their largest magnitude.
class Scales {
 public:
  Scales(std::span<const double> values, const Shape& shape);
  // All of one kind.
  explicit Scales(std::span<const double> values);

  // For an output of one kind.
  void raise_to(double scale) { kinds_[0].scale = std::max(kinds_[0].scale, scale); }

  int count() const { return static_cast<int>(kinds_.size()); }
  int kind(int64_t element) const { return kind_of_.empty() ? 0 : kind_of_[element]; }
  double of_kind(int kind) const { return kinds_[kind].scale; }
  double of(int64_t element) const { return of_kind(kind(element)); }
  // Whether it only stands for "not this one".
  bool is_mask(int64_t element) const { return kinds_[kind(element)].is_mask; }

 private:
  struct Kind {
    double peak = 0;
    double scale = 0;
    bool is_mask = false;
  };
  class Splitter;

  std::vector<Kind> kinds_;
  std::vector<uint8_t> kind_of_;
};

// Of the finite ones.
double largest_finite_magnitude(std::span<const double> values);

}  // namespace milrun::golden
