#include "golden/locate/program_trace.h"

#include <cmath>
#include <unordered_map>

#include "golden/noise.h"

#include "runtime/ir/reads.h"

namespace milrun::golden {
namespace {

// Reports the inputs, and the ops of the function's own block.
class TopLevel : public Watcher {
 public:
  using OnInput = std::function<void(int step, ValueId, Tensor)>;
  using OnOp = std::function<void(int step, Call&)>;

  TopLevel(const Function& function, OnInput on_input, OnOp on_op)
      : function_(function), on_input_(std::move(on_input)), on_op_(std::move(on_op)) {}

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
  int step_ = 0;
  int depth_ = 0;
};

}  // namespace

ProgramTrace::ProgramTrace(Subject& subject, const Judgement& judgement) : subject_(subject), judgement_(judgement) {
  record();
  measure_noise();
}

int ProgramTrace::find(int step, ValueId id) const {
  const auto found = by_value_.find({step, id});
  return found == by_value_.end() ? -1 : found->second;
}

std::vector<int> ProgramTrace::wrong_outputs() const {
  std::vector<int> nodes;
  for (size_t t = 0; t < judgement_.outputs.size(); ++t) {
    const int node = node_of(judgement_.targets[t]);
    if (!judgement_.outputs[t].ok && node >= 0) nodes.push_back(node);
  }
  return nodes;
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
    if (op.type == "write_state") written[op.arguments[op.find_argument("input")].value] = arguments;
    if (op.type == "read_state") arguments = written[op.arguments[0].value];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const auto* tensor = std::get_if<Tensor>(&call.results()[i]);
      add({op.results[i], step, &op, arguments, tensor != nullptr ? Sketch(*tensor) : Sketch()});
    }
  };
  TopLevel recorder(function(), on_input, on_op);
  subject_.run("tracing the model", Precision::kFp64, judgement_.inputs, {judgement_.compression.get(), &recorder});
}

void ProgramTrace::measure_noise() {
  std::vector<Spread> spreads;
  for (const Node& node : nodes_) spreads.emplace_back(node.exact.sums);
  const auto add = [&](int node, const Tensor& value) {
    if (value.shape() == nodes_[node].exact.shape) spreads[node].add(Sketch(value).sums, 1);
  };
  for (int run = 0; run < kNoiseRuns; ++run) {
    RoundingNoise rounding(subject_, run);
    const std::unique_ptr<Watcher> unknown = judgement_.compression ? judgement_.compression->noise(run, 1) : nullptr;
    try {
      replay("measuring each op's noise", Precision::kFp64, add, {unknown.get(), &rounding});
    } catch (const Error&) {
      continue;  // The noise changed a size that a later op depends on.
    }
  }
  for (int node = 0; node < size(); ++node) {
    spreads[node].settle(!is_float(function()[nodes_[node].id].type.dtype));
    for (int64_t i = 0; i < std::ssize(nodes_[node].exact.sums); ++i)
      nodes_[node].noise.push_back(spreads[node].noise(i));
  }
}

void ProgramTrace::replay(std::string_view purpose, Precision precision, const Visit& visit,
                          const Watchers& extra) const {
  // An input cannot be replaced where it enters, so it is at each use.
  struct InputReplacer : Watcher {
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
  TopLevel visitor(function(), on_input, on_op);
  Watchers watchers{&inputs, precision == Precision::kFp64 ? judgement_.compression.get() : nullptr};
  watchers.insert(watchers.end(), extra.begin(), extra.end());
  watchers.push_back(&visitor);
  subject_.run(purpose, precision, judgement_.inputs, watchers);
}

std::map<int, Tensor> ProgramTrace::capture(const std::vector<int>& nodes) const {
  std::map<int, Tensor> captured;
  replay("capturing values", Precision::kFp64, [&](int node, const Tensor& value) {
    if (std::ranges::count(nodes, node) > 0) captured[node] = value;
  });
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

bool ProgramTrace::computes(int node) const {
  const Operation* op = nodes_[node].op;
  return op != nullptr && op->def->nature != Nature::kView && op->type != "cast";
}

}  // namespace milrun::golden
