#include "kernels/reference/random.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

constexpr int kNoSeed = -1;

OpDef random_op(void (*draw)(Call&, Random&), OpDef def) {
  def.parameters.push_back(parameter("seed", kInt32).or_default(kNoSeed));
  def.nature = Nature::kRandom;
  def.reference = [draw](Call& c) {
    const int64_t seed = c.integer("seed");
    Random own(static_cast<uint64_t>(seed));
    draw(c, seed == kNoSeed ? c.random() : own);
  };
  def.open_behaviour = [](const Call&) { return "MIL names no generator, so a device draws other numbers"; };
  def.reading =
      "The generator is milrun's own. With a `seed`, every call gives the same numbers; without one, each call gives "
      "new numbers, which follow from the seed of the session.";
  return def;
}

// Fills `shape`, in the dtype of the first setting.
OpDef distribution(std::string_view name, void (*draw)(Call&, Random&), std::vector<Parameter> settings) {
  const std::string_view typed = settings.front().name;
  settings.insert(settings.begin(), input("shape", kInt32));
  return random_op(
      draw, {.name = name, .parameters = std::move(settings), .dtypes = dtype_of(typed), .shapes = [](const Call& c) {
               return std::vector{shape_argument(c, "shape")};
             }});
}

void draw_bernoulli(Call& c, Random& random) {
  const double probability = c.real("prob");
  for (double& y : c.out()) y = random.chance(probability) ? 1 : 0;
}

void draw_normal(Call& c, Random& random) {
  const double mean = c.real("mean");
  const double deviation = c.real("stddev");
  for (double& y : c.out()) y = mean + deviation * random.normal();
}

void draw_uniform(Call& c, Random& random) {
  const double low = c.real("low");
  const double high = c.real("high");
  for (double& y : c.out()) {
    y = random.uniform(low, high);
    // `high` is excluded. Rounding gives it half a step of the range, which is what `low` lacks.
    if (round_to(y, c.result_dtype()) == high) y = low;
  }
}

bool takes_logits(const Call& c) { return c.choice("mode", {"logits", "probs"}) == 0; }

std::vector<Shape> categorical_shapes(const Call& c) {
  takes_logits(c);
  require(c.rank("x") > 0, "x must have rank 1 or more");
  require(c.integer("size") >= 0, "size must not be negative, but is ", c.integer("size"));
  return {c.shape("x").with(-1, c.integer("size"))};
}

}  // namespace

std::vector<OpDef> random_ops() {
  return {
      distribution("random_bernoulli", draw_bernoulli, {parameter("prob", kFloats).or_default(0.5)}),
      random_op([](Call& c, Random& random) { ref::draw_categories(random, takes_logits(c), c.in("x"), c.out()); },
                {.name = "random_categorical",
                 .parameters = {input("x", kFloats), parameter("mode", kString).or_default("logits"),
                                parameter("size", kInt32).or_default(1)},
                 .shapes = categorical_shapes}),
      distribution("random_normal", draw_normal,
                   {parameter("mean", kFloats).or_default(0.0), parameter("stddev").like("mean").or_default(1.0)}),
      distribution("random_uniform", draw_uniform,
                   {parameter("low", kFloats).or_default(0.0), parameter("high").like("low").or_default(1.0)}),
  };
}

}  // namespace milrun
