#include "runtime/ir/mapping.h"

#include <sys/mman.h>

#include <algorithm>

namespace milrun {

void FileMapping::operator()(void* memory) const { munmap(memory, size_bytes); }

void release_mapped_pages(const Tensor& tensor) {
  // Reading one page maps its neighbours too, up to a huge page.
  constexpr size_t kReachBytes = 2 << 20;
  constexpr size_t kLeastBytes = 16 << 10;
  const auto* mapping = std::get_deleter<FileMapping>(tensor.storage());
  if (mapping == nullptr || tensor.size_bytes() < kLeastBytes) return;
  auto* start = static_cast<std::byte*>(mapping->start);
  const size_t offset = static_cast<const std::byte*>(tensor.data()) - start;
  const size_t first = (offset - std::min(offset, kReachBytes)) / kReachBytes * kReachBytes;
  const size_t last = std::min(offset + tensor.size_bytes() + kReachBytes, mapping->size_bytes);
  madvise(start + first, last - first, MADV_DONTNEED);
}

}  // namespace milrun
