#include "base/limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"

namespace milrun {

uint64_t Limits::available_memory_bytes() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit cap{}; getrlimit(resource, &cap) == 0) bytes = std::min<uint64_t>(bytes, cap.rlim_cur);
  }
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t cap = 0; std::ifstream(file) >> cap) bytes = std::min(bytes, cap);
  }
  return bytes;
}

Limits& limits() {
  static Limits current;
  return current;
}

void require_tensor_size(uint64_t size_bytes) {
  require(size_bytes <= limits().tensor_bytes, "a tensor of ", size_bytes, " bytes is above the limit of ",
          limits().tensor_bytes, " bytes for one tensor (--max-tensor-size)");
  require(size_bytes <= limits().memory_bytes, "a tensor of ", size_bytes, " bytes is above the memory limit of ",
          limits().memory_bytes, " bytes (--max-memory)");
}

void require_nesting(int depth, std::string_view what) {
  require(depth <= limits().nesting, what, " are nested deeper than the limit of ", limits().nesting,
          " (--max-nesting)");
}

}  // namespace milrun
