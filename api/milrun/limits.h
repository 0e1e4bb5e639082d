#pragma once

#include <cstdint>

namespace milrun {

// What a file may ask of this process. Past a limit milrun refuses, before it allocates.
struct Limits {
  uint64_t tensor_bytes = uint64_t{16} << 30;
  // All tensors together; weight files do not count.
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

// The process's limits, to set before other threads use milrun. They hold for `load_arrays`, and for each `Model` made
// afterwards, unless its `Options` have their own.
Limits& limits();

}  // namespace milrun
