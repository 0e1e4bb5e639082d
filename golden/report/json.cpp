#include "base/error.h"
#include "golden/lint/device_rules.h"
#include "golden/report/advice.h"
#include "golden/report/case_result.h"
#include "golden/report/check_report.h"
#include "golden/report/rules.h"
#include "golden/report/shards.h"

namespace milrun::golden {
namespace {

constexpr int kFormat = 1;

Json sizes(const Shape& shape) { return std::vector<int64_t>(shape.begin(), shape.end()); }

Json flag_or_null(std::optional<bool> flag) { return flag ? Json(*flag) : Json(); }

// Names come from the model, and need not be valid UTF-8.
std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

Json output_json(const OutputReport& output) {
  Json json{{"name", output.name},
            {"step", output.step},
            {"ok", output.ok},
            {"shape", sizes(output.shape)},
            {"expected_shape", sizes(output.expected_shape)},
            {"compared", output.compared},
            {"left_out", output.left_out},
            {"differing", output.differing},
            {"ties", output.ties}};
  const bool measured = output.compared > 0 && !output.histogram.empty();
  const auto if_measured = [&](Json value) { return measured ? std::move(value) : Json(); };
  json["worst"] = if_measured({{"index", sizes(output.worst_index)},
                               {"value", number(output.worst_value)},
                               {"expected", number(output.worst_expected)}});
  json["max_abs_error"] = if_measured(number(output.max_abs_error));
  json["max_rel_error"] = if_measured(number(output.max_rel_error));
  json["error"] = if_measured(number(output.error));
  json["noise_ratio"] = number(output.noise_ratio);
  json["source_error"] = number(output.source_error);
  json["smallest_fault"] = number(output.smallest_fault);
  return json;
}

Json op_json(const OpReport& op) {
  return {{"name", op.name},
          {"type", op.type},
          {"dtype", name_of(op.result.dtype)},
          {"shape", op.result.shape ? sizes(*op.result.shape) : Json()},
          {"arguments", op.arguments},
          {"peak", number(op.peak)},
          {"headroom", number(op.headroom())},
          {"error", number(op.error)},
          {"noise", number(op.noise)},
          {"source_error", number(op.source_error)},
          {"module", text_or_null(op.module)},
          {"neural_engine", flag_or_null(op.neural_engine)}};
}

Json cost_json(const Cost& cost) {
  return {{"op", cost.op},
          {"weight", text_or_null(cost.weight)},
          {"module", text_or_null(cost.module)},
          {"bytes", cost.bytes},
          {"error", number(cost.error)},
          {"kl", number(cost.kl)},
          {"clipped", number(cost.clipped)}};
}

Json size_json(const SizePoint& point) {
  return {{"name", point.name},           {"bytes", point.bytes},        {"metric", point.metric},
          {"value", number(point.value)}, {"uniform", point.is_uniform}, {"chosen", point.is_chosen}};
}

Json source_op_json(const SourceOp& op) {
  return {{"name", op.name},
          {"module", text_or_null(op.module)},
          {"file", text_or_null(op.file)},
          {"line", op.line > 0 ? Json(op.line) : Json()}};
}

Json graded_finding_json(const Finding& finding) {
  const DeviceRule* rule = device_rule(finding.rule);
  Json json = finding_json(finding);
  json["severity"] = severity_of(finding);
  json["module"] = text_or_null(finding.has("module") ? finding.get<std::string>("module") : "");
  json["grade"] = rule != nullptr ? Json(std::string(1, static_cast<char>(rule->grade))) : Json();
  json["evidence"] = rule != nullptr ? Json(rule->evidence) : Json();
  return json;
}

Json placement_json(const OpPlacement& op) {
  return {{"name", op.name},
          {"type", op.type},
          {"neural_engine", flag_or_null(op.can_run())},
          {"reason", text_or_null(reason_for(op.eligibility))},
          {"splits", op.splits},
          {"multiply_adds", number(op.multiply_adds)},
          {"module", text_or_null(op.module)},
          {"dtype", name_of(op.result.dtype)},
          {"shape", op.result.shape ? sizes(*op.result.shape) : Json()},
          {"arguments", op.arguments}};
}

Json kernels_json(const KernelReport& kernels) {
  return {{"compared", kernels.compared}, {"skipped", kernels.skipped}, {"differing", kernels.differing}};
}

Json constants_json(const ConstantTally& tally) {
  return {{"count", tally.count},
          {"elements", tally.elements},
          {"without_original", tally.without_original},
          {"elements_without_original", tally.elements_without_original}};
}

Json fix_json(const Saying& fix) { return {{"text", fix.fix}, {"code", text_or_null(fix.code)}}; }

Json device_json(const DeviceNeeds& device) {
  return {{"summary", describe_device(device)},
          {"systems", device.systems},
          {"specification_version", device.specification_version},
          {"neural_engine_share", number(device.engine_share)},
          {"partly_unknown", device.is_partly_unknown},
          {"splits", device.splits},
          {"splitting_types", device.splitting_types}};
}

Json case_json(const CaseResult& result) {
  return {{"name", result.name},
          {"passed", result.passed},
          {"problem", text_or_null(result.problem)},
          {"seconds", result.seconds},
          {"verdict", text_or_null(result.verdict)},
          {"kind", text_or_null(result.kind)},
          {"culprit", text_or_null(result.culprit)},
          {"module", text_or_null(result.module)},
          {"culprit_right", flag_or_null(result.culprit_right)},
          {"module_right", flag_or_null(result.module_right)},
          {"text", result.text},
          {"warnings", result.warnings}};
}

}  // namespace

Json finding_json(const Finding& finding) {
  const auto value_json = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, double>)
      return number(value);
    else if constexpr (std::is_same_v<T, std::vector<double>>)
      return list(value, [](double each) { return number(each); });
    else if constexpr (std::is_same_v<T, Shape>)
      return sizes(value);
    else
      return Json(value);
  };
  Json facts = Json::object();
  for (const Fact& fact : finding.facts) facts[fact.name] = std::visit(value_json, fact.value);
  return {{"op", text_or_null(finding.op)},
          {"message", sentence(finding)},
          {"rule", name_of(finding.rule)},
          {"facts", std::move(facts)}};
}

std::string to_json(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::vector<Finding> hints = diagnosis.hints;
  if (diagnosis.mistake) hints.insert(hints.begin(), *diagnosis.mistake);
  std::vector findings{report.summary};
  findings.insert(findings.end(), hints.begin(), hints.end());
  if (diagnosis.fp32_fix) findings.push_back(*diagnosis.fp32_fix);
  const Rule mistake = diagnosis.mistake.value_or(report.summary).rule;
  Json json{{"format", kFormat},
            {"verdict", name_of(report.verdict)},
            {"kind", text_or_null(name_of(report.kind))},
            {"culprit", text_or_null(diagnosis.culprit)},
            {"module", text_or_null(diagnosis.module)},
            {"summary", summary_text(report)},
            {"model", text_or_null(report.model)},
            {"source", text_or_null(report.source)},
            {"culprit_type", text_or_null(diagnosis.culprit_type)},
            {"source_op", diagnosis.source_op ? source_op_json(*diagnosis.source_op) : Json()},
            {"mil_ops", diagnosis.mil_ops},
            {"hints", list(hints, sentence)},
            {"mistake", is_mistake(mistake) ? Json(name_of(mistake)) : Json()},
            {"fixes", list(fixes_for(report), fix_json)},
            {"untried", not_covered(report)},
            {"device", report.device ? device_json(*report.device) : Json()},
            {"keep_fp32", diagnosis.fp32_fix ? diagnosis.fp32_fix->get<Names>("ops") : Names()},
            {"op_selector", diagnosis.fp32_fix ? Json(op_selector(*diagnosis.fp32_fix)) : Json()},
            {"warnings", list(report.warnings, finding_json)},
            {"findings", list(findings, finding_json)},
            {"trials", report.measures.thorough},
            {"rerun", text_or_null(report.rerun)},
            {"budget", report.criteria.budget},
            {"kernels", report.kernels ? kernels_json(*report.kernels) : Json()},
            {"constants", report.constants ? constants_json(*report.constants) : Json()},
            {"outputs", list(report.outputs, output_json)},
            {"costs", list(diagnosis.costs, cost_json)},
            {"sizes", list(report.sizes, size_json)}};
  json.update(measures_json(report.measures));
  if (report.shard && report.measures.data) json["data"]["shard"] = shard_json(report);
  json["ops"] = list(diagnosis.ops, op_json);
  return dump(json, 1) + '\n';
}

std::string to_json(const ModelCheck& check) {
  const auto tally = [&](std::optional<bool> can_run) {
    const PlacementTally found = tally_placements(check.ops, can_run);
    return Json{{"ops", found.ops}, {"multiply_adds", found.multiply_adds}, {"share", number(found.share)}};
  };
  const Json json{{"format", kFormat},
                  {"model", text_or_null(check.model)},
                  {"function", check.function},
                  {"refused", check.refusals() > 0},
                  {"summary", summary_text(check)},
                  {"findings", list(check.findings, graded_finding_json)},
                  {"needs",
                   {{"summary", needs_text(check)},
                    {"ios", text_or_null(check.needs.ios)},
                    {"macos", text_or_null(check.needs.macos)},
                    {"specification_version", check.needs.specification_version}}},
                  {"neural_engine",
                   {{"summary", engine_text(check)},
                    {"can", tally(true)},
                    {"cannot", tally(false)},
                    {"unknown", tally(std::nullopt)}}},
                  {"ops", list(check.ops, placement_json)}};
  return dump(json, 1) + '\n';
}

std::string to_json(std::span<const Cost> costs) { return dump(list(costs, cost_json), -1); }

std::string to_json(const Suite& suite) {
  const std::vector<CaseResult>& results = suite.cases;
  const auto passed = std::ranges::count_if(results, &CaseResult::passed);
  const Json json{{"format", kFormat},
                  {"passed", passed},
                  {"failed", std::ssize(results) - passed},
                  {"shard", suite.shard ? part_json(*suite.shard) : Json()},
                  {"cases", list(results, case_json)}};
  return dump(json, 1) + '\n';
}

std::string encode(const CaseResult& result) { return dump(case_json(result), -1); }

CaseResult decode_case_result(std::string_view encoded) {
  const Json json = Json::parse(encoded);
  const auto text = [&](const char* key) { return text_in(json.at(key)); };
  const auto flag = [&](const char* key) {
    return json.at(key).is_null() ? std::nullopt : std::optional(json[key].get<bool>());
  };
  return {.name = text("name"),
          .passed = json.at("passed"),
          .problem = text("problem"),
          .seconds = json.at("seconds"),
          .verdict = text("verdict"),
          .kind = text("kind"),
          .culprit = text("culprit"),
          .module = text("module"),
          .text = text("text"),
          .warnings = json.value("warnings", Names()),
          .culprit_right = flag("culprit_right"),
          .module_right = flag("module_right")};
}

}  // namespace milrun::golden
