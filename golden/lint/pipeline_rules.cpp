// The device rules about what a file declares: pipelines, nonMaximumSuppression, and the header of any model.
#include <map>
#include <set>

#include "golden/lint/device_rules.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

using Suppression = Declaration::Suppression;

constexpr int kFirstVersionWithFp32Boxes = 5;

std::string first_mismatch(const Program& program, const Declaration& declared) {
  if (program.stages.empty()) return {};
  if (declared.interface.outputs.empty()) return "the pipeline describes no output";
  std::map<std::string, const Feature*> given;
  const auto mismatch = [&](const std::vector<Feature>& wanted, const std::string& whose) -> std::string {
    for (const Feature& feature : wanted) {
      const Feature* source = given[feature.name];
      if (source != nullptr && have_same_type(*source, feature)) continue;
      return str(whose, " '", feature.name, "' is ", type_text(feature), ", but is given ",
                 source != nullptr ? type_text(*source) : "nothing");
    }
    return {};
  };
  for (const Feature& input : declared.interface.inputs) given[input.name] = &input;
  for (size_t i = 0; i < program.stages.size(); ++i) {
    const Interface& stage = program.stages[i].declaration.value().interface;
    if (std::string what = mismatch(stage.inputs, str("stage ", i, "'s input")); !what.empty()) return what;
    for (const Feature& output : stage.outputs) given[output.name] = &output;
  }
  return mismatch(declared.interface.outputs, "the pipeline's output");
}

std::string stray_feature(const Program& program, const Suppression& nms) {
  for (const Feature& input : program.declaration->interface.inputs) {
    if (input.name == nms.scores.name || input.name == nms.boxes.name) continue;
    if (std::ranges::count(nms.threshold_inputs, input.name) == 0) return str("input '", input.name, "' has no role");
    if (input.kind != Feature::Kind::kScalar || input.dtype != kFp64)
      return str("the threshold '", input.name, "' is ", type_text(input));
  }
  for (const Feature& output : program.declaration->interface.outputs) {
    if (output.name != nms.kept_scores.name && output.name != nms.kept_boxes.name)
      return str("output '", output.name, "' has no role");
  }
  return {};
}

// The validator means to ask more of the coordinates, but reads the confidences in their place.
std::string unfit_output_shapes(const Program&, const Suppression& nms) {
  const Feature& scores = nms.kept_scores;
  const Feature& boxes = nms.kept_boxes;
  if (declared_rank(scores) == 0) return {};
  if (scores.shape && scores.is_flexible()) return str("output '", scores.name, "' is flexible, and has a shape too");
  const bool agree = scores.shape ? boxes.shape && (*boxes.shape)[0] == (*scores.shape)[0]
                                  : !scores.size_ranges.empty() && !boxes.size_ranges.empty();
  if (declared_rank(scores) == 2 && agree) return {};
  return str("output '", scores.name, "' is ", type_text(scores), ", and '", boxes.name, "' is ", type_text(boxes));
}

// --- Examples are a pipeline of one suppression, which `kBreak` edits.

Suppression& suppression_of(Program& pipeline) { return *pipeline.stages[0].declaration->suppression; }

template <auto kBreak>
Program detector(bool breaks) {
  const Suppression nms{{.name = "scores", .shape = Shape{9, 3}},
                        {.name = "boxes", .shape = Shape{9, 4}},
                        {.name = "confidence", .shape = Shape{2, 3}},
                        {.name = "coordinates", .shape = Shape{2, 4}}};
  Program pipeline = example_program(kIos15, "(tensor<fp32, [1]> x) { tensor<fp32, [1]> y = relu(x = x); } -> (y)");
  pipeline.specification_version = kFirstVersionWithFp32Boxes;
  pipeline.declaration = Declaration{{{nms.scores, nms.boxes}, {nms.kept_scores, nms.kept_boxes}}};
  pipeline.stages.push_back(Program(pipeline));
  pipeline.stages[0].declaration->suppression = nms;
  if (breaks) kBreak(pipeline);
  return pipeline;
}

constexpr DeviceRule kPipelineRules[] = {
    {
        .rule = Rule::kNoVersion,
        .name = "no_version",
        .condition = "A model or a stage states no specification version",
        .fix = "Set its `specificationVersion`",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_file = [](const Program& program, const Declaration&) -> std::string {
          return program.specification_version == 0 ? "it states no specification version" : "";
        },
        .example = detector<[](Program& pipeline) { pipeline.specification_version = 0; }>,
    },
    {
        .rule = Rule::kUpdatable,
        .name = "updatable",
        .condition = "An ML Program, a `nonMaximumSuppression` or a pipeline of them is marked as updatable",
        .fix = "Clear its `isUpdatable`",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_file = [](const Program&, const Declaration& declared) -> std::string {
          return declared.is_updatable ? "it is marked as updatable" : "";
        },
        .example = detector<[](Program& pipeline) { pipeline.declaration->is_updatable = true; }>,
    },
    {
        .rule = Rule::kOptionalInput,
        .name = "optional_input",
        .condition = "An input of a `nonMaximumSuppression` is optional, or one of a pipeline has a default value",
        .fix = "Clear the suppression's `isOptional`, or the pipeline's default value",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_file = [](const Program& program, const Declaration& declared) -> std::string {
          if (declared.suppression && !declared.optional_inputs.empty())
            return str("input '", declared.optional_inputs[0], "' is optional");
          if (program.stages.empty() || declared.inputs_with_fill.empty()) return {};
          return str("the pipeline's input '", declared.inputs_with_fill[0], "' has a default value");
        },
        .example = detector<[](Program& pipeline) { pipeline.declaration->inputs_with_fill = {"boxes"}; }>,
    },
    {
        .rule = Rule::kStageMismatch,
        .name = "stage_mismatch",
        .condition = "A stage's input or a pipeline's output has no source, or differs from it in kind, dtype, rank, "
                     "fixed shape or colour space",
        .fix = "Describe it alike on both sides",
        .grade = Grade::kA,
        .evidence = "The validator; apple/coremltools#1018, #177, #601",
        .of_file = first_mismatch,
        .example = detector<[](Program& pipeline) { pipeline.declaration->interface.inputs[0].dtype = kFp64; }>,
    },
    {
        .rule = Rule::kStageNames,
        .name = "stage_names",
        .condition = "A pipeline has names, but not one for each stage, or the same one twice",
        .fix = "Give each stage a name of its own, or name none",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_file = [](const Program& program, const Declaration& declared) -> std::string {
          const Names& names = declared.stage_names;
          const size_t distinct = std::set(names.begin(), names.end()).size();
          if (names.empty() || (names.size() == distinct && distinct == program.stages.size())) return {};
          return str("the stages number ", program.stages.size(), ", and their names are ", join(names));
        },
        .example = detector<[](Program& pipeline) { pipeline.declaration->stage_names = {"network", "nms"}; }>,
    },
    {
        .rule = Rule::kSuppressionFeatures,
        .name = "suppression_features",
        .condition = "A `nonMaximumSuppression` describes an input or output that it gives no role, or a threshold "
                     "that is no double",
        .fix = "Describe only its four arrays, and its thresholds as doubles",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_suppression = stray_feature,
        .example = detector<[](Program& pipeline) { suppression_of(pipeline).boxes.name = "other"; }>,
    },
    {
        .rule = Rule::kSuppressionDType,
        .name = "suppression_dtype",
        .condition = "The four arrays of a `nonMaximumSuppression` are not all double or, from iOS14, all fp32",
        .fix = "Convert the network with fp32 outputs, and describe all four as fp32 at version 5 or later",
        .grade = Grade::kA,
        .evidence = "The validator; hollance/YOLO-CoreML-MPSNNGraph#47; ultralytics/ultralytics#19953",
        .of_suppression = [](const Program& program, const Suppression& nms) -> std::string {
          const std::vector dtypes{nms.scores.dtype, nms.boxes.dtype, nms.kept_scores.dtype, nms.kept_boxes.dtype};
          const bool takes_fp32 = program.specification_version >= kFirstVersionWithFp32Boxes;
          if (std::ranges::count(dtypes, kFp64) == 4 || (takes_fp32 && std::ranges::count(dtypes, kFp32) == 4))
            return {};
          return str("the suppression takes ", dtypes[0], " and ", dtypes[1], ", and gives ", dtypes[2], " and ",
                     dtypes[3], ", at specification version ", program.specification_version);
        },
        .example = detector<[](Program& pipeline) { pipeline.stages[0].specification_version = 4; }>,
    },
    {
        .rule = Rule::kSuppressionThreshold,
        .name = "suppression_threshold",
        .condition = "A suppression's `iouThreshold` is outside 0 to 1, or its `confidenceThreshold` is negative",
        .fix = "Set a threshold within those bounds",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_suppression = [](const Program&, const Suppression& nms) -> std::string {
          const bool is_share = nms.iou_threshold >= 0 && nms.iou_threshold <= 1;
          if (!is_share) return str("iouThreshold is ", nms.iou_threshold);
          return nms.score_threshold >= 0 ? "" : str("confidenceThreshold is ", nms.score_threshold);
        },
        .example = detector<[](Program& pipeline) { suppression_of(pipeline).iou_threshold = 45; }>,
    },
    {
        .rule = Rule::kSuppressionShapes,
        .name = "suppression_shapes",
        .condition = "A suppression's confidence output has a shape, but not of rank 2 with as many rows as the "
                     "coordinates; or is "
                     "flexible, but not by two ranges alone with ranges for the coordinates",
        .fix = "Give both outputs two ranges and no `shape`, or both a `shape` with as many rows",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_suppression = unfit_output_shapes,
        .example = detector<[](Program& pipeline) { suppression_of(pipeline).kept_boxes.shape = {3, 4}; }>,
    },
    {
        .rule = Rule::kSuppressionLabels,
        .name = "suppression_labels",
        .condition = "A suppression has labels, and its confidence output does not allow as many classes",
        .fix = "Give one label for each class",
        .grade = Grade::kB,
        .evidence = "The validator",
        .of_suppression = [](const Program&, const Suppression& nms) -> std::string {
          const Feature& scores = nms.kept_scores;
          if (nms.label_count == 0 || declared_rank(scores) != 2 || !scores.enumerated_shapes.empty()) return {};
          const Shape rows = scores.is_flexible() ? scores.lowest_shape() : *scores.shape;
          if (allows_shape(scores, {}, rows.with(1, nms.label_count))) return {};
          return str("the labels number ", nms.label_count, ", but output '", scores.name, "' is ",
                     allowed_shapes(scores, {}));
        },
        .example = detector<[](Program& pipeline) { suppression_of(pipeline).label_count = 2; }>,
    },
};

}  // namespace

std::span<const DeviceRule> pipeline_rules() { return kPipelineRules; }

}  // namespace milrun::golden
