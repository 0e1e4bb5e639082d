#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "kernels/movement.h"
#include "kernels/tuned/coded_matrix.h"

// Gathers and scatters of fp32, fp64 and int32, with the reference's results. Neither validates: a gather clamps an
// index that is out of range, and a scatter drops its update. No size may be 0.
namespace milrun::tuned {

bool all_in_range(const Indexing& indexing, const int32_t* indices);

// x may be held in another dtype of whole bytes, such as an fp16 table; only what is picked is converted.
void gather(const Indexing& indexing, const void* x, DType x_dtype, const int32_t* indices, void* y, DType dtype);

// Picks whole rows of a matrix, and decodes only those.
void gather_rows(const Indexing& indexing, const CodedMatrix& x, const int32_t* indices, float* y);

// Gives `data`, which may be y itself, with the updates applied in order. int32 has no `kDiv`.
void scatter(const Indexing& indexing, ScatterMode mode, DType dtype, const void* data, const int32_t* indices,
             const void* updates, void* y);

}  // namespace milrun::tuned
