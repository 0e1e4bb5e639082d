#pragma once

#include <cstddef>
#include <cstdint>

namespace milrun::tuned {

// Uninitialized memory for a kernel's tiles, aligned to a cache line. Each thread keeps a stack of buffers, so a warm
// run allocates nothing. Only for local variables.
class Scratch {
 public:
  explicit Scratch(size_t size_bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
};

constexpr int64_t round_up(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

inline const void* skip_bytes(const void* data, int64_t bytes) { return static_cast<const std::byte*>(data) + bytes; }
inline void* skip_bytes(void* data, int64_t bytes) { return static_cast<std::byte*>(data) + bytes; }

}  // namespace milrun::tuned
