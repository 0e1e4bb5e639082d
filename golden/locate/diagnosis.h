#pragma once

#include "golden/verdict.h"

namespace milrun::golden {

// Adds to the report the table of ops and, for a failure, where it arises and what to do about it. `source` may be
// null.
void diagnose(Subject& subject, SourceModel* source, const Judgement& judgement, Report& report);

}  // namespace milrun::golden
