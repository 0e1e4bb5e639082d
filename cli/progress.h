#pragma once

#include <chrono>
#include <string_view>

namespace milrun::cli {

// One line on standard error that is overwritten as work goes on. It shows only on a terminal, and only once the work
// has taken a moment.
class Progress {
 public:
  Progress();
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(std::string_view text);
  void clear();

 private:
  std::chrono::steady_clock::time_point started_;
  bool is_terminal_;
  bool is_shown_ = false;
};

}  // namespace milrun::cli
