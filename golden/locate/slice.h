#pragma once

#include <map>
#include <memory>
#include <vector>

#include "golden/locate/program_trace.h"

namespace milrun::golden {

// A part of the program as a program of its own, with the inputs that it had in the traced run. Values keep their ids.
struct Slice {
  std::shared_ptr<const Program> program;
  Features inputs;
};

// The nodes outside `region` that it reads. A `read_state` counts as outside, so that no slice has state.
std::vector<int> nodes_read_by(const ProgramTrace& trace, const std::vector<int>& region);

// `region` is in order, and its last node is the slice's output. `values` holds those of `nodes_read_by`. Casts are
// added where Core ML takes no such input or output. Throws where no valid program results, as at a list.
// `constants` is the shipped program or its reference.
Slice cut_slice(const ProgramTrace& trace, const std::vector<int>& region, const std::map<int, Tensor>& values,
                const Experiment& constants);

}  // namespace milrun::golden
