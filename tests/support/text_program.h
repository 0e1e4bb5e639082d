#pragma once

#include <string_view>
#include <vector>

#include "runtime/io/mil_text.h"
#include "runtime/session/session.h"
#include "tests/support/run_op.h"

namespace milrun::testing {

// One function in MIL's text form, from its list of inputs on: `(fp32 x) { fp32 y = abs(x = x); } -> (y)`.
inline std::shared_ptr<const Program> program_of(std::string_view function) {
  return parse_program(str("program(1.3) { func main<ios18>", function, "; }"));
}

inline Session session_of(std::string_view function, const PlanOptions& options = {}, uint64_t seed = 0) {
  return Session(std::make_shared<const Plan>(program_of(function), options), {.threads = 1, .seed = seed});
}

// For `Refuses`.
inline auto loading(std::string function) {
  return [function = std::move(function)] { program_of(function); };
}

inline std::vector<double> values_of(const Features& outputs, size_t position = 0) {
  return outputs.at(position).tensor().to_vector();
}

// Runs each test of a suite on both kernel sets: `INSTANTIATE_TEST_SUITE_P(Kernels, Suite, kBothKernelSets)`.
class OnKernelSet : public ::testing::TestWithParam<KernelSet> {
 protected:
  static Session start(std::string_view function, Precision precision = Precision::kDeclared) {
    return session_of(function, {.precision = precision, .kernels = GetParam()});
  }
};
inline const auto kBothKernelSets = ::testing::Values(KernelSet::kReference, KernelSet::kTuned);

}  // namespace milrun::testing
