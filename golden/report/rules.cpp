#include "golden/report/rules.h"

#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

struct RuleGroup {
  std::string_view title;
  std::string_view introduction;
  std::span<const RuleText> (*texts)();
};

constexpr RuleGroup kRuleGroups[] = {
    {"Summaries", "A report has one of these. It is the first of its `findings`.", summary_texts},
    {"Hints", "They explain a failure, and follow the summary in `findings`.", hint_texts},
    {"Warnings", "They are in `warnings`.", warning_texts},
};

template <class Key>
const RuleText& text_with(Key RuleText::* key, Key wanted) {
  for (const RuleGroup& group : kRuleGroups) {
    const std::span<const RuleText> texts = group.texts();
    if (const auto found = std::ranges::find(texts, wanted, key); found != texts.end()) return *found;
  }
  throw std::logic_error("there is no such rule");
}

}  // namespace

std::string Words::cause() const { return finding.causes.empty() ? "" : sentence(finding.causes[0]); }

std::string_view name_of(Rule rule) { return text_with(&RuleText::rule, rule).name; }

Rule rule_named(std::string_view name) { return text_with(&RuleText::name, name).rule; }

std::string sentence(const Finding& finding) {
  return text_with(&RuleText::rule, finding.rule).sentence(Words(finding));
}

std::string sentence_with_op(const Finding& finding) {
  return finding.op.empty() ? sentence(finding) : str("'", finding.op, "': ", sentence(finding));
}

std::string op_selector(const Finding& finding) {
  Names names = finding.get<Names>("selector_names");
  std::ranges::transform(names, names.begin(), quote_for_python);
  return str(
      R"(compute_precision=ct.transform.FP16ComputePrecision(op_selector=lambda op: op.name.replace(".", "_") not in {)",
      join(names), "}", finding.get<bool>("spares_transposes") ? R"( and op.op_type != "transpose")" : "", ")");
}

std::string rule_table() {
  std::string page =
      "# Rules\n\nEverything that a report says has a `rule`, whose name is stable. `milrun rules` prints this page.\n";
  for (const RuleGroup& group : kRuleGroups) {
    page += str("\n## ", group.title, "\n\n", group.introduction, "\n\n| Rule | Cause | Remedy |\n|---|---|---|\n");
    for (const RuleText& text : group.texts())
      page += str("| `", text.name, "` | ", text.cause, " | ", text.remedy, " |\n");
  }
  return page;
}

}  // namespace milrun::golden
