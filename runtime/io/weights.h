#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/io/container.h"
#include "runtime/ir/tensor.h"

namespace milrun {

// The weight files of one model file, each opened when it is first named.
class WeightFiles {
 public:
  // `@model_path` stands for `model_folder`, a folder of the container.
  WeightFiles(const Container& container, std::filesystem::path model_folder)
      : container_(container), model_folder_(std::move(model_folder)) {}

  // The blob whose record is at `offset` in `file`, not copied. It must have this dtype and fill this shape.
  Tensor tensor(const std::string& file, uint64_t offset, DType dtype, const Shape& shape);

 private:
  const Bytes& open(const std::string& file);

  const Container& container_;
  std::filesystem::path model_folder_;
  std::map<std::filesystem::path, Bytes> files_;
};

// Builds the contents of one weight file.
class WeightWriter {
 public:
  WeightWriter();

  static bool can_store(DType dtype);

  // Returns the offset by which a program refers to the tensor.
  uint64_t add(const Tensor& tensor);
  const std::string& contents() const { return contents_; }

 private:
  std::string contents_;
  uint32_t count_ = 0;
};

}  // namespace milrun
