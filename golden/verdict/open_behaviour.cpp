#include "golden/verdict/open_behaviour.h"

#include <cmath>
#include <utility>

#include "golden/lint/edges.h"

namespace milrun::golden {
namespace {

// `reduce_argmax` is no such op: PyTorch promises the first index, so another one is a real difference.
bool orders_values(const Operation& op) { return op.def->role == Role::kRanking; }

// Gives `scale * drawn + offset` in place of what each random op drew.
class OtherDraws : public Observer {
 public:
  OtherDraws(double scale, double offset) : scale_(scale), offset_(offset) {}

  void after(Call& call) override {
    if (call.op().def->nature != Nature::kRandom) return;
    auto& result = std::get<Tensor>(call.results()[0]);
    std::vector<double> values = result.to_vector();
    for (double& value : values) value = scale_ * value + offset_;
    result = Tensor::of(result.dtype(), result.shape(), values);
  }

 private:
  double scale_;
  double offset_;
};

// Separates equal values by far less than any dtype resolves: along a rising or falling ramp, or at random.
class OtherTieOrder : public Observer {
 public:
  explicit OtherTieOrder(int variant) : variant_(variant) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    if (!orders_values(op)) return;
    auto& x = std::get<Tensor>(arguments[op.find_argument("x")]);
    std::vector<double> values = x.to_vector();
    Random random(variant_);
    for (size_t i = 0; i < values.size(); ++i) {
      const double ramp = static_cast<double>(i) / static_cast<double>(values.size());
      const double share = variant_ == 0 ? ramp : variant_ == 1 ? 1 - ramp : random.uniform();
      // Away from zero, so that an integer result truncates to what it was.
      values[i] = values[i] == 0 ? share * 1e-300 : values[i] * (1 + share * policy::kTieNudge);
    }
    x = Tensor::of(kFp64, x.shape(), values);
  }

 private:
  int variant_;
};

void leave_out_changes(Experiment& experiment, const Steps& inputs, std::span<Target> targets, const Steps& usual,
                       Observer& change) {
  Steps changed;
  try {
    changed = experiment.run(Work::kFindUndetermined, Precision::kFp64, inputs, {&change});
  } catch (const Error&) {
    return;  // No real draw is this extreme.
  }
  for (Target& target : targets) {
    const Tensor before = target.in(usual);
    const Tensor after = target.in(changed);
    if (before.dtype() == kString || before.count() != target.expected.count()) continue;
    target.left_out.resize(before.count());
    for (int64_t i = 0; i < before.count(); ++i) {
      const double size = std::isfinite(before.at(i)) ? std::abs(before.at(i)) : 0;
      if (before.shape() != after.shape() ||
          distance(before.at(i), after.at(i)) > policy::kFoldingShare * size + 1e-200)
        target.left_out[i] = true;
    }
  }
}

}  // namespace

void OpenBehaviour::after(Call& call) {
  const Operation& op = call.op();
  if (op.def->is_given_corners && std::ranges::count(warnings_, Rule::kCornerBoxes, &Finding::rule) == 0 &&
      op.def->is_given_corners(call))
    warnings_.push_back({Rule::kCornerBoxes, {}, call.function().label(op)});
  if (!op.def->open_behaviour || warned_.contains(op.index)) return;
  const std::string message = op.def->open_behaviour(call);
  if (message.empty()) return;
  warned_.insert(op.index);
  // Every quantized layer of a real model meets some half.
  if (op.def->role == Role::kQuantize && std::exchange(met_quantize_, true)) return;
  met_tie_ |= orders_values(op);
  const int indices = op.find_argument("indices");
  if (outgrown_table == nullptr && indices >= 0 && op.find_argument("x") >= 0 &&
      follows_from_sizes(call.function(), op.arguments[indices].value))
    outgrown_table = &op;
  warnings_.push_back({Rule::kDeviceMayDiffer, {{"type", op.type}, {"what", message}}, call.function().label(op)});
}

void leave_out_random(Experiment& experiment, const Steps& inputs, std::span<Target> targets) {
  const Steps usual = experiment.run(Work::kRunAtFp64, Precision::kFp64, inputs);
  // Extremes as well, since another seed would leave most of a rare event's mask as it is.
  for (OtherDraws draws : {OtherDraws(0, 0), OtherDraws(0, 1), OtherDraws(0, 1e9), OtherDraws(0, -1e9),
                           OtherDraws(-1, 1), OtherDraws(1e6, 0), OtherDraws(-1e6, 0), OtherDraws(0, NAN)}) {
    leave_out_changes(experiment, inputs, targets, usual, draws);
  }
}

void leave_out_ties(Experiment& experiment, const Steps& inputs, std::span<Target> targets) {
  const Steps usual = experiment.run(Work::kRunAtFp64, Precision::kFp64, inputs);
  for (int variant = 0; variant < policy::kTieOrders; ++variant) {
    OtherTieOrder order(variant);
    leave_out_changes(experiment, inputs, targets, usual, order);
  }
}

}  // namespace milrun::golden
