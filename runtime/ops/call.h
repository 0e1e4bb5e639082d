#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "kernels/reference/array.h"
#include "runtime/ir/program.h"
#include "runtime/ops/op_def.h"

namespace milrun {

// Thrown when a rule, run at load, asks for a shape or value that only a run will give.
struct KnownOnlyAtRunTime {};

// What an op may ask of the session that runs it.
class Context {
 public:
  virtual ~Context() = default;

  // The dtype in which this run holds values of a declared one: fp32 or fp64 for floats, int32 for integers and bools.
  virtual DType working_dtype(DType declared) const = 0;
  // The dtype to which this run rounds a result of a declared one.
  virtual DType rounding_dtype(DType declared) const = 0;
  virtual Random& random(const Operation& op) = 0;
  virtual std::vector<Datum> run_block(const Block& block, std::vector<Datum> inputs) = 0;
  virtual Tensor& state(ValueId id) = 0;
  // What `make` returned when it was first asked for under this op and key, in any session of the plan.
  virtual Tensor shared(const Operation& op, std::string_view key, const std::function<Tensor()>& make) = 0;
};

// A tuned kernel's handle on one argument: see `Call::bind`.
struct Slot {
  int index = -1;
  explicit operator bool() const { return index >= 0; }
};

// The memory of one run of a tuned kernel. Results are in their working dtype, and overlap no argument, unless the
// factory says otherwise.
class Operands {
 public:
  Operands(const void* const* inputs, void* const* outputs, void* scratch)
      : inputs_(inputs), outputs_(outputs), scratch_(scratch) {}

  // Null for the empty slot of an absent argument.
  template <class T = void>
  const T* in(Slot slot) const {
    return slot ? static_cast<const T*>(inputs_[slot.index]) : nullptr;
  }
  template <class T = void>
  T* out(int result = 0) const {
    return static_cast<T*>(outputs_[result]);
  }
  void* scratch() const { return scratch_; }

 private:
  const void* const* inputs_;
  void* const* outputs_;
  void* scratch_;
};

// Takes back what one run of a kernel wrote into its argument's memory.
using Undo = std::function<void(void* memory)>;
// Saves what a kernel is about to overwrite.
using Backup = std::function<Undo(const Operands&)>;

// One operation with its arguments, as its rules and kernels see it. Arguments go by their MIL names, with defaults
// filled in; `nth` picks among the values of a variadic one.
class Call {
 public:
  struct Operand {
    const Datum* datum = nullptr;  // Null at load, for anything but a constant.
    bool is_constant = false;
  };

  // `operands` goes with `op.arguments`. There is no context at load.
  Call(const Function& function, const Operation& op, std::span<const Operand> operands, Context* context = nullptr)
      : function_(function), op_(op), operands_(operands), context_(context) {}

  const Function& function() const { return function_; }
  const Operation& op() const { return op_; }
  Opset opset() const { return op_.opset; }
  Context& context() const { return *context_; }

  // --- Types and shapes.
  bool has(std::string_view name) const;
  int count(std::string_view name) const;
  const Type& type(std::string_view name, int nth = 0) const;
  // As declared, whatever the precision of the run.
  DType dtype(std::string_view name, int nth = 0) const;
  DType result_dtype(int result = 0) const { return function_[op_.results[result]].type.dtype; }
  const Shape& shape(std::string_view name, int nth = 0) const;
  int rank(std::string_view name, int nth = 0) const { return shape(name, nth).rank(); }
  bool is_constant(std::string_view name, int nth = 0) const;

  // --- Values. A shape rule or a tuned factory that reads one that is not constant is run again when it may have
  // changed.
  const Datum& datum(std::string_view name, int nth = 0) const;
  // In whichever dtype it is held.
  const Tensor& tensor(std::string_view name, int nth = 0) const;
  // These want exactly one element.
  double real(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return real(name) != 0; }
  const std::string& text(std::string_view name) const;
  // The position of a string argument among `options`, in any letter case. Anything else is refused.
  int choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  int axis(std::string_view name, int rank) const { return normalize_axis(integer(name), rank); }
  std::vector<int64_t> integers(std::string_view name) const;

  // --- For reference kernels: everything as doubles. What is written to `out` is then rounded, or wrapped, to the
  // result's dtype.
  ref::In in(std::string_view name, int nth = 0) const;
  std::optional<ref::In> optional_in(std::string_view name) const;
  ref::Out out(int result = 0);
  const Shape& result_shape(int result = 0) const { return result_shapes_[result]; }
  Random& random() const { return context_->random(op_); }

  // --- For tuned factories.
  DType working_dtype(std::string_view name, int nth = 0) const { return context_->working_dtype(dtype(name, nth)); }
  DType result_working_dtype(int result = 0) const { return context_->working_dtype(result_dtype(result)); }
  // Asks for an argument in its working dtype. The slot is empty if the argument is absent.
  Slot bind(std::string_view name, int nth = 0);
  // Asks for it unconverted: a constant may then be fp16, 8-bit or packed, as `held_dtype` says.
  Slot bind_as_held(std::string_view name, int nth = 0);
  DType held_dtype(std::string_view name, int nth = 0) const;
  // Asks for memory that lasts for one run of the kernel: `Operands::scratch`.
  void reserve_scratch(size_t size_bytes) { request_.scratch_bytes = size_bytes; }
  // Says that each result is the run of an argument's elements from this offset on, so that the kernel need not run.
  void allow_views(Slot of, std::vector<int64_t> offsets) {
    request_.viewed = of;
    request_.view_offsets = std::move(offsets);
  }
  // Says that the result may be the very memory of an argument, of which the kernel then changes only a part.
  void allow_overwriting(Slot of, Backup backup) {
    request_.overwritten = of;
    request_.backup = std::move(backup);
  }
  // The kernel writes its result as this, not in the working dtype.
  void write_as(DType dtype) { request_.written_dtype = dtype; }
  // Takes over the rounding of the result. Returns the dtype to round to, or nothing if no rounding is due.
  std::optional<DType> take_rounding();
  // Something made from constant arguments alone, such as packed weights. It is made once for all shapes and sessions.
  Tensor shared(std::string_view key, const std::function<Tensor()>& make) const {
    return context_->shared(op_, key, make);
  }

  // --- For `OpDef::execute`, and for observers.
  std::vector<Datum>& results() { return results_; }
  const std::vector<Datum>& results() const { return results_; }
  std::span<const Operand> operands() const { return operands_; }

  // --- For the executor.
  struct Binding {
    int argument = -1;  // A position in `op().arguments`, or -1 for a default.
    const Tensor* default_value = nullptr;
    DType dtype = kFp32;
  };
  // What a tuned factory asked for.
  struct Request {
    std::vector<Binding> bindings;
    size_t scratch_bytes = 0;
    bool kernel_rounds = false;
    std::optional<DType> written_dtype;
    Slot overwritten;
    Backup backup;
    Slot viewed;
    std::vector<int64_t> view_offsets;
  };
  void set_results(std::span<const Shape> shapes, std::optional<DType> rounding);
  Request take_request() { return std::move(request_); }
  // The positions of the arguments that are not constant, and whose elements were asked for.
  const std::vector<int>& computed_values_read() const { return computed_values_read_; }

  // The error with the op's name in front and its arguments' types behind.
  Error explained(const std::exception& error) const;

 private:
  int position(std::string_view name, int nth) const;
  const Tensor* default_of(std::string_view name) const;
  const Tensor& held(std::string_view name, int nth) const;
  void note_read(int argument) const;
  Slot bind_as(std::string_view name, int nth, DType dtype);

  const Function& function_;
  const Operation& op_;
  std::span<const Operand> operands_;
  Context* context_;
  std::span<const Shape> result_shapes_;
  std::optional<DType> rounding_;
  std::vector<Datum> results_;
  Request request_;
  mutable std::vector<std::pair<const Tensor*, Tensor>> widened_;
  mutable std::vector<int> computed_values_read_;
};

}  // namespace milrun
