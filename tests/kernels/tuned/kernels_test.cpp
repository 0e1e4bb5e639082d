#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "bench/rows.h"
#include "golden/selfcheck/fuzz/fuzz.h"
#include "golden/selfcheck/op_check.h"
#include "golden/sources/torch_module.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"
#include "tests/kernels/tuned/guarded_run.h"

namespace milrun::testing {
namespace {

using bench::RowCall;
using bench::Size;

Features run(const RowCall& call, const PlanOptions& options, int threads, Observer* observer = nullptr) {
  return Session(std::make_shared<const Plan>(call.program, options), {.threads = threads}).run(call.inputs, observer);
}

// Holds the call to the oracle. A tuned one must also stay inside its buffers, and not depend on the thread count.
void check(const RowCall& call, const PlanOptions& options) {
  golden::OpCheck oracle(*golden::libtorch().oracle());
  GuardedRun guarded;
  const bool is_tuned = options.kernels == KernelSet::kTuned;
  Observers observers{&oracle, is_tuned ? &guarded : nullptr};
  const Features alone = run(call, options, 1, &observers);
  EXPECT_EQ(oracle.compared(), 1);
  for (const golden::KernelFault& fault : oracle.faults()) {
    ADD_FAILURE() << name_of(options.precision) << ", " << name_of(options.kernels) << ": " << fault.extent << "; "
                  << fault.worst;
  }
  if (!is_tuned) return;
  EXPECT_EQ(guarded.kernels_run(), 1) << "the row has no tuned kernel";
  const auto same = [](const NamedDatum& a, const NamedDatum& b) { return identical(a.tensor(), b.tensor()); };
  EXPECT_TRUE(std::ranges::equal(alone, run(call, options, 3), same)) << "three threads give other bits than one";
}

// Puts NaN, both infinities, both zeros and a denormal at the start of the first input, and again at its end.
RowCall with_special_values(RowCall call) {
  if (call.inputs.empty() || !is_float(call.inputs[0].tensor().dtype())) return call;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor x = call.inputs[0].tensor().clone();
  int64_t i = 0;
  for (const double value : {std::nan(""), kInfinity, -kInfinity, 0.0, -0.0, 1e-40}) {
    x.set(i * x.count() / 12, value);
    x.set(x.count() - ++i, value);
  }
  call.inputs[0].datum = x;
  return call;
}

class BenchRow : public ::testing::TestWithParam<size_t> {
 protected:
  RowCall call(Size size) const { return bench::rows()[GetParam()].call(size); }
};

TEST_P(BenchRow, IsRightAtTheSizesThatAreTimed) {
  check(call(Size::kSmall), {.kernels = KernelSet::kReference});
  check(call(Size::kSmall), {});
  check(call(Size::kLarge), {});
}

TEST_P(BenchRow, IsRightAtARaggedSizeOnEveryTarget) {
  for (const RowCall& ragged : {call(Size::kRagged), with_special_values(call(Size::kRagged))}) {
    check(ragged, {.kernels = KernelSet::kReference});
    on_every_target([&] {
      check(ragged, {});
      check(ragged, {.precision = Precision::kFp64});
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Tuned, BenchRow, ::testing::Range(size_t{0}, bench::rows().size()),
                         [](const auto& row) { return bench::rows()[row.param].name; });

TEST(TunedKernels, AgreeWithTheOracleOnGeneratedCallsOnEveryTarget) {
  GuardedRun guarded;
  golden::FuzzOptions options{.seed = 7, .tamper = &guarded};
  for (const OpDef* def : golden::deterministic_ops()) {
    if (def->tuned) options.only.emplace_back(def->name);
  }
  options.calls = 10 * std::ssize(options.only);
  on_every_target([&] {
    golden::fuzz(*golden::libtorch().oracle(), options,
                 [](const golden::FuzzFailure& failure) { ADD_FAILURE() << golden::describe(failure); });
  });
  EXPECT_GT(guarded.kernels_run(), options.calls);
}

}  // namespace
}  // namespace milrun::testing
