#include "runtime/ir/allocation.h"

#include <atomic>
#include <new>
#include <utility>

#include "base/caller.h"
#include "base/error.h"
#include "base/system.h"

namespace milrun {
namespace {

constexpr size_t kPageBytes = 4 << 10;
constexpr size_t kHugePageBytes = 2 << 20;

// A load may wait for a recent store to the same place in another page. A result that starts a cache line further
// into its page than its operand, as after two allocations in a row, can so make a kernel four times as slow.
size_t alignment_for(size_t size_bytes) {
  if (size_bytes >= kHugePageBytes) return kHugePageBytes;
  return size_bytes >= 2 * kPageBytes ? kPageBytes : 64;
}

// Null if there is no memory.
void* new_bytes(size_t size_bytes) {
  void* memory = ::operator new(size_bytes, std::align_val_t{alignment_for(size_bytes)}, std::nothrow);
  // With small pages, faulting a large tensor in takes longer than computing it.
  if (memory != nullptr && size_bytes >= kHugePageBytes)
    os::prefer_huge_pages(memory, size_bytes / kHugePageBytes * kHugePageBytes);
  return memory;
}

void delete_bytes(void* memory, size_t size_bytes) {
  ::operator delete(memory, std::align_val_t{alignment_for(size_bytes)});
}

// Counts what `take` gives against the caller's limit, until `release` has had it back.
template <class Take, class Release>
std::shared_ptr<std::byte> within_limit(size_t size_bytes, const Take& take, const Release& release) {
  require_tensor_size(size_bytes);
  const std::shared_ptr<std::atomic<uint64_t>>& live_bytes = caller().live_bytes;
  const bool is_allowed = (*live_bytes += size_bytes) <= limits().memory_bytes;
  void* memory = is_allowed ? take() : nullptr;
  if (memory == nullptr) {
    const std::string lack =
        str("no memory for a tensor of ", size_bytes, " bytes beside the ", *live_bytes -= size_bytes, " in use");
    if (is_allowed) throw LimitReached(lack);
    reach_limit("max-memory", str(lack, ": the memory limit is ", limits().memory_bytes, " bytes"));
  }
  return {static_cast<std::byte*>(memory), [=](std::byte* bytes) {
            release(bytes);
            *live_bytes -= size_bytes;
          }};
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t size_bytes) {
  return within_limit(
      size_bytes, [=] { return new_bytes(size_bytes); }, [=](void* memory) { delete_bytes(memory, size_bytes); });
}

Tensor allocate_packed(int64_t size_bytes) {
  constexpr int64_t kSlabBytes = 32 << 20;  // Only what is written to takes memory.
  constexpr int64_t kLeastBytes = 48 << 10;
  if (size_bytes < kLeastBytes || size_bytes > kSlabBytes / 8) return {kUint8, {size_bytes}};
  thread_local std::weak_ptr<void> latest;
  thread_local int64_t used_bytes = 0;
  std::shared_ptr<void> slab = latest.lock();
  if (!slab || used_bytes + size_bytes > kSlabBytes) {
    void* memory = new_bytes(kSlabBytes);
    if (memory == nullptr) return {kUint8, {size_bytes}};
    latest = slab = {memory, [](void* all) { delete_bytes(all, kSlabBytes); }};
    used_bytes = 0;
  }
  const auto take = [&] {
    constexpr int64_t kStepBytes = kPageBytes;
    return static_cast<std::byte*>(slab.get()) +
           std::exchange(used_bytes, ceil_div(used_bytes + size_bytes, kStepBytes) * kStepBytes);
  };
  return {kUint8, {size_bytes}, within_limit(size_bytes, take, [slab](void*) {})};
}

}  // namespace milrun
