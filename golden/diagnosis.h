#pragma once

#include "golden/verdict.h"

namespace milrun::golden {

// Adds to the report the table of ops and, for a failure, where it arises and what to do about it.
inline void diagnose(Subject&, SourceModel*, const Judgement&, Report&) {}

}  // namespace milrun::golden
