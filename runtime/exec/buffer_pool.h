#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/ir/tensor.h"

namespace milrun {

// Hands out memory again once no tensor refers to it, so buffers are reused by lifetime even where shapes depend on
// data, and a caller may keep an output for as long as it likes. It holds little more than the largest set of
// values that were ever alive together.
class BufferPool {
 public:
  // Uninitialized.
  std::shared_ptr<std::byte> take_bytes(size_t size_bytes);
  Tensor take(DType dtype, const Shape& shape) { return {dtype, shape, take_bytes(byte_size(dtype, shape.count()))}; }

  size_t size_bytes() const;

 private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    size_t size_bytes;
    size_t used_bytes = 0;

    bool is_idle() const { return memory.use_count() == 1; }
  };

  void make_room(size_t wanted_bytes);

  std::vector<Buffer> buffers_;  // Oldest first.
  size_t peak_live_bytes_ = 0;
};

}  // namespace milrun
