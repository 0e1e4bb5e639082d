#pragma once

#include "golden/report/json_parts.h"
#include "golden/report/report.h"

// The report of one shard of `parity --data`, with what `decide` needs of it.
namespace milrun::golden {

// The field `data.shard`.
Json shard_json(const Report& report);
// With its `results`, `criteria` and `shard`, and the diagnosis of its own decisive sample. Ops and outputs are left
// out.
Report shard_in(const Json& json);

}  // namespace milrun::golden
