#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "golden/sources/source.h"
#include "runtime/session/fitting.h"

namespace milrun::golden {

struct DataSample {
  std::string name;
  Steps inputs;
  std::string problem;  // Why it cannot be read, if it cannot.
  // For a language model: by step, the token that follows each of that step's.
  std::vector<std::vector<int64_t>> next_tokens;
};

// The user's own samples. They are read once, one at a time.
class DataSet {
 public:
  virtual ~DataSet() = default;
  // Nothing after the last.
  virtual std::optional<DataSample> next() = 0;
  // How many there are in all; 0 if that is unknown.
  virtual int64_t size() const = 0;
};

class ListedData : public DataSet {
 public:
  explicit ListedData(std::vector<DataSample> samples) : samples_(std::move(samples)) {}
  std::optional<DataSample> next() override {
    return next_ < samples_.size() ? std::optional(samples_[next_++]) : std::nullopt;
  }
  int64_t size() const override { return std::ssize(samples_); }

 private:
  std::vector<DataSample> samples_;
  size_t next_ = 0;
};

// The I-th of N parts. I may count from 0 or from 1, as CI systems differ: 0 stands for N.
struct Shard {
  size_t index = 1;
  size_t count = 1;

  // Deals them out in turn, so that neighbours, which tend to cost the same, spread evenly.
  std::vector<std::filesystem::path> take(const std::vector<std::filesystem::path>& all, std::string_view what) const;
};

// Every file in a folder and below it, in the order of their names, but for hidden ones.
class DataFolder : public DataSet {
 public:
  DataFolder(const Function& function, std::filesystem::path folder, Shard shard = {});
  std::optional<DataSample> next() override;
  int64_t size() const override { return std::ssize(files_); }

 private:
  const Function& function_;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
  size_t next_ = 0;
};

// An .npz, with its further steps if the model has state; or an .npy or a picture, for a model with one input.
DataSample read_sample(const Function& function, const std::filesystem::path& file, std::string name);

// With its pictures fitted, as the program accepts it. A batch that is too large for the model gives several samples.
// Throws an `Error` for one that the model cannot take.
std::vector<DataSample> accept_sample(const Function& function, DataSample sample, Fit fit);

// `inputs.npz`, `inputs.1.npz` and so on.
std::filesystem::path step_path(const std::filesystem::path& first, size_t step);

}  // namespace milrun::golden
