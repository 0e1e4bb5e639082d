#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "golden/selfcheck/fuzz/draw.h"

namespace milrun::golden {

// Gives an op arguments that MIL admits.
using Generator = std::function<void(Draw&)>;
using Generators = std::map<std::string_view, Generator>;

// Gives the argument x, and returns its shape.
inline Shape give_x(Draw& d, int lowest_rank, int highest_rank = 5, int64_t lowest_size = 0, int64_t work = 1) {
  const Shape shape = d.shape(lowest_rank, highest_rank, lowest_size, work);
  d.data("x", shape);
  return shape;
}

// Emits the op whose arguments were given, and a few others behind it.
void append_followers(Draw& d);

// Each is defined in the file of its name.
Generators math_generators();
Generators tensor_generators();
Generators image_generators();
Generators weight_generators();
Generators control_generators();

}  // namespace milrun::golden
