#pragma once

#include <cstddef>

#include "runtime/ir/tensor.h"

namespace milrun {

// The deleter of a file that is mapped read-only. A tensor over part of the file is known by it.
struct FileMapping {
  void operator()(void* memory) const;

  void* start;
  size_t size_bytes;
};

// Lets the pages of a weight that has been packed leave this process's memory. They come back if it is read again. Does
// nothing unless the tensor lies in a mapped file.
void release_mapped_pages(const Tensor& tensor);

}  // namespace milrun
