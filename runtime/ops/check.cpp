#include "runtime/ops/check.h"

#include "runtime/ops/call.h"
#include "runtime/ops/control.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

// The arguments of an operation as far as they are known at load.
class StaticCall {
 public:
  StaticCall(const Function& function, const Operation& op)
      : constants_(op.arguments.size()), operands_(op.arguments.size()), call(function, op, operands_) {
    for (size_t i = 0; i < op.arguments.size(); ++i) {
      const Tensor& constant = function[op.arguments[i].value].constant;
      if (!constant.defined()) continue;
      constants_[i] = constant;
      operands_[i] = {.datum = &constants_[i], .is_constant = true};
    }
  }

 private:
  std::vector<Datum> constants_;
  std::vector<Call::Operand> operands_;

 public:
  Call call;
};

const OpDef& definition(const Function& function, const Operation& op) {
  if (op.type == "identity" && !op.arguments.empty() && !function[op.arguments[0].value].type.is_tensor()) {
    return container_identity();
  }
  const OpDef* def = find_op(op.type);
  require(def != nullptr, "MIL has no op '", op.type, "' that this milrun knows");
  require(op.opset >= def->versions.front(), "this op needs ", def->versions.front(), " or later");
  return *def;
}

void check_argument(const Call& c, const Parameter& parameter, int nth) {
  const Type& type = c.type(parameter.name, nth);
  if (parameter.kind && type.kind != *parameter.kind) {
    throw Error(parameter.name, " is ", type, ", but must be like ", Type{type.dtype, type.shape, *parameter.kind});
  }
  const Parameter::DTypeRule& rule = parameter.rule(c.opset());
  if (!rule.like.empty()) {
    const DType wanted = c.dtype(rule.like);
    require(type.dtype == wanted, parameter.name, " is ", type.dtype, ", but ", rule.like, " is ", wanted,
            "; they must have the same dtype");
  } else if (!rule.dtypes.contains(type.dtype)) {
    throw Error(parameter.name, " is ", type.dtype, ", but must be one of: ", join(rule.dtypes.members()));
  }
}

void check_arguments(const Call& c) {
  const OpDef& def = *c.op().def;
  for (const Argument& argument : c.op().arguments) {
    require(def.takes_any_arguments || def.find_parameter(argument.name, c.opset()) != nullptr, "it has no argument '",
            argument.name, "' in ", c.opset());
  }
  for (const Parameter& parameter : def.parameters) {
    if (!parameter.exists_in(c.opset())) continue;
    const int given = c.count(parameter.name);
    require(given > 0 || parameter.is_optional, "argument ", parameter.name, " is missing");
    require(given <= 1 || parameter.is_variadic, parameter.name, " takes one value, not ", given);
    for (int nth = 0; nth < given; ++nth) check_argument(c, parameter, nth);
  }
}

std::vector<Type> implied_types(const Call& c) {
  std::vector<Type> types;
  for (const DType dtype : c.op().def->dtypes(c)) types.push_back({.dtype = dtype});
  try {
    const std::vector<Shape> shapes = c.op().def->shapes(c);
    require(shapes.size() == types.size(), "its arguments disagree about the number of results");
    for (size_t i = 0; i < types.size(); ++i) {
      shapes[i].checked_count();
      types[i].shape = shapes[i];
    }
  } catch (const KnownOnlyAtRunTime&) {  // NOLINT(bugprone-empty-catch): the rule runs again once the shapes are there.
  }
  return types;
}

void check_results(const Call& c) {
  const Operation& op = c.op();
  require(op.blocks.empty(), "this op takes no blocks");
  require(!op.results.empty(), "it declares no results");
  const std::vector<Type> implied = implied_types(c);
  require(implied.size() == op.results.size(), "it declares ", op.results.size(), " results, but gives ",
          implied.size());
  for (size_t i = 0; i < implied.size(); ++i) {
    const Value& result = c.function()[op.results[i]];
    const std::optional<Shape>& shape = implied[i].shape;
    // Converters guess, even at the rank, where they leave a size unknown.
    const bool shape_fits = !shape || !result.type.has_static_shape() || result.type.admits(*shape);
    require(result.type.is_tensor() && result.type.dtype == implied[i].dtype && shape_fits, "result '", result.name,
            "' is declared ", result.type, ", but its arguments give ", implied[i]);
  }
}

template <class Work>
auto explaining_errors(const Call& c, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw c.explained(error);
  } catch (const KnownOnlyAtRunTime&) {
    throw c.explained(Error("an argument that decides the number or dtype of the results is not constant"));
  }
}

void check_interface(const Function& function) {
  const Interface& interface = function.interface;
  require(interface.outputs.size() == function.body.outputs.size(), "function ", function.name, " has ",
          function.body.outputs.size(), " outputs, but its description lists ", interface.outputs.size());
  require(interface.inputs.size() + interface.states.size() == function.body.inputs.size(), "function ", function.name,
          " has ", function.body.inputs.size(), " inputs and states, but its description lists ",
          interface.inputs.size() + interface.states.size());
  for (const ValueId id : function.body.inputs) {
    const Value& input = function[id];
    const bool is_state = input.type.kind == Type::Kind::kState;
    const std::vector<Feature>& features = is_state ? interface.states : interface.inputs;
    require(std::ranges::count(features, input.name, &Feature::name) == 1, "input '", input.name, "' of function ",
            function.name, " is not in the model's description");
    require(is_state ? input.type.has_static_shape() : input.type.is_tensor(), "input '", input.name, "' is ",
            input.type, "; it must be a tensor, or a state of fixed shape");
  }
  for (const ValueId id : function.body.outputs) {
    require(function[id].type.kind != Type::Kind::kState, "output '", function[id].name, "' is a state");
  }
}

}  // namespace

void check(Function& function) {
  function.operation_count = 0;
  for_each_operation(function.body, [&](Operation& op) {
    op.index = function.operation_count++;
    const StaticCall known(function, op);
    explaining_errors(known.call, [&] {
      op.def = &definition(function, op);
      check_arguments(known.call);
      if (op.def->nature == Nature::kControl) {
        op.def->check(known.call);
      } else {
        check_results(known.call);
      }
    });
  });
  check_interface(function);
}

std::vector<Type> infer_result_types(const Function& function, const Operation& op) {
  Operation linked = op;
  const StaticCall known(function, linked);
  return explaining_errors(known.call, [&] {
    linked.def = &definition(function, op);
    require(linked.def->nature != Nature::kControl, "the result types of a control op must be given");
    check_arguments(known.call);
    return implied_types(known.call);
  });
}

}  // namespace milrun
