#pragma once

#include <cstdint>

namespace milrun::tuned {

// The commonest start of an epilogue, which a kernel can apply to vectors before it stores them. In this order:
struct InlineStages {
  bool rounds = false;  // To fp16.
  bool adds = false;    // The epilogue's first operand.
  bool rounds_sum = false;
  bool clips = false;
  double low = 0;
  double high = 0;

  int count() const { return int{rounds} + int{adds} + int{rounds_sum} + int{clips}; }
};

// From one address to another that may lie in another buffer. The sum wraps round, so the order does not matter.
inline uintptr_t bytes_between(const void* from, const void* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}
template <class T>
const T* displaced(const T* from, uintptr_t bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<uintptr_t>(from) + bytes);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace milrun::tuned
