#pragma once

#include <string>
#include <vector>

#include "golden/finding.h"
#include "golden/fixes/mixed_precision.h"

namespace milrun::golden {

// Ops that an `op_selector` can tell in a few words. One pattern covers like layers together.
struct OpPattern {
  std::string type;
  std::string reader;  // The type of an op that reads its result. If empty, the pattern is one op, by its name.
  std::vector<const Operation*> ops;

  bool is_of_products() const { return static_cast<bool>(ops[0]->def->multiply_adds); }
};

// Between them they hold each op that works at fp16. A product stands alone, since each that is kept costs speed.
std::vector<OpPattern> fp16_patterns(const Experiment& experiment);

// What a selector must refuse for these to stay at fp32: `selector_types`, `selector_pairs` as "TYPE READER", and the
// facts of `selector_facts`.
Facts pattern_facts(const Function& function, const std::vector<OpPattern>& all, const std::vector<bool>& chosen);

}  // namespace milrun::golden
