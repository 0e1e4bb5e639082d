#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/ir/tensor.h"

namespace milrun::golden {

// The inputs or outputs of consecutive runs on one state. Most models take one step.
using Steps = std::vector<Features>;

// One operation of the source model, as it ran.
struct SourceOp {
  std::string name;    // Such as `aten::linear`.
  std::string module;  // The qualified name of the submodule; empty at the top level.
  std::string file;    // Empty if unknown.
  int line = 0;
  std::vector<double> numbers;  // Among its arguments, in order and with the defaults.

  // `add` for `aten::add_.Tensor` and `onnx::Add`.
  std::string kind() const;
  // Converters fold such an op into its neighbours.
  bool only_rearranges() const;
};

// Hears of every tensor that the source makes, in order. Each call returns the id by which later calls refer to that
// tensor; -1 stands for one that was never announced. Ids are the same in every run on the same inputs. A tensor may be
// kept, but the source may write to it after the call.
class SourceListener {
 public:
  using Id = int;
  virtual ~SourceListener() = default;

  virtual Id on_input(const Tensor& value) = 0;
  // A parameter, a buffer or a constant.
  virtual Id on_weight(const std::string& name, const Tensor& value) = 0;
  // Once per result. An op that works in place also gives a new result for each live view of what it wrote to.
  virtual Id on_result(const SourceOp& op, const std::vector<Id>& arguments, const std::string& name,
                       const Tensor& value) = 0;
  // Once per output of each step, in order.
  virtual void on_output(Id id) = 0;
};

// What a source can tell of how it was captured, or will be.
struct SourceClues {
  std::vector<std::string> parameters;  // Of its `forward`, in order.
  bool binds_by_name = false;           // Inputs that are all named after parameters go to those.
  // As of its last run: an op that works as in training, and the buffers that the run changed.
  std::string training_op;
  std::vector<std::string> written_buffers;
};

// A run of a fresh trace of the source.
struct Retrace {
  std::optional<Steps> outputs;  // Absent if the trace raised.
  SourceOp frozen_at;            // Where tracing warned that it took a value for a constant, if it did.
};

// What a program is compared with: TorchScript, saved arrays, or anything that Python can call. Whichever method runs
// out of memory throws `LimitReached`: that is neither a refusal nor a lack of fp64.
class SourceModel {
 public:
  virtual ~SourceModel() = default;

  // Runs the steps from the source's initial state. Inputs come in the program's order and dtypes; the source converts
  // them to its own. Nested outputs are flattened in order, and are nameless unless they came from a dictionary. Throws
  // an `Error` if the source refuses the inputs.
  virtual Steps run(const Steps& inputs) = 0;
  // The same, for one sample of many. It may leave out the precautions that an earlier run showed to be needless.
  virtual Steps run_again(const Steps& inputs) { return run(inputs); }
  // The same with every float at fp64, or nothing if the source cannot do that.
  virtual std::optional<Steps> run_at_fp64(const Steps& /*inputs*/) { return std::nullopt; }
  // Runs, at fp64 where it can, and tells `listener` of every tensor. False if the source has no inside to show.
  virtual bool trace(const Steps& /*inputs*/, bool /*at_fp64*/, SourceListener& /*listener*/) { return false; }

  // Whether it knows its outputs only for the inputs that were given with it.
  virtual bool is_recording() const { return false; }
  // Whether it takes an image as the program does, and applies a scale and bias of its own.
  virtual bool takes_pixels() const { return false; }
  virtual SourceClues clues() { return {}; }
  // With its norms in training mode. Nothing if that changes no layer.
  virtual std::optional<Steps> run_in_training_mode(const Steps& /*inputs*/) { return std::nullopt; }
  // Traces it with `example`, and runs that trace. Nothing if it is a graph already, or cannot be traced.
  virtual std::optional<Retrace> run_as_traced_with(const Features& /*example*/, const Steps& /*inputs*/) {
    return std::nullopt;
  }

  // Its float parameters and buffers, among which are the originals of the program's constants.
  virtual Features weights() { return {}; }
  // The dtype that the source wants for an input, where it is known.
  virtual std::optional<DType> input_dtype(size_t /*position*/) { return std::nullopt; }
  // Inputs that the source is known to take, such as those that it was traced with, in order.
  virtual std::vector<Tensor> example_inputs() { return {}; }
};

// Outputs that were saved earlier, for the inputs that go with them.
class ExpectedOutputs : public SourceModel {
 public:
  explicit ExpectedOutputs(Steps outputs) : outputs_(std::move(outputs)) {}
  Steps run(const Steps& inputs) override;
  bool is_recording() const override { return true; }

 private:
  Steps outputs_;
};

}  // namespace milrun::golden
