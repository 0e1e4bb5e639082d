#include "golden/lint/outline.h"

#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

// Enough for shapes, bounds and paddings.
constexpr int64_t kMostOutlinedElements = 64;

// Some ranges end where no memory does, and sizes that are multiplied there overflow int32 through no fault of the
// model.
int64_t longest_axis(const std::vector<Feature>& inputs) {
  constexpr double kMostFlexibleElements = 1 << 24;
  constexpr int64_t kLongestBeyondThat = 4096;
  const auto is_in_reach = [](const Feature& input) {
    double elements = 1;
    for (const auto [lowest, highest] : input.size_ranges)
      elements *= highest > lowest ? static_cast<double>(highest) : 1;
    return elements <= kMostFlexibleElements;
  };
  return std::ranges::all_of(inputs, is_in_reach) ? INT64_MAX : kLongestBeyondThat;
}

}  // namespace

Outline::Outline(const Function& function, Sizes sizes, std::optional<size_t> listed)
    : function_(function), known_(function.values.size()) {
  for (size_t id = 0; id < known_.size(); ++id) {
    const auto& [name, type, constant] = function.values[id];
    if (constant.defined()) {
      known_[id] = constant;
    } else if (type.has_static_shape() && type.kind != Type::Kind::kList) {
      known_[id] = Tensor::outline(type.dtype, *type.shape);
    }
  }
  const int64_t longest = longest_axis(function.interface.inputs);
  for (const Feature& input : function.interface.inputs) {
    const Value& value = input_value(function, input.name);
    if (listed && *listed < input.enumerated_shapes.size()) {
      known_[&value - function.values.data()] = Tensor::outline(value.type.dtype, input.enumerated_shapes[*listed]);
      continue;
    }
    const bool takes_lowest = !input.size_ranges.empty() && (sizes == Sizes::kLowest || !input.shape);
    if (value.type.has_static_shape() || (!takes_lowest && !input.shape)) continue;
    Shape shape = takes_lowest ? input.lowest_shape() : *input.shape;
    for (int axis = 0;
         sizes == Sizes::kHighest && axis < std::min<int64_t>(shape.rank(), std::ssize(input.size_ranges)); ++axis)
      shape[axis] = std::max(shape[axis], std::min(input.size_ranges[axis].highest, longest));
    known_[&value - function.values.data()] = Tensor::outline(value.type.dtype, shape);
  }
  for (const Operation& op : function.body.operations) {
    follow(op, /*always_runs=*/true);
    for (const Block& block : op.blocks)
      for_each_operation(block, [&](const Operation& inner) { follow(inner, /*always_runs=*/false); });
  }
}

std::vector<Shape> Outline::result_shapes(const Operation& op) const {
  std::vector<Shape> shapes;
  for (const ValueId id : op.results) {
    if (shape(id) == nullptr) return {};
    shapes.push_back(*shape(id));
  }
  return shapes;
}

void Outline::with_call(const Operation& op, const std::function<void(Call&)>& work) const {
  std::vector<Call::Operand> operands;
  for (const Argument& given : op.arguments)
    operands.push_back({known_[given.value] ? &*known_[given.value] : nullptr, has_elements(given.value)});
  Call call(function_, op, operands);
  work(call);
}

bool Outline::ask(const Operation& op, const std::function<void(Call&)>& question) const try {
  with_call(op, question);
  return true;
} catch (const KnownOnlyAtRunTime&) {
  return false;
} catch (const Error&) {
  return false;
}

void Outline::follow(const Operation& op, bool always_runs) {
  if (op.def->nature == Nature::kControl) return;
  std::vector<Shape> shapes;
  try {
    with_call(op, [&](const Call& c) { shapes = op.def->shapes(c); });
    for (const Shape& each : shapes) each.checked_count();
  } catch (const KnownOnlyAtRunTime&) {
    return;
  } catch (const Error& error) {
    if (always_runs && stuck_at == nullptr) {
      stuck_at = &op;
      refusal = error.what();
    }
    return;
  }
  if (shapes.size() != op.results.size()) return;
  for (size_t i = 0; i < shapes.size(); ++i)
    known_[op.results[i]] = Tensor::outline(function_[op.results[i]].type.dtype, shapes[i]);
  evaluate(op, shapes);
}

void Outline::evaluate(const Operation& op, std::span<const Shape> shapes) {
  const OpDef& def = *op.def;
  const auto is_small = [](const Shape& each) { return each.count() > 0 && each.count() <= kMostOutlinedElements; };
  const auto is_at_hand = [&](const Argument& given) {
    return has_elements(given.value) && is_small(*shape(given.value));
  };
  const bool needs_session = def.nature == Nature::kWeight || def.nature == Nature::kRandom || def.is_extension;
  if (needs_session || !std::ranges::all_of(shapes, is_small)) return;
  if (def.role != Role::kMeasure && !std::ranges::all_of(op.arguments, is_at_hand)) return;
  ask(op, [&](Call& c) {
    c.set_results(shapes, std::nullopt);
    if (def.nature == Nature::kView) {
      c.results() = {c.tensor(def.parameters[0].name).reshaped(shapes[0])};
    } else {
      def.reference(c);
    }
    for (int i = 0; i < std::ssize(c.results()); ++i)
      known_[op.results[i]] = std::get<Tensor>(c.results()[i]).as(c.result_dtype(i));
  });
}

}  // namespace milrun::golden
