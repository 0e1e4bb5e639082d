#include "cli/progress.h"

#include <unistd.h>

#include <iostream>
#include <utility>

namespace milrun::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress() : started_(std::chrono::steady_clock::now()), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(std::string_view text) {
  const auto elapsed = std::chrono::steady_clock::now() - started_;
  if (!is_terminal_ || elapsed < std::chrono::milliseconds(500)) return;
  std::cerr << kEraseLine << '[' << elapsed / std::chrono::seconds(1) << " s] " << text << std::flush;
  is_shown_ = true;
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) std::cerr << kEraseLine << std::flush;
}

}  // namespace milrun::cli
