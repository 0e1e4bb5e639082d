#include "bench/limits.h"

#include <benchmark/benchmark.h>

#include <cstring>
#include <vector>

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/limits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

// Independent chains that touch no memory. Returns how many multiply-adds it did.
int64_t spin_multiply_adds(float seed, float* sink) {
  constexpr int kChains = 12;
  constexpr int kRounds = 10000;
  const Tag<float> d;
  Vector<float> sums[kChains];
  MILRUN_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(d, seed + static_cast<float>(i));
  const Vector<float> factor = hn::Set(d, seed);
  for (int round = 0; round < kRounds; ++round) {
    MILRUN_UNROLL for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  MILRUN_UNROLL for (auto& sum : sums)* sink += hn::GetLane(sum);
  return kChains * kRounds * kLanes<float>;
}

void read_all(const float* x, int64_t count, float* sink) {
  const Tag<float> d;
  Vector<float> bits = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes<float>) bits = hn::Or(bits, hn::LoadU(d, x + i));
  *sink = hn::ReduceSum(d, bits);
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(spin_multiply_adds);
HWY_EXPORT(read_all);
HWY_EXPORT(target_name);

void time_multiply_adds(benchmark::State& state) {
  float sink = 0;
  int64_t count = 0;
  for ([[maybe_unused]] auto turn : state) count = HWY_DYNAMIC_DISPATCH(spin_multiply_adds)(0.5F, &sink);
  state.counters["multiply_adds"] = static_cast<double>(count);
}

// Too much for any cache, as the weights of a language model are.
void time_reading_memory(benchmark::State& state) {
  static const std::vector<float> memory(64 << 20, 1);
  float sink = 0;
  for ([[maybe_unused]] auto turn : state) HWY_DYNAMIC_DISPATCH(read_all)(memory.data(), std::ssize(memory), &sink);
  state.counters["bytes"] = static_cast<double>(memory.size() * sizeof(float));
}

const char* dispatched_target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace
}  // namespace milrun::tuned

namespace milrun::bench {
namespace {

// On as many elements as a large row has.
void time_writing(benchmark::State& state, bool copies) {
  const std::vector<float> source(1 << 20, 1);
  std::vector<float> target(source.size());
  const size_t size_bytes = source.size() * sizeof(float);
  for ([[maybe_unused]] auto turn : state) {
    copies ? std::memcpy(target.data(), source.data(), size_bytes) : std::memset(target.data(), 1, size_bytes);
    benchmark::DoNotOptimize(target.data());
    benchmark::ClobberMemory();
  }
  state.counters["bytes"] = static_cast<double>((copies ? 2 : 1) * size_bytes);
}

}  // namespace

void register_limits() {
  benchmark::RegisterBenchmark("limit/multiply_add", tuned::time_multiply_adds);
  benchmark::RegisterBenchmark("limit/copy", time_writing, true);
  benchmark::RegisterBenchmark("limit/fill", time_writing, false);
  benchmark::RegisterBenchmark("limit/read_memory", tuned::time_reading_memory);
}

const char* simd_target() { return tuned::dispatched_target_name(); }

}  // namespace milrun::bench
#endif
