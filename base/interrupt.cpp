#include "base/interrupt.h"

#include <ctime>
#include <utility>

namespace milrun {
namespace {

constexpr double kIntervalSeconds = 0.05;

thread_local InterruptCheck* innermost = nullptr;

// The coarse clock takes a few nanoseconds to read, so even the smallest op can afford it.
double now_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)),
      outer_(std::exchange(innermost, this)),
      due_seconds_(now_seconds() + kIntervalSeconds) {}

InterruptCheck::~InterruptCheck() { innermost = outer_; }

void InterruptCheck::poll() {
  if (innermost == nullptr || now_seconds() < innermost->due_seconds_) return;
  innermost->check_();
  innermost->due_seconds_ = now_seconds() + kIntervalSeconds;
}

}  // namespace milrun
