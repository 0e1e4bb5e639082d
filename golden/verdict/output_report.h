#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"

namespace milrun::golden {

// Where in a tensor the errors lie: the largest absolute error in each cell of a coarse grid, whose columns cover the
// last axis and whose rows cover all the others.
struct ErrorMap {
  int rows = 0;
  int columns = 0;
  std::vector<double> cells;
};

// One output of one step, against the source.
struct OutputReport {
  std::string name;
  int step = 0;
  Shape shape;
  Shape expected_shape;
  bool ok = true;

  // All that follows is filled in only if the shapes agree.
  int64_t compared = 0;
  int64_t left_out = 0;   // Elements that are random, or depend on the order of a tie.
  int64_t differing = 0;  // Those that fail the test which decided the verdict.
  int64_t ties = 0;       // Those that differ only because a near tie went the other way.
  Index worst_index;
  double worst_value = 0;
  double worst_expected = 0;
  double max_abs_error = 0;
  double max_rel_error = 0;
  double error = 0;                      // The largest error, as a share of its element's scale.
  std::optional<double> noise_ratio;     // The largest distance from the source at fp64, in units of rounding noise.
  std::optional<double> smallest_fault;  // That would have been seen at a typical element, as a share of its scale.
  std::optional<double> source_error;    // Like `error`, of the source against its own run at fp64.
  // Elements by absolute error as a share of their scale: exact, below 1e-8, below 1e-7 and so on to below 1,
  // then 1 or more, then NaN or infinite.
  std::vector<int64_t> histogram;
  ErrorMap map;
};

}  // namespace milrun::golden
