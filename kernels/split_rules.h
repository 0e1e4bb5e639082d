#pragma once

#include <cstdint>
#include <span>
#include <vector>

// How other frameworks cut an axis into pieces. MIL's `split` takes the sizes, so a converter must work them out, and
// these rules disagree wherever the pieces do not divide the length. Each throws `Error` where its framework refuses.
namespace milrun {

// `torch.tensor_split` by count: the first `length % pieces` get one more. 10 by 4 is 3, 3, 2, 2.
std::vector<int64_t> tensor_split_sizes(int64_t length, int64_t pieces);

// `torch.tensor_split` by indices, which count from the end if negative and are clamped to the axis. A list that goes
// backwards is refused: its pieces would overlap, which `split` cannot express.
std::vector<int64_t> tensor_split_sizes_at(int64_t length, std::span<const int64_t> indices);

// ONNX Split-18 with `num_outputs`: all but the last get `ceil(length / pieces)`. 10 by 4 is 3, 3, 3, 1, and 9 by 4 is
// 3, 3, 3, 0. 5 by 4 is refused, since the last would get -1.
std::vector<int64_t> onnx_split_sizes(int64_t length, int64_t pieces);

}  // namespace milrun
