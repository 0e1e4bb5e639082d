#include "golden/selfcheck/fuzz/draw.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "runtime/ops/check.h"

namespace milrun::golden {
namespace {

// Elements in a call's main tensor. The large one is enough for a kernel to use threads.
constexpr int64_t kSmallBudget = 200;
constexpr int64_t kMediumBudget = 3000;
constexpr int64_t kLargeBudget = 200'000;

// From the plainest to the harshest. The first three are moderate.
enum class Flavour : uint8_t {
  kWhole,
  kQuarters,
  kNormal,
  kRectified,
  kFlat,
  kScaled,
  kOffCentre,
  kSomeSpecial,
  kManySpecial,
  kWide
};

double special_value(Random& random, DType dtype) {
  const double highest = highest_value(dtype);
  if (!is_float(dtype))
    return random.pick(std::array{highest, highest - 1, lowest_value(dtype), -1.0, 0.0, 0x1p24 + 1});
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const double denormal = ulp(0, dtype);
  // After the format's own landmarks come those of exp, of fp16 and of int32.
  const std::array sizes{kNan, kInfinity, 0.0,  1.0,   highest, denormal, denormal * 1000,
                         88.5, 89.0,      104., 710.0, 65520.0, 0x1p31,   0x1p-25};
  return random.pick(sizes) * (random.chance(0.5) ? 1 : -1);
}

double draw_value(Random& random, DType dtype, Flavour flavour, double scale) {
  const double unit = is_float(dtype) ? 1 : 20;
  switch (flavour) {
    case Flavour::kWhole:
      return random.integer(-3, 3);
    case Flavour::kQuarters:
      return random.integer(-16, 16) / 4.0;
    case Flavour::kNormal:
      return random.normal() * unit;
    case Flavour::kRectified:
      return std::max(random.normal() - std::log2(scale) / 4, 0.0) * unit;  // From few zeros to nearly all.
    case Flavour::kFlat:
      return scale;  // Equal terms round the same way, so their errors add up.
    case Flavour::kScaled:
      return random.normal() * unit * scale;
    case Flavour::kOffCentre:
      return random.normal() + scale;
    case Flavour::kSomeSpecial:
    case Flavour::kManySpecial:
      return random.chance(flavour == Flavour::kSomeSpecial ? 0.03 : 0.4) ? special_value(random, dtype)
                                                                          : random.normal() * unit;
    case Flavour::kWide:
      break;
  }
  if (!is_float(dtype)) return random.uniform(lowest_value(dtype), highest_value(dtype));
  return std::exp2(random.uniform(std::log2(ulp(0, dtype)), std::log2(highest_value(dtype)))) * random.uniform(-1, 1);
}

}  // namespace

Draw::Draw(const OpDef& def, uint64_t seed) : def_(def), random_(seed), choices_{.elements_seed = seed} { start(); }

Draw::Draw(const OpDef& def, Choices choices)
    : def_(def), random_(0), repeated_(std::move(choices.decisions)), choices_{.elements_seed = choices.elements_seed} {
  start();
}

void Draw::start() {
  const int64_t first = std::ranges::find(kOpsets, def_.versions.front()) - kOpsets;
  function_.opset = kOpsets[integer(first, std::ssize(kOpsets) - 1)];
  const bool is_medium = chance(0.08);
  element_budget_ = chance(0.001) ? kLargeBudget : is_medium ? kMediumBudget : kSmallBudget;
}

int64_t Draw::decide(int64_t highest, int64_t fresh) {
  const size_t position = choices_.decisions.size();
  if (repeated_) fresh = position < repeated_->size() ? std::min((*repeated_)[position], highest) : 0;
  return choices_.decisions.emplace_back(fresh);
}

int64_t Draw::integer(int64_t low, int64_t high) { return low + decide(high - low, random_.integer(0, high - low)); }

bool Draw::chance(double probability) { return decide(1, random_.chance(probability) ? 1 : 0) != 0; }

Draw::Integers Draw::integers(int64_t count, int64_t low, int64_t high) {
  Integers drawn(count);
  std::ranges::generate(drawn, [&] { return integer(low, high); });
  return drawn;
}

Draw::Integers Draw::permutation(int64_t count) {
  Integers order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i + 1 < count; ++i) std::swap(order[i], order[integer(i, count - 1)]);
  return order;
}

bool Draw::wants(Name name) {
  return offers(name) && (!def_.find_parameter(name, function_.opset)->is_optional || chance(0.7));
}

int64_t Draw::size(int64_t lowest, int64_t highest) {
  constexpr int64_t kBlockSizes[] = {4, 6, 8, 8, 16, 16, 24, 32, 32, 48, 64, 96, 128, 256, 512, 1024, 4096};
  if (lowest == 0 && chance(0.02)) return 0;
  lowest = std::max<int64_t>(lowest, 1);
  highest = std::max(highest, lowest);
  int64_t fresh = random_.integer(1, 5);
  if (random_.chance(element_budget_ > kSmallBudget ? 0.7 : 0.25)) {
    fresh = random_.pick(kBlockSizes) + random_.integer(-1, 1);
    if (fresh > highest) fresh = random_.integer(1, highest);
  }
  return lowest + decide(highest - lowest, std::clamp(fresh, lowest, highest) - lowest);
}

Shape Draw::shape(int lowest_rank, int highest_rank, int64_t lowest_size, int64_t work) {
  Shape sizes = Shape::filled(integer(lowest_rank, highest_rank), 1);
  int64_t left = std::max<int64_t>(element_budget_ / work, kSmallBudget);
  for (const int64_t axis : permutation(sizes.rank())) {
    sizes[axis] = size(lowest_size, left);
    left /= std::max<int64_t>(sizes[axis], 1);
  }
  if (element_budget_ == kLargeBudget && sizes.rank() > 0)
    sizes[integer(0, sizes.rank() - 1)] *= std::max<int64_t>(left, 1);
  return sizes;
}

Shape Draw::broadcastable(const Shape& shape) {
  if (!chance(0.5)) return shape;
  Shape smaller = shape.slice(chance(0.5) ? integer(0, shape.rank()) : 0, shape.rank());
  for (int64_t& size : smaller) size = chance(0.4) ? 1 : size;
  return smaller;
}

DType Draw::dtype(Name name) {
  if (const auto known = dtypes_.find(name); known != dtypes_.end()) return known->second;
  require(offers(name), def_.name, " has no parameter ", name, " in ", function_.opset);
  const Parameter::DTypeRule& rule = def_.find_parameter(name, function_.opset)->rule(function_.opset);
  if (!rule.like.empty()) return dtype(rule.like);
  std::vector<DType> options = rule.dtypes.members();

  // Most kernels are for fp32, so it comes first and often.
  if (rule.dtypes.contains(kFp32)) options.insert(options.begin(), options.size() / 3 + 1, kFp32);
  return dtypes_[std::string(name)] = options[integer(0, std::ssize(options) - 1)];
}

Tensor Draw::values(DType dtype, const Shape& shape, Values kind) {
  if (dtype == kString) return Tensor::of_strings(shape, std::vector<std::string>(shape.count(), "text"));
  if (dtype == kBool) return whole_numbers(dtype, shape, 0, 1);
  // Values travel as doubles, which hold no more than 53 bits.
  if (dtype == kInt64 || dtype == kUint64) return values(dtype == kInt64 ? kInt32 : kUint32, shape, kind).as(dtype);
  const auto flavour =
      static_cast<Flavour>(integer(0, static_cast<int>(kind == Values::kAny ? Flavour::kWide : Flavour::kNormal)));
  Random random = next_elements();
  const double scale = std::exp2(random.uniform(-8, 10));
  std::vector<double> drawn(shape.count());
  for (double& value : drawn) {
    value = draw_value(random, dtype, flavour, scale);
    if (kind == Values::kPositive) value = std::abs(value) + (is_float(dtype) ? 0.125 : 1);
  }
  return Tensor::of(dtype, shape, drawn);
}

Tensor Draw::whole_numbers(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  Random random = next_elements();
  std::vector<double> drawn(shape.count());
  for (double& value : drawn) {
    value = std::clamp<double>(random.integer(low, high), lowest_value(dtype), highest_value(dtype));
  }
  return Tensor::of(dtype, shape, drawn);
}

void Draw::give(Name name, const Tensor& tensor) {
  // MIL wants weights constant, but converters leave some to be folded later.
  const bool is_setting = def_.find_parameter(name, function_.opset)->wants_constant;

  const bool may_be_computed = def_.nature != Nature::kWeight && (!is_setting || is_float(tensor.dtype()));
  if (!may_be_computed || chance(is_setting ? 0.85 : 0.25)) return give_constant(name, tensor);
  refer(name, value(tensor, /*is_constant=*/false));
}

void Draw::give_constant(Name name, const Tensor& tensor) {
  const Tensor& fallback = def_.find_parameter(name, function_.opset)->default_value;
  if (fallback.defined() && identical(fallback, tensor) && !chance(0.5)) return;
  refer(name, value(tensor, /*is_constant=*/true));
}

void Draw::optional_data(Name name, const Shape& shape, Values kind) {
  if (wants(name)) data(name, shape, kind);
}

void Draw::list(Name name, const Integers& values) {
  give(name, Tensor::of(dtype(name), {std::ssize(values)}, {values.begin(), values.end()}));
}

bool Draw::flag(Name name) {
  if (!offers(name)) return false;
  const bool chosen = chance(0.5);
  number(name, chosen ? 1 : 0);
  return chosen;
}

std::string Draw::word(Name name, std::initializer_list<const char*> options) {
  if (!offers(name)) return *options.begin();
  std::string chosen = pick(options);
  give_constant(name, Tensor::of_strings({}, {chosen}));
  return chosen;
}

int Draw::axis(Name name, int rank, int lowest) {
  const int chosen = integer(lowest, rank - 1);
  number(name, chance(0.5) ? chosen - rank : chosen);
  return chosen;
}

Draw::Integers Draw::axes(Name name, int rank) {
  Integers chosen = permutation(rank);
  chosen.resize(integer(std::min(rank, 1), rank));
  Integers written = chosen;
  for (int64_t& axis : written) axis -= chance(0.5) ? rank : 0;
  list(name, written);
  return chosen;
}

ValueId Draw::declare(const Type& type) {
  return function_.add_value({"v" + std::to_string(function_.values.size()), type});
}

ValueId Draw::value(const Tensor& tensor, bool is_constant) {
  is_constant |= !(kNumbers | kSmallIntegers | kBool).contains(tensor.dtype());  // No model takes the others.
  const bool is_flexible = !is_constant && chance(0.15);
  const ValueId id =
      declare({tensor.dtype(), is_flexible ? Shape::filled(tensor.rank(), kUnknownSize) : tensor.shape()});
  if (is_constant) {
    function_.values[id].constant = tensor;
  } else {
    function_.body.inputs.push_back(id);
    inputs_.push_back({function_[id].name, tensor});
  }
  return id;
}

// The values of a variadic parameter must stand together.
void Draw::refer(Name name, ValueId id) {
  arguments_.insert(std::ranges::upper_bound(arguments_, name, {}, &Argument::name), {std::string(name), id});
}

std::vector<ValueId> Draw::emit(Name op, const std::optional<std::vector<Type>>& types, std::vector<Block> blocks) {
  Operation operation{
      .type = std::string(op), .opset = function_.opset, .arguments = arguments_, .blocks = std::move(blocks)};
  for (const Type& type : types ? *types : infer_result_types(function_, operation)) {
    operation.results.push_back(declare(type));
  }
  arguments_.clear();
  return function_.body.operations.emplace_back(std::move(operation)).results;
}

DrawnOp Draw::finish() && {
  if (function_.body.outputs.empty())
    function_.body.operations.push_back(
        {.type = std::string(def_.name), .opset = function_.opset, .arguments = std::move(arguments_)});
  return {std::move(function_), std::move(inputs_), std::move(choices_)};
}

}  // namespace milrun::golden
