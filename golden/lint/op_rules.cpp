// The device rules about single ops.
#include "golden/lint/device_rules.h"
#include "runtime/ops/movement.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

constexpr int kHighestDeviceRank = 5;

ValueId argument_of(const Call& c, std::string_view name) { return c.op().arguments[c.op().find_argument(name)].value; }

bool pads_with_own_elements(const Call& c) {
  return c.op().type == "pad" && c.choice("mode", {"constant", "reflect", "replicate"}) > 0;
}

// Axes of unknown size are passed over.
std::string too_wide_padding(const Call& c, const Shape& x) {
  const Padding padding = written_padding(c);
  for (int axis = 0; axis < std::min(x.rank(), padding.before.rank()); ++axis) {
    const int64_t widest = std::max(padding.before[axis], padding.after[axis]);
    const int64_t most = x[axis] - (padding.mode == PadMode::kReflect ? 1 : 0);
    if (x[axis] != kUnknownSize && widest > std::max<int64_t>(most, 0))
      return str("adds ", widest, " elements in ", c.text("mode"), " mode to axis ", axis, ", which has ", x[axis]);
  }
  return {};
}

// At the sizes that the model is seen at, where the declared ones do not show it.
std::string why_it_cannot_run(const Inspected& model, const Call& c) {
  if (model.outline.stuck_at == &c.op()) return model.outline.refusal;
  if (!pads_with_own_elements(c) || !too_wide_padding(c, c.type("x").shape.value_or(Shape())).empty()) return {};
  return too_wide_padding(c, c.shape("x"));
}

Program padding_example(std::string_view amounts, std::string_view mode) {
  return example_program(
      kIos17, str("(tensor<fp32, [3, 3, 3]> x) { tensor<fp32, [?, ?, ?]> y = pad(x = x, mode = string(\"", mode,
                  "\"), pad = tensor<int32, [6]>([", amounts, "])); } -> (y)"));
}

// Its input x has a range on its first axis.
Program ranged_example(int64_t lowest, std::string_view statement) {
  Program program = example_program(kIos17, str("(tensor<fp32, [?, 4]> x) { ", statement, " } -> (y)"));
  Feature& x = program.functions[0].interface.inputs[0];
  x.lacks_shape = false;
  x.size_ranges = {{lowest, 8}, {4, 4}};
  x.shape = {std::max<int64_t>(lowest, 1), 4};
  return program;
}

constexpr char kReshapeToEights[] = "tensor<fp32, [?, 8]> y = reshape(x = x, shape = tensor<int32, [2]>([-1, 8]));";

constexpr DeviceRule kOpRules[] = {
    {
        .rule = Rule::kPadOnLeadingAxis,
        .name = "pad_on_leading_axis",
        .condition = "A `pad` reflects or replicates along an axis before the last two",
        .fix = "Transpose that axis to the end, pad, and transpose back",
        .grade = Grade::kA,
        .evidence = "apple/coremltools#2701, #2576, #2571; webmachinelearning/webnn#739",
        .of_op = [](const Inspected&, const Call& c) -> std::string {
          if (!pads_with_own_elements(c)) return {};
          const std::vector<int64_t> amounts = c.integers("pad");
          for (int64_t i = 0; i + 4 < std::ssize(amounts); ++i) {
            if (amounts[i] != 0)
              return str("works in ", c.text("mode"), " mode on axis ", i / 2 - std::ssize(amounts) / 2,
                         ", and only the last two may be padded so");
          }
          return {};
        },
        .example =
            [](bool breaks) { return padding_example(breaks ? "0, 1, 0, 0, 0, 0" : "0, 0, 1, 1, 1, 1", "reflect"); },
    },
    {
        .rule = Rule::kPadTooWide,
        .name = "pad_too_wide",
        .condition = "A `pad` reflects as many elements as its axis has, or replicates more",
        .fix = "Pad in steps",
        .grade = Grade::kB,
        .evidence = "MIL's definition of `pad`; webmachinelearning/webnn#739",
        .of_op = [](const Inspected&, const Call& c) -> std::string {
          return pads_with_own_elements(c) ? too_wide_padding(c, c.type("x").shape.value_or(Shape())) : "";
        },
        .example = [](bool breaks) { return padding_example("0, 0, 0, 0, 3, 0", breaks ? "reflect" : "replicate"); },
    },
    {
        .rule = Rule::kInt32Linear,
        .name = "int32_linear",
        .condition = "A `linear` has an int32 `x`. An int32 `matmul` runs",
        .fix = "Cast to float, or use `matmul`",
        .grade = Grade::kA,
        .evidence = "apple/coremltools#2575; pytorch/executorch#11691; coremltools' tests expect the failure",
        .of_op = [](const Inspected&, const Call& c) -> std::string {
          return c.op().type == "linear" && c.dtype("x") == kInt32 ? "takes int32" : "";
        },
        .example =
            [](bool breaks) {
              return example_program(kIos17, str("(tensor<int32, [1, 1]> x) { tensor<int32, [1, 1]> y = ",
                                                 breaks ? "linear(weight" : "matmul(y",
                                                 " = tensor<int32, [1, 1]>([2]), x = x); } -> (y)"));
            },
    },
    {
        .rule = Rule::kRank1Matmul,
        .name = "rank_1_matmul",
        .condition = "An operand of a `matmul` has rank 1, unless an int32 vector is multiplied by a matrix",
        .fix = "Expand it to rank 2, and squeeze the result",
        .grade = Grade::kA,
        .evidence = "apple/coremltools#2263; microsoft/onnxruntime#21186; coremltools' tests, whose `unique` runs the "
                    "exception",
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          if (c.op().type != "matmul") return {};
          const auto rank_of = [&](std::string_view name) {
            const Shape* found = model.outline.shape(argument_of(c, name));
            return (found != nullptr ? *found : c.type(name).shape.value_or(Shape())).rank();
          };
          if (rank_of("y") == 1) return "has a vector as its y";
          const bool is_known_to_run = c.dtype("x") == kInt32 && rank_of("y") == 2;
          return rank_of("x") == 1 && !is_known_to_run ? "has a vector as its x" : "";
        },
        .example =
            [](bool breaks) {
              return example_program(kIos17, str("(tensor<fp32, [2, 2]> x, tensor<fp32, [2", breaks ? "" : ", 1",
                                                 "]> v) { tensor<fp32, ?> y = matmul(x = x, y = v); } -> (y)"));
            },
    },
    {
        .rule = Rule::kRankAbove5,
        .name = "rank_above_5",
        .condition = "A tensor has more than five axes, and is not a constant that only `constexpr_` ops read",
        .fix = "Merge axes",
        .grade = Grade::kB,
        .evidence = "The converter",
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          if (c.op().def->nature == Nature::kWeight) return {};
          const auto rank_of = [&](ValueId id) { return c.function()[id].type.shape.value_or(Shape()).rank(); };
          for (const ValueId id : c.op().results) {
            if (rank_of(id) > kHighestDeviceRank) return str("gives a tensor of rank ", rank_of(id));
          }
          for (const auto& [name, id] : c.op().arguments) {
            const bool is_blamed_already =
                model.producers[id] != nullptr && model.producers[id]->def->nature != Nature::kWeight;
            if (rank_of(id) > kHighestDeviceRank && !is_blamed_already)
              return str("takes a tensor of rank ", rank_of(id));
          }
          return {};
        },
        .example =
            [](bool breaks) {
              return example_program(
                  kIos17,
                  str("(tensor<fp32, [1, 1, 1, 1", breaks ? ", 1" : "", "]> x) { tensor<fp32, [1, 1, 1, 1, 1",
                      breaks ? ", 1" : "", "]> y = expand_dims(x = x, axes = tensor<int32, [1]>([0])); } -> (y)"));
            },
    },
    {
        .rule = Rule::kRangeFromZero,
        .name = "range_from_zero",
        .condition = "A `slice_by_index` reads a tensor that a range from 0 lets be empty, even along another axis",
        .fix = "Start the range at 1",
        .grade = Grade::kB,
        .evidence = "apple/coremltools#2516",
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          if (c.op().type != "slice_by_index" || c.type("x").has_static_shape()) return {};
          const Shape* lowest = model.at_lowest_sizes.shape(argument_of(c, "x"));
          const auto starts_at_zero = [](const Feature& input) {
            return std::ranges::any_of(input.size_ranges,
                                       [](SizeRange range) { return range.lowest == 0 && range.highest != 0; });
          };
          const auto input = std::ranges::find_if(model.inputs(), starts_at_zero);
          if (lowest == nullptr || lowest->count() > 0 || input == model.inputs().end()) return {};
          return str("reads a tensor that can be empty, since a range of input '", input->name, "' starts at 0");
        },
        .example =
            [](bool breaks) {
              return ranged_example(
                  breaks ? 0 : 1,
                  "tensor<fp32, [?, 2]> y = slice_by_index(x = x, begin = tensor<int32, [2]>([0, 0]), "
                  "end = tensor<int32, [2]>([8, 2]));");
            },
    },
    {
        .rule = Rule::kOpNotInMil,
        .name = "op_not_in_mil",
        .condition = "An op is milrun's own",
        .fix = "Write it in MIL's ops",
        .grade = Grade::kB,
        .evidence = "MIL's list of ops",
        .of_op = [](const Inspected&, const Call& c) -> std::string {
          return c.op().def->is_extension ? "is no op of MIL" : "";
        },
        .example =
            [](bool breaks) {
              return example_program(kIos18, str("() { tensor<fp32, [2]> y = ",
                                                 breaks ? "linspace(steps = int32(2)" : "range_1d(step = fp32(1)",
                                                 ", start = fp32(0), end = fp32(2)); } -> (y)"));
            },
    },
    {
        .rule = Rule::kDefaultCannotRun,
        .name = "default_cannot_run",
        .condition = "An op does not take the shapes that follow from the defaults, which Core ML prepares at load",
        .fix = "Set a default that works",
        .grade = Grade::kC,
        .evidence = "The coremltools guide; apple/coremltools#880, in the older format",
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          const std::string why = why_it_cannot_run(model, c);
          return why.empty() ? why : "cannot run at the default shapes: " + why;
        },
        .example = [](bool breaks) { return ranged_example(breaks ? 1 : 2, kReshapeToEights); },
    },
    {
        .rule = Rule::kListedShapeCannotRun,
        .name = "listed_shape_cannot_run",
        .condition = "An op does not take the shapes that follow from one of the enumerated shapes",
        .fix = "Drop that shape, or convert again with no size frozen",
        .grade = Grade::kC,
        .evidence =
            "The coremltools guide, by which Core ML prepares each; whether the load or that call fails is unknown",
        .reach = DeviceRule::Reach::kListedShapes,
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          if (!model.listed) return {};
          std::string why = why_it_cannot_run(model, c);
          Names shapes;
          for (const Feature& input : model.inputs()) {
            if (*model.listed >= input.enumerated_shapes.size()) continue;
            const Shape& shape = input.enumerated_shapes[*model.listed];
            const Value& value = input_value(model.function, input.name);
            const auto is_it = [&](const Argument& given) { return &model.function[given.value] == &value; };
            if (!value.type.admits(shape) && std::ranges::any_of(c.op().arguments, is_it))
              why = str("the program was converted for ", value.type, " only");
            shapes.push_back(str("'", input.name, "' is ", shape));
          }
          return why.empty() ? why : str("cannot run when input ", join(shapes, " and "), ": ", why);
        },
        .example =
            [](bool breaks) {
              Program program = ranged_example(2, kReshapeToEights);
              Feature& x = program.functions[0].interface.inputs[0];
              x = {.name = "x", .shape = x.shape, .enumerated_shapes = {{2, 4}, {4, 4}, {breaks ? 5 : 6, 4}}};
              return program;
            },
    },
    {
        .rule = Rule::kEmptyConcatOperand,
        .name = "empty_concat_operand",
        .condition = "An operand of a `concat` has an axis of length 0",
        .fix = "Drop that operand",
        .grade = Grade::kC,
        .evidence =
            "apple/coremltools#1040, in the older format, and #2354; against that, Apple's tests pass such a `concat`",
        .reach = DeviceRule::Reach::kListedShapes,
        .of_op = [](const Inspected& model, const Call& c) -> std::string {
          for (int nth = 0; c.op().type == "concat" && nth < c.count("values"); ++nth) {
            const Shape* shape = model.outline.shape(c.op().arguments[c.op().find_argument("values", nth)].value);
            if (shape != nullptr && shape->count() == 0) return str("joins an empty tensor of shape ", *shape);
          }
          return {};
        },
        .example =
            [](bool breaks) {
              return example_program(
                  kIos17, str("(tensor<fp32, [2]> x, tensor<fp32, [", breaks ? 0 : 1,
                              "]> z) { tensor<fp32, [?]> y = concat(values = (x, z), axis = int32(0)); } -> (y)"));
            },
    },
};

}  // namespace

std::span<const DeviceRule> op_rules() { return kOpRules; }

}  // namespace milrun::golden
