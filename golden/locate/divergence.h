#pragma once

#include <optional>
#include <vector>

#include "golden/locate/slice.h"
#include "golden/locate/source_trace.h"

namespace milrun::golden {

// Where a program first parts from its source: ops on each side that start from equal values, and end in values that
// stand for each other but differ.
struct Divergence {
  // In order, ending in that value. If the program lacks the source's ops, this is only the first op that suffers.
  std::vector<int> program_nodes;
  std::vector<int> source_nodes;
  bool is_dropped = false;
  Tensor expected;  // What the last of `program_nodes` should be. Not defined if that is unknown.
};

// Values with no twin may merely have been fused away, so each guess is confirmed: the source's value is put in the
// place of the program's, and later values must then find twins.
std::optional<Divergence> find_divergence(const ProgramTrace& program, const SourceTrace& source);

// The diverging ops as a program, with the source's own values as its inputs where it has them.
Slice cut_divergence(const ProgramTrace& program, const SourceTrace& source, const Divergence& divergence,
                     const Experiment& constants);

}  // namespace milrun::golden
