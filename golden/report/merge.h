#pragma once

#include <string>
#include <variant>
#include <vector>

#include "golden/report/case_result.h"
#include "golden/report/report.h"

namespace milrun::golden {

// From the JSON reports of all shards of one `parity --data`, or of `test`. Each is given with its name, for messages.
// The requirements are checked anew, over all samples. Ops and outputs stay in the shards' own reports.
std::variant<Report, std::vector<CaseResult>> merge_reports(
    const std::vector<std::pair<std::string, std::string>>& reports);

}  // namespace milrun::golden
