#include <cmath>
#include <cstring>

#include "base/limits.h"
#include "runtime/ops/control.h"
#include "runtime/ops/custom_layers.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

// Each of the `given` values becomes the `declared` one at its position.
void require_passed(const Function& function, const std::vector<ValueId>& given, std::string_view given_name,
                    const std::vector<ValueId>& declared, std::string_view declared_name) {
  require(given.size() == declared.size(), "there are ", given.size(), " ", given_name, ", but ", declared.size(), " ",
          declared_name);
  for (size_t i = 0; i < given.size(); ++i) {
    require_assignable(function[given[i]].type, function[declared[i]], str("number ", i, " of the ", given_name));
  }
}

void check_cond(const Call& c) {
  const Operation& op = c.op();
  require(op.blocks.size() == 2, "it must have a true and a false block, but has ", op.blocks.size(), " blocks");
  require(op.blocks[0].inputs.empty() && op.blocks[1].inputs.empty(), "its blocks must take no inputs");
  require_passed(c.function(), op.blocks[0].outputs, "outputs of the true block", op.results, "results");
  require_passed(c.function(), op.blocks[1].outputs, "outputs of the false block", op.results, "results");
}

void run_cond(Call& c) { c.results() = c.context().run_block(c.op().blocks[c.flag("pred") ? 0 : 1], {}); }

void check_while_loop(const Call& c) {
  const Function& function = c.function();
  const Operation& op = c.op();
  require(op.blocks.size() == 2, "it must have a condition and a body, but has ", op.blocks.size(), " blocks");
  const Block& condition = op.blocks[0];
  const Block& body = op.blocks[1];
  std::vector<ValueId> initial;
  for (const Argument& argument : op.arguments) initial.push_back(argument.value);
  require_passed(function, initial, "loop_vars", condition.inputs, "inputs of the condition");
  require_passed(function, initial, "loop_vars", body.inputs, "inputs of the body");
  require_passed(function, body.outputs, "outputs of the body", body.inputs, "inputs of the body");
  require_passed(function, body.outputs, "outputs of the body", op.results, "results");
  require(condition.outputs.size() == 1, "the condition must have one output, but has ", condition.outputs.size());
  const Type& verdict = function[condition.outputs[0]].type;
  require(verdict.is_tensor() && verdict.dtype == kBool, "the condition gives ", verdict, ", but must give a bool");
}

// Counts the iterations of a loop together with those of the loops inside it, which would otherwise multiply.
class IterationCount {
 public:
  IterationCount() {
    if (open_loops++ == 0) iterations = 0;
  }
  ~IterationCount() { --open_loops; }
  IterationCount(const IterationCount&) = delete;
  IterationCount& operator=(const IterationCount&) = delete;

  void add_one() {
    if (++iterations <= limits().loop_iterations) return;
    reach_limit("max-loop-iterations", str("the loop has not ended within the limit of ", limits().loop_iterations,
                                           " iterations; if it does end, raise that"));
  }

 private:
  static inline thread_local int open_loops = 0;
  static inline thread_local int64_t iterations = 0;
};

void run_while_loop(Call& c) {
  std::vector<Datum> variables;
  for (const Call::Operand& operand : c.operands()) variables.push_back(*operand.datum);
  for (IterationCount count;;) {
    const Tensor verdict = std::get<Tensor>(c.context().run_block(c.op().blocks[0], variables)[0]);
    require(verdict.count() == 1, "the condition must give one bool, but gave shape ", verdict.shape());
    if (verdict.at(0) == 0) break;
    count.add_one();
    variables = c.context().run_block(c.op().blocks[1], std::move(variables));
  }
  c.results() = std::move(variables);
}

// Only a function's input can be a state: `require_assignable` lets none into a block or out of an op.
Tensor& state_argument(const Call& c) {
  return c.context().state(c.op().arguments[c.op().find_argument("input")].value);
}

void require_fits_state(const Call& c, const Shape& shape) {
  require(c.type("input").admits(shape), "data has shape ", shape, ", but the state is ", c.type("input"));
}

void check_write_state(const Call& c) {
  require_results(c, {});
  if (c.type("data").has_static_shape()) require_fits_state(c, c.shape("data"));
}

void run_write_state(Call& c) {
  require_fits_state(c, c.shape("data"));
  state_argument(c) = c.tensor("data").as(c.working_dtype("data"));
}

void require_one_score_per_class(const Call& c) {
  const int64_t scores = c.shape("probabilities").count();
  require(scores > 0 && c.shape("classes") == Shape{scores}, "classes must list one label for each of the ", scores,
          " probabilities");
}

void check_classify(const Call& c) {
  const DType label = c.dtype("classes");
  require_results(c, {{label, Shape()}, {.dtype = label, .kind = Type::Kind::kDictionary}});
  if (c.type("probabilities").has_static_shape()) require_one_score_per_class(c);
}

// The first of the highest scores. NaN never wins over a number.
const double* best_score(const ref::In& scores) {
  return std::ranges::max_element(scores,
                                  [](double a, double b) { return a < b || (std::isnan(a) && !std::isnan(b)); });
}

Tensor label_at(const Tensor& classes, int64_t position) {
  if (classes.dtype() == kString) return Tensor::of_strings({}, {classes.strings()[position]});
  // Bytes are copied, because a double cannot hold every int64.
  Tensor label(classes.dtype(), {});
  const size_t width = label.size_bytes();
  std::memcpy(label.mutable_data(), static_cast<const char*>(classes.data()) + position * width, width);
  return label;
}

void run_classify(Call& c) {
  require_one_score_per_class(c);
  const Tensor& classes = c.tensor("classes");
  const ref::In scores = c.in("probabilities");
  c.results() = {label_at(classes, best_score(scores) - scores.begin()),
                 Dictionary{classes, c.tensor("probabilities").as(kFp64).reshaped(classes.shape())}};
}

std::string classify_open_behaviour(const Call& c) {
  const ref::In scores = c.in("probabilities");
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) return "a probability is NaN";
  const int64_t winners = std::ranges::count(scores, *best_score(scores));
  return winners > 1 ? str(winners, " classes tie for the highest probability; the first was taken") : "";
}

void check_custom_layer(const Call& c) {
  require(c.op().blocks.empty(), "this op takes no blocks");
  c.text("class_name");
  for (const Argument& argument : c.op().arguments) {
    const Type& type = c.function()[argument.value].type;
    require(type.is_tensor(), argument.name, " is ", type, ", but a custom layer takes only tensors");
  }
  for (const ValueId id : c.op().results) {
    const Value& result = c.function()[id];
    require(result.type.is_tensor() && result.type.dtype != kString, "result '", result.name, "' is declared ",
            result.type, ", but a custom layer gives only tensors of numbers");
  }
}

void run_custom_layer(Call& c) {
  const Operation& op = c.op();
  const Context& context = c.context();
  const std::string& class_name = c.text("class_name");
  const CustomLayer layer = find_custom_layer(class_name);
  require(layer != nullptr, "custom layer '", class_name,
          "' is code that an app supplies, and is not in the model; register a function for that class to run it");
  Features arguments;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const DType dtype = context.working_dtype(c.function()[op.arguments[i].value].type.dtype);
    arguments.push_back({op.arguments[i].name, std::get<Tensor>(*c.operands()[i].datum).as(dtype)});
  }
  const std::vector<Tensor> results = layer(arguments);
  require(results.size() == op.results.size(), "the function for '", class_name, "' returned ", results.size(),
          " tensors, but the op declares ", op.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& declared = c.function()[op.results[i]].type;
    require(results[i].defined() && declared.admits(results[i].shape()), "the function for '", class_name,
            "' returned shape ", results[i].shape(), ", but the op declares ", declared);
    c.results().emplace_back(
        results[i].as(context.rounding_dtype(declared.dtype)).as(context.working_dtype(declared.dtype)));
  }
}

}  // namespace

std::vector<OpDef> control_ops() {
  const Parameter state = input("input", kNumbers | kSmallIntegers | kBool).of_kind(Type::Kind::kState);
  return {
      {
          .name = "const",
          .nature = Nature::kControl,
          .role = Role::kOpaque,
          .check = [](const Call&) { throw Error("a constant must be a value of the function, not an operation"); },
          .reading = "It is read when the model loads, and is no step of a run.",
      },
      {
          .name = "cond",
          .parameters = {input("pred", kBool)},
          .nature = Nature::kControl,
          .role = Role::kBranch,
          .check = check_cond,
          .execute = run_cond,
      },
      {
          .name = "while_loop",
          .parameters = {input("loop_vars", DTypeSet::all()).of_any_kind().variadic()},
          .nature = Nature::kControl,
          .check = check_while_loop,
          .execute = run_while_loop,
          .reading = "A loop that passes the limit on iterations is an error.",
      },
      {
          .name = "read_state",
          .versions = {kIos18},
          .parameters = {state},
          .nature = Nature::kControl,
          .role = Role::kReadState,
          .check = [](const Call& c) { require_results(c, {{c.dtype("input"), c.type("input").shape}}); },
          .execute = [](Call& c) { c.results() = {state_argument(c)}; },
          .reading = "A state starts as zeros.",
      },
      {
          .name = "write_state",
          .versions = {kIos18},
          .parameters = {state, input("data").like("input")},
          .nature = Nature::kControl,
          .role = Role::kWriteState,
          .check = check_write_state,
          .execute = run_write_state,
          .reading = "A run that fails writes nothing.",
      },
      {
          .name = "classify",
          .parameters = {input("probabilities", kFp32), parameter("classes", kString | kInt64)},
          .nature = Nature::kControl,
          .check = check_classify,
          .execute = run_classify,
          .open_behaviour = classify_open_behaviour,
          .reading = "Among equal probabilities the first class wins. NaN never does.",
      },
      {
          .name = "custom_layer",
          .parameters = {parameter("class_name", kString)},
          .nature = Nature::kControl,
          .role = Role::kOpaque,
          .check = check_custom_layer,
          .execute = run_custom_layer,
          .reading = "Running it is an error, unless the caller has registered a function for its class.",
          .takes_any_arguments = true,
      },
  };
}

}  // namespace milrun
