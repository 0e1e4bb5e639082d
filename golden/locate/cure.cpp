#include "golden/locate/cure.h"

#include <bit>
#include <cctype>
#include <set>

#include "golden/quoting.h"

namespace milrun::golden {
namespace {

using Ops = std::vector<const Operation*>;

constexpr int kMostRuns = 64;

// coremltools puts these in around the ops that it moves to fp16, and takes them out around the ones that it keeps.
bool is_inserted_cast(const Function& function, const Operation& op) {
  if (op.type != "cast") return false;
  const Value& result = function[op.results[0]];
  return is_float(result.type.dtype) || result.name.ends_with("int16");
}

// In a run at fp32, rounds the arguments and results of every op but some, as a conversion with an `op_selector` would.
class MixedPrecision : public Watcher {
 public:
  MixedPrecision(const Subject& subject, const Ops& kept)
      : subject_(subject), function_(subject.function()), kept_(kept.begin(), kept.end()) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) round(op, op.arguments[i].value, arguments[i]);
  }
  void after(Call& call) override {
    for (size_t i = 0; i < call.results().size(); ++i) round(call.op(), call.op().results[i], call.results()[i]);
  }

 private:
  void round(const Operation& op, ValueId id, Datum& datum) const {
    auto* tensor = std::get_if<Tensor>(&datum);
    if (tensor == nullptr || function_[id].type.dtype != kFp16 || subject_.is_constant(id)) return;
    if (!kept_.contains(&op) && !is_inserted_cast(function_, op)) *tensor = tensor->rounded_to(kFp16);
  }

  const Subject& subject_;
  const Function& function_;
  std::set<const Operation*> kept_;
};

// The nearest to any suspect come first.
Ops fp16_ops_around(const Function& function, const Ops& suspects) {
  Ops ops;
  for_each_operation(function.body, [&](const Operation& op) {
    const auto is_fp16 = [&](ValueId id) { return function[id].type.dtype == kFp16; };
    const bool touches =
        std::ranges::any_of(op.results, is_fp16) || std::ranges::any_of(op.arguments, is_fp16, &Argument::value);
    if (touches && !is_inserted_cast(function, op) && op.def->nature != Nature::kWeight) ops.push_back(&op);
  });
  std::vector<int> distances(function.operation_count, function.operation_count);
  for (const Operation* op : ops) {
    for (const Operation* suspect : suspects)
      distances[op->index] = std::min(distances[op->index], std::abs(op->index - suspect->index));
  }
  std::ranges::stable_sort(ops, {}, [&](const Operation* op) { return distances[op->index]; });
  return ops;
}

// The name that an op had when the selector saw it, but for punctuation: before the fp16 and int16 passes added their
// suffixes, and before a name that starts with a digit got its prefix.
std::string name_before_passes(std::string name) {
  for (const std::string_view suffix : {"_cast_uint16", "_cast_int16", "_cast_fp16"}) {
    if (name.ends_with(suffix)) return name_before_passes(name.substr(0, name.size() - suffix.size()));
  }
  for (const std::string_view prefix : {"op_", "var_"}) {
    if (name.starts_with(prefix) && std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0)
      return name.substr(prefix.size());
  }
  return name;
}

}  // namespace

std::optional<Cure> find_cure(Subject& subject, const Judgement& judgement, const Ops& suspects) {
  const Function& function = subject.function();
  ParityOptions goal = subject.options();
  bool fp32_outputs = false;
  int runs = 0;
  const auto cures = [&](const Ops& kept) {
    ++runs;
    MixedPrecision mixed(subject, kept);
    try {
      Steps outputs = subject.run("searching for ops to keep at fp32", Precision::kFp32, judgement.inputs, {&mixed});
      for (Features& step : outputs) {
        for (size_t i = 0; i < step.size() && !fp32_outputs; ++i) {
          if (auto* tensor = std::get_if<Tensor>(&step[i].datum))
            *tensor = tensor->as(function[function.body.outputs[i]].type.dtype);
        }
      }
      return all_ok(compare_within_budget(judgement.targets, outputs, goal));
    } catch (const Error&) {
      return false;
    }
  };

  const Ops all = fp16_ops_around(function, suspects);
  if (!cures(all)) {
    fp32_outputs = true;
    if (!cures(all)) return std::nullopt;
  }
  // A cure that only just meets the budget would fail on the next input.
  goal.budget /= 2;
  if (!cures(all)) goal.budget *= 2;

  Ops kept = all;
  for (size_t count = suspects.size(); count < all.size(); count *= 2) {
    const Ops nearest(all.begin(), all.begin() + count);
    if (!cures(nearest)) continue;
    kept = nearest;
    break;
  }
  // Drops ever smaller runs of neighbours, for as long as what is left still cures.
  std::ranges::sort(kept, {}, &Operation::index);
  for (size_t size = std::bit_floor(std::max<size_t>(kept.size(), 2) / 2); size > 0; size /= 2) {
    for (size_t first = 0; first < kept.size() && kept.size() > size && runs < kMostRuns;) {
      Ops rest = kept;
      rest.erase(rest.begin() + first, rest.begin() + std::min(first + size, rest.size()));
      if (cures(rest)) {
        kept = rest;
      } else {
        first += size;
      }
    }
  }
  return Cure{kept, fp32_outputs};
}

std::string op_selector_for(const Function& function, const Ops& ops) {
  std::vector<std::string> names;
  bool spares_transposes = false;
  for (const Operation* op : ops) {
    // A later pass renames every transpose. Its result keeps the old name, unless that pass made or merged it.
    const bool is_renamed = op->type == "transpose" && !op->name.ends_with("_cast_fp16");
    if (is_renamed && !function.label(*op).ends_with("_cast_fp16")) {
      spares_transposes = true;
    } else {
      names.push_back(
          quote_for_python(name_before_passes(is_renamed || op->name.empty() ? function.label(*op) : op->name)));
    }
  }
  return str(
      R"(compute_precision=ct.transform.FP16ComputePrecision(op_selector=lambda op: op.name.replace(".", "_") not in {)",
      join(names), "}", spares_transposes ? R"( and op.op_type != "transpose")" : "", ")");
}

}  // namespace milrun::golden
