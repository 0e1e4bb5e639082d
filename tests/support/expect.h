#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace milrun::testing {

// Matches a callable that throws an `Error` whose message holds every one of `words`.
template <class... Words>
auto Refuses(const Words&... words) {  // NOLINT(readability-identifier-naming): named like GoogleMock's matchers.
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(words)...));
}

// The same for a limit, which is no `Error`.
template <class... Words>
auto ReachesLimit(const Words&... words) {  // NOLINT(readability-identifier-naming)
  return ::testing::ThrowsMessage<LimitReached>(::testing::AllOf(::testing::HasSubstr(words)...));
}

}  // namespace milrun::testing
