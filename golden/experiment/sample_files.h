#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "golden/experiment/samples.h"
#include "golden/sources/torch_module.h"

namespace milrun::golden {

// The I-th of N parts. I may count from 0 or from 1, as CI systems differ: 0 stands for N.
struct Shard {
  size_t index = 1;
  size_t count = 1;
  std::string digest;  // Of all that the shards of one run have in common.

  // Deals them out in turn, so that neighbours, which tend to cost the same, spread evenly.
  std::vector<std::filesystem::path> take(const std::vector<std::filesystem::path>& all, std::string_view what) const;
};

// Every file in a folder and below it, in the order of their names, but for hidden ones, labels and notes.
std::vector<std::filesystem::path> sample_files(const Function& function, const std::filesystem::path& folder);

// An .npz, with its further steps if the model has state; or an .npy or a picture, for a model with one input.
Steps read_sample_file(const Function& function, const std::filesystem::path& file, TorchModule& front_end);

// `inputs.npz`, `inputs.1.npz` and so on.
std::filesystem::path step_path(const std::filesystem::path& first, size_t step);

}  // namespace milrun::golden
