#pragma once

#include <string>

#include "golden/finding.h"

// The words for findings. Options are named as the caller spells them.
namespace milrun::golden {

// Stable from release to release.
std::string_view name_of(Rule rule);
// Both refuse an unknown name, and the second a rule that nobody can accept.
Rule rule_named(std::string_view name);
std::vector<Rule> rules_to_ignore(const Names& names);
// Whether it is the user's own, and not the converter's.
bool is_mistake(Rule rule);

// A finding in the parts that a report lays out. Any may be empty.
struct Saying {
  std::string what;
  std::string why;
  std::string fix;
  std::string code;  // Python, which `fix` leads up to.

  std::string whole() const;
};
Saying say(const Finding& finding);
inline std::string sentence(const Finding& finding) { return say(finding).whole(); }
// With the name of its op in front, if it has one.
std::string sentence_with_op(const Finding& finding);
// For a finding with `selector_facts`: the `compute_precision` argument of `ct.convert`, as Python.
std::string op_selector(const Finding& finding);

// What `milrun explain` prints.
std::string rule_page(Rule rule);
// docs/rules.md, and its last table.
std::string rule_table();
std::string device_rule_table();

}  // namespace milrun::golden
