#include "base/limits.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/tuned/deferred_copy.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

// `repeats` is the view that `tile` takes of x as if x were dense. This gives it the strides of x's own view, if that
// has the same axes.
std::optional<StridedView> repeats_of_view(StridedView repeats, const StridedView& x) {
  int axis = 0;
  for (int i = 0; i < repeats.shape.rank(); ++i) {
    if (repeats.strides[i] == 0) continue;
    while (axis < x.shape.rank() && x.shape[axis] == 1) ++axis;
    if (axis == x.shape.rank() || x.shape[axis] != repeats.shape[i]) return std::nullopt;
    repeats.strides[i] = x.strides[axis++];
  }
  repeats.offset = x.offset;
  return repeats;
}

void run_deferred(Call& c, StridedRule resolve, bool x_is_deferred) {
  const auto [view, shape] = resolve(c);
  require_tensor_size(byte_size(c.result_dtype(), shape.checked_count()));
  DeferredCopy result{.view = view};
  if (x_is_deferred) {
    const DeferredCopy& x = DeferredCopy::behind(c.tensor("x").data());
    const std::optional<StridedView> composed = repeats_of_view(view, x.view);
    result = composed ? DeferredCopy{x.source, *composed} : DeferredCopy{x.copied(), view};
  } else {
    result.source = c.tensor("x").as(c.working_dtype("x"));
  }
  c.results().emplace_back(result.as_tensor(shape));
}

class Deferral {
 public:
  explicit Deferral(Rewrite& rewrite)
      : rewrite_(rewrite), element_reads_(rewrite.count_uses()), producers_(element_reads_.size()) {
    for (Operation& op : rewrite.operations()) {
      if (rewrite.is_watched(op) || op.results.size() != 1) continue;
      producers_[op.results[0]] = &op;
      if (op.def->role == Role::kMeasure) --element_reads_[op.arguments[0].value];
    }
  }

  // Makes the reader's argument a `DeferredCopy`, if it is a slice or a repeat that nothing else reads.
  bool defer(const Operation& reader, std::string_view name) {
    const ValueId id = reader.arguments[reader.find_argument(name)].value;
    Operation* op = element_reads_[id] == 1 ? producers_[id] : nullptr;
    if (op == nullptr) return false;
    if (op->def->nature == Nature::kView) return defer(*op, op->def->parameters[0].name);
    // One without its reference kernel reads x in another layout.
    if ((op->type != "tile" && op->type != "slice_by_index") || !op->def->reference) return false;
    const StridedRule resolve = op->type == "tile" ? resolve_tile : resolve_slice;
    const bool x_is_deferred = op->type == "tile" && defer(*op, "x");
    OpDef& own = rewrite_.redefine(*op);
    own.nature = Nature::kControl;
    own.execute = [=](Call& c) { run_deferred(c, resolve, x_is_deferred); };
    return true;
  }

 private:
  Rewrite& rewrite_;
  std::vector<int> element_reads_;
  std::vector<Operation*> producers_;
};

}  // namespace

void attend_in_place(Rewrite& rewrite) {
  Deferral deferral(rewrite);
  for (Operation& op : rewrite.operations()) {
    if (op.type != "scaled_dot_product_attention" || rewrite.is_watched(op) || !rewrite.has_known_ranks(op)) continue;
    const bool key = deferral.defer(op, "key");
    const bool value = deferral.defer(op, "value");
    if (key || value) rewrite.replace_factory(op, tuned_attention(key, value));
  }
}

}  // namespace milrun
