#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "base/system.h"

namespace milrun::os {
namespace {

int64_t nanoseconds_of(timespec time) {
  // A file may bear any date, so this may wrap.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

uint64_t available_memory_bytes() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit cap{}; getrlimit(resource, &cap) == 0) bytes = std::min<uint64_t>(bytes, cap.rlim_cur);
  }
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t cap = 0; std::ifstream(file) >> cap) bytes = std::min(bytes, cap);
  }
  return bytes;
}

double coarse_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return 1e-9 * static_cast<double>(nanoseconds_of(now));
}

FileTimes times_of(const struct stat& status) {
  return {nanoseconds_of(status.st_mtim), nanoseconds_of(status.st_ctim)};
}

void prefer_huge_pages(void* start, size_t size_bytes) { madvise(start, size_bytes, MADV_HUGEPAGE); }

void drop_file_pages(void* start, size_t size_bytes) { madvise(start, size_bytes, MADV_DONTNEED); }

void return_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace milrun::os
