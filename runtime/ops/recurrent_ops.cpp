#include "kernels/reference/recurrent.h"
#include "kernels/reference/scalar.h"
#include "runtime/ops/recurrent_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

constexpr int kRnnGates = 1;
constexpr int kGruGates = 3;
constexpr int kLstmGates = 4;

ref::Activation activation(const Call& c, std::string_view name) {
  switch (gate_activation(c, name)) {
    case GateActivation::kSigmoid:
      return ref::sigmoid;
    case GateActivation::kTanh:
      return [](double x) { return std::tanh(x); };
    case GateActivation::kRelu:
      return ref::relu;
    case GateActivation::kHardSigmoid:
      return [](double x) { return ref::clip(0.2 * x + 0.5, 0, 1); };
    default:
      return [](double x) { return x; };
  }
}

ref::RecurrentWeights weights(const Call& c, const std::string& suffix = "") {
  return {.input = c.in("weight_ih" + suffix),
          .hidden = c.in("weight_hh" + suffix),
          .hidden_bias = c.optional_in("bias" + suffix),
          .input_bias = c.optional_in("input_bias"),
          .peephole = c.optional_in("peephole" + suffix)};
}

// A result that starts as a copy of the initial state.
ref::Out state(Call& c, std::string_view initial, int result) {
  std::copy_n(c.in(initial).begin(), c.out(result).size(), c.out(result).begin());
  return c.out(result);
}

Parameter weight(std::string_view name) { return parameter(name).like("x"); }

// What the three ops share. The results are the sequence, then each final state.
OpDef recurrent(std::string_view name, int gates, int states, std::initializer_list<Parameter> own_parameters) {
  std::vector parameters{input("x", kFp32).widened(kIos17, kFp16),
                         input("initial_h").like("x"),
                         weight("weight_ih"),
                         weight("weight_hh"),
                         weight("bias").optional(),
                         parameter("direction", kString).or_default("forward"),
                         parameter("output_sequence", kBool).or_default(false),
                         parameter("activation", kString).or_default("tanh")};
  parameters.insert(parameters.end(), own_parameters);
  return {
      .name = name,
      .versions = {kIos15, kIos17},
      .parameters = std::move(parameters),
      .dtypes = [states](const Call& c) { return std::vector(1 + states, c.dtype("x")); },
      .shapes =
          [gates, states](const Call& c) {
            for (const std::string_view setting : {"activation", "recurrent_activation", "cell_activation"}) {
              if (c.has(setting)) gate_activation(c, setting);
            }
            const RecurrentGeometry geometry = recurrent_geometry(c, gates);
            std::vector shapes(1 + states, c.shape("initial_h").with(0, geometry.batch));
            shapes[0] = shapes[0].inserted(0, geometry.output_sequence ? geometry.steps : 1);
            return shapes;
          },
      .tuned = tuned_recurrent,
      .multiply_adds =
          [](const Call& c, const Shape&) {
            const int64_t directions = c.has("weight_ih_back") ? 2 : 1;
            return directions * c.shape("x").count(0, 2) *
                   (c.shape("weight_ih").count() + c.shape("weight_hh").count());
          },
  };
}

OpDef rnn_op() {
  OpDef def = recurrent("rnn", kRnnGates, 1, {});
  def.reference = [](Call& c) {
    ref::rnn(recurrent_geometry(c, kRnnGates), weights(c), activation(c, "activation"), c.in("x"), c.out(),
             state(c, "initial_h", 1));
  };
  def.reading =
      "As in coremltools' tests, `reverse` lists the states in the order in which it computes them, `scaled_tanh` is "
      "tanh, and `hard_sigmoid` has slope 0.2. The same holds for `gru` and `lstm`.";
  return def;
}

OpDef gru_op() {
  OpDef def = recurrent(
      "gru", kGruGates, 1,
      {parameter("recurrent_activation", kString).or_default("sigmoid"),
       parameter("reset_after", kBool).since(kIos18).or_default(false), weight("input_bias").since(kIos18).optional()});
  def.versions.push_back(kIos18);
  def.reference = [](Call& c) {
    const ref::GruCell cell{activation(c, "recurrent_activation"), activation(c, "activation"), c.flag("reset_after")};
    ref::gru(recurrent_geometry(c, kGruGates), weights(c), cell, c.in("x"), c.out(), state(c, "initial_h", 1));
  };
  def.reading =
      "With `reset_after` it is PyTorch's GRU, `input_bias` being b_ih and `bias` b_hh. Without, the reset gate scales "
      "the state before the product. Both follow coremltools' tests, against its docstring.";
  return def;
}

void lstm(Call& c) {
  const RecurrentGeometry geometry = recurrent_geometry(c, kLstmGates);
  std::vector directions{weights(c)};
  if (geometry.directions() == 2) directions.push_back(weights(c, "_back"));
  ref::LstmCell cell{activation(c, "recurrent_activation"), activation(c, "cell_activation"),
                     activation(c, "activation")};
  if (c.has("clip")) cell.clip = c.real("clip");
  ref::lstm(geometry, directions, cell, c.in("x"), c.out(), state(c, "initial_h", 1), state(c, "initial_c", 2));
}

OpDef lstm_op() {
  OpDef def =
      recurrent("lstm", kLstmGates, 2,
                {input("initial_c").like("x"), weight("peephole").optional(), weight("weight_ih_back").optional(),
                 weight("weight_hh_back").optional(), weight("bias_back").optional(),
                 weight("peephole_back").optional(), parameter("recurrent_activation", kString).or_default("sigmoid"),
                 parameter("cell_activation", kString).or_default("tanh"), weight("clip").optional()});
  def.reference = lstm;
  def.reading =
      "`clip` bounds the cell state, and the output gate's peephole sees the new cell state, as in coremltools' tests. "
      "Initial states may have spare rows, which are ignored: coremltools gives a packed sequence such states.";
  def.open_behaviour = [](const Call& c) {
    return c.shape("initial_h")[0] > c.shape("x")[1] ? "its initial states have more rows than the batch" : "";
  };
  return def;
}

}  // namespace

std::vector<OpDef> recurrent_ops() { return {gru_op(), lstm_op(), rnn_op()}; }

}  // namespace milrun
