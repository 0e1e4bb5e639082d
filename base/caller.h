#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/limits.h"

namespace milrun {

enum class FrontEnd : uint8_t { kCommandLine, kPython, kCpp };

// Whoever asked for the work on this thread: what they allow it, and how they spell an option.
struct Caller {
  FrontEnd front_end = FrontEnd::kCommandLine;
  Limits limits;
  // The tensors that count against `limits.memory_bytes`. Callers share this unless they set a limit of their own.
  std::shared_ptr<std::atomic<uint64_t>> live_bytes = process_live_bytes();

  // The limits that a user gave. The others are as in `usual`.
  struct Given {
    std::optional<uint64_t> memory_bytes;
    std::optional<uint64_t> tensor_bytes;
    std::optional<uint64_t> unpacked_bytes;
    std::optional<int> nesting;
    std::optional<int64_t> loop_iterations;
  };
  static Caller with_limits(FrontEnd front_end, const Given& given, const Limits& usual = {});
  static std::shared_ptr<std::atomic<uint64_t>> process_live_bytes();
};

// The innermost `CallerScope`'s or, outside all of them, the process's, which the command line uses.
Caller& caller();

class CallerScope {
 public:
  explicit CallerScope(Caller given);
  ~CallerScope();
  CallerScope(const CallerScope&) = delete;
  CallerScope& operator=(const CallerScope&) = delete;

 private:
  Caller caller_;
  Caller* outer_;
};

// The caller's name for a flag of the command line: `max-memory` is `--max-memory`, `max_memory=` or
// `Options::max_memory`.
std::string option_name(std::string_view flag);

}  // namespace milrun
