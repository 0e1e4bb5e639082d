#pragma once

#include <string>
#include <vector>

#include "golden/op_oracle.h"
#include "runtime/exec/observer.h"

namespace milrun::golden {

// One operation whose kernel disagrees with the oracle.
struct KernelFault {
  const Operation* op = nullptr;
  std::string result;  // The name of the first result that differs.
  std::string extent;  // How many elements differ, and by what bound they were judged.
  std::string worst;   // The worst element: its index and both values.
};

// Holds every operation of a run to the oracle, each on the arguments that it really got.
class OpCheck : public Observer {
 public:
  explicit OpCheck(OpOracle& oracle) : oracle_(oracle) {}

  void after(Call& call) override;

  int64_t compared() const { return compared_; }
  // Random ops and custom layers, which have no single right result.
  int64_t skipped() const { return skipped_; }
  // In the order of the run, once per operation.
  const std::vector<KernelFault>& faults() const { return faults_; }

 private:
  OpOracle& oracle_;
  int64_t compared_ = 0;
  int64_t skipped_ = 0;
  std::vector<KernelFault> faults_;
};

}  // namespace milrun::golden
