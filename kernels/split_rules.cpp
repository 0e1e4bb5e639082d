#include "kernels/split_rules.h"

#include <algorithm>

#include "base/error.h"

namespace milrun {
namespace {

void require_splittable(int64_t length, int64_t pieces) {
  require(length >= 0 && pieces > 0, "a length of ", length, " cannot be split into ", pieces, " pieces");
}

}  // namespace

std::vector<int64_t> tensor_split_sizes(int64_t length, int64_t pieces) {
  require_splittable(length, pieces);
  std::vector<int64_t> sizes(pieces, length / pieces);
  for (int64_t i = 0; i < length % pieces; ++i) ++sizes[i];
  return sizes;
}

std::vector<int64_t> tensor_split_sizes_at(int64_t length, std::span<const int64_t> indices) {
  require_splittable(length, std::ssize(indices) + 1);
  std::vector<int64_t> sizes;
  int64_t previous = 0;
  for (const int64_t index : indices) {
    const int64_t cut = std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
    require(cut >= previous, "split indices must not decrease, but ", index, " cuts at ", cut, ", after a cut at ",
            previous);
    sizes.push_back(cut - previous);
    previous = cut;
  }
  sizes.push_back(length - previous);
  return sizes;
}

std::vector<int64_t> onnx_split_sizes(int64_t length, int64_t pieces) {
  require_splittable(length, pieces);
  const int64_t size = length / pieces + (length % pieces == 0 ? 0 : 1);
  require(size == 0 || pieces - 1 <= length / size, "ONNX Split cannot cut a length of ", length, " into ", pieces,
          " pieces: the first ", pieces - 1, ", of size ", size, ", already exceed it");
  std::vector<int64_t> sizes(pieces, size);
  sizes.back() = length - size * (pieces - 1);
  return sizes;
}

}  // namespace milrun
