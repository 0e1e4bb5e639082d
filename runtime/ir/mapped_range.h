#pragma once

#include <cstddef>

namespace milrun {

// Reading a mapped file beyond its end raises SIGBUS. While this lasts, the range turns into zeros instead, and the
// read goes on. Any other SIGBUS goes to whoever handled it before.
class MappedRange {
 public:
  MappedRange(void* start, size_t size_bytes);
  ~MappedRange();
  MappedRange(const MappedRange&) = delete;
  MappedRange& operator=(const MappedRange&) = delete;

  bool was_zeroed() const;

  struct Entry;

 private:
  Entry* entry_;
};

}  // namespace milrun
