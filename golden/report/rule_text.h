#pragma once

#include <span>

#include "golden/finding.h"
#include "golden/report/wording.h"

namespace milrun::golden {

// A finding's facts, as its sentence needs them.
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
  std::string place() const { return (*this)["file"].empty() ? "" : str(" at ", (*this)["file"], ":", count("line")); }
  // `scale=0.5, bias=[0, 0, 0], color_layout=ct.colorlayout.RGB`, from `image_type_facts`.
  std::string image_type(const std::string& prefix, bool with_one_scale = false) const;
  // The sentence of its first cause; empty if it has none.
  std::string cause() const;

  const Finding& finding;
};

// All that is said of one rule: in the docs, and in a report.
struct RuleText {
  Rule rule;
  std::string_view name;
  std::string_view cause;
  std::string_view remedy;
  std::string (*sentence)(const Words&);
};

std::span<const RuleText> summary_texts();
std::span<const RuleText> mistake_texts();
std::span<const RuleText> hint_texts();
std::span<const RuleText> warning_texts();
std::span<const RuleText> device_texts();

}  // namespace milrun::golden
