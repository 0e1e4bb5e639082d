#pragma once

#include "golden/locate/traces.h"

namespace milrun::golden {

// For a failure of `shape` or `logic`: names the first wrong op, and says what is wrong with it. `diagnosis.ops` must
// be listed.
void find_culprit(const Traces& traces, Diagnosis& diagnosis);

// Names a node as the culprit, with the source's op that it is a part of.
void blame(const Traces& traces, int node, Diagnosis& diagnosis);

}  // namespace milrun::golden
