#include "golden/lint/device_rules.h"
#include "golden/report/check_report.h"
#include "golden/report/rule_text.h"
#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

Saying device_saying(const Words& f) {
  const DeviceRule& rule = *device_rule(f.finding.rule);
  const auto place = [&](std::string_view fact) {
    return f.finding.has(fact) && !f[fact].empty() ? str("in ", fact, " ", f[fact], ", ") : "";
  };
  return {rule.refuses() ? "Core ML refuses the model" : "Core ML may refuse the model",
          str(place("stage"), place("function"), place("module"), f["what"]), without_backticks(rule.fix)};
}

}  // namespace

std::span<const RuleText> device_texts() {
  static const std::vector<RuleText> kTexts = [] {
    std::vector<RuleText> texts;
    for (const DeviceRule& rule : device_rules()) {
      const std::string_view matters =
          rule.refuses() ? "The model does not load or run on a device" : "The model may not load or run on a device";
      texts.push_back({rule.rule, rule.name, rule.condition, matters, "", rule.fix, device_saying});
    }
    return texts;
  }();
  return kTexts;
}

std::string_view severity_of(const Finding& finding) { return is_refused(finding) ? "refused" : "warning"; }

std::string_view reason_for(ane::Eligibility eligibility) {
  switch (eligibility) {
    using enum ane::Eligibility;
    case kEligible:
      return {};
    case kNoKernel:
      return "the Neural Engine does not have this op";
    case kWideFloats:
      return "it works at fp32, and the Neural Engine at fp16";
    case kWideIntegers:
      return "it takes or gives int32";
    case kGatherIndices:
      return "its indices are signed, and not constant";
    case kAxisLength:
      return "an axis is longer than 65536, or empty";
    case kLargeKernel:
      return "its kernel is at least 16 wide or 32 tall";
    case kWidePool:
      return "its window is wider than 8, and not as wide as its input";
    case kLongInnerAxis:
      return "both operands are computed, and the inner axis is longer than 32768";
    case kBlockScales:
      return "its weight's quantization scales vary along the input channels";
    case kUntestedOp:
      return "no measurement covers this op";
    case kUntestedDType:
      return "no measurement covers these dtypes";
    case kUntestedSize:
      return "no measurement covers this size of window, stride or rank";
    case kUntestedScales:
      return "its weight is quantized in blocks, which keeps a conv off; no measurement covers this op";
    case kUnknownShape:
      return "a shape is not known before a run";
    case kComputedSize:
      return "an argument is computed from flexible sizes, and the measurements are of fixed ones";
    case kWeight:
      return "it is a stored weight: see the op that reads it";
  }
  return {};
}

}  // namespace milrun::golden
