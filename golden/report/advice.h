#pragma once

#include "golden/report/report.h"
#include "golden/report/rules.h"

// What a report answers, for the text and the page alike.
namespace milrun::golden {

bool has_hint(const Report& report, Rule rule);
// That of the summary or, where only `strict` fails the model, of the first warning.
Rule rule_at_fault(const Report& report);

// Can I ship this? `what` is one line, in the measure that the user chose.
Saying verdict_saying(const Report& report);
// Why it fails, or what qualifies its pass.
Names reasons_for(const Report& report);
// What do I change? Each has a `fix`, and perhaps `code`. The likeliest comes first.
std::vector<Saying> fixes_for(const Report& report);
// Of a pass.
Names not_covered(const Report& report);
std::string describe_device(const DeviceNeeds& device);
// `'y'[0, 2] is 0.798, and should be 0.441; ...`, for the first output that fails.
std::string describe_example(const Report& report);

}  // namespace milrun::golden
