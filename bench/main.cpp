// Times each row of rows.cpp on milrun's tuned kernel and in libtorch, on one thread, as `FAMILY/ROW/SIZE/SIDE`.
// kernels.py turns one run into a table.
#include <benchmark/benchmark.h>

#include <cmath>
#include <optional>

#include "bench/libtorch_work.h"
#include "bench/limits.h"
#include "bench/rows.h"
#include "runtime/exec/executor.h"
#include "runtime/ops/builder.h"
#include "runtime/session/plan.h"

namespace milrun::bench {
namespace {

// A program on inputs that are already in the dtypes of a run. Like an ATen call, a run includes the dispatch and
// finding memory for the result.
class MilrunWork {
 public:
  MilrunWork(const std::shared_ptr<const Program>& program, const Features& inputs)
      : plan_(program), executor_(plan_, 0) {
    for (const NamedDatum& input : inputs) {
      inputs_.emplace_back(input.tensor().as(plan_.working_dtype(input.tensor().dtype())));
    }
  }

  std::vector<Datum> run() {
    std::vector<Datum> inputs = inputs_;
    StateJournal no_states;
    return executor_.run(inputs, nullptr, no_states);
  }
  const std::vector<Datum>& inputs() const { return inputs_; }

 private:
  Plan plan_;
  Executor executor_;
  std::vector<Datum> inputs_;
};

// Both sides of a row. It refuses to time two things that do not compute the same.
struct Pair {
  Pair(const Row& row, Size size)
      : call(row.call(size)), milrun(call.program, call.inputs), libtorch(libtorch_work(row, call)) {
    const std::vector<Datum> results = milrun.run();
    const std::vector<Tensor> expected = libtorch.results();
    const auto agree = [](const Datum& mine, const Tensor& theirs) {
      const auto close = [](double a, double b) { return std::abs(a - b) <= 2e-3 * (1 + std::abs(b)); };
      return std::ranges::equal(std::get<Tensor>(mine).to_vector(), theirs.to_vector(), close);
    };
    require(std::ranges::equal(results, expected, agree), "milrun and libtorch disagree on ", row.name);
    for (const Datum& result : results) bytes += std::get<Tensor>(result).size_bytes();
    // A gather reads only what it picks.
    if (row.op == "gather") {
      bytes += byte_size(call.arguments[0].value.dtype(), expected[0].count());
    } else {
      for (const Datum& input : milrun.inputs()) bytes += std::get<Tensor>(input).size_bytes();
    }
  }

  RowCall call;
  MilrunWork milrun;
  LibtorchWork libtorch;
  size_t bytes = 0;  // Read and written.
};

void register_row(const Row& row, Size size) {
  const auto pair = std::make_shared<std::optional<Pair>>();  // Made on first use, so that a filter saves the time.
  for (const bool is_milrun : {true, false}) {
    const std::string name =
        str(row.family, "/", row.name, size == Size::kLarge ? "/large/" : "/small/", is_milrun ? "milrun" : "libtorch");
    benchmark::RegisterBenchmark(name, [=, &row](benchmark::State& state) {
      Pair& both = *pair ? **pair : pair->emplace(row, size);
      const auto run = [&] { is_milrun ? static_cast<void>(both.milrun.run()) : both.libtorch.run(); };
      run();
      for ([[maybe_unused]] auto turn : state) run();
      state.counters["bytes"] = static_cast<double>(both.bytes);
      state.counters["multiply_adds"] = static_cast<double>(both.call.multiply_adds);
    });
  }
}

void register_dispatch() {
  constexpr int kOps = 100;
  constexpr int64_t kElements = 8;
  benchmark::RegisterBenchmark("dispatch/100_additions/small/milrun", [](benchmark::State& state) {
    Builder builder;
    const ValueId x = builder.input("x", kFp32, {kElements});
    ValueId sum = x;
    for (int i = 0; i < kOps; ++i) sum = builder.op("add", {{"x", sum}, {"y", x}});
    MilrunWork work(std::make_shared<const Program>(std::move(builder).finish({sum})),
                    {{"x", Tensor::full(kFp32, {kElements}, 1)}});
    work.run();
    for ([[maybe_unused]] auto turn : state) work.run();
  });
  benchmark::RegisterBenchmark("dispatch/100_additions/small/libtorch", [](benchmark::State& state) {
    const std::function<void()> run = libtorch_additions(kOps, kElements);
    for ([[maybe_unused]] auto turn : state) run();
  });
}

}  // namespace
}  // namespace milrun::bench

int main(int argc, char** argv) {
  using namespace milrun::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("simd_target", simd_target());
  register_limits();
  register_dispatch();
  for (const Row& row : rows()) {
    register_row(row, Size::kSmall);
    register_row(row, Size::kLarge);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
