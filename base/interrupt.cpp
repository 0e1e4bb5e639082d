#include "base/interrupt.h"

#include <utility>

#include "base/system.h"

namespace milrun {
namespace {

constexpr double kIntervalSeconds = 0.05;

thread_local InterruptCheck* innermost = nullptr;

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)),
      outer_(std::exchange(innermost, this)),
      due_seconds_(os::coarse_seconds() + kIntervalSeconds) {}

InterruptCheck::~InterruptCheck() { innermost = outer_; }

void InterruptCheck::poll() {
  if (innermost == nullptr || os::coarse_seconds() < innermost->due_seconds_) return;
  innermost->check_();
  innermost->due_seconds_ = os::coarse_seconds() + kIntervalSeconds;
}

}  // namespace milrun
