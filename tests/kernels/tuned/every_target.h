#pragma once

#include <gtest/gtest.h>

#include <functional>

// First, as for any Highway header.
#include "kernels/tuned/targets.h"
// Then the rest.
#include <hwy/targets.h>

namespace milrun::testing {

// Runs `test` once on each SIMD target that was built and that this machine can execute.
inline void on_every_target(const std::function<void()>& test) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
}

}  // namespace milrun::testing
