#include <iostream>

#include "cli/command.h"
#include "golden/selfcheck/fuzz/fuzz.h"

namespace milrun::cli {
namespace {

int fuzz(golden::FuzzOptions options, golden::TorchModule& torch) {
  constexpr int64_t kDefaultCalls = 20'000;
  if (options.calls == INT64_MAX && !options.seconds) options.calls = kDefaultCalls;
  torch.set_threads(1);  // The calls are too small to gain from more.
  int64_t failed = 0;
  const int64_t calls = golden::fuzz(require_oracle(torch.oracle()), options, [&](const golden::FuzzFailure& failure) {
    ++failed;
    std::cout << describe(failure) << '\n' << std::flush;
  });
  std::cout << calls - failed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

}  // namespace

Action add_fuzz(CLI::App& command, golden::TorchModule& torch) {
  const auto options = std::make_shared<golden::FuzzOptions>();
  CLI::Option* calls = command.add_option("--calls", options->calls, "How many calls to make; 20000 by default")
                           ->check(CLI::PositiveNumber);
  command.add_option("--seconds", options->seconds, "Keep going for this long instead")
      ->check(CLI::PositiveNumber)
      ->excludes(calls);
  command.add_option("--only", options->only, "Call only these ops")->delimiter(',')->type_name("OP,...");
  command.add_option("--seed", options->seed, "The same seed gives the same calls")->capture_default_str();
  return [options, &torch] { return fuzz(*options, torch); };
}

}  // namespace milrun::cli
