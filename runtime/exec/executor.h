#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/exec/buffer_pool.h"
#include "runtime/exec/observer.h"
#include "runtime/exec/paused_run.h"
#include "runtime/exec/schedule.h"
#include "runtime/exec/state_journal.h"
#include "runtime/ops/call.h"

namespace milrun {

// Runs the operations of a schedule. It keeps each one's result shapes and tuned kernel until its arguments change
// shape.
class Executor final : public Context {
 public:
  Executor(const Schedule& schedule, uint64_t seed, bool runs_once = false);
  // For another form of the same function. The two share their buffers and random streams. An observer is shown the
  // ops that are `watched`, by index, and no others.
  Executor(const Schedule& schedule, const Executor& sibling, std::vector<bool> watched);

  // `inputs` goes with the function's inputs. Afterwards it holds only the states, as the run left them.
  std::vector<Datum> run(std::vector<Datum>& inputs, Observer* observer, StateJournal& journal);
  // Goes on to the op at `until` in the function's own block, or until the observer has seen enough. If that fails,
  // `run` is of no further use.
  void advance(PausedRun& run, size_t until, Observer& observer);
  // One operation of the schedule, on the given arguments.
  std::vector<Datum> evaluate(const Operation& op, std::span<const Call::Operand> operands);
  // The results of an op that the schedule runs on demand.
  std::vector<Datum> expand(const Operation& weight);

  size_t buffer_bytes() const { return resources_->pool.size_bytes(); }

  DType working_dtype(DType declared) const override { return schedule_.working_dtype(declared); }
  DType rounding_dtype(DType declared) const override { return schedule_.rounding_dtype(declared); }
  Random& random(const Operation& op) override;
  std::vector<Datum> run_block(const Block& block, std::vector<Datum> inputs) override { return run_on(block, inputs); }
  Tensor& state(ValueId id) override { return std::get<Tensor>(states_.at(id)); }
  Tensor shared(const Operation& op, std::string_view key, const std::function<Tensor()>& make) override {
    return schedule_.shared(op, key, make);
  }

 private:
  struct Resources {
    uint64_t seed = 0;
    bool runs_once = false;
    BufferPool pool;
    std::unordered_map<int, Random> random;  // By operation.
  };
  struct Layout {
    size_t argument;
    DType dtype;
    // If the step depends on its elements. Bounds and sizes are often computed, and seldom change.
    std::optional<std::array<int32_t, Shape::kMaxRank>> elements;
    Shape shape;
  };
  struct ResultDTypes {
    DType held;
    std::optional<DType> rounding;  // What a tuned kernel leaves to the executor.
  };
  // An operation, made ready for arguments of one layout.
  struct Step {
    bool is_scheduled = false;  // Whether the next two have been copied from the schedule.
    bool runs_in_turn = false;
    std::span<const ValueId> dead_after;
    std::vector<Call::Operand> operands;
    std::vector<ValueId> weights_on_demand;
    bool reusable = false;
    int viewed_argument = -1;
    std::vector<Layout> layouts;  // Of the arguments that are not constant.
    std::vector<Shape> result_shapes;
    std::vector<ResultDTypes> result_dtypes;
    Kernel kernel;
    Call::Request request;
    std::vector<Tensor> converted;  // One per binding; defined for constants.
  };

  Executor(const Schedule& schedule, std::shared_ptr<Resources> resources);

  const Datum& datum(ValueId id) const;
  std::vector<Datum> run_on(const Block& block, std::span<Datum> inputs);  // It takes them.
  void fetch_ahead(std::span<const Operation> ops) const;
  void run_in_turn(const Block& block, const Operation& op);
  bool is_watched(const Operation& op) const;
  void run_operation(const Operation& op, Step& step, bool is_observed);
  void forget_kernels(const Operation& op);
  void run_observed(const Operation& op, Step& step);
  void compute(const Operation& op, std::span<const Call::Operand> operands, Step& step);
  void prepare(const Operation& op, std::span<const Call::Operand> operands, Step& step);
  Kernel make_kernel(Call& call);
  std::optional<DType> rounding_after_kernel(const Call& call, int result) const;
  void run_reference(const Operation& op, std::span<const Call::Operand> operands, const Step& step);
  void take_views(const Operation& op, const Step& step, const Tensor& whole);
  void run_tuned(const Operation& op, std::span<const Call::Operand> operands, const Step& step);
  const Tensor* overwritable(const Operation& op, const Step& step) const;
  Tensor memory_for_result(const Operation& op, const Step& step, int result);

  const Schedule& schedule_;
  const Function& function_;
  std::shared_ptr<Resources> resources_;
  Observer* observer_ = nullptr;
  std::optional<std::vector<bool>> watched_;
  StateJournal* journal_ = nullptr;  // Null unless the whole function runs.
  std::vector<Datum> slots_;         // By value.
  std::vector<Step> steps_;          // By operation.
  std::unordered_map<ValueId, Datum> states_;
  Producers producers_;  // Only for the Neural Engine's kernels.
  // Kept between kernels so that a warm run allocates nothing.
  std::vector<const void*> input_pointers_;
  std::vector<void*> output_pointers_;
  std::vector<Tensor> temporaries_;
};

}  // namespace milrun
