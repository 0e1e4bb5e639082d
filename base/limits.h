#pragma once

#include <cstdint>
#include <string_view>

namespace milrun {

// What a file may ask of this process. Past a limit milrun refuses, before it allocates. See docs/files.md.
struct Limits {
  uint64_t tensor_bytes = uint64_t{16} << 30;
  // All tensors together; mapped weights do not count.
  uint64_t memory_bytes = available_memory_bytes();
  // The entries of one zip archive together.
  uint64_t unpacked_bytes = available_memory_bytes() / 2;
  // Of blocks in blocks, pipelines in pipelines, and brackets in a text.
  int nesting = 64;
  static constexpr int kMostNesting = 1000;  // Each level takes some of the stack.
  int64_t loop_iterations = 1'000'000;

  // The machine's memory, or less where a control group or `ulimit` says so.
  static uint64_t available_memory_bytes();
};

// Those of whoever asked for the work on this thread: see caller.h.
Limits& limits();

// Throws `LimitReached`, and names the option that raises the limit.
[[noreturn]] void reach_limit(std::string_view flag, std::string_view message);

// Refuses a size that one tensor may not have, even with no other beside it.
void require_tensor_size(uint64_t size_bytes);

// Refuses a `depth` above `limits().nesting`. `what` is a plural, such as "blocks".
void require_nesting(int depth, std::string_view what);

}  // namespace milrun
