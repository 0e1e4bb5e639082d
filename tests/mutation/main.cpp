// A long run of what mutation_test.cpp does briefly: see docs/architecture.md.
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "base/error.h"
#include "tests/mutation/campaign.h"

namespace {

constexpr int kHangSeconds = 30;
std::string last_words;

// Not the clock's time, so that a busy machine is no hang. 0 lifts the limit.
void limit_cpu_time(int seconds) {
  const itimerval once{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &once, nullptr);
}

void report_and_exit(int signal) {
  const std::string_view cause = signal == SIGPROF ? "hang" : "fault";
  for (const std::string_view text : {cause, std::string_view(last_words)}) {
    if (write(STDERR_FILENO, text.data(), text.size()) < 0) break;
  }
  _exit(1);
}

}  // namespace

// The sanitizers end with a signal, so that the seed is reported. Memory that escapes the limits is a fault too.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): their own names.
extern "C" const char* __asan_default_options() {
  return "abort_on_error=1:max_allocation_size_mb=256:detect_container_overflow=0";
}
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1:print_stacktrace=1"; }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main(int argc, char** argv) {
  using milrun::testing::kReaders;
  if (argc < 5 || std::ranges::count(kReaders, argv[1]) == 0) {
    std::cerr << "usage: milrun_mutate " << milrun::join(kReaders, "|") << " FIRST_SEED COUNT FOLDER...\n"
              << "With a COUNT of 1 it shows the program.\n";
    return 2;
  }
  const uint64_t first = std::stoull(argv[2]);
  const uint64_t count = std::stoull(argv[3]);
  const milrun::testing::Campaign campaign({argv + 4, argv + argc});
  for (const int signal : {SIGABRT, SIGPROF}) std::signal(signal, report_and_exit);
  std::array<uint64_t, 3> outcomes{};
  for (uint64_t seed = first; seed < first + count; ++seed) {
    last_words = milrun::str(" at seed ", seed, '\n');
    limit_cpu_time(kHangSeconds);
    ++outcomes.at(static_cast<size_t>(campaign.attempt(argv[1], seed, count == 1 ? &std::cout : nullptr)));
  }
  limit_cpu_time(0);
  std::cout << outcomes[0] << " refused at load, " << outcomes[1] << " refused at run, " << outcomes[2]
            << " accepted\n";
}
