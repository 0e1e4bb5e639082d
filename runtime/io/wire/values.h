#pragma once

#include "runtime/io/coreml.pb.h"
#include "runtime/io/weights.h"
#include "runtime/ir/type.h"

namespace milrun {

// Types and constants, from and to their protobuf messages.
Type decode_type(const wire::Type& type);
void encode_type(const Type& type, wire::Type& message);

// A list of scalars becomes one vector.
Tensor decode_constant(const wire::Value& value, WeightFiles& weights);
void encode_immediate(const Tensor& tensor, wire::Value& message);
// The reverse of what `decode_constant` does to a list.
void encode_as_list(const Tensor& vector, wire::Value& message);

}  // namespace milrun
