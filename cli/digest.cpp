#include "cli/digest.h"

#include <cmath>

#include "base/random.h"
#include "runtime/io/files.h"
#include "runtime/io/mil_text.h"

namespace milrun::cli {

void Digest::add(std::string_view bytes) { value_ = derive_seed(value_, std::hash<std::string_view>()(bytes)); }

void Digest::add_file(const std::filesystem::path& file) try { add(map_file(file).view); } catch (const Error&) {
  add("unreadable");
}

void Digest::add_program(const Program& program) {
  add(print_program(program, {.most_elements = 16}));
  for (const Function& function : program.functions) {
    for (const Feature& input : function.interface.inputs)
      add(str(static_cast<int>(input.kind), static_cast<int>(input.color_space), input.default_value.value_or(NAN)));
    for (const Value& value : function.values) {
      const Tensor& constant = value.constant;
      if (constant.defined() && constant.dtype() != kString)
        add({static_cast<const char*>(constant.data()), constant.size_bytes()});
    }
  }
}

std::string Digest::text() const { return str(std::hex, value_); }

}  // namespace milrun::cli
