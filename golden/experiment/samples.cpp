#include "golden/experiment/samples.h"

#include <cmath>
#include <unordered_set>

#include "base/random.h"
#include "golden/verdict/policy.h"
#include "runtime/ops/op_def.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

enum class Values : uint8_t { kNormal, kUnit, kLarge, kSmall, kNegative, kSparse };
enum class Sizes : uint8_t { kDefault, kLowest, kHighest, kOdd, kUneven, kLongest };

struct Recipe {
  std::string_view description;
  Values values;
  Sizes sizes = Sizes::kDefault;
  Provenance provenance = Provenance::kDrawn;
};

constexpr Recipe kRecipes[] = {
    {"normal values", Values::kNormal},
    {"values between 0 and 1", Values::kUnit},
    {"the smallest shapes", Values::kNormal, Sizes::kLowest},
    {"the largest shapes", Values::kNormal, Sizes::kHighest},
    {"odd sizes", Values::kNormal, Sizes::kOdd},
    {"sizes that differ between axes", Values::kNormal, Sizes::kUneven},
    {"large values", Values::kLarge, Sizes::kDefault, Provenance::kUnusual},
    {"small values", Values::kSmall, Sizes::kDefault, Provenance::kUnusual},
    {"negative values", Values::kNegative, Sizes::kDefault, Provenance::kUnusual},
    {"values with zeros and rows of zeros", Values::kSparse, Sizes::kDefault, Provenance::kUnusual},
};

// The largest shapes of all would cost far more than the user's own samples.
constexpr Recipe kProbeRecipes[] = {
    {"further steps on its state", Values::kNormal, Sizes::kDefault, Provenance::kProbe},
    {"the smallest shapes", Values::kNormal, Sizes::kLowest, Provenance::kProbe},
    {"the longest axis", Values::kNormal, Sizes::kLongest, Provenance::kProbe},
};

int64_t size_in_range(SizeRange range, int64_t usual, int axes_to_end, Sizes sizes) {
  const int64_t highest = range.highest == kUnknownSize
                              ? 2 * usual + 5
                              : std::min(range.highest, std::max(usual, policy::kLongestDrawnAxis));
  const int64_t lowest = std::min(std::max<int64_t>(range.lowest, 1), highest);
  const int64_t nearby = std::min(highest, 2 * usual + 16);
  switch (sizes) {
    case Sizes::kLowest:
      return lowest;
    case Sizes::kHighest:
      return highest;
    case Sizes::kOdd:
      return std::clamp(((lowest + nearby) / 2 | 1) == usual ? usual + 2 : (lowest + nearby) / 2 | 1, lowest, highest);
    case Sizes::kUneven:
      return lowest + (nearby - lowest) * (1 + axes_to_end % 3) / 4;
    default:
      return usual;
  }
}

// Equal ranges give equal sizes, so inputs that share an axis, as ids and their mask do, stay consistent.
std::vector<Shape> choose_shapes(const Function& function, Sizes sizes) {
  const std::vector<Feature>& inputs = function.interface.inputs;
  const auto reach = [](SizeRange range) {
    return range.lowest == range.highest ? 0 : static_cast<uint64_t>(range.highest);
  };
  uint64_t longest = 0;
  for (const Feature& feature : inputs) {
    for (const SizeRange range : feature.size_ranges) longest = std::max(longest, reach(range));
  }
  std::vector<Shape> usual;
  std::vector<Shape> shapes;
  for (const Feature& feature : inputs) {
    Shape shape = feature.shape.value_or(input_value(function, feature.name).type.shape.value_or(Shape{1}));
    if (const auto count = std::ssize(feature.enumerated_shapes); count > 0 && sizes != Sizes::kDefault) {
      const int64_t positions[] = {0, 0, count - 1, count / 2, count / 3, count - 1};
      shape = feature.enumerated_shapes[positions[static_cast<int>(sizes)]];
    }
    for (int64_t& size : shape) size = size == kUnknownSize ? 2 : size;
    usual.push_back(shape);
    for (int axis = 0; axis < shape.rank() && std::ssize(feature.size_ranges) == shape.rank(); ++axis) {
      const SizeRange range = feature.size_ranges[axis];
      const Sizes own = sizes != Sizes::kLongest ? sizes : reach(range) == longest ? Sizes::kHighest : Sizes::kLowest;
      shape[axis] = size_in_range(range, shape[axis], shape.rank() - 1 - axis, own);
    }
    shapes.push_back(shape);
  }
  const auto is_quick = [](const Shape& shape, const Shape& least) {
    return shape.checked_count() <= std::max(least.count(), policy::kMostDrawnElements);
  };
  while (!std::ranges::equal(shapes, usual, is_quick)) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      for (int axis = 0; axis < shapes[i].rank(); ++axis)
        shapes[i][axis] = std::min(shapes[i][axis], std::max(usual[i][axis], shapes[i][axis] / 2));
    }
  }
  return shapes;
}

std::optional<int64_t> constant_integer(const Function& function, const Operation& op, std::string_view name) {
  const int position = op.find_argument(name);
  if (position < 0) return std::nullopt;
  const Tensor& value = function[op.arguments[position].value].constant;
  return value.defined() && value.count() == 1 ? std::optional(std::llround(value.at(0))) : std::nullopt;
}

// The number of entries that an op's `indices` choose among.
std::optional<int64_t> table_size(const Function& function, const Operation& op) {
  if (const auto size = constant_integer(function, op, "one_hot_vector_size")) return size;
  const int table = std::max(op.find_argument("x"), op.find_argument("data"));
  if (table < 0) return std::nullopt;
  const std::optional<Shape>& shape = function[op.arguments[table].value].type.shape;
  const int64_t axis = constant_integer(function, op, "axis").value_or(0);
  if (!shape || axis < -shape->rank() || axis >= shape->rank()) return std::nullopt;
  int64_t size = (*shape)[axis];
  if (op.def->find_parameter("axis", op.opset) == nullptr) {  // Each index then spans several axes.
    const std::optional<Shape>& indices = function[op.arguments[op.find_argument("indices")].value].type.shape;
    const int64_t depth = indices && indices->rank() > 0 ? std::clamp<int64_t>((*indices)[-1], 1, shape->rank()) : 1;
    size = *std::min_element(shape->begin(), shape->begin() + depth);
  }
  return size > 0 ? size : 1;
}

// Follows an input through the ops that keep its values, and the wrapping of negative indices, to what it indexes.
std::optional<int64_t> smallest_table(const Function& function, ValueId input) {
  std::unordered_set<ValueId> carriers{input};
  std::optional<int64_t> smallest;
  for_each_operation(function.body, [&](const Operation& op) {
    const Nature nature = op.def->nature;
    const bool keeps_values = nature == Nature::kView || nature == Nature::kExact || op.def->role == Role::kCast ||
                              (op.def->role == Role::kSum && !is_float(function[op.results[0]].type.dtype));
    for (const Argument& argument : op.arguments) {
      if (!carriers.contains(argument.value)) continue;
      if (argument.name == "indices") {
        if (const auto size = table_size(function, op)) smallest = std::min(*size, smallest.value_or(*size));
      } else if (keeps_values && op.def->role != Role::kMeasure && function[op.results[0]].type.dtype != kBool) {
        carriers.insert(op.results.begin(), op.results.end());
      }
    }
  });
  return smallest;
}

double draw_float(Random& random, Values values) {
  switch (values) {
    case Values::kUnit:
      return random.uniform();
    case Values::kLarge:
      return 16 * random.normal();
    case Values::kSmall:
      return random.normal() / 128;
    case Values::kNegative:
      return -std::abs(2 * random.normal());
    default:
      return random.normal();
  }
}

std::pair<int64_t, int64_t> integer_range(Values values) {
  switch (values) {
    case Values::kLarge:
      return {0, 100};
    case Values::kSmall:
      return {0, 1};
    case Values::kNegative:
      return {-9, 9};
    default:
      return {0, 9};
  }
}

Tensor draw_input(const Function& function, size_t position, SourceModel* source, const Recipe& recipe, Random& random,
                  const Shape& shape) {
  const Feature& feature = function.interface.inputs[position];
  const Value& input = input_value(function, feature.name);
  // Such as a detector's threshold, which is a setting and not data.
  if (feature.kind == Feature::Kind::kScalar && feature.default_value && feature.shape)
    return Tensor::full(input.type.dtype, *feature.shape, *feature.default_value);
  const DType meant = (source != nullptr ? source->input_dtype(position) : std::nullopt).value_or(input.type.dtype);
  const std::optional<int64_t> table = smallest_table(function, static_cast<ValueId>(&input - function.values.data()));
  const bool is_whole = !is_float(meant) || !is_float(input.type.dtype);
  const bool is_mask = meant == kBool || (is_whole && feature.name.find("mask") != std::string::npos);

  std::optional<std::pair<int64_t, int64_t>> range;
  if (feature.kind == Feature::Kind::kImage) {
    range = {0, recipe.values == Values::kSmall ? 15 : 255};
  } else if (table && !is_mask) {
    range = {0, *table - 1};
  } else if (is_whole) {
    range = integer_range(recipe.values);
    if (!is_signed_integer(meant) && !is_float(meant)) range->first = 0;
  }

  std::vector<double> values(shape.checked_count());
  const int64_t row = shape.rank() > 0 ? shape[-1] : 1;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (is_mask) {
      values[i] = i % row == 0 || random.chance(0.75) ? 1 : 0;  // A row that masks everything means nothing.
    } else if (recipe.values == Values::kSparse && (i / row % 4 == 1 || random.chance(0.25))) {
      values[i] = 0;
    } else {
      values[i] =
          range ? static_cast<double>(random.integer(range->first, range->second)) : draw_float(random, recipe.values);
    }
  }
  return Tensor::of(input.type.dtype, shape, values);
}

Features draw_step(const Function& function, SourceModel* source, const Recipe& recipe, Random& random,
                   const Features& like = {}) {
  const std::vector<Shape> shapes = choose_shapes(function, recipe.sizes);
  Features inputs;
  for (size_t i = 0; i < function.interface.inputs.size(); ++i) {
    inputs.push_back(
        {function.interface.inputs[i].name,
         draw_input(function, i, source, recipe, random, like.empty() ? shapes[i] : like[i].tensor().shape())});
  }
  return inputs;
}

std::vector<Sample> draw_by(std::span<const Recipe> recipes, const Function& function, SourceModel* source,
                            uint64_t seed) {
  const auto flexible = std::ranges::count_if(function.interface.inputs, &Feature::is_flexible);
  const bool has_state = !function.interface.states.empty();
  std::vector<Sample> samples;
  for (const Recipe& recipe : recipes) {
    const bool is_probe = recipe.provenance == Provenance::kProbe;
    const bool is_resized = recipe.sizes != Sizes::kDefault;
    if (is_resized ? flexible == 0 : is_probe && !has_state) continue;
    Random random(derive_seed(seed, &recipe - recipes.data()));
    Sample& sample = samples.emplace_back(Sample{std::string(recipe.description), recipe.provenance});
    sample.may_not_fit_together =
        is_resized && flexible > 1 && (recipe.sizes == Sizes::kUneven || !ends_fit_together(function));
    const int steps = has_state && !(is_probe && is_resized) ? policy::kDrawnSteps : 1;
    for (int step = 0; step < steps; ++step) sample.inputs.push_back(draw_step(function, source, recipe, random));
  }
  return samples;
}

}  // namespace

std::vector<Sample> draw_samples(const Function& function, SourceModel* source, uint64_t seed) {
  return draw_by(kRecipes, function, source, seed);
}

std::vector<Sample> draw_probes(const Function& function, SourceModel* source, uint64_t seed) {
  return draw_by(kProbeRecipes, function, source, seed);
}

Features draw_inputs(const Function& function, uint64_t seed, SourceModel* source, const Features& like) {
  Random random(derive_seed(seed, 0));
  return draw_step(function, source, kRecipes[0], random, like);
}

}  // namespace milrun::golden
