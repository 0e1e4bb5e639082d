// Preloaded into a process, this makes one of its large allocations fail, whichever library asks for it.
#include <atomic>
#include <cerrno>
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's own allocator.
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

std::atomic<size_t> large_bytes = -1;
std::atomic<long> left_to_succeed = 0;

bool fails(size_t size) {
  if (size < large_bytes || left_to_succeed-- != 0) return false;
  errno = ENOMEM;
  return true;
}

}  // namespace

extern "C" {

// Of the allocations of `bytes` or more, the one after the next `successes` fails.
void fail_allocation(size_t bytes, long successes) {
  left_to_succeed = successes;
  large_bytes = bytes;
}

// Lets all succeed again, and says whether one failed.
bool allocation_failed() {
  large_bytes = -1;
  return left_to_succeed < 0;
}

void* malloc(size_t size) { return fails(size) ? nullptr : __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return fails(count * size) ? nullptr : __libc_calloc(count, size); }
void* aligned_alloc(size_t alignment, size_t size) { return fails(size) ? nullptr : __libc_memalign(alignment, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
  *memory = aligned_alloc(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}
}
