#include "runtime/exec/buffer_pool.h"

namespace milrun {

std::shared_ptr<std::byte> BufferPool::take_bytes(size_t size_bytes) {
  // A small value that lives long must not pin a large buffer.
  const size_t largest_fit = size_bytes + std::min(3 * size_bytes + 4096, size_bytes / 8 + (2 << 20));
  Buffer* best = nullptr;
  size_t live_bytes = size_bytes;
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_idle()) {
      live_bytes += buffer.used_bytes;
    } else if (buffer.size_bytes >= size_bytes && buffer.size_bytes <= largest_fit) {
      if (best == nullptr || buffer.size_bytes < best->size_bytes) best = &buffer;
    }
  }
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes);
  if (best == nullptr) {
    make_room(size_bytes);
    best = &buffers_.emplace_back(Buffer{allocate_bytes(size_bytes), size_bytes});
  }
  best->used_bytes = size_bytes;
  return best->memory;
}

void BufferPool::make_room(size_t wanted_bytes) {
  // Keeps the search short when many values stay alive, as in a list. A forgotten buffer is freed with its last tensor.
  constexpr size_t kMostTracked = 256;
  if (buffers_.size() == kMostTracked) buffers_.erase(buffers_.begin());
  // With this much to spare, a network at batch 1 keeps every buffer, and its warm runs ask for none.
  constexpr size_t kSpareBytes = 8 << 20;
  while (size_bytes() + wanted_bytes > peak_live_bytes_ + peak_live_bytes_ / 6 + kSpareBytes) {
    const auto idle = std::ranges::find_if(buffers_, &Buffer::is_idle);
    if (idle == buffers_.end()) return;
    buffers_.erase(idle);
  }
}

size_t BufferPool::size_bytes() const {
  size_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.size_bytes;
  return total;
}

}  // namespace milrun
