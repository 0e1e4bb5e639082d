#pragma once

#include <functional>

namespace milrun {

// Lets a host end long work on this thread, as Python does for Ctrl-C. While this lives, `check` is called between
// operations, about twenty times a second, and ends the work by throwing.
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check);
  ~InterruptCheck();
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;

  // Calls this thread's check, if it has one and it is due.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptCheck* outer_;
  double due_seconds_;
};

}  // namespace milrun
