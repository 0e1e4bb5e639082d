#include "golden/locate/program_trace.h"

#include <cmath>
#include <unordered_map>

#include "golden/verdict/noise.h"
#include "runtime/ir/reads.h"

namespace milrun::golden {
namespace {

// Reports the inputs, and the ops of the function's own block.
class TopLevel : public Observer {
 public:
  using OnInput = std::function<void(int step, ValueId, Tensor)>;
  using OnOp = std::function<void(int step, Call&)>;

  TopLevel(const Function& function, int first_step, OnInput on_input, OnOp on_op)
      : function_(function), on_input_(std::move(on_input)), on_op_(std::move(on_op)), step_(first_step) {}

  void begin_step(int step, const Features& inputs) override {
    step_ = step;
    for (const ValueId id : function_.body.inputs) {
      if (const NamedDatum* input = find_feature(inputs, function_[id].name)) on_input_(step, id, input->tensor());
    }
  }
  void before(const Operation& op, std::span<Datum> /*arguments*/) override { depth_ += op.blocks.empty() ? 0 : 1; }
  void after(Call& call) override {
    depth_ -= call.op().blocks.empty() ? 0 : 1;
    if (depth_ == 0) on_op_(step_, call);
  }

 private:
  const Function& function_;
  OnInput on_input_;
  OnOp on_op_;
  int step_;
  int depth_ = 0;
};

}  // namespace

ProgramTrace::ProgramTrace(const Judgement& judgement)
    : experiment_(judgement.reference->experiment()),
      judgement_(judgement),
      latest_(Precision::kFp64, judgement.inputs) {
  record();
  if (!is_rough()) {
    measure_noise();
    return;
  }
  for (Node& node : nodes_)
    node.noise.assign(node.exact.sums.size(), policy::kCloserLookShare * largest_finite_magnitude(node.exact.sums));
}

int ProgramTrace::find(int step, ValueId id) const {
  const auto found = by_value_.find({step, id});
  return found == by_value_.end() ? -1 : found->second;
}

void ProgramTrace::record() {
  const auto add = [&](Node node) {
    by_value_[{node.step, node.id}] = size();
    nodes_.push_back(std::move(node));
  };
  std::unordered_map<ValueId, std::vector<int>> written;  // By state.
  const auto on_input = [&](int step, ValueId id, const Tensor& value) { add({id, step, nullptr, {}, Sketch(value)}); };
  const auto on_op = [&](int step, Call& call) {
    const Operation& op = call.op();
    std::vector<int> arguments;
    for_each_read(op, [&](ValueId id) {
      if (const int node = find(step, id); node >= 0) arguments.push_back(node);
    });
    if (op.def->role == Role::kWriteState) written[op.arguments[op.find_argument("input")].value] = arguments;
    if (op.def->role == Role::kReadState) arguments = written[op.arguments[0].value];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const auto* tensor = std::get_if<Tensor>(&call.results()[i]);
      add({op.results[i], step, &op, arguments, tensor != nullptr ? Sketch(*tensor) : Sketch()});
    }
  };
  TopLevel recorder(function(), 0, on_input, on_op);
  judgement_.reference->run(Work::kTraceModel, Precision::kFp64, judgement_.inputs, &recorder);
}

void ProgramTrace::measure_noise() {
  std::vector<Spread> spreads;
  for (const Node& node : nodes_) spreads.emplace_back(node.exact.sums);
  const auto add = [&](int node, const Tensor& value) {
    if (value.shape() == nodes_[node].exact.shape) spreads[node].add(Sketch(value).sums, 1);
  };
  for (int run = 0; run < policy::kNoiseRuns; ++run) {
    const bool is_small = judgement_.summary.rule == Rule::kSmallDifference;
    RoundingNoise rounding(*judgement_.reference, run, 1, is_small ? Look::kCloser : Look::kDeclared);
    try {
      resume(Work::kTraceModel, {Precision::kFp64, judgement_.inputs}, add, {&rounding});
    } catch (const Error&) {
      continue;  // The noise changed a size that a later op depends on.
    }
  }
  const Reference& reference = *judgement_.reference;
  const bool is_known =
      reference.is_informed() && (!reference.is_lossy() || reference.tally().without_original.empty());
  for (int node = 0; node < size(); ++node) {
    spreads[node].settle(!is_float(function()[nodes_[node].id].type.dtype), Scales(nodes_[node].exact.sums));
    std::vector<double>& noise = nodes_[node].noise;
    for (int64_t i = 0; i < std::ssize(nodes_[node].exact.sums); ++i) noise.push_back(spreads[node].noise(i));
    const double lowest = magnitude_quantile(noise, policy::kLowestTwinNoiseQuantile);
    // Noise that swamps a value would make any other its twin. With the originals, rounding hardly parts two twins.
    const double highest =
        is_known ? policy::kCloserLookShare * largest_finite_magnitude(nodes_[node].exact.sums) : INFINITY;
    for (double& each : noise) each = std::min(std::max(each, lowest), highest);
  }
}

void ProgramTrace::resume(Work work, Checkpoint from, const Visit& visit, Observers extra) const {
  // An input cannot be replaced where it enters, so it is at each use.
  struct InputReplacer : Observer {
    void begin_step(int /*step*/, const Features& /*inputs*/) override { replaced.clear(); }
    void before(const Operation& op, std::span<Datum> arguments) override {
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (const auto found = replaced.find(op.arguments[i].value); found != replaced.end())
          arguments[i] = found->second;
      }
    }
    std::map<ValueId, Tensor> replaced;
  } inputs;
  const auto on_input = [&](int step, ValueId id, const Tensor& given) {
    Tensor value = given;
    visit(find(step, id), value);
    if (value.data() != given.data()) inputs.replaced[id] = value;
  };
  const auto on_op = [&](int step, Call& call) {
    for (size_t i = 0; i < call.results().size(); ++i) {
      auto* tensor = std::get_if<Tensor>(&call.results()[i]);
      if (tensor != nullptr && tensor->dtype() != kString) visit(find(step, call.op().results[i]), *tensor);
    }
  };
  TopLevel visitor(function(), from.position().step, on_input, on_op);
  // Where rounding is what fails, compression would only blur what it does.
  const bool is_rounding = judgement_.kind == Kind::kOverflow || judgement_.kind == Kind::kPrecision;
  Reference& reference = *judgement_.reference;
  if (from.precision() == Precision::kFp64 || (is_rounding && judgement_.is_compressed)) {
    experiment_.finish(work, std::move(from), {&inputs, reference.unquantizing(), &extra, &visitor});
  } else {
    reference.shipped().finish(work, std::move(from), {&inputs, &extra, &visitor});
  }
}

const Checkpoint& ProgramTrace::checkpoint_before(int node) const {
  const Operation* op = nodes_[node].op;
  const Position wanted{nodes_[node].step,
                        op == nullptr ? 0 : static_cast<size_t>(op - function().body.operations.data())};
  if (wanted < latest_.position()) latest_ = {Precision::kFp64, judgement_.inputs};
  experiment_.advance(Work::kTraceModel, latest_, wanted, {judgement_.reference->unquantizing()});
  return latest_;
}

std::map<int, Tensor> ProgramTrace::capture(const std::vector<int>& nodes) const {
  std::map<int, Tensor> captured;
  if (nodes.empty()) return captured;
  const auto [first, last] = std::ranges::minmax(nodes);
  StopRequest stop;
  const auto keep = [&](int node, const Tensor& value) {
    if (std::ranges::count(nodes, node) > 0) captured[node] = value;
    stop.is_made = node >= last;
  };
  resume(Work::kTraceModel, checkpoint_before(first), keep, {&stop});
  return captured;
}

double ProgramTrace::noise_ratio(int node, const Sketch& value, const Sketch& other, double enough) const {
  const std::vector<double>& noise = nodes_[node].noise;
  if (!value.defined || !other.defined || value.shape.count() != other.shape.count() ||
      value.non_finite != other.non_finite)
    return INFINITY;
  double ratio = 0;
  for (size_t i = 0; i < value.sums.size() && ratio <= enough; ++i) {
    ratio = std::max(ratio, times_over(distance(value.sums[i], other.sums[i]), i < noise.size() ? noise[i] : 0));
  }
  return ratio;
}

bool ProgramTrace::has_come_near(int node, const Sketch& value, const Sketch& wanted) const {
  return relative_gap(value, wanted) <
         std::min(policy::kCorrectedGap, policy::kCorrectedShareOfGap * relative_gap(nodes_[node].exact, wanted));
}

bool ProgramTrace::computes(int node) const {
  const Operation* op = nodes_[node].op;
  return op != nullptr && op->def->nature != Nature::kView && op->def->role != Role::kCast;
}

}  // namespace milrun::golden
