#pragma once

#include "base/limits.h"

namespace milrun::testing {

// Other limits, for as long as it lasts.
class ScopedLimits {
 public:
  explicit ScopedLimits(const Limits& wanted) : earlier_(limits()) { limits() = wanted; }
  ~ScopedLimits() { limits() = earlier_; }
  ScopedLimits(const ScopedLimits&) = delete;
  ScopedLimits& operator=(const ScopedLimits&) = delete;

 private:
  Limits earlier_;
};

}  // namespace milrun::testing
