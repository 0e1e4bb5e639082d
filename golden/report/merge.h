#pragma once

#include <string>
#include <variant>
#include <vector>

#include "golden/report/case_result.h"
#include "golden/report/report.h"

namespace milrun::golden {

// From the JSON reports of all shards of one `parity --data`, or of `test`. Each is given with its name, for messages.
// The results of all samples are decided anew. Ops and outputs stay in the shards' own reports.
std::variant<Report, Suite> merge_reports(const std::vector<std::pair<std::string, std::string>>& reports);

}  // namespace milrun::golden
