#pragma once

#include <array>

#include "runtime/ir/interface.h"

namespace milrun {

// What a model file states, before milrun corrects a shape or joins a stage. Core ML's validator judges this.
struct Declaration {
  // Of a nonMaximumSuppression model.
  struct Suppression {
    Feature scores;
    Feature boxes;
    Feature kept_scores;
    Feature kept_boxes;
    std::array<std::string, 2> threshold_inputs;
    double iou_threshold = 0;
    double score_threshold = 0;
    int64_t label_count = 0;
  };

  Interface interface;  // Empty for a multifunction model.
  std::vector<std::string> optional_inputs;
  std::vector<std::string> inputs_with_fill;  // The optional ones that state a default value.
  std::vector<std::string> stage_names;
  bool is_updatable = false;
  std::optional<Suppression> suppression;
};

// The rank that a description gives an array: 0 if it gives no shape.
int declared_rank(const Feature& array);
// Whether Core ML lets one feed the other in a pipeline. Of flexible arrays, it compares only dtype and rank.
bool have_same_type(const Feature& a, const Feature& b);
// For messages: `fp16[16, 3]`, `fp32 with no shape`, `an image [1, 3, 8, 8] in BGR`.
std::string type_text(const Feature& feature);

}  // namespace milrun
