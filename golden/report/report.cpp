#include "golden/report/report.h"

namespace milrun::golden {

std::string_view name_of(Verdict verdict) {
  constexpr std::string_view kNames[] = {"pass", "fail", "error"};
  return kNames[static_cast<int>(verdict)];
}

std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"",       "shape",         "logic",   "overflow", "precision", "compression",
                                         "kernel", "preprocessing", "refused", "warning"};
  return kNames[static_cast<int>(kind)];
}

std::string_view describe(Work work) {
  constexpr std::string_view kWords[] = {"running the source",
                                         "running the source at fp64",
                                         "running the model",
                                         "running at fp64",
                                         "running at fp32",
                                         "measuring rounding noise",
                                         "finding what is not deterministic",
                                         "looking for near ties",
                                         "matching compressed weights to the source's",
                                         "looking for overflow",
                                         "measuring sums of products",
                                         "checking each op against libtorch",
                                         "looking for a mistake in how the source was captured",
                                         "tracing the model",
                                         "tracing the source",
                                         "confirming where it goes wrong",
                                         "looking for a repair",
                                         "searching for ops to keep at fp32",
                                         "measuring what each compressed weight costs"};
  return kWords[static_cast<int>(work)];
}

}  // namespace milrun::golden
