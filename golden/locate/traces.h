#pragma once

#include "golden/locate/damage.h"
#include "golden/locate/diagnosis.h"
#include "golden/locate/source_trace.h"

namespace milrun::golden {

// Every value on both sides, up to the end of the first step that fails. Later steps inherit the fault.
class Traces {
 public:
  explicit Traces(const Judgement& whole);
  Traces(const Traces&) = delete;
  Traces& operator=(const Traces&) = delete;

  // One row for each op of the last of those steps.
  std::vector<OpReport> list_ops() const;
  // The position of a node among those rows, or -1.
  int row_of(int node) const { return rows_[node]; }

  const Judgement judgement;
  const ProgramTrace program;
  const Damage damage;
  const std::optional<SourceTrace> source;

 private:
  std::vector<int> rows_;
};

}  // namespace milrun::golden
