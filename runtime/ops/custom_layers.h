#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/ir/tensor.h"

namespace milrun {

// Stands in for the app's code behind a `custom_layer`. It gets the op's arguments and attributes under their own
// names, floats as fp32 (fp64 in an fp64 run) and integers and bools as int32. It returns one tensor for each declared
// result, in any numeric dtype, and may throw `Error`. Sessions on several threads may call it at once.
using CustomLayer = std::function<std::vector<Tensor>(const Features& arguments)>;

// For every model in this process. It replaces an earlier layer of that class; an empty function removes it.
void register_custom_layer(std::string class_name, CustomLayer layer);

// Empty if none is registered.
CustomLayer find_custom_layer(std::string_view class_name);

}  // namespace milrun
