#include "golden/lint/device_rules.h"
#include "golden/report/check_report.h"
#include "golden/report/lines.h"
#include "golden/report/rule_text.h"
#include "runtime/io/mil_text.h"

namespace milrun::golden {
namespace {

std::string table_of(std::span<const RuleText> texts) {
  std::string table = "| Rule | What it finds, and why that matters | Example | Fix |\n|---|---|---|---|\n";
  for (const RuleText& text : texts) {
    const bool is_marked = may_be_ignored(text.rule) && texts.data() != warning_texts().data();
    table += str("| `", text.name, is_marked ? "` ✓ | " : "` | ", text.finds, ". ", text.matters, " | ", text.example,
                 " | ", text.fix, " |\n");
  }
  return table;
}

}  // namespace

std::string rule_page(Rule rule) {
  const RuleText& text = text_of(rule);
  const DeviceRule* device = device_rule(rule);
  Lines lines(str(text.name, ": ", without_backticks(text.finds)));
  lines.add("matters", without_backticks(text.matters));
  lines.add("example", without_backticks(text.example));
  if (device != nullptr) {
    const Program example = device->example(/*breaks=*/true);
    const std::vector<Finding> found = device_findings(example);
    lines.add("example", say(*std::ranges::find(found, rule, &Finding::rule)).why);
    // The others differ from a right model in their description, which the text of a program does not show.
    if (device->of_op != nullptr) lines.add("", print_program(example));
  }
  lines.add("fix", text.fix.empty() ? "None is needed" : without_backticks(text.fix));
  if (device != nullptr)
    lines.add("evidence", str("Grade ", static_cast<char>(device->grade), ". ", without_backticks(device->evidence)));
  if (may_be_ignored(rule)) lines.add("accept", str("--ignore ", text.name, ", or ignore=[\"", text.name, "\"]"));
  return lines.text();
}

std::string device_rule_table() {
  std::string table = "| Rule | Severity | Condition | Fix | Grade | Evidence |\n|---|---|---|---|---|---|\n";
  for (const DeviceRule& rule : device_rules()) {
    table += str("| `", rule.name, "` | ", severity_of({rule.rule}), " | ", rule.condition, " | ", rule.fix, " | ",
                 static_cast<char>(rule.grade), " | ", rule.evidence, " |\n");
  }
  return table;
}

std::string rule_table() {
  std::string page =
      "# Rules\n\nEverything that a report says has a `rule`, whose name is stable. `milrun rules` prints this page, "
      "and `milrun explain RULE` one rule.\n\nWhat is marked ✓ may be [ignored](verdicts.md#accepting-a-finding), and "
      "so may any warning and whatever Core ML refuses.\n";
  for (const RuleGroup& group : rule_groups()) {
    page += str("\n## ", group.title, "\n\n", group.introduction, "\n\n",
                group.texts == device_texts ? device_rule_table() : table_of(group.texts()));
  }
  return page;
}

}  // namespace milrun::golden
