#pragma once

#include "golden/report/lines.h"
#include "golden/report/report.h"

namespace milrun::golden {

// What the verdict rests on, for `--verbose`.
void add_evidence(Lines& lines, const Report& report);
// Empty if no result is fp16.
std::string describe_least_headroom(const std::vector<OpReport>& ops);

}  // namespace milrun::golden
