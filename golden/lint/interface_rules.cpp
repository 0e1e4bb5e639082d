// The device rules about a model's inputs, outputs and states.
#include "golden/lint/device_rules.h"
#include "runtime/ops/op_def.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

using Side = DeviceRule::Side;

constexpr size_t kMostEnumeratedShapes = 128;
constexpr int64_t kStateAlignment = 32;

// A compiled model repeats a fixed input's shape in each enumerated choice.
bool is_enumerated(const Feature& input) {
  return std::ranges::adjacent_find(input.enumerated_shapes, std::not_equal_to()) != input.enumerated_shapes.end();
}
bool is_ranged(const Feature& input) {
  return std::ranges::any_of(input.size_ranges, [](SizeRange range) { return range.lowest != range.highest; });
}
bool is_fixed(const Feature& input) { return !is_enumerated(input) && !is_ranged(input); }

std::vector<const Feature*> inputs_that(const Inspected& model, bool (*test)(const Feature&)) {
  std::vector<const Feature*> found;
  for (const Feature& input : model.inputs()) {
    if (test(input)) found.push_back(&input);
  }
  return found;
}

bool reads_state(const Function& function, const std::string& name) {
  bool reads = false;
  for_each_operation(function.body, [&](const Operation& op) {
    reads |= op.def->role != Role::kWriteState &&
             std::ranges::any_of(op.arguments, [&](const Argument& each) { return function[each.value].name == name; });
  });
  return reads;
}

// --- Examples are made of these vectors.

Feature fixed(const char* name, DType dtype = kFp32) { return {.name = name, .dtype = dtype, .shape = Shape{1}}; }

Feature ranged(const char* name, int64_t highest, int64_t usual = 1) {
  return {.name = name, .shape = Shape{usual}, .size_ranges = {{1, highest}}};
}

Feature listed(const char* name, int64_t count) {
  Feature feature = fixed(name);
  for (int64_t size = 1; size <= count; ++size) feature.enumerated_shapes.push_back({size});
  return feature;
}

Feature filled(Feature feature, bool is_optional) {
  if (is_optional) feature.default_value = 0;
  return feature;
}

Program taking(Opset opset, const std::vector<Feature>& inputs, std::optional<DType> state = {},
               int64_t width = kStateAlignment, bool is_read = true) {
  Names declared;
  for (const Feature& input : inputs)
    declared.push_back(str("tensor<", input.dtype, input.is_flexible() ? ", [?]> " : ", [1]> ", input.name));
  const std::string cache = state ? str("tensor<", *state, ", [", width, "]>") : "";
  if (state) declared.push_back(str("state<", cache, "> cache"));
  Program program = example_program(
      opset, str("(", join(declared), ") { ", state && is_read ? cache + " old = read_state(input = cache); " : "",
                 "tensor<fp32, [1]> y = relu(x = tensor<fp32, [1]>([1])); } -> (y)"));
  program.functions[0].interface.inputs = inputs;
  return program;
}

constexpr DeviceRule kInterfaceRules[] = {
    {
        .rule = Rule::kNoInputs,
        .name = "no_inputs",
        .condition = "A model for a target before iOS18 has no input",
        .fix = "Target iOS18, or add an input",
        .grade = Grade::kA,
        .evidence = "apple/coremltools#2578, #2684; pytorch/executorch#11719; the validator",
        .reach = DeviceRule::Reach::kAnyModel,
        .of_function = [](const Inspected& model) -> std::string {
          return model.inputs().empty() && model.is_older_than(kIos18) ? "it has no input, which needs iOS18" : "";
        },
        .example = [](bool breaks) { return taking(breaks ? kIos17 : kIos18, {}); },
    },
    {
        .rule = Rule::kInputWithoutShape,
        .name = "input_without_shape",
        .condition = "An input is a scalar, an array with no shape, or an image with no size",
        .fix = "Give it a shape: `[1]` for a scalar",
        .grade = Grade::kB,
        .evidence = "The validator; pytorch/executorch#2769",
        .reach = DeviceRule::Reach::kAnyModel,
        .of_feature = [](const Inspected& model, const Feature& feature, Side side) -> std::string {
          if (side == Side::kOutput || feature.kind == Feature::Kind::kScalar) return {};
          // A bare text has no description, which would give the sizes that it leaves open.
          if (feature.lacks_shape)
            return feature.shape || model.program.specification_version > 0 ? "has no shape" : "";
          const bool is_empty = feature.shape.value_or(feature.lowest_shape()).count() == 0;
          return feature.kind == Feature::Kind::kImage && is_empty ? "is an image whose default size is 0" : "";
        },
        .example =
            [](bool breaks) {
              return example_program(
                  kIos17, str("(tensor<fp32, [", breaks ? "" : "1", "]> x) { fp32 y = reduce_sum(x = x); } -> (y)"));
            },
    },
    {
        .rule = Rule::kDefaultNotAllowed,
        .name = "default_not_allowed",
        .condition = "The default shape is outside its ranges, of another rank, or not in its list",
        .fix = "Make the default one of the allowed shapes",
        .grade = Grade::kB,
        .evidence = "The validator",
        .reach = DeviceRule::Reach::kAnyModel,
        .of_feature = [](const Inspected&, const Feature& feature, Side) -> std::string {
          const std::optional<Shape>& usual = feature.stray_default ? feature.stray_default : feature.shape;
          if (!usual || !feature.is_flexible() || allows_shape(feature, {}, *usual)) return {};
          return str("has the default shape ", *usual, ", but allows only ", allowed_shapes(feature, {}));
        },
        .example = [](bool breaks) { return taking(kIos17, {ranged("x", 8, breaks ? 9 : 8)}); },
    },
    {
        .rule = Rule::kMixedFlexibility,
        .name = "mixed_flexibility",
        .condition = "One input has enumerated shapes, and another has ranges",
        .fix = "Use one kind for all inputs",
        .grade = Grade::kB,
        .evidence = "apple/coremltools#2548",
        .of_function = [](const Inspected& model) -> std::string {
          const auto with_lists = inputs_that(model, is_enumerated);
          const auto with_ranges = inputs_that(model, is_ranged);
          if (with_lists.empty() || with_ranges.empty()) return {};
          return str("input '", with_lists[0]->name, "' has enumerated shapes, and '", with_ranges[0]->name,
                     "' has ranges");
        },
        .example =
            [](bool breaks) { return taking(kIos18, {listed("x", 2), breaks ? ranged("z", 2) : listed("z", 2)}); },
    },
    {
        .rule = Rule::kSeveralEnumeratedInputs,
        .name = "several_enumerated_inputs",
        .condition = "Before iOS18, more than one input has enumerated shapes",
        .fix = "Target iOS18, or use ranges",
        .grade = Grade::kB,
        .evidence = "The coremltools guide; apple/coremltools#1115, in the older format",
        .of_function = [](const Inspected& model) -> std::string {
          const auto inputs = inputs_that(model, is_enumerated);
          if (inputs.size() < 2 || !model.is_older_than(kIos18)) return {};
          return str("inputs '", inputs[0]->name, "' and '", inputs[1]->name,
                     "' both have enumerated shapes, which needs iOS18");
        },
        .example = [](bool breaks) { return taking(breaks ? kIos17 : kIos18, {listed("x", 2), listed("z", 2)}); },
    },
    {
        .rule = Rule::kUnpairedEnumerations,
        .name = "unpaired_enumerations",
        .condition = "From iOS18, two inputs list unequal numbers of shapes, which pair up by position",
        .fix = "List as many shapes for each, or use ranges",
        .grade = Grade::kA,
        .evidence = "The coremltools guide; apple/coremltools#2271",
        .of_function = [](const Inspected& model) -> std::string {
          const auto inputs = inputs_that(model, is_enumerated);
          const auto count = [](const Feature* input) { return input->enumerated_shapes.size(); };
          const auto pair = std::ranges::adjacent_find(inputs, std::not_equal_to(), count);
          if (pair == inputs.end() || model.is_older_than(kIos18)) return {};
          return str("input '", pair[0]->name, "' lists ", count(pair[0]), " shapes, and '", pair[1]->name, "' lists ",
                     count(pair[1]));
        },
        .example = [](bool breaks) { return taking(kIos18, {listed("x", 2), listed("z", breaks ? 3 : 2)}); },
    },
    {
        .rule = Rule::kTooManyShapes,
        .name = "too_many_shapes",
        .condition = "An input has more than 128 enumerated shapes",
        .fix = "List fewer, or use a range",
        .grade = Grade::kB,
        .evidence = "The coremltools guide; apple/coremltools#989, in the older format",
        .of_feature = [](const Inspected&, const Feature& feature, Side side) -> std::string {
          const size_t count = feature.enumerated_shapes.size();
          if (side != Side::kInput || count <= kMostEnumeratedShapes || !is_enumerated(feature)) return {};
          return str("lists ", count, " shapes, and the limit is ", kMostEnumeratedShapes);
        },
        .example = [](bool breaks) { return taking(kIos17, {listed("x", breaks ? 129 : 128)}); },
    },
    {
        .rule = Rule::kStateType,
        .name = "state_type",
        .condition =
            "A state is neither fp16 nor int8, is flexible or optional, or is in a model for a target before iOS18",
        .fix = "Use an fp16 state of fixed shape, and target iOS18",
        .grade = Grade::kB,
        .evidence = "The validator; apple/coremltools#2537",
        .of_feature = [](const Inspected& model, const Feature& feature, Side side) -> std::string {
          if (side != Side::kState) return {};
          if (feature.dtype != kFp16 && feature.dtype != kInt8) return str("is ", feature.dtype);
          if (feature.is_flexible()) return "has a flexible shape";
          if (feature.default_value) return "is optional";
          return model.is_older_than(kIos18) ? "needs iOS18" : "";
        },
        .example = [](bool breaks) { return taking(kIos18, {fixed("x")}, breaks ? kFp32 : kFp16); },
    },
    {
        .rule = Rule::kTypeTooNew,
        .name = "type_too_new",
        .condition = "An input or output is fp16 before iOS16, or int8 before iOS26",
        .fix = "Raise `minimum_deployment_target`",
        .grade = Grade::kB,
        .evidence = "The validator",
        .reach = DeviceRule::Reach::kAnyModel,
        .of_feature = [](const Inspected& model, const Feature& feature, Side side) -> std::string {
          const Opset needed = feature.dtype == kFp16 ? kIos16 : kIos26;
          const bool is_new = side != Side::kState && (feature.dtype == kFp16 || feature.dtype == kInt8);
          return is_new && model.is_older_than(needed) ? str("is ", feature.dtype, ", which needs ", needed) : "";
        },
        .example = [](bool breaks) { return taking(breaks ? kIos15 : kIos16, {fixed("x", kFp16)}); },
    },
    {
        .rule = Rule::kFunctionsTooNew,
        .name = "functions_too_new",
        .condition = "A model for a target before iOS18 describes its functions one by one",
        .fix = "Target iOS18",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_function = [](const Inspected& model) -> std::string {
          const bool is_first = &model.function == model.program.functions.data();
          if (!is_first || !model.program.describes_functions || !model.is_older_than(kIos18)) return {};
          return "it is a multifunction model, which needs iOS18";
        },
        .example =
            [](bool breaks) {
              Program program = taking(kIos17, {fixed("x")});
              program.describes_functions = true;
              program.specification_version = specification_version(breaks ? kIos17 : kIos18);
              return program;
            },
    },
    {
        .rule = Rule::kOnlyOptionalInputs,
        .name = "only_optional_inputs",
        .condition = "Every input is optional, in a model that is not multifunction",
        .fix = "Take the default value from one of them",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_function = [](const Inspected& model) -> std::string {
          const auto is_optional = [](const Feature& input) { return input.default_value.has_value(); };
          const bool is_exempt =
              model.inputs().empty() || model.program.describes_functions || model.program.functions.size() > 1;
          if (is_exempt || !std::ranges::all_of(model.inputs(), is_optional)) return {};
          return str("input '", model.inputs()[0].name, "' is optional, and no other is required");
        },
        .example = [](bool breaks) { return taking(kIos17, {filled(fixed("x"), true), filled(fixed("z"), breaks)}); },
    },
    {
        .rule = Rule::kOptionalOutput,
        .name = "optional_output",
        .condition = "An output is optional, in a model that is not multifunction",
        .fix = "Clear its `isOptional`",
        .grade = Grade::kB,
        .evidence = "The validator",
        .reach = DeviceRule::Reach::kAnyModel,
        .of_feature = [](const Inspected& model, const Feature& feature, Side side) -> std::string {
          return side == Side::kOutput && feature.default_value && !model.program.describes_functions ? "is optional"
                                                                                                      : "";
        },
        .example =
            [](bool breaks) {
              Program program = taking(kIos17, {fixed("x")});
              program.functions[0].interface.outputs = {filled(fixed("y"), breaks)};
              return program;
            },
    },
    {
        .rule = Rule::kStateWithMixedInputs,
        .name = "state_with_mixed_inputs",
        .condition = "A model has a state, a fixed input and an input with ranges. Some such models run",
        .fix = "Use fixed or enumerated shapes",
        .grade = Grade::kC,
        .evidence = "apple/coremltools#2548, whose trigger is unclear",
        .of_function = [](const Inspected& model) -> std::string {
          const auto with_one_shape = inputs_that(model, is_fixed);
          const auto with_ranges = inputs_that(model, is_ranged);
          if (model.function.interface.states.empty() || with_one_shape.empty() || with_ranges.empty()) return {};
          return str("it has a state, the fixed input '", with_one_shape[0]->name, "', and '", with_ranges[0]->name,
                     "' with ranges");
        },
        .example =
            [](bool breaks) { return taking(kIos18, {ranged("x", 8), breaks ? fixed("z") : ranged("z", 8)}, kFp16); },
    },
    {
        .rule = Rule::kUnreadState,
        .name = "unread_state",
        .condition = "No op of any function reads a state. One such model did not load",
        .fix = "Read the state, or drop it",
        .grade = Grade::kC,
        .evidence = "apple/coremltools#2275 and #2278: one reporter, on a beta of iOS18, and the cause is inferred",
        .of_feature = [](const Inspected& model, const Feature& feature, Side side) -> std::string {
          const auto reads = [&](const Function& function) { return reads_state(function, feature.name); };
          return side == Side::kState && std::ranges::none_of(model.program.functions, reads) ? "is read by no op" : "";
        },
        .example = [](bool breaks) { return taking(kIos18, {fixed("x")}, kFp16, kStateAlignment, !breaks); },
    },
    {
        .rule = Rule::kStateWidth,
        .name = "state_width",
        .condition = "A state's last axis is no multiple of 32. One such model failed on the Neural Engine alone",
        .fix = "Pad that axis, or load the model for the CPU and GPU",
        .grade = Grade::kC,
        .evidence = "apple/coremltools#2631, where 270 fails and 256 runs; other widths are inferred",
        .of_feature = [](const Inspected&, const Feature& feature, Side side) -> std::string {
          const Shape shape = feature.shape.value_or(Shape());
          if (side != Side::kState || shape.rank() == 0 || shape[-1] % kStateAlignment == 0) return {};
          return str("has a last axis of ", shape[-1], ", and the Neural Engine may need a multiple of ",
                     kStateAlignment);
        },
        .example = [](bool breaks) { return taking(kIos18, {fixed("x")}, kFp16, breaks ? 270 : 256); },
    },
    {
        .rule = Rule::kUnboundedRange,
        .name = "unbounded_range",
        .condition = "A range has no upper bound. The validator accepts that; what a device does is unknown",
        .fix = "Give it a bound",
        .grade = Grade::kC,
        .evidence = "The coremltools guide and converter",
        .of_feature = [](const Inspected&, const Feature& feature, Side side) -> std::string {
          const auto open = std::ranges::find(feature.size_ranges, kUnknownSize, &SizeRange::highest);
          if (side != Side::kInput || open == feature.size_ranges.end()) return {};
          return str("has no upper bound on axis ", open - feature.size_ranges.begin());
        },
        .example = [](bool breaks) { return taking(kIos17, {ranged("x", breaks ? kUnknownSize : 4096)}); },
    },
};

}  // namespace

std::span<const DeviceRule> interface_rules() { return kInterfaceRules; }

}  // namespace milrun::golden
