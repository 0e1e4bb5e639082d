#pragma once

#include "kernels/geometry.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// A recurrent layer with the usual activations, and with no peepholes and no clipping. No size may be 0.
class Recurrent {
 public:
  enum class Cell : uint8_t {
    kTanh,
    kRelu,
    kGruResetBefore,  // The gates are reset, new and update. The reset scales the state before its product, or after.
    kGruResetAfter,
    kLstm,  // The gates are input, forget, output and cell.
  };
  static int gate_count(Cell cell) { return cell == Cell::kLstm ? 4 : cell >= Cell::kGruResetBefore ? 3 : 1; }

  // The weights may be stored as any float dtype.
  Recurrent(Cell cell, const RecurrentGeometry& geometry, DType dtype, DType weight_dtype);

  // Of one direction.
  int64_t packed_bytes() const { return from_input_.packed_bytes() + gates_ * from_hidden_.packed_bytes(); }
  void pack(const void* input_weight, const void* hidden_weight, void* packed) const;

  int64_t scratch_bytes() const { return (geometry_.steps + 1) * geometry_.batch * gates_ * hidden_bytes_; }
  // The states are [batch, directions * hidden]. They come in with their initial values, and leave with their last.
  struct Call {
    const void* x;
    const void* packed;
    const void* input_bias;  // Each may be null.
    const void* hidden_bias;
    void* sequence;  // Written only if the geometry asks for it.
    void* h;
    void* c;  // Only an LSTM has it.
    void* scratch;
  };
  // Side 1 is the second half of a bidirectional layer.
  void run_side(int side, const Call& call) const;

 private:
  void recall(const Call& call, int64_t gate, const void* state) const;
  void recall_after_reset(const Call& call, const std::byte* from_input) const;
  void advance(const std::byte* from_input, std::byte* gates, void* h, void* c) const;
  void run(RowKernel kernel, void* result, const void* a, const void* b = nullptr, int gates = 1) const;

  Cell cell_;
  int gates_;
  RecurrentGeometry geometry_;
  int64_t hidden_bytes_;
  int64_t gate_weight_bytes_;
  Product from_input_;
  Product from_hidden_;  // For one gate.
  RowKernel add_;
  RowKernel subtract_;
  RowKernel multiply_;
  RowKernel sigmoid_;
  RowKernel activation_;
};

}  // namespace milrun::tuned
