#pragma once

#include "golden/locate/traces.h"

namespace milrun::golden {

// For `overflow` and `precision`: where the error enters, and the ops to keep at fp32 so that all of `judgement` holds.
void remedy_rounding(const Traces& traces, const Judgement& judgement, Diagnosis& diagnosis);

// For `compression`: the op whose weight adds most to the error.
void remedy_compression(const Traces& traces, Diagnosis& diagnosis);

}  // namespace milrun::golden
