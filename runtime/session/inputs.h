#pragma once

#include "runtime/ir/program.h"

namespace milrun {

// When the floats for an fp16 input are rounded.
enum class Rounding : uint8_t {
  kAtOnce,        // A finite one that fp16 cannot hold is refused.
  kLeftToTheRun,  // They stay at fp32. A run at the declared precision rounds them, to an infinity if need be.
};

// The inputs as the program sees them: in the interface's order, in the declared dtypes, with optional ones filled in.
// Refuses a missing or unknown name, a shape that the model does not allow, and a value that its dtype cannot hold.
// An image may also be given as pixels (see pixels.h).
// Accepting the result again changes nothing.
Features accept_inputs(const Function& function, const Features& given, Rounding rounding = Rounding::kAtOnce);

// Refuses an unknown name, with a list of the known ones.
const Feature& input_feature(const Function& function, std::string_view name);

bool allows_shape(const Feature& feature, const Type& declared, const Shape& shape);
// A model has no way to say that an axis of one input goes with an axis of the next. Where all flexible inputs have the
// same ranges, they are taken to reach their ends together.
bool ends_fit_together(const Function& function);
bool allows_image_size(const Function& function, const Feature& feature, int64_t height, int64_t width);
// Refuses a size that an image input does not allow, and names both.
void require_image_size(const Function& function, const Feature& feature, int64_t height, int64_t width);

// The program's value for one of the interface's inputs or states.
const Value& input_value(const Function& function, std::string_view name);

// For messages: `[1, 3, 8..64]`, `[1, 3] or [2, 3]`.
std::string allowed_shapes(const Feature& feature, const Type& declared);

}  // namespace milrun
