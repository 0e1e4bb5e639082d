#include "golden/report.h"

namespace milrun::golden {

std::string_view name_of(Verdict verdict) {
  constexpr std::string_view kNames[] = {"pass", "fail", "error"};
  return kNames[static_cast<int>(verdict)];
}

std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"", "shape", "logic", "overflow", "precision", "compression", "kernel"};
  return kNames[static_cast<int>(kind)];
}

std::optional<double> OpReport::headroom() const {
  return result.dtype == kFp16 && peak > 0 ? std::optional(highest_value(kFp16) / peak) : std::nullopt;
}

}  // namespace milrun::golden
