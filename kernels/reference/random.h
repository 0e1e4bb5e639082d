#pragma once

#include "base/random.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

// Each row of x weighs its positions, by logits or by probabilities that need not add up to 1. The same row of y gets
// positions drawn with replacement. Throws for a row that is no distribution.
void draw_categories(Random& random, bool logits, In x, Out y);

}  // namespace milrun::ref
