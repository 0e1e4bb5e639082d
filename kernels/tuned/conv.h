#pragma once

#include <vector>

#include "kernels/tuned/image.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// A convolution over one to three axes, or a transposed one, as products that read the image where it lies.
class Conv {
 public:
  enum class Method : uint8_t {
    kDirect,
    // It multiplies the weight with zeros around x, so unlike the definition it spreads one that is not finite.
    kTransposed,
  };

  // False for an empty tensor, for huge margins, and for a transposed kernel that leaves gaps in its result.
  static bool covers(const ConvGeometry& geometry, Method method);

  // The weight may be stored as any float dtype.
  Conv(const ConvGeometry& geometry, Method method, Layouts layouts, DType dtype, DType weight_dtype);

  int64_t packed_bytes() const { return packed_bytes_; }
  void pack(const void* weight, void* packed) const;

  int64_t scratch_bytes() const { return staging_.scratch_bytes(); }
  struct Call {
    const void* x;
    const void* weight;
    const void* packed_weight;  // May be null, as may the bias.
    const void* bias;
    void* y;
    void* scratch;
    const CodedMatrix* coded_weight = nullptr;  // In place of the others, for a 1x1 kernel and one group.
  };
  // The epilogue sees y with its channels last.
  void operator()(const Call& call, const Epilogue& epilogue) const;

 private:
  // Results that use the same taps. A convolution has one phase; a transposed one has one for each step of its stride.
  struct Phase {
    Product product;
    int64_t y_offset;
    int64_t weight_offset;
    int64_t packed_offset_bytes;  // Its groups follow one another.
  };

  void run_phases(const Call& call, const Epilogue& epilogue) const;
  void run_groups_in_turn(const Call& call, const Epilogue& epilogue) const;
  Product::Call call_for(const Call& call, const Phase& phase, int64_t group, const Epilogue* epilogue) const;
  const void* weight_of(const void* weight, const Phase& phase, int64_t group) const;

  ImageStaging staging_;
  int64_t element_bytes_;
  int64_t weight_element_bytes_;
  int64_t groups_;
  int64_t group_inputs_;
  int64_t group_outputs_;
  int64_t group_weights_;
  int64_t packed_bytes_ = 0;
  std::vector<Phase> phases_;
};

}  // namespace milrun::tuned
