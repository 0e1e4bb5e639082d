#include "runtime/ops/recurrent_args.h"

#include "base/limits.h"
#include "runtime/ops/numeric_args.h"

namespace milrun {

RecurrentGeometry recurrent_geometry(const Call& c, int gates) {
  require_rank(c, "x", 3, 3);
  require_rank(c, "weight_hh", 2, 2);
  const int direction = c.has("initial_c") ? c.choice("direction", {"forward", "reverse", "bidirectional"})
                                           : c.choice("direction", {"forward", "reverse"});
  const Shape& x = c.shape("x");
  const RecurrentGeometry geometry{.steps = x[0],
                                   .batch = x[1],
                                   .inputs = x[2],
                                   .hidden = c.shape("weight_hh")[1],
                                   .direction = static_cast<RecurrentGeometry::Direction>(direction),
                                   .output_sequence = c.flag("output_sequence")};
  // Steps that hold no data take no memory, so no other limit would stop them.
  if (x.count() == 0 && geometry.steps > limits().loop_iterations) {
    reach_limit("max-loop-iterations", str("x is empty, yet asks for ", geometry.steps,
                                           " steps, more than the limit of ", limits().loop_iterations));
  }
  const int64_t rows = gates * geometry.hidden;
  for (int side = 0; side < geometry.directions(); ++side) {
    const std::string suffix = side == 0 ? "" : "_back";
    require(c.has("weight_ih" + suffix) && c.has("weight_hh" + suffix),
            "a bidirectional lstm needs weight_ih_back and weight_hh_back");
    require_shape(c, "weight_hh" + suffix, {rows, geometry.hidden});
    require_shape(c, "weight_ih" + suffix, {rows, geometry.inputs});
    require_shape(c, "bias" + suffix, {rows});
    require_shape(c, "peephole" + suffix, {3 * geometry.hidden});
  }
  require_shape(c, "input_bias", {rows});
  require_rank(c, "initial_h", 2, 2);
  const int64_t state_rows = c.has("initial_c") ? std::max(c.shape("initial_h")[0], geometry.batch) : geometry.batch;
  require_shape(c, "initial_h", {state_rows, geometry.directions() * geometry.hidden});
  require_shape(c, "initial_c", c.shape("initial_h"));
  require_scalars(c, {"clip"});
  return geometry;
}

GateActivation gate_activation(const Call& c, std::string_view name) {
  using enum GateActivation;
  constexpr GateActivation kMeanings[] = {kSigmoid, kTanh, kTanh, kRelu, kLinear, kHardSigmoid, kHardSigmoid};
  return kMeanings[c.choice(name,
                            {"sigmoid", "tanh", "scaled_tanh", "relu", "linear", "hard_sigmoid", "sigmoid_hard"})];
}

}  // namespace milrun
