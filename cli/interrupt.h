#pragma once

#include <csignal>
#include <exception>

#include "base/interrupt.h"

namespace milrun::cli {

// While this lives, the first Ctrl-C ends the work between two ops, by an exception. The second ends the process.
class GentleInterrupt {
 public:
  GentleInterrupt();
  ~GentleInterrupt();
  GentleInterrupt(const GentleInterrupt&) = delete;
  GentleInterrupt& operator=(const GentleInterrupt&) = delete;

  static bool threw(const std::exception_ptr& thrown);

 private:
  struct sigaction previous_{};
  InterruptCheck check_;
};

}  // namespace milrun::cli
