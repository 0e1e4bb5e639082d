#pragma once

#include "kernels/geometry.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// An LSTM layer with the usual activations, and with no peepholes and no clipping. Its gates are input, forget, output
// and cell. No size may be 0.
class Lstm {
 public:
  // The weights may be stored as any float dtype.
  Lstm(const RecurrentGeometry& geometry, DType dtype, DType weight_dtype);

  // Of one direction.
  int64_t packed_bytes() const { return from_input_.packed_bytes() + kGates * from_hidden_.packed_bytes(); }
  void pack(const void* input_weight, const void* hidden_weight, void* packed) const;

  int64_t scratch_bytes() const { return (geometry_.steps + 1) * geometry_.batch * kGates * hidden_bytes_; }
  // The states are [batch, directions * hidden]. They come in with their initial values, and leave with their last.
  struct Call {
    const void* x;
    const void* packed;
    const void* bias;  // May be null.
    void* sequence;    // Written only if the geometry asks for it.
    void* h;
    void* c;
    void* scratch;
  };
  // Side 1 is the second half of a bidirectional layer.
  void run_side(int side, const Call& call) const;

 private:
  static constexpr int kGates = 4;

  void advance(const std::byte* from_input, std::byte* gates, void* h, void* c) const;

  RecurrentGeometry geometry_;
  int64_t hidden_bytes_;
  int64_t gate_weight_bytes_;
  Product from_input_;
  Product from_hidden_;  // For one gate.
  RowKernel add_;
  RowKernel multiply_;
  RowKernel sigmoid_;
  RowKernel tanh_;
};

}  // namespace milrun::tuned
