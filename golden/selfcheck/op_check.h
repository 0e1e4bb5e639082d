#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "golden/selfcheck/op_oracle.h"
#include "runtime/exec/observer.h"

namespace milrun::golden {

// One operation whose kernel disagrees with the oracle.
struct KernelFault {
  const Operation* op = nullptr;
  std::string result;  // The name of the first result that differs.
  std::string extent;  // How many elements differ, and by what bound they were judged.
  std::string worst;   // The worst element: its index and both values.
};

// Holds every operation of a run to the oracle, each on the arguments that it really got. An element passes if it is
// the rounding of some number within the oracle's slack of the oracle's value. Copies and selections get no slack.
class OpCheck : public Observer {
 public:
  explicit OpCheck(OpOracle& oracle) : oracle_(oracle) {}

  // False for random ops and custom layers, which have no single right result, and for `const`, which never runs.
  static bool can_judge(const OpDef& def);

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override;

  int64_t compared() const { return compared_; }
  int64_t skipped() const { return skipped_; }
  // In the order of the run, once per operation.
  const std::vector<KernelFault>& faults() const { return faults_; }

 private:
  std::optional<KernelFault> judge(const Call& call);
  std::optional<KernelFault> judge_blocks(const Call& call) const;

  OpOracle& oracle_;
  int64_t compared_ = 0;
  int64_t skipped_ = 0;
  std::vector<KernelFault> faults_;
  // What the ops of nested blocks last gave for those blocks' outputs.
  std::map<ValueId, std::optional<Datum>> block_outputs_;
};

}  // namespace milrun::golden
