#pragma once

#include <optional>
#include <vector>

#include "golden/locate/program_trace.h"

namespace milrun::golden {

// What the precision on trial does to each value, against the reference program's run at fp64.
class Damage {
 public:
  explicit Damage(const ProgramTrace& trace);

  // As a share of the value's largest magnitude; infinite for a new infinity or NaN.
  double error(int node) const { return errors_[node]; }
  // The largest among its arguments.
  double inherited_error(int node) const;

  struct Entry {
    int node;
    Finding finding;
  };
  // Where the error that spoils the wrong outputs enters: the first value on their way that is over the budget or, if
  // it holds whole numbers, changed at all.
  std::optional<Entry> entry() const;

 private:
  bool is_over_budget(int node) const;
  bool changes_whole_numbers(int node) const;
  Finding explain(int node) const;

  const ProgramTrace& trace_;
  std::vector<double> errors_;
  std::vector<bool> overflowed_;
  std::vector<double> peaks_;
};

}  // namespace milrun::golden
