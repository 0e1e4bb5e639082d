#pragma once

#include <functional>
#include <vector>

#include "bench/rows.h"

namespace milrun::bench {

// What a row computes, as the ATen calls that PyTorch would make for it, on one thread and with no autograd.
struct LibtorchWork {
  std::function<void()> run;
  std::function<std::vector<Tensor>()> results;
};
LibtorchWork libtorch_work(const Row& row, const RowCall& call);

// So many additions of two tiny tensors, each on the result of the last.
std::function<void()> libtorch_additions(int count, int64_t elements);

}  // namespace milrun::bench
