#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "base/random.h"
#include "runtime/device/products.h"
#include "runtime/exec/observer.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"
#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

constexpr double kSumStep = 0x1p-16;

Tensor run_on(const OneOp& one, KernelSet kernels, Precision precision = Precision::kAne,
              Observer* observer = nullptr) {
  Builder b;
  std::vector<Argument> arguments;
  for (const auto& [name, value] : one.arguments) arguments.push_back({name, b.constant(value)});
  const ValueId y = b.op(one.type, arguments);
  const auto program = std::make_shared<const Program>(std::move(b).finish({y}));
  Session session(std::make_shared<const Plan>(program, PlanOptions{.precision = precision, .kernels = kernels}),
                  {.threads = 2});
  return session.run({}, observer)[0].tensor().as(kFp32);
}

// The reference's result, having checked that each vectorized kernel gives the same bits.
std::vector<double> estimated(const OneOp& one) {
  const auto bits_of = [](const Tensor& tensor) {
    std::vector<uint32_t> bits;
    for (const float value : tensor.values<float>()) bits.push_back(std::bit_cast<uint32_t>(value));
    return bits;
  };
  const Tensor expected = run_on(one, KernelSet::kReference);
  on_every_target([&] { EXPECT_EQ(bits_of(run_on(one, KernelSet::kTuned)), bits_of(expected)) << one; });
  return expected.to_vector();
}

double dot_product(const std::vector<double>& x, const std::vector<double>& weight, double bias = 0) {
  return estimated(
      op("linear",
         {{"x", f16(x)}, {"weight", Tensor::of(kFp16, {1, std::ssize(weight)}, weight)}, {"bias", f16({bias})}}))[0];
}

TEST(NeuralEngineSum, EndsAt32768EvenOnItsWay) {
  EXPECT_EQ(dot_product({20000, 12000}, {1, 1}), 32000);
  EXPECT_EQ(dot_product({16384, 16376}, {1, 1}), 32768) << "only the last rounding reaches it";
  EXPECT_EQ(dot_product({128, 128}, {128, 128}), kInf);
  EXPECT_EQ(dot_product({20000, 20000, 30000}, {-1, -1, 1}), -kInf);
  EXPECT_EQ(dot_product({20000, 30000, 20000}, {-1, 1, -1}), -10000);
  EXPECT_EQ(dot_product({30000}, {-1}, 40000), kInf) << "the bias comes first";
}

TEST(NeuralEngineSum, RoundsEachProductToAStepAndTiesAwayFromZero) {
  EXPECT_EQ(dot_product({0x1.4p-8, 0x1.4p-8}, {0x1p-8, 0x1p-8}), 2 * kSumStep);
  EXPECT_EQ(dot_product({0x1.4p-7}, {-0x1p-8}), -3 * kSumStep);
  EXPECT_EQ(dot_product({0x1.ep-8}, {0x1.ep-9}), 0) << "its exponents add up to -17";
  EXPECT_EQ(dot_product({4096, 2}, {1, 1}), 4100);
  EXPECT_EQ(dot_product({kInf}, {0.125}), 8192);
  EXPECT_FALSE(std::signbit(dot_product({-1}, {0})));
}

TEST(NeuralEngineElementwise, HasTheFullRangeAndTiesAwayFromZero) {
  EXPECT_THAT(
      estimated(op("add", {{"x", f16({4096, -4096, 30016, kNan, 0x1p-24})}, {"y", f16({2, -2, 30016, 1, 0x1p-24})}})),
      ElementsAre(4100, -4100, 60032, kInf, 0x1p-23));
  EXPECT_THAT(estimated(op("sub", {{"x", f16({kInf, 4096})}, {"y", f16({kInf, -2})}})), ElementsAre(0, 4100));
  EXPECT_THAT(estimated(op("mul", {{"x", f16({kInf, 0x1p-24})}, {"y", f16({0.5})}})), ElementsAre(32768, 0x1p-24));
}

// Magnitudes between those powers of two. A few bits make many ties.
Tensor spread(const Shape& shape, Random& random, int lowest, int highest) {
  Tensor tensor(kFp16, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const int bits = random.integer(0, 1) == 0 ? 3 : 11;
    const auto fraction = static_cast<double>(random.integer(-(1 << bits), 1 << bits));
    tensor.set(i, std::ldexp(fraction, static_cast<int>(random.integer(lowest, highest)) - bits));
  }
  return tensor;
}

std::vector<OneOp> products_of(const std::function<Tensor(const Shape&)>& draw) {
  return {
      op("linear", {{"x", draw({2, 11, 37})}, {"weight", draw({19, 37})}, {"bias", draw({19})}}),
      op("matmul", {{"x", draw({2, 1, 9, 5})}, {"y", draw({3, 5, 33})}}),
      op("matmul", {{"x", draw({21, 10})}, {"y", draw({3, 21})}, {"transpose_x", true}, {"transpose_y", true}}),
      op("einsum", {{"values", draw({2, 5, 3, 7})}, {"values", draw({2, 7, 3, 4})}, {"equation", "nchw,nwhu->nchu"}}),
      op("conv", {{"x", draw({2, 6, 9, 8})},
                  {"weight", draw({18, 3, 3, 2})},
                  {"bias", draw({18})},
                  {"groups", 2},
                  {"strides", i32({2, 1})},
                  {"dilations", i32({1, 2})},
                  {"pad_type", "custom"},
                  {"pad", i32({1, 2, 0, 1})}}),
      op("conv", {{"x", draw({1, 4, 19})}, {"weight", draw({4, 1, 5})}, {"groups", 4}, {"pad_type", "same"}}),
      op("conv", {{"x", draw({1, 2, 3, 4, 5})}, {"weight", draw({3, 2, 2, 2, 3})}}),
      op("conv_transpose", {{"x", draw({2, 4, 3, 5})},
                            {"weight", draw({4, 5, 3, 2})},
                            {"bias", draw({10})},
                            {"groups", 2},
                            {"strides", i32({2, 3})},
                            {"pad_type", "custom"},
                            {"pad", i32({1, 0, 0, 1})}}),
  };
}

// The two kernels share the layout of a contraction, so a third must vouch for that.
TEST(NeuralEngineKernels, GiveTheOrdinaryResultWhereNothingRounds) {
  Random random(1);
  const auto draw = [&](const Shape& shape) {
    Tensor tensor(kFp16, shape);
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(random.integer(-4, 4)));
    return tensor;
  };
  for (const OneOp& one : products_of(draw))
    EXPECT_EQ(estimated(one), run_on(one, KernelSet::kReference, Precision::kDeclared).to_vector()) << one;
}

TEST(NeuralEngineKernels, AgreeBitForBitFromUnderflowToOverflow) {
  Random random(2);
  for (const std::pair<int, int>& powers : {std::pair(-16, -3), {-4, 2}, {4, 8}, {-24, 17}}) {
    const auto draw = [&](const Shape& shape) { return spread(shape, random, powers.first, powers.second); };
    const auto differs_from_ordinary = [](const OneOp& one) {
      return estimated(one) != run_on(one, KernelSet::kReference, Precision::kDeclared).to_vector();
    };
    EXPECT_GT(std::ranges::count_if(products_of(draw), differs_from_ordinary), 4);
    for (const char* type : {"add", "sub", "mul"})
      EXPECT_EQ(estimated(op(type, {{"x", draw({3, 1, 45})}, {"y", draw({7, 45})}})).size(), 3 * 7 * 45);
  }
}

TEST(NeuralEngineKernels, AgreeWhereRowsArePackedInSeveralBlocks) {
  Random random(3);
  const OneOp deep =
      op("matmul", {{"x", spread({21, 17000}, random, -8, 0)}, {"y", spread({17000, 2}, random, -8, 0)}});
  EXPECT_EQ(estimated(deep).size(), 42);
}

TEST(NeuralEngineKernels, AttentionIsCloseUntilItsScoresOverflow) {
  Random random(4);
  const auto draw = [&](const Shape& shape) { return spread(shape, random, -1, 0); };
  const OneOp attention = op("scaled_dot_product_attention", {{"query", draw({2, 3, 8})},
                                                              {"key", draw({2, 4, 8})},
                                                              {"value", draw({2, 4, 5})},
                                                              {"attn_mask", bools({1, 0, 1, 1}).reshaped({1, 4})}});
  const Tensor ordinary = run_on(attention, KernelSet::kReference, Precision::kDeclared);
  EXPECT_THAT(estimated(attention), ::testing::Pointwise(::testing::DoubleNear(2e-3), ordinary.to_vector()));

  const Tensor large = Tensor::of(kFp16, {1, 1, 2}, {150, 150});
  const OneOp overflowing = op(attention.type, {{"query", large}, {"key", large}, {"value", large}});
  EXPECT_FALSE(std::abs(run_on(overflowing, KernelSet::kTuned).at(0)) < 1000);
}

TEST(NeuralEngineKernels, OpsThatCannotRunThereKeepTheDeclaredArithmetic) {
  EXPECT_THAT(estimated(op("matmul", {{"x", f32({1, 2}, {20000, 20000})}, {"y", f32({2, 1}, {1, 1})}})),
              ElementsAre(40000));
  const auto sum_of_wide_kernel = [](int64_t width) {
    const Tensor all = Tensor::of(kFp16, {1, 1, 1, width}, std::vector<double>(width, 48));
    return estimated(op("conv", {{"x", all}, {"weight", all}}))[0];
  };
  EXPECT_EQ(sum_of_wide_kernel(15), kInf);
  EXPECT_EQ(sum_of_wide_kernel(16), 16 * 48 * 48);
}

TEST(NeuralEngineActivations, ComeNearTheirMeasuredErrorsAndStayWithinThem) {
  std::vector<double> grid(4097);
  for (int i = 0; i < std::ssize(grid); ++i) grid[i] = (i - 2048) / 128.0;
  for (const auto& [type, most] :
       {std::pair("sigmoid", 3.4e-3), {"tanh", 1.6e-3}, {"erf", 8.6e-4}, {"gelu", 6.2e-3}, {"silu", 1.5e-2}}) {
    const std::vector<double> results = estimated(op(type, {{"x", f16(grid)}}));
    const Tensor exact = run_on(op(type, {{"x", f32(grid)}}), KernelSet::kReference, Precision::kDeclared);
    double worst = 0;
    for (int i = 0; i < std::ssize(grid); ++i) worst = std::max(worst, std::abs(results[i] - exact.at(i)));
    EXPECT_LE(worst, most) << type;
    EXPECT_GT(worst, most / 2) << type;
  }
}

TEST(NeuralEngineActivations, FailWhereDevicesDo) {
  EXPECT_THAT(estimated(op("softplus", {{"x", f16({10.375, 10.5})}})), ElementsAre(10.375, 0));
  const auto of_32 = [](double value) {
    return estimated(op("reduce_log_sum_exp", {{"x", f16(std::vector<double>(32, value))}}))[0];
  };
  EXPECT_NEAR(of_32(7.5), 7.5 + std::log(32), 0.01);
  EXPECT_EQ(of_32(7.75), 0);
  EXPECT_THAT(estimated(op("log", {{"x", f16({0, 1})}, {"epsilon", Tensor::scalar(kFp16, 0x1p-24)}}))[0], -kInf);
}

// The bound that spares most ops the exact search must never hide a sum. Each op overflows just when this says so.
TEST(PartialSums, ReachTheLimitExactlyWhereTheEstimateOverflows) {
  struct Watch : Observer {
    void after(Call& call) override { peak = ane::largest_partial_sum(call, 32768); }
    double peak = -1;
  };
  Random random(5);
  std::array<int, 2> counts{};
  for (const int power : {5, 6, 7, 8}) {
    for (const OneOp& one : products_of([&](const Shape& shape) { return spread(shape, random, power, power); })) {
      const std::vector<double> results = run_on(one, KernelSet::kReference).to_vector();
      const bool overflows = std::ranges::any_of(results, [](double value) { return std::isinf(value); });
      ++counts[overflows ? 1 : 0];
      on_every_target([&] {
        Watch watch;
        run_on(one, KernelSet::kTuned, Precision::kDeclared, &watch);
        EXPECT_EQ(watch.peak >= 32768, overflows) << one << " at 2^" << power;
      });
    }
  }
  EXPECT_THAT(counts, ::testing::Each(::testing::Ge(8)));
}

}  // namespace
}  // namespace milrun::testing
