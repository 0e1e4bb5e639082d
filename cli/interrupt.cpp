#include "cli/interrupt.h"

namespace milrun::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

}  // namespace

GentleInterrupt::GentleInterrupt()
    : check_([] {
        if (is_interrupted != 0) throw Interrupted();
      }) {
  is_interrupted = 0;
  struct sigaction noting{};
  noting.sa_handler = [](int) { is_interrupted = 1; };
  noting.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &noting, &previous_);
}

GentleInterrupt::~GentleInterrupt() { sigaction(SIGINT, &previous_, nullptr); }

bool GentleInterrupt::threw(const std::exception_ptr& thrown) try {
  std::rethrow_exception(thrown);
} catch (const Interrupted&) {
  return true;
} catch (...) {
  return false;
}

}  // namespace milrun::cli
