#include "kernels/tuned/copy.h"
#include "runtime/ops/movement.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

// The first update of a run still copies, since the caller holds the state, and must keep it if the run fails.
void update_slice_of(ValueId state_id, const ShapeRule& check_shapes, Call& c) {
  check_shapes(c);
  const Tensor& x = c.tensor("x");
  const Tensor& state = c.context().state(state_id);
  const bool is_held_by_these_two_alone = x.storage() == state.storage() && x.storage().use_count() == 2;
  Tensor result = is_held_by_these_two_alone ? x : x.clone().as(state.dtype());
  const StridedView view = resolve_slice(c).source;
  const tuned::ViewCopy copy(view.shape, {view.shape.strides()}, {view.strides, view.offset},
                             byte_size(state.dtype(), 1));
  copy(c.tensor("update").as(state.dtype()).data(), result.mutable_data());
  c.results() = {std::move(result)};
}

}  // namespace

void update_state_in_place(Rewrite& rewrite) {
  const std::vector<int> uses = rewrite.count_uses();
  std::vector<Operation>& operations = rewrite.operations();
  const auto argument = [](const Operation& op, std::string_view name) {
    return op.arguments[op.find_argument(name)].value;
  };
  std::map<ValueId, std::vector<Operation*>> updates_by_state;
  for (size_t i = 0; i + 1 < operations.size(); ++i) {
    Operation& update = operations[i];
    const Operation& write = operations[i + 1];
    if (update.type != "slice_update" || write.def->role != Role::kWriteState) continue;
    if (argument(write, "data") != update.results[0] || uses[argument(update, "x")] != 1) continue;
    updates_by_state[argument(write, "input")].push_back(&update);
  }
  for (const auto& [state, updates] : updates_by_state) {
    if (updates.size() == 1) continue;  // It has to copy anyway, and does so into a reused buffer.
    for (Operation* update : updates) {
      OpDef& own = rewrite.redefine(*update);
      own.nature = Nature::kControl;
      own.execute = [id = state, shapes = own.shapes](Call& c) { update_slice_of(id, shapes, c); };
    }
  }
}

}  // namespace milrun
