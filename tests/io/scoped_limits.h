#pragma once

#include "base/caller.h"

namespace milrun::testing {

// Other limits, for as long as it lasts.
struct ScopedLimits : CallerScope {
  explicit ScopedLimits(const Limits& wanted) : CallerScope({.limits = wanted}) {}
};

}  // namespace milrun::testing
