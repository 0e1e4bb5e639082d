#pragma once

#include <array>
#include <vector>

#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"
#include "runtime/ir/allocation.h"
#include "runtime/ir/mapping.h"
#include "runtime/ops/call.h"
#include "runtime/ops/coded_weights.h"

namespace milrun {

// What the passes ask of an op's tuned kernel, beyond the op itself.
struct Fusion {
  // The argument that holds the stages' operands.
  static constexpr std::string_view kOperands = "fused operand";

  // Elementwise ops that follow, each with its rounding.
  std::vector<tuned::Stage> stages;
  // The order in memory of x and of the result. Their shapes stay as they are.
  tuned::Layouts layouts;
  // Stands for the weight, of which the op has only an outline. Its rows are the result's columns or channels.
  std::shared_ptr<const CodedWeight> coded;

  bool is_empty() const { return stages.empty() && layouts.y == tuned::Layout::kChannelsFirst; }
};

// A tuned factory that can take a `Fusion`.
struct Fusable {
  enum class Layouts : uint8_t {
    kChannelsFirst,  // Only.
    kAlike,          // Either, as long as the arguments and the result share it.
    kEach,           // Either, for x and for the result. Its stages always see the channels last.
  };

  Kernel operator()(Call& c) const { return covers(c) ? make(c, fusion) : Kernel(); }

  // The passes ask this before any run, so it must not need a context.
  std::function<bool(const Call&)> covers;
  std::function<Kernel(Call&, const Fusion&)> make;
  Layouts takes = Layouts::kChannelsFirst;
  // Optional, for one that takes them `kAlike`: false if it would only reorder the channels there and back.
  std::function<bool(const Call&)> suits_channels_last;
  Fusion fusion;
};

// The stage that rounds elements held as `dtype` to fp16.
tuned::Stage rounding_stage(DType dtype);

// Takes over the rounding of an op's result, and whatever was fused behind it.
class Finish {
 public:
  explicit Finish(Call& c, const Fusion& fusion = {});

  // Valid while this object and the operands are.
  tuned::Epilogue operator()(const Operands& operands) const {
    tuned::Epilogue epilogue{.stages = stages_, .leading = leading_};
    for (size_t i = 0; i < slots_.size(); ++i) epilogue.operands[i] = operands.in(slots_[i]);
    return epilogue;
  }

 private:
  std::vector<tuned::Stage> stages_;
  tuned::InlineStages leading_;
  std::array<Slot, tuned::Epilogue::kMostOperands> slots_;
};

// A constant, converted to `dtype` and packed. `key` tells apart the ways in which one op may pack it.
template <class Packer>
Tensor pack_once(const Call& c, std::string_view name, std::string_view key, const Packer& packer, DType dtype) {
  return c.shared(key, [&] {
    const Tensor weight = c.tensor(name).as(dtype);
    Tensor packed = allocate_packed(packer.packed_bytes());
    if constexpr (requires { packer.packing_parts(); }) {
      for (int64_t part = 0; part < packer.packing_parts(); ++part) {
        packer.pack_part(weight.data(), packed.mutable_data(), part);
        release_mapped_pages(weight);
      }
    } else {
      packer.pack(weight.data(), packed.mutable_data());
    }
    release_mapped_pages(c.tensor(name));
    return packed;
  });
}

// With its codes and scales moved out of the file's small pages, which slow a product of one row by a fifth.
CodedWeight packed_once(const Call& c, const CodedWeight& weight);

// A float weight, in the dtype in which it is held. It is packed once if it is constant, and otherwise by its kernel on
// every run.
class WeightSlot {
 public:
  WeightSlot(Call& c, std::string_view name);

  DType dtype() const { return dtype_; }
  template <class Packer>
  void pack_if_constant(const Call& c, std::string_view name, std::string_view key, const Packer& packer) {
    if (c.is_constant(name)) packed_ = pack_once(c, name, key, packer, dtype_);
  }

  const void* stored(const Operands& operands) const { return operands.in(slot_); }
  // Null unless it was packed.
  const void* packed() const { return packed_.data(); }

 private:
  DType dtype_;
  Slot slot_;
  Tensor packed_;
};

}  // namespace milrun
