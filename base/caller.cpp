#include "base/caller.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace milrun {
namespace {

thread_local Caller* innermost_caller = nullptr;

}  // namespace

Caller Caller::with_limits(FrontEnd front_end, const Given& given, const Limits& usual) {
  Caller made{front_end, usual};
  Limits& most = made.limits;
  most = {given.tensor_bytes.value_or(most.tensor_bytes), given.memory_bytes.value_or(most.memory_bytes),
          given.unpacked_bytes.value_or(most.unpacked_bytes), given.nesting.value_or(most.nesting),
          given.loop_iterations.value_or(most.loop_iterations)};
  require(most.nesting >= 1 && most.nesting <= Limits::kMostNesting, "the limit on nesting must be from 1 to ",
          Limits::kMostNesting);
  if (given.memory_bytes) made.live_bytes = std::make_shared<std::atomic<uint64_t>>(0);
  return made;
}

std::shared_ptr<std::atomic<uint64_t>> Caller::process_live_bytes() {
  static const auto bytes = std::make_shared<std::atomic<uint64_t>>(0);
  return bytes;
}

Caller& caller() {
  static Caller command_line;
  return innermost_caller != nullptr ? *innermost_caller : command_line;
}

Limits& limits() { return caller().limits; }

CallerScope::CallerScope(Caller given) : caller_(std::move(given)), outer_(std::exchange(innermost_caller, &caller_)) {}

CallerScope::~CallerScope() { innermost_caller = outer_; }

std::string option_name(std::string_view flag) {
  if (caller().front_end == FrontEnd::kCommandLine) return str("--", flag);
  const bool is_python = caller().front_end == FrontEnd::kPython;
  if (flag == "json" || flag == "html") return is_python ? str("to_", flag, "()") : str("ParityReport::", flag);
  if (flag == "torch" || flag == "expected") return is_python ? "source=" : "`expected`";
  if (flag == "inputs" && !is_python) return "`inputs`";
  std::string name(flag);
  std::ranges::replace(name, '-', '_');
  return is_python ? name + "=" : "Options::" + name;
}

}  // namespace milrun
