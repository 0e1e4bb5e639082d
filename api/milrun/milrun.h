// Runs Core ML programs on any CPU, and checks them against their source.
// Whatever milrun refuses is thrown as a `std::runtime_error`, with a message for the user.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "limits.h"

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

// The bits of an IEEE half-precision float.
enum class Fp16 : uint16_t {};

// MIL's name for an element type. Other types do not compile.
template <class T>
inline constexpr const char* kDTypeName = T::kIsNoElementType;
template <>
inline constexpr const char* kDTypeName<Fp16> = "fp16";
template <>
inline constexpr const char* kDTypeName<float> = "fp32";
template <>
inline constexpr const char* kDTypeName<double> = "fp64";
template <>
inline constexpr const char* kDTypeName<bool> = "bool";
template <>
inline constexpr const char* kDTypeName<int8_t> = "int8";
template <>
inline constexpr const char* kDTypeName<uint8_t> = "uint8";
template <>
inline constexpr const char* kDTypeName<int16_t> = "int16";
template <>
inline constexpr const char* kDTypeName<uint16_t> = "uint16";
template <>
inline constexpr const char* kDTypeName<int32_t> = "int32";
template <>
inline constexpr const char* kDTypeName<int64_t> = "int64";

// Like `Array`, but with row-major elements of their own type, which are shared and never copied. <milrun/xtensor.h>
// turns one into an xtensor expression, and back.
struct TypedArray {
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype;
  std::shared_ptr<const void> elements;

  // Over the caller's memory, which must stay as it is while this is in use.
  template <class T>
  static TypedArray over(std::string name, std::vector<int64_t> shape, const T* first) {
    return {std::move(name), std::move(shape), kDTypeName<T>, {std::shared_ptr<void>(), first}};
  }
  template <class T>
  const T* data() const {
    if (dtype != kDTypeName<T>) throw std::runtime_error("'" + name + "' holds " + dtype + ", not " + kDTypeName<T>);
    return static_cast<const T*>(elements.get());
  }
};
using TypedArrays = std::vector<TypedArray>;

// The command line's flags of the same names. Sizes are in bytes.
struct Options {
  std::string function;
  std::string precision = "declared";
  int threads = 0;  // Every core.
  uint64_t seed = 0;
  std::optional<double> budget = {};
  std::optional<uint64_t> max_memory = {};
  std::optional<uint64_t> max_tensor_size = {};
  std::optional<uint64_t> max_unpacked_size = {};
  std::optional<int> max_nesting = {};
  std::optional<int64_t> max_loop_iterations = {};
  std::string stage = {};
  std::vector<std::string> ignore = {};  // Rules whose failures and errors `parity` makes warnings of.
};

struct ParityReport {
  bool passed = false;
  std::string kind;       // Of a failure, such as `logic`.
  std::string text;       // What `milrun parity` prints.
  std::string json;       // What it writes with `--json`.
  std::string html = {};  // And with `--html`.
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
  // The same without copies: an input of the model's dtype is read in place, and the outputs are the run's own memory,
  // in their declared dtypes. They stay valid for as long as they are kept.
  TypedArrays run(const TypedArrays& inputs);
  void reset_state();

  // Judges the model, from a fresh state, against what its source gave for these inputs.
  ParityReport parity(const Arrays& inputs, const Arrays& expected) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace v1
}  // namespace milrun
