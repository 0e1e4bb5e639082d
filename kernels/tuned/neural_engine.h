#pragma once

#include "kernels/neural_engine.h"

namespace milrun::tuned {

// Bit for bit what `ref::kNeuralEngine` gives.
extern const ane::Kernels kNeuralEngine;

// No less than the Euclidean length of any row of `left`, or column of `right`. The product of the two bounds every
// partial sum, at the cost of one pass over each operand.
double longest_row(const Contraction& sizes, const float* left);
double longest_column(const Contraction& sizes, const float* right);

// The largest magnitude that a sum takes on its way, from the bias on, if that is at least `floor`; otherwise 0. The
// operands may lie beyond fp16. No result is written.
double largest_partial_sum(const Contraction& sizes, const Contraction::Data& data, double floor);

}  // namespace milrun::tuned
