#pragma once

#include <optional>
#include <string>
#include <vector>

#include "golden/finding.h"
#include "golden/sources/source.h"
#include "runtime/ir/program.h"

namespace milrun::golden {

// Where a sample comes from, which says how much of what it shows counts.
enum class Provenance : uint8_t {
  kData,
  kInputs,
  kDrawn,
  kVaried,   // Made by the caller from the user's inputs. It is judged as those are, if the source takes it.
  kExample,  // The inputs that were given beside data. The metrics are those of the data.
  kUnusual,  // Drawn at a scale that the model may never meet. A wrong function shows at any scale.
  kProbe,    // Drawn beside the user's samples, for the shapes and the state that the model declares.
  kModel,    // No sample: what is known of the model, or of the run as a whole.
};

inline bool is_users_own(Provenance from) { return from <= Provenance::kInputs || from == Provenance::kExample; }

struct Sample {
  std::string name;
  Provenance provenance = Provenance::kData;
  Steps inputs;
  std::optional<Finding> problem;  // In place of inputs that cannot be read.
  // For a language model: by step, the token that follows each of that step's.
  std::vector<std::vector<int64_t>> next_tokens;
  bool may_not_fit_together = false;  // Its inputs' flexible axes have sizes of their own.
};

// Inputs of several scales and signs, with integers inside the tables that they index and, for flexible shapes, the
// bounds and odd sizes between. The first sample has the default shapes. `source` may be null.
std::vector<Sample> draw_samples(const Function& function, SourceModel* source, uint64_t seed);
// The ends of the flexible shapes, and further steps on a state. None for a model that has neither.
std::vector<Sample> draw_probes(const Function& function, SourceModel* source, uint64_t seed);
// The first step of the first sample, at the shapes of `like` if that is given.
Features draw_inputs(const Function& function, uint64_t seed, SourceModel* source = nullptr, const Features& like = {});

}  // namespace milrun::golden
