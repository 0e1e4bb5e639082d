#include "golden/selfcheck/op_check.h"

#include <cmath>
#include <iomanip>
#include <limits>

namespace milrun::golden {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A fault that has yet to be given its op and result.
using Difference = std::optional<KernelFault>;

Difference difference(std::string extent, std::string worst) {
  return KernelFault{.extent = std::move(extent), .worst = std::move(worst)};
}

// Rounding is monotonic, so the ends of the interval round to the ends of what is admissible. That covers a result
// which may or may not overflow fp16.
bool is_admissible(double got, double expected, double slack, DType rounding) {
  if (got == expected && !is_float(rounding)) return true;
  if (slack == kInfinity) return true;
  if (std::isnan(expected)) return std::isnan(got);
  if (!is_float(rounding)) return std::abs(got - expected) <= slack;
  return got >= round_to(expected - slack, rounding) && got <= round_to(expected + slack, rounding);
}

Difference compare_numbers(const Tensor& got, const Tensor& expected, const Tensor& slack, DType rounding) {
  int64_t differing = 0;
  int64_t worst = 0;
  double worst_excess = -1;
  const auto slack_at = [&](int64_t i) { return slack.defined() ? slack.at(i) : 0; };
  for (int64_t i = 0, count = got.count(); i < count; ++i) {
    if (is_admissible(got.at(i), expected.at(i), slack_at(i), rounding)) continue;
    ++differing;
    const double gap = std::abs(got.at(i) - expected.at(i));
    const double excess = std::isfinite(gap) ? std::max(gap - slack_at(i), 0.0) : kInfinity;
    if (excess <= worst_excess) continue;
    worst_excess = excess;
    worst = i;
  }
  if (differing == 0) return std::nullopt;
  const std::string bound =
      slack.defined() ? str(" by more than arithmetic and rounding to ", rounding, " explain") : "; none may";
  return difference(str(differing, " of ", got.count(), " elements differ", bound),
                    str("at ", unravel(worst, got.shape()), ": got ", std::setprecision(rounding == kFp64 ? 17 : 10),
                        got.at(worst), ", expected ", expected.at(worst),
                        slack.defined() ? str(" +- ", std::setprecision(2), slack_at(worst)) : ""));
}

Difference compare_tensors(const Tensor& got, const Tensor& expected, const Tensor& slack, DType rounding) {
  if (got.shape() != expected.shape()) {
    return difference("the shapes differ", str("got ", got.shape(), ", expected ", expected.shape()));
  }
  if (expected.dtype() != kString) return compare_numbers(got, expected, slack, rounding);
  if (identical(got, expected)) return std::nullopt;
  return difference("the strings differ", str("got ", join(got.strings()), ", expected ", join(expected.strings())));
}

Difference compare_lists(const List& got, const List& expected, DType rounding) {
  if (got.elements.size() != expected.elements.size()) {
    return difference("the lengths differ", str("got ", got.elements.size(), ", expected ", expected.elements.size()));
  }
  for (size_t i = 0; i < got.elements.size(); ++i) {
    const Tensor& mine = got.elements[i];
    const Tensor& theirs = expected.elements[i];
    if (mine.defined() != theirs.defined()) {
      return difference("the lists differ", str("element ", i, mine.defined() ? " should not" : " should", " be set"));
    }
    if (mine.data() == theirs.data() && mine.shape() == theirs.shape()) continue;
    if (Difference found = compare_tensors(mine, theirs, {}, rounding)) {
      found->worst = str("list element ", i, ", ", found->worst);
      return found;
    }
  }
  return std::nullopt;
}

Difference compare(const Datum& got, const Expectation& expected, DType rounding) {
  if (got.index() != expected.value.index()) return difference("the kinds of value differ", "");
  if (const auto* list = std::get_if<List>(&got)) return compare_lists(*list, std::get<List>(expected.value), rounding);
  if (const auto* scores = std::get_if<Dictionary>(&got)) {
    const auto& wanted = std::get<Dictionary>(expected.value);
    const Difference keys = compare_tensors(scores->keys, wanted.keys, {}, rounding);
    return keys ? keys : compare_tensors(scores->values, wanted.values, {}, kFp64);
  }
  return compare_tensors(std::get<Tensor>(got), std::get<Tensor>(expected.value), expected.slack, rounding);
}

Difference compare_result(const Call& call, int result, Expectation expected) {
  const Nature nature = call.op().def->nature;
  if (nature != Nature::kArithmetic && nature != Nature::kWeight) expected.slack = {};
  const DType declared = call.result_dtype(result);
  DType rounding = call.context().rounding_dtype(declared);
  if (nature == Nature::kWeight && rounding == kFp64) rounding = kFp32;
  Difference found = compare(call.results()[result], expected, rounding);
  if (found) found->result = call.function()[call.op().results[result]].name;
  return found;
}

Difference compare_written_state(const Call& call, const Expectation& expected) {
  const ValueId state = call.op().arguments[call.op().find_argument("input")].value;
  Difference found = compare(call.context().state(state), expected, call.context().rounding_dtype(call.dtype("data")));
  if (found) found->result = call.function()[state].name;
  return found;
}

}  // namespace

bool OpCheck::can_judge(const OpDef& def) { return def.nature != Nature::kRandom && def.role != Role::kOpaque; }

void OpCheck::before(const Operation& op, std::span<Datum> /*arguments*/) {
  for (const Block& block : op.blocks) {
    for (const ValueId id : block.outputs) block_outputs_[id].reset();
  }
}

void OpCheck::after(Call& call) {
  const Operation& op = call.op();
  for (size_t i = 0; i < op.results.size(); ++i) {
    const auto watched = block_outputs_.find(op.results[i]);
    if (watched != block_outputs_.end()) watched->second = call.results()[i];
  }
  if (!can_judge(*op.def)) {
    ++skipped_;
    return;
  }
  ++compared_;
  if (std::ranges::count(faults_, &op, &KernelFault::op) > 0) return;
  if (Difference found = op.blocks.empty() ? judge(call) : judge_blocks(call)) {
    found->op = &op;
    faults_.push_back(std::move(*found));
  }
}

Difference OpCheck::judge(const Call& call) {
  std::vector<Expectation> expected = oracle_.evaluate(call);
  if (call.op().def->role == Role::kWriteState) return compare_written_state(call, expected.at(0));
  if (expected.size() != call.results().size()) {
    return KernelFault{.result = call.function().label(call.op()),
                       .extent = "the numbers of results differ",
                       .worst = str("got ", call.results().size(), ", expected ", expected.size())};
  }
  for (int i = 0; i < std::ssize(expected); ++i) {
    if (Difference found = compare_result(call, i, std::move(expected[i]))) return found;
  }
  return std::nullopt;
}

// The ops of the blocks are judged one by one. What is left is that the right block's last outputs came out.
Difference OpCheck::judge_blocks(const Call& call) const {
  const Operation& op = call.op();
  const auto wrong_path = [&](const char* what) {
    return KernelFault{.result = call.function().label(op), .extent = "it took the wrong path", .worst = what};
  };
  const auto was_computed = [&](ValueId id) { return block_outputs_.at(id).has_value(); };
  const int giver = op.def->role == Role::kBranch && call.flag("pred") ? 0 : 1;
  const std::vector<ValueId>& other = op.blocks[1 - giver].outputs;
  if (op.def->role == Role::kBranch) {
    if (std::ranges::any_of(other, was_computed)) return wrong_path("it ran the block that pred does not select");
  } else if (was_computed(other[0]) && std::get<Tensor>(*block_outputs_.at(other[0])).at(0) != 0) {
    return wrong_path("it stopped while its condition held");
  }
  for (int i = 0; i < std::ssize(op.results); ++i) {
    const std::optional<Datum>& given = block_outputs_.at(op.blocks[giver].outputs[i]);
    if (Difference found = given ? compare_result(call, i, {*given}) : std::nullopt) return found;
  }
  return std::nullopt;
}

}  // namespace milrun::golden
