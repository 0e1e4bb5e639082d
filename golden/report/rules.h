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

std::string sentence(const Finding& finding);
// With the name of its op in front, if it has one.
std::string sentence_with_op(const Finding& finding);
// For a finding with `selector_facts`: the `compute_precision` argument of `ct.convert`, as Python.
std::string op_selector(const Finding& finding);

// docs/rules.md.
std::string rule_table();
// The table in docs/device.md.
std::string device_rule_table();

}  // namespace milrun::golden
