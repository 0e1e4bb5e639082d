#pragma once

#include <memory>

#include "golden/parity.h"

namespace milrun::golden {

// A failing program, as small as it could be made, with what it should give.
struct Reduction {
  Report original;  // The verdict on the whole model. Unless it is `fail`, nothing else here is set.
  std::shared_ptr<const Program> program;
  Steps inputs;
  Steps expected;
  Report report;  // The verdict on `program` against `expected`: the same kind of failure.
};

// Cuts out the ops at fault, with the values that reached them as inputs. Every candidate is judged again, so the
// result is known to fail the same way; if no part does, it is the whole program.
Reduction reduce(const std::shared_ptr<const Program>& program, SourceModel* source, const Steps& inputs,
                 const ParityOptions& options);

}  // namespace milrun::golden
