#pragma once

#include "runtime/exec/observer.h"

namespace milrun::testing {

// Runs each op's tuned kernel twice more, on buffers that end at an unreadable page and start behind guard bytes, and
// that hold different rubbish each time. A read or write past an end crashes. A write in front of one, a changed input,
// or a result that depends on the rubbish fails the test.
class GuardedRun : public Observer {
 public:
  void after(Call& call) override;

  int64_t kernels_run() const { return kernels_run_; }

 private:
  int64_t kernels_run_ = 0;
};

}  // namespace milrun::testing
