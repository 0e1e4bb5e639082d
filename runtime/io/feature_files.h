#pragma once

#include <filesystem>
#include <string>

#include "runtime/ir/program.h"

namespace milrun {

enum class OtherArrays : uint8_t { kKept, kPassedOver };  // Those that are no input, such as a label.

// An .npz of inputs for `function`. Entries that numpy named `arr_0`, `arr_1` and so on are matched by position.
Features read_inputs(const Function& function, const std::filesystem::path& path,
                     OtherArrays others = OtherArrays::kKept);

// One input from an .npy, PNG or JPEG file.
NamedDatum read_input(const Function& function, const std::string& name, const std::filesystem::path& path);

// Saves an image output as a PNG file, whole or not at all.
void write_image_output(const Function& function, const NamedDatum& output, const std::filesystem::path& path);

}  // namespace milrun
