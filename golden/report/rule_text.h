#pragma once

#include <span>

#include "golden/report/rules.h"
#include "golden/report/wording.h"

namespace milrun::golden {

// A finding's facts, as its words need them.
class Words {
 public:
  explicit Words(const Finding& given) : finding(given) {}

  const std::string& operator[](std::string_view fact) const { return finding.get<std::string>(fact); }
  // False if it is absent.
  bool is(std::string_view fact) const { return finding.has(fact) && finding.get<bool>(fact); }
  int64_t count(std::string_view fact) const { return finding.get<int64_t>(fact); }
  double number(std::string_view fact) const { return finding.get<double>(fact); }
  std::string measure(std::string_view fact) const { return rounded(number(fact)); }
  std::string share(std::string_view fact) const { return percent(number(fact)); }
  std::string quoted(std::string_view fact) const { return in_quotes(finding.get<Names>(fact)); }
  // `output 'y' at step 2`.
  std::string output() const {
    return str("output '", (*this)["output"], "'", count("step") > 0 ? str(" at step ", count("step")) : "");
  }
  std::string range() const { return str("from ", measure("lowest"), " to ", measure("highest")); }
  // With no run, the last op stands for the range.
  std::string origin(std::string_view goes, std::string_view comes) const {
    return finding.has("last_op") ? str(comes, " straight from a ", (*this)["last_op"]) : str(goes, " ", range());
  }
  // ` at model.py:12`, or nothing.
  std::string place() const {
    return (*this)["file"].empty() ? "" : str(" at ", file_and_line((*this)["file"], count("line")));
  }
  // `scale=0.5, bias=[0, 0, 0], color_layout=ct.colorlayout.RGB`, from `image_type_facts`.
  std::string image_type(const std::string& prefix, bool with_one_scale = false) const;
  // What is said of its first cause; empty if it has none.
  Saying cause() const { return finding.causes.empty() ? Saying() : say(finding.causes[0]); }

  const Finding& finding;
};

// All that is said of one rule: on its page, and in a report.
struct RuleText {
  Rule rule;
  std::string_view name;
  std::string_view finds;
  std::string_view matters;
  std::string_view example;
  std::string_view fix;  // Empty where there is nothing to change.
  Saying (*say)(const Words&);
};

std::span<const RuleText> summary_texts();
std::span<const RuleText> error_texts();
std::span<const RuleText> mistake_texts();
std::span<const RuleText> hint_texts();
std::span<const RuleText> rounding_hint_texts();
std::span<const RuleText> warning_texts();
std::span<const RuleText> device_texts();

struct RuleGroup {
  std::string_view title;
  std::string_view introduction;
  std::span<const RuleText> (*texts)();
};
std::span<const RuleGroup> rule_groups();
const RuleText& text_of(Rule rule);
bool may_be_ignored(Rule rule);

}  // namespace milrun::golden
