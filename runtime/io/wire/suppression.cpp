#include "runtime/io/wire/suppression.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "runtime/io/binding.h"
#include "runtime/ops/builder.h"

namespace milrun {
namespace {

const Feature& described_array(const std::vector<Feature>& features, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  require(found != features.end() && found->kind == Feature::Kind::kArray, "its ", role, " '", name,
          "' is not an array of its description");
  return *found;
}

// With unknown sizes where the description is flexible or silent.
Shape table_shape(const Feature& input) {
  int rank = input.shape ? input.shape->rank() : 2;
  if (!input.size_ranges.empty()) rank = static_cast<int>(input.size_ranges.size());
  const Shape shape = input.shape && !input.is_flexible() ? *input.shape : Shape::filled(rank, kUnknownSize);
  require(rank >= 2, "'", input.name, "' must have a row for each box, but its shape is ", shape);
  return shape;
}

// How many boxes come out. Either output may say so.
SizeRange rows_of(const Feature& scores, const Feature& boxes) {
  SizeRange rows{0, INT32_MAX};
  for (const Feature* output : {&scores, &boxes}) {
    SizeRange own;
    if (output->size_ranges.size() >= 2) {
      own = output->size_ranges.end()[-2];
    } else if (output->shape && output->shape->rank() >= 2) {
      own = {(*output->shape)[-2], (*output->shape)[-2]};
    }
    rows.lowest = std::max(rows.lowest, own.lowest);
    if (own.highest != kUnknownSize) rows.highest = std::min(rows.highest, own.highest);
  }
  require(rows.lowest <= rows.highest, "its outputs disagree about the number of boxes");
  return rows;
}

class SuppressionWriter {
 public:
  // As [N, columns].
  ValueId table(Feature input) {
    const Shape shape = table_shape(input);
    ValueId id = b_.input(input.name, kFp32, shape);
    for (int rank = shape.rank(); rank > 2; --rank) id = without_axis(id, 0);
    interface_.inputs.push_back(std::move(input));
    return id;
  }

  ValueId threshold(const std::string& input, double value) {
    if (input.empty()) return b_.constant(Tensor::scalar(kFp32, value));
    interface_.inputs.push_back(
        {.name = input, .kind = Feature::Kind::kScalar, .dtype = kFp64, .shape = Shape(), .default_value = value});
    return b_.input(input, kFp32, {});
  }

  // The op's first results hold the best boxes, and zeros after them. Returns those two, and how many rows to keep.
  std::array<ValueId, 3> suppress(ValueId scores, ValueId boxes, ValueId iou_threshold, ValueId score_threshold,
                                  bool is_per_class, SizeRange rows) {
    // The op is given every box, since a few good ones do not show their layout. It would keep the best one even below
    // the threshold, so it gets no more places than there are boxes that pass.
    const ValueId best = op("reduce_max", {{"x", scores}, {"axes", b_.integers({1})}});
    const ValueId passes = op("greater_equal", {{"x", best}, {"y", score_threshold}});
    const ValueId passing = op("reduce_sum", {{"x", op("cast", {{"x", passes}, {"dtype", b_.text("int32")}})}});
    const auto batch_of = [&](ValueId table) { return op("expand_dims", {{"x", table}, {"axes", b_.integers({0})}}); };
    const std::vector<ValueId> results =
        b_.multi_op("non_maximum_suppression",
                    {{"boxes", batch_of(boxes)},
                     {"scores", batch_of(scores)},
                     {"iou_threshold", iou_threshold},
                     {"score_threshold", score_threshold},
                     {"max_boxes", op("minimum", {{"x", passing}, {"y", b_.integer(static_cast<int>(rows.highest))}})},
                     {"per_class_suppression", b_.flag(is_per_class)}},
                    "nms");
    const auto padded = [&](ValueId batch) {
      return op("pad", {{"x", batch}, {"pad", b_.integers({0, static_cast<double>(rows.lowest), 0, 0})}});
    };
    return {padded(results[1]), padded(results[0]),
            op("maximum", {{"x", results[3]}, {"y", b_.integer(static_cast<int>(rows.lowest))}})};
  }

  void output(const Feature& feature, ValueId batch, ValueId rows, int64_t columns) {
    const ValueId size = op("concat", {{"values", rows}, {"values", b_.integers({-1})}, {"axis", b_.integer(0)}});
    ValueId id = op("slice_by_size", {{"x", without_axis(batch, 0)}, {"begin", b_.integers({0, 0})}, {"size", size}});
    Shape shape{kUnknownSize, columns};
    while (shape.rank() < table_shape(feature).rank()) {
      id = op("expand_dims", {{"x", id}, {"axes", b_.integers({0})}});
      shape = Shape{1}.joined(shape);
    }
    if (feature.dtype == kFp16) id = op("cast", {{"x", id}, {"dtype", b_.text("fp16")}});
    interface_.outputs.push_back(feature);
    outputs_.push_back(id);
    output_shapes_.push_back(shape);
  }

  Program finish() && {
    Program program = std::move(b_).finish(outputs_);
    Function& function = program.functions.front();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      function.values[outputs_[i]].name = interface_.outputs[i].name;
      function.values[outputs_[i]].type.shape = output_shapes_[i];
    }
    bind_and_check(function, std::move(interface_));
    return program;
  }

 private:
  ValueId op(const std::string& type, std::vector<Argument> arguments) {
    return b_.op(type, std::move(arguments), str("nms_", type, "_", b_.function().body.operations.size()));
  }
  ValueId without_axis(ValueId x, double axis) { return op("squeeze", {{"x", x}, {"axes", b_.integers({axis})}}); }

  Builder b_{kIos15};  // Whose op counts the boxes that it keeps.
  Interface interface_;
  std::vector<ValueId> outputs_;
  std::vector<Shape> output_shapes_;
};

}  // namespace

Declaration::Suppression decode_suppression(const wire::Suppression& settings, const Interface& described) {
  return {.scores = described_array(described.inputs, settings.scores_input(), "confidence input"),
          .boxes = described_array(described.inputs, settings.boxes_input(), "coordinates input"),
          .kept_scores = described_array(described.outputs, settings.scores_output(), "confidence output"),
          .kept_boxes = described_array(described.outputs, settings.boxes_output(), "coordinates output"),
          .threshold_inputs = {settings.iou_threshold_input(), settings.score_threshold_input()},
          .iou_threshold = settings.iou_threshold(),
          .score_threshold = settings.score_threshold(),
          .label_count = settings.text_labels().values_size() + settings.number_labels().values_size()};
}

Program suppression_program(const wire::Suppression& settings, const Interface& described) {
  const Declaration::Suppression declared = decode_suppression(settings, described);
  const Feature& scores = declared.scores;
  const Feature& boxes = declared.boxes;
  const Shape scores_shape = table_shape(scores);
  const Shape boxes_shape = table_shape(boxes);
  const auto differ = [](int64_t a, int64_t b) { return a != b && a != kUnknownSize && b != kUnknownSize; };
  require(!differ(scores_shape[-2], boxes_shape[-2]) && !differ(boxes_shape[-1], 4),
          "nonMaximumSuppression wants confidences [N, classes] and coordinates [N, 4], but '", scores.name, "' is ",
          scores_shape, " and '", boxes.name, "' is ", boxes_shape);

  SuppressionWriter writer;
  const ValueId scores_table = writer.table(scores);
  const ValueId boxes_table = writer.table(boxes);
  const ValueId iou = writer.threshold(settings.iou_threshold_input(), settings.iou_threshold());
  const ValueId least = writer.threshold(settings.score_threshold_input(), settings.score_threshold());
  const auto [best_scores, best_boxes, rows] =
      writer.suppress(scores_table, boxes_table, iou, least, settings.method().is_per_class(),
                      rows_of(declared.kept_scores, declared.kept_boxes));
  for (const Feature& output : described.outputs) {
    if (output.name == declared.kept_scores.name) writer.output(output, best_scores, rows, scores_shape[-1]);
    if (output.name == declared.kept_boxes.name) writer.output(output, best_boxes, rows, 4);
  }
  return std::move(writer).finish();
}

}  // namespace milrun
