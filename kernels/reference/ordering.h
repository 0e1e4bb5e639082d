#pragma once

#include <cstdint>
#include <vector>

#include "kernels/reference/array.h"

namespace milrun::ref {

// The first `count` elements of each line along `axis`. NaN is larger than any number, and among equal elements the
// lowest position comes first.
struct Ranking {
  int axis;
  int64_t count;
  bool ascending;
};

// y is like x, but with `count` along the axis.
void ranked_positions(const Ranking& ranking, In x, Out y);
void ranked_values(const Ranking& ranking, In x, Out y);

// The number of lines whose ranked positions depend on how a tie is broken.
int64_t count_tied_lines(const Ranking& ranking, In x);

struct Suppression {
  double iou_threshold;
  double score_threshold;
  int64_t max_boxes;
  bool per_class;
  bool boxes_last;  // [batch, 4 or classes, boxes] in place of [batch, boxes, 4 or classes], for results too.
};

struct Survivors {
  std::vector<int64_t> boxes;  // Best first.
  bool tied = false;           // Equal scores decided the order or the choice.
  bool borderline = false;     // An IoU was within fp32's rounding of the threshold.
};

// Non-maximum suppression in one batch. A box is (x, y, width, height) about its centre, and is ranked by its best
// class. One with a negative size overlaps nothing. If no score reaches the threshold, the best box survives alone.
// There must be at least one class.
Survivors suppress(const Suppression& suppression, In boxes, In scores, int64_t batch);

// Whether a batch's boxes are (x1, y1, x2, y2): in every one the last two values reach the first two, and sizes that
// had nothing to do with places would do so less than once in a million times. Few or huge boxes never show that.
bool look_like_corners(const Suppression& suppression, In boxes, int64_t batch);

// Copies the survivors' coordinates or scores to their batch of y, whose other elements stay as they are.
void copy_survivors(const Suppression& suppression, const Survivors& survivors, In x, int64_t batch, Out y);

}  // namespace milrun::ref
