#pragma once

#include "golden/locate/traces.h"

namespace milrun::golden {

// For `overflow` and `precision`: where the error enters.
void locate_rounding(const Traces& traces, Diagnosis& diagnosis);

// For a compressed model: what each weight and activation costs and, if it fails, the one to blame.
void locate_compression(const Traces& traces, Diagnosis& diagnosis);

}  // namespace milrun::golden
