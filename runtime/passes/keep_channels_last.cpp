#include <unordered_map>
#include <unordered_set>

#include "runtime/ops/tuned/factories.h"
#include "runtime/passes/passes.h"

#include "runtime/ir/reads.h"

namespace milrun {
namespace {

using tuned::Layout;

Kernel reorder_to_channels_first(Call& c) {
  const tuned::ViewCopy copy = tuned::to_channels_first(c.shape("x"), c.result_working_dtype());
  return [copy, x = c.bind("x")](const Operands& io) { copy(io.in(x), io.out()); };
}

bool layout_may_matter(Shape declared) {
  std::ranges::replace(declared, kUnknownSize, 2);
  return tuned::layout_matters(declared);
}

Kernel join_channels(Call& c) {
  Pieces pieces{.rows = c.result_shape().erased(1).count()};
  for (int nth = 0; nth < c.count("values"); ++nth) pieces.widths.push_back(c.shape("values", nth)[1]);
  return tuned_join(c, pieces);
}

class Relayout {
 public:
  explicit Relayout(Rewrite& rewrite) : rewrite_(rewrite) {}

  void run() {
    for (Operation& op : rewrite_.operations()) {
      if (adapt_window(op) || adapt_alike(op) || adapt_concat(op)) {
        if (layout_may_matter(rewrite_.shape(op.results[0]))) channels_last_.insert(op.results[0]);
      } else if (op.def->role != Role::kMeasure || rewrite_.is_watched(op)) {
        for_each_read(op, [&](ValueId& id) { id = channels_first(id); });
      }
      rewritten_.push_back(std::move(op));
    }
    for (ValueId& id : rewrite_.function().body.outputs) id = channels_first(id);
    rewrite_.operations() = std::move(rewritten_);
  }

 private:
  // The value itself, or a copy that is made when it is first needed.
  ValueId channels_first(ValueId id) {
    if (!channels_last_.contains(id)) return id;
    const auto [copy, is_new] = copies_.try_emplace(id);
    if (is_new) {
      rewritten_.push_back(rewrite_.new_operation("to_channels_first", id, reorder_to_channels_first));
      copy->second = rewritten_.back().results[0];
    }
    return copy->second;
  }

  // Whether some argument has its channels last, and the others read the same either way.
  bool reads_channels_last(const Operation& op) const {
    const auto is_last = [&](const Argument& argument) { return channels_last_.contains(argument.value); };
    if (std::ranges::none_of(op.arguments, is_last) || rewrite_.is_watched(op) || !rewrite_.has_known_ranks(op))
      return false;
    const int rank = rewrite_.shape(op.results[0]).rank();
    return std::ranges::all_of(op.arguments, [&](const Argument& argument) {
      const Shape& shape = rewrite_.shape(argument.value);
      if (is_last(argument)) return shape.rank() == rank;
      return shape.rank() <= rank && !layout_may_matter(Shape::filled(rank - shape.rank(), 1).joined(shape));
    });
  }

  bool adapt_window(Operation& op) {
    Fusable* fusable = rewrite_.fusable(op);
    if (fusable == nullptr || fusable->takes != Fusable::Layouts::kEach) return false;
    fusable->fusion.layouts.y = Layout::kChannelsLast;
    for (Argument& argument : op.arguments) {
      if (argument.name != "x") argument.value = channels_first(argument.value);
      if (channels_last_.contains(argument.value)) fusable->fusion.layouts.x = Layout::kChannelsLast;
    }
    return true;
  }

  bool adapt_alike(const Operation& op) {
    if (op.def->role == Role::kCast) return reads_channels_last(op);
    Fusable* fusable = rewrite_.fusable(op);
    if (fusable == nullptr || fusable->takes != Fusable::Layouts::kAlike || !reads_channels_last(op)) return false;
    fusable->fusion.layouts = {Layout::kChannelsLast, Layout::kChannelsLast};
    return true;
  }

  bool adapt_concat(Operation& op) {
    const auto joins_channels = [](const Call& c) {
      return !c.flag("interleave") && c.axis("axis", c.rank("values")) == 1;
    };
    if (op.type != "concat" || !reads_channels_last(op) || !rewrite_.holds(op, joins_channels)) return false;
    rewrite_.replace_factory(op, join_channels);
    return true;
  }

  Rewrite& rewrite_;
  std::vector<Operation> rewritten_;
  std::unordered_set<ValueId> channels_last_;
  std::unordered_map<ValueId, ValueId> copies_;
};

}  // namespace

void keep_channels_last(Rewrite& rewrite) { Relayout(rewrite).run(); }

}  // namespace milrun
