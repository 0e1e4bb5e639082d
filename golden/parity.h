#pragma once

#include <functional>
#include <memory>

#include "golden/report/report.h"
#include "golden/sources/torch_module.h"
#include "golden/trials.h"

namespace milrun::golden {

struct ParityOptions {
  RunOptions run;  // Its precision is the one on trial.
  JudgeOptions judge;
  TrialOptions trials;

  // With an oracle, milrun's own kernels are checked before a failure is put down to the conversion.
  OpOracle* oracle = nullptr;
  bool check_ops = false;  // Check them in any case. Without a source, do nothing else.
  bool list_ops = false;   // Make every noise run, and list the ops and costs of a pass too.
  Progress progress;
  SourceMemory* source_memory = nullptr;

  // Called as soon as the verdict, its kind and its summary are final. Locating and fixing follow, for so many seconds.
  std::function<void(const Report&)> on_verdict;
  double time_limit = policy::kDefaultTimeLimit;
  // Gets a line that says how far the work is.
  std::function<void(const std::string&)> show;

  // Takes torch's oracle, if it has one, and gives torch the thread count.
  void use(TorchModule& torch);
};

// Says whether a program computes what its source does and, if not, why and where. Without a source it audits the
// program's precision against fp64; without inputs it draws several samples from the seed. Whatever keeps it from
// judging becomes a report with the verdict `error`; only what cancels the work is thrown.
Report check_parity(const std::shared_ptr<const Program>& program, SourceModel* source, const Steps& inputs,
                    const ParityOptions& options = {});

// What `work` returns or, if something keeps it from judging, a report with the verdict `error`.
Report report_or_error(const std::function<Report()>& work);

}  // namespace milrun::golden
