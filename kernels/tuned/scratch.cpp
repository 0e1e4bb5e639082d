#include "kernels/tuned/scratch.h"

#include <memory>
#include <vector>

namespace milrun::tuned {
namespace {

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

struct Buffer {
  std::unique_ptr<CacheLine[]> lines;
  size_t count = 0;
};

struct Stack {
  std::vector<Buffer> buffers;
  size_t in_use = 0;
};

thread_local Stack thread_stack;

}  // namespace

Scratch::Scratch(size_t size_bytes) {
  Stack& stack = thread_stack;
  if (stack.in_use == stack.buffers.size()) stack.buffers.emplace_back();
  Buffer& buffer = stack.buffers[stack.in_use];
  const size_t count = size_bytes / sizeof(CacheLine) + 1;
  if (buffer.count < count) buffer = {std::make_unique_for_overwrite<CacheLine[]>(count), count};
  data_ = buffer.lines.get();
  ++stack.in_use;
}

Scratch::~Scratch() { --thread_stack.in_use; }

}  // namespace milrun::tuned
