#include "base/limits.h"

#include "base/caller.h"
#include "base/error.h"
#include "base/system.h"

namespace milrun {

uint64_t Limits::available_memory_bytes() { return os::available_memory_bytes(); }

void reach_limit(std::string_view flag, std::string_view message) {
  throw LimitReached(message, " (", option_name(flag), ")");
}

void require_tensor_size(uint64_t size_bytes) {
  const Limits& most = limits();
  if (size_bytes > most.tensor_bytes) {
    reach_limit("max-tensor-size", str("a tensor of ", size_bytes, " bytes is above the limit of ", most.tensor_bytes,
                                       " bytes for one tensor"));
  }
  if (size_bytes > most.memory_bytes) {
    reach_limit("max-memory",
                str("a tensor of ", size_bytes, " bytes is above the memory limit of ", most.memory_bytes, " bytes"));
  }
}

void require_nesting(int depth, std::string_view what) {
  if (depth > limits().nesting)
    reach_limit("max-nesting", str(what, " are nested deeper than the limit of ", limits().nesting));
}

}  // namespace milrun
