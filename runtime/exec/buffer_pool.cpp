#include "runtime/exec/buffer_pool.h"

namespace milrun {

std::shared_ptr<std::byte> BufferPool::take_bytes(size_t size_bytes) {
  // A small value that lives long must not pin a large buffer.
  const size_t largest_fit = 4 * size_bytes + 4096;
  Buffer* best = nullptr;
  for (Buffer& buffer : buffers_) {
    if (buffer.memory.use_count() > 1 || buffer.size_bytes < size_bytes || buffer.size_bytes > largest_fit) continue;
    if (best == nullptr || buffer.size_bytes < best->size_bytes) best = &buffer;
    if (buffer.size_bytes == size_bytes) break;
  }
  if (best != nullptr) return best->memory;

  // Keeps the search short when many values stay alive, as in a list. A forgotten buffer is freed with its last tensor.
  constexpr size_t kMostTracked = 256;
  if (buffers_.size() == kMostTracked) buffers_.erase(buffers_.begin());
  // A size that grows from run to run, as with a longer prompt, would otherwise leave every smaller buffer behind.
  const auto outgrown = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    return buffer.memory.use_count() == 1 && buffer.size_bytes < size_bytes && 2 * buffer.size_bytes > size_bytes;
  });
  if (outgrown != buffers_.end()) buffers_.erase(outgrown);
  return buffers_.emplace_back(Buffer{allocate_bytes(size_bytes), size_bytes}).memory;
}

size_t BufferPool::size_bytes() const {
  size_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.size_bytes;
  return total;
}

}  // namespace milrun
