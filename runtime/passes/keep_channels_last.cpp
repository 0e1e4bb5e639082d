#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "runtime/ir/reads.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/passes/passes.h"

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

Kernel split_channels(Call& c) {
  Pieces pieces{.rows = c.shape("x").erased(1).count()};
  for (int i = 0; i < std::ssize(c.op().results); ++i) pieces.widths.push_back(c.result_shape(i)[1]);
  return tuned_split(c, pieces);
}

// Writes a view of x, whose axes are the result's, in the order of that layout.
Kernel read_into(Layout layout, Call& c, const StridedView& view) {
  return tuned_strided_read(
      c, {tuned::in_memory_order(view.shape, layout), tuned::in_memory_order(view.strides, layout), view.offset});
}

// A slice is resolved as if x had its channels first.
Kernel slice_with_channels_last(Call& c) {
  const Shape& x = c.shape("x");
  const StridedView slice = resolve_slice(c).source;
  const Index first = unravel(slice.offset, x);
  StridedView view = tuned::whole_view(x, Layout::kChannelsLast);
  for (int axis = 0; axis < x.rank(); ++axis)
    view.narrow(axis, first[axis], slice.shape[axis], slice.strides[axis] / x.strides()[axis]);
  return read_into(Layout::kChannelsLast, c, view);
}

Shape permutation_of(const Call& c) {
  Shape order;
  for (const int64_t axis : c.integers("perm")) order.push_back(normalize_axis(axis, c.rank("x")));
  return order;
}

class Relayout {
 public:
  explicit Relayout(Rewrite& rewrite) : rewrite_(rewrite) {}

  void run() {
    for (Operation& op : rewrite_.operations()) {
      if (adapt_window(op) || adapt_alike(op) || adapt_reshape(op) || adapt_movement(op)) {
        for (const ValueId id : op.results) note_channels_last(id);
      } else if (!adapt_transpose(op) && !adapt_reduction(op) &&
                 (op.def->role != Role::kMeasure || rewrite_.is_watched(op))) {
        for_each_read(op, [&](ValueId& id) { id = channels_first(id); });
      }
      rewritten_.push_back(std::move(op));
    }
    for (ValueId& id : rewrite_.function().body.outputs) id = channels_first(id);
    rewrite_.operations() = std::move(rewritten_);
  }

 private:
  void note_channels_last(ValueId id) {
    if (layout_may_matter(rewrite_.shape(id))) channels_last_.insert(id);
  }

  // Whether x has its channels last, and no other argument has.
  bool reads_image(const Operation& op) const {
    const auto is_as_wanted = [&](const Argument& each) {
      return channels_last_.contains(each.value) == (each.name == "x");
    };
    return op.find_argument("x") >= 0 && std::ranges::all_of(op.arguments, is_as_wanted) && !rewrite_.is_watched(op) &&
           rewrite_.has_known_ranks(op);
  }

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
      if (is_last(argument))
        return shape.rank() == rank && !op.def->find_parameter(argument.name, op.opset)->wants_constant;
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
    if (fusable->suits_channels_last && !rewrite_.holds(op, fusable->suits_channels_last)) return false;
    fusable->fusion.layouts = {Layout::kChannelsLast, Layout::kChannelsLast};
    return true;
  }

  // One that keeps the batch and the channels only regroups the pixels.
  bool adapt_reshape(Operation& op) {
    if (op.def->nature != Nature::kView || !reads_image(op)) return false;
    const Shape& x = rewrite_.shape(op.arguments[op.find_argument("x")].value);
    const Shape& y = rewrite_.shape(op.results[0]);
    if (y.rank() < 3 || y.slice(0, 2) != x.slice(0, 2) || x[1] == kUnknownSize) return false;
    OpDef& own = rewrite_.redefine(op);
    own.shapes = [rule = std::move(own.shapes)](const Call& c) {
      std::vector<Shape> shapes = rule(c);
      if (shapes[0].rank() < 3 || c.rank("x") < 3 || shapes[0].slice(0, 2) != c.shape("x").slice(0, 2))
        throw DeclaredShapeRefuted{};
      return shapes;
    };
    return true;
  }

  bool adapt_movement(Operation& op) {
    const auto is_along_channels = [&](const Call& c) {
      return c.axis("axis", rewrite_.shape(op.results[0]).rank()) == 1;
    };
    const auto joins_channels = [&](const Call& c) { return !c.flag("interleave") && is_along_channels(c); };
    const auto keeps_rank = [&](const Call& c) { return c.rank("x") == rewrite_.shape(op.results[0]).rank(); };
    if (op.type == "concat" && reads_channels_last(op) && rewrite_.holds(op, joins_channels)) {
      rewrite_.replace_factory(op, join_channels);
    } else if (op.def->role == Role::kSplit && reads_image(op) && rewrite_.holds(op, is_along_channels)) {
      rewrite_.replace_factory(op, split_channels);
    } else if (op.type == "slice_by_index" && reads_image(op) && rewrite_.holds(op, keeps_rank)) {
      rewrite_.replace_factory(op, slice_with_channels_last);
    } else if (op.type == "pad" && reads_image(op)) {
      rewrite_.replace_factory(op, [](Call& c) { return tuned_pad(c, Layout::kChannelsLast); });
    } else {
      return false;
    }
    return true;
  }

  // It reads x in either layout. If one of the two leaves the result's elements where they lie, it copies nothing.
  bool adapt_transpose(Operation& op) {
    Shape order;
    if (op.def->role != Role::kTranspose || rewrite_.is_watched(op) || !rewrite_.has_known_ranks(op) ||
        !rewrite_.holds(op, [&](const Call& c) { return (order = permutation_of(c)).rank() >= 3; }))
      return false;
    const Layout from = reads_image(op) ? Layout::kChannelsLast : Layout::kChannelsFirst;
    Shape axes = order;
    std::iota(axes.begin(), axes.end(), 0);
    const bool stays = tuned::channels_last(order) == tuned::in_memory_order(axes, from);
    if (!stays && from == Layout::kChannelsFirst) return false;
    rewrite_.replace_factory(op, [=](Call& c) {
      return read_into(stays ? Layout::kChannelsLast : Layout::kChannelsFirst, c,
                       tuned::whole_view(c.shape("x"), from).permuted(order));
    });
    if (stays) note_channels_last(op.results[0]);
    return true;
  }

  bool adapt_reduction(Operation& op) {
    const TunedFactory factory = tuned_reduction(op.type, Layout::kChannelsLast);
    if (!factory || !reads_image(op) || !rewrite_.holds(op, reduces_images)) return false;
    rewrite_.replace_factory(op, factory);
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
