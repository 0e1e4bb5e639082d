#include "runtime/device/systems.h"

#include <algorithm>

namespace milrun {
namespace {

// From the first that has nonMaximumSuppression, the oldest kind of model that milrun reads.
constexpr OldestSystems kSystems[] = {{3, "12", "10.14"}, {4, "13", "10.15"}, {5, "14", "11"}, {6, "15", "12"},
                                      {7, "16", "13"},    {8, "17", "14"},    {9, "18", "15"}, {10, "26", "26"}};

int needed_version(const Program& program) {
  int version = std::max(program.specification_version, kSystems[0].specification_version);
  for (const Program& stage : program.stages) version = std::max(version, needed_version(stage));
  // The opset of a joined pipeline, or of a suppression, is milrun's own choice.
  if (!program.stages.empty() || program.is_suppression()) return version;
  for (const Function& function : program.functions) version = std::max(version, specification_version(function.opset));
  return version;
}

}  // namespace

OldestSystems oldest_systems(const Program& program) {
  const int version = needed_version(program);
  const auto* found = std::ranges::find(kSystems, version, &OldestSystems::specification_version);
  return found != std::end(kSystems) ? *found : OldestSystems{version};
}

}  // namespace milrun
