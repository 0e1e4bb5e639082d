#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/command.h"
#include "golden/experiment/samples.h"
#include "golden/report/quoting.h"
#include "runtime/exec/observer.h"
#include "runtime/io/files.h"
#include "runtime/session/inputs.h"
#include "runtime/session/session.h"

namespace milrun::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct BenchFlags {
  ModelFlags model;
  RunOptions options;
  std::filesystem::path json;
  double seconds = 1;
};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Each op's time in the run that it spent least in. An op with blocks is counted through the ops inside.
class Profile : public Observer {
 public:
  explicit Profile(const Plan& plan)
      : plan_(plan), best_ms_(plan.function().operation_count, INFINITY), run_ms_(best_ms_.size()) {}

  // Watching an update would make it copy the whole state, which no other run does.
  bool watches(const Operation& op) const override {
    const bool moves_elements = op.def->nature == Nature::kExact || op.def->role == Role::kCast;
    if (!moves_elements || !plan_.state_replaced_by(op)) return true;
    return plan_.function()[op.results[0]].type.shape != plan_.function()[*plan_.state_replaced_by(op)].type.shape;
  }
  void before(const Operation& /*op*/, std::span<Datum> /*arguments*/) override { started_ = Clock::now(); }
  void after(Call& call) override {
    if (call.op().blocks.empty()) run_ms_[call.op().index] += milliseconds_since(started_);
  }
  void end_run() {
    for (size_t i = 0; i < best_ms_.size(); ++i) best_ms_[i] = std::min(best_ms_[i], std::exchange(run_ms_[i], 0));
  }
  double milliseconds(const Operation& op) const { return best_ms_[op.index]; }

 private:
  const Plan& plan_;
  std::vector<double> best_ms_;
  std::vector<double> run_ms_;
  Clock::time_point started_;
};

std::vector<double> sorted_run_times(Session& session, const Features& inputs, double seconds) {
  constexpr size_t kFewestRuns = 5;
  constexpr size_t kMostRuns = 100000;
  std::vector<double> times_ms;
  const Clock::time_point began = Clock::now();
  while (times_ms.size() < kFewestRuns || (times_ms.size() < kMostRuns && milliseconds_since(began) < 1000 * seconds)) {
    const Clock::time_point start = Clock::now();
    session.run(inputs);
    times_ms.push_back(milliseconds_since(start));
  }
  std::ranges::sort(times_ms);
  return times_ms;
}

nlohmann::ordered_json slowest_first(Session& session, const Features& inputs) {
  const Function& function = session.plan().function();
  Profile profile(session.plan());
  for (int run = 0; run < 3; ++run) {
    session.run(inputs, &profile);
    profile.end_run();
  }
  std::vector<const Operation*> ops;
  for_each_operation(function.body, [&](const Operation& op) {
    if (profile.milliseconds(op) > 0) ops.push_back(&op);
  });
  std::ranges::stable_sort(ops, std::greater(), [&](const Operation* op) { return profile.milliseconds(*op); });
  auto rows = nlohmann::ordered_json::array();
  for (const Operation* op : ops)
    rows.push_back({{"name", function.label(*op)}, {"type", op->type}, {"ms", profile.milliseconds(*op)}});
  return rows;
}

int bench(const BenchFlags& flags) {
  flags.model.protect_from({flags.json});
  const Clock::time_point start = Clock::now();
  PlanOptions options = flags.options.plan;
  options.weights = PlanOptions::Weights::kCompressed;
  const auto plan = std::make_shared<const Plan>(flags.model.load(), options);
  Session session(plan, flags.options.session);
  const double load_ms = milliseconds_since(start);

  const golden::Steps steps = flags.model.read_steps(plan->function());
  const Features inputs = accept_inputs(
      plan->function(), steps.empty() ? golden::draw_inputs(plan->function(), flags.options.session.seed) : steps[0]);
  const Clock::time_point first_start = Clock::now();
  session.run(inputs);
  const double first_ms = milliseconds_since(first_start);
  const std::vector<double> times_ms = sorted_run_times(session, inputs, flags.seconds);
  const double median_ms = times_ms[times_ms.size() / 2];
  const size_t packed_bytes = plan->shared_bytes();
  const nlohmann::ordered_json ops = slowest_first(session, inputs);

  std::ostringstream out;
  out << std::fixed << std::setprecision(3) << "load " << load_ms << " ms, first run " << first_ms
      << " ms\nwarm run: min " << times_ms.front() << " ms, median " << median_ms << " ms, over " << times_ms.size()
      << " runs\nslowest ops, each run alone:\n";
  for (size_t i = 0; i < std::min<size_t>(ops.size(), 15); ++i) {
    out << std::setw(12) << ops[i]["ms"].get<double>() << " ms  " << ops[i]["type"].get<std::string>() << " '"
        << ops[i]["name"].get<std::string>() << "'\n";
  }
  std::cout << golden::printable(out.str());
  note_estimate(flags.options);
  if (flags.json.empty()) return 0;
  const nlohmann::ordered_json json{
      {"format", 1},          {"min_ms", times_ms.front()}, {"median_ms", median_ms},       {"load_ms", load_ms},
      {"first_ms", first_ms}, {"runs", times_ms.size()},    {"packed_bytes", packed_bytes}, {"ops", ops}};
  write_file(flags.json, json.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  return 0;
}

}  // namespace

Action add_bench(CLI::App& command, golden::TorchModule& /*torch*/) {
  const auto flags = std::make_shared<BenchFlags>();
  flags->model.add_to(command);
  command.add_option("--seconds", flags->seconds, "How long to keep running it")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_option("--json", flags->json, "Write the times as JSON")->type_name("FILE");
  add_shared_flags(command, flags->options);
  return [flags] { return bench(*flags); };
}

}  // namespace milrun::cli
