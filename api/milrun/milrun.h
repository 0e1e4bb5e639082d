// Runs Core ML programs on any CPU, and checks them against their source. This is the whole C++ interface.
// Whatever milrun refuses is thrown as a `std::runtime_error`, with a message for the user.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace milrun {
inline namespace v1 {

// An input or output, under its feature name. Values are row-major; a double holds any that Core ML has, exactly.
struct Array {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<double> values;
  // In MIL's spelling. The values are rounded to it, and `parity` compares integers and bools exactly.
  std::string dtype = "fp32";
};
using Arrays = std::vector<Array>;

// The command line's flags of the same names.
struct Options {
  std::string function;
  std::string precision = "declared";
  int threads = 0;  // Every core.
  uint64_t seed = 0;
};

struct ParityReport {
  bool passed = false;
  std::string kind;  // Of a failure, such as `logic`.
  std::string text;  // What `milrun parity` prints.
  std::string json;  // What it writes with `--json`.
};

// The entries of an .npz file.
Arrays load_arrays(const std::filesystem::path& npz);

// One function of a model, with its state if it has any. Use one per thread.
class Model {
 public:
  explicit Model(const std::filesystem::path& path, const Options& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  // The outputs, in the model's order. A classifier's scores come in the order of its labels, and a text label is left
  // out.
  Arrays predict(const Arrays& inputs);
  void reset_state();

  // Judges the model, from a fresh state, against what its source gave for these inputs.
  ParityReport parity(const Arrays& inputs, const Arrays& expected) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace v1
}  // namespace milrun
