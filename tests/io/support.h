#pragma once

#include "runtime/io/files.h"
#include "runtime/io/mil_text.h"
#include "runtime/io/model.h"
#include "runtime/session/session.h"
#include "tests/io/scoped_limits.h"
#include "tests/support/files.h"
#include "tests/support/run_op.h"

namespace milrun::testing {

// One of the files that scripts/make_fixtures.py writes.
inline std::filesystem::path fixture(std::string_view name) { return source_path("tests/fixtures") / name; }
inline std::shared_ptr<const Program> load_fixture(std::string_view name) {
  return load_model(fixture(str(name, ".mlpackage")));
}

inline Session session_of(const std::shared_ptr<const Program>& program, std::string function = {}) {
  return Session(std::make_shared<const Plan>(program, PlanOptions{.function = std::move(function)}), {.threads = 1});
}

using Numbers = std::vector<double>;
inline Numbers first_output(const std::shared_ptr<const Program>& program, const Features& inputs) {
  return session_of(program).run(inputs).front().tensor().to_vector();
}

// A text with one function, from its inputs to its result `y`.
inline std::string program_text(std::string_view inputs, std::string_view statements,
                                std::string_view attributes = "") {
  return str("program(1.3) {\n  func main<ios18>(", inputs, ") ", attributes, " {\n", statements, "\n  } -> (y);\n}\n");
}

}  // namespace milrun::testing
