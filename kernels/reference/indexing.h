#pragma once

#include <optional>
#include <string>

#include "kernels/movement.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

// No extent may be 0, unless the result is empty.
void gather(const Indexing& indexing, In x, In indices, Out y);

// y is `data` with the updates applied in order. With `integers`, each step wraps to int32 and a quotient truncates,
// or is 0 for a divisor of 0. A maximum or minimum keeps NaN.
void scatter(const Indexing& indexing, ScatterMode mode, bool integers, In data, In indices, In updates, Out y);

// Describes the first index that is out of range.
std::optional<std::string> find_bad_index(const Indexing& indexing, In indices);

// The first position in the indexed tensor that gets two different updates.
std::optional<int64_t> find_conflict(const Indexing& indexing, In indices, In updates);

// y is [outer, size, inner] around `axis`. An index outside [0, size) leaves its whole vector off.
void one_hot(In indices, int axis, double on, double off, Out y);

// NaN is not zero. y has one row for each such element: its index.
int64_t count_non_zero(In x);
void non_zero(In x, Out y);

}  // namespace milrun::ref
