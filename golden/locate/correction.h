#pragma once

#include <optional>

#include "golden/locate/divergence.h"

namespace milrun::golden {

// One change to one op that makes the diverging ops give the source's value.
struct Correction {
  int node;
  Finding finding;
  std::optional<int> source_node;  // The source's op that was folded into a damaged constant, or changes nothing.
};

// Tries swapped operands, another axis, the source's own constant, another value for each scalar, and no op at all.
// This picks the op at fault among the several that stand for one of the source's, and says what is wrong with it.
std::optional<Correction> find_correction(const ProgramTrace& program, const SourceTrace& source,
                                          const Divergence& divergence);

}  // namespace milrun::golden
