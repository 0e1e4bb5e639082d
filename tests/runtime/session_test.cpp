#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

class Sessions : public OnKernelSet {};
INSTANTIATE_TEST_SUITE_P(Kernels, Sessions, kBothKernelSets);

TEST_P(Sessions, RoundAsThePrecisionSays) {
  const auto third = [](Precision precision) {
    return start("(fp16 x) { fp16 y = real_div(x = x, y = fp16(3)); } -> (y)", precision)
        .run({{"x", f16({1})}})[0]
        .tensor();
  };
  EXPECT_TRUE(identical(third(Precision::kDeclared), f16({1.0 / 3})));
  EXPECT_TRUE(identical(third(Precision::kFp32), f32({1.0 / 3})));
  EXPECT_TRUE(identical(third(Precision::kFp64), vector_of(kFp64, {1.0 / 3})));
}

TEST_P(Sessions, OverflowBetweenOpsOnlyAtTheDeclaredPrecision) {
  const auto there_and_back = [](Precision precision) {
    return values_of(
        start("(fp16 x) { fp16 big = mul(x = x, y = x); fp16 y = real_div(x = big, y = x); } -> (y)", precision)
            .run({{"x", f16({512})}}));
  };
  EXPECT_THAT(there_and_back(Precision::kDeclared), ElementsAre(kInf));
  EXPECT_THAT(there_and_back(Precision::kFp32), ElementsAre(512));
}

TEST_P(Sessions, KeepStoredValuesAndDoNotRoundWhatIsDequantizedFromThem) {
  const Features outputs = start(R"((tensor<fp16, [1]> x) {
    tensor<fp16, [1]> w = constexpr_blockwise_shift_scale(data = tensor<int8, [1]>([3]), scale = tensor<fp16, [1]>([0.1]));
    tensor<fp16, [1]> a = mul(x = x, y = fp16(0.1));
    tensor<fp16, [1]> b = mul(x = x, y = w);
  } -> (a, b))",
                                 Precision::kFp64)
                               .run({{"x", f16({1})}});
  const double tenth = round_to(0.1, kFp16);
  EXPECT_THAT(values_of(outputs, 0), ElementsAre(tenth));
  EXPECT_THAT(values_of(outputs, 1), ElementsAre(3 * tenth));
}

TEST_P(Sessions, WrapSmallIntegersAtEveryPrecision) {
  Session session = start(R"((int32 x) {
    uint16 narrow = cast(x = x, dtype = string("uint16"));
    int32 y = cast(x = narrow, dtype = string("int32"));
  } -> (y))",
                          Precision::kFp64);
  EXPECT_THAT(values_of(session.run({{"x", i32({-12})}})), ElementsAre(65524));
}

TEST_P(Sessions, FollowShapesThatChangeOrDependOnData) {
  Session session = start(R"((tensor<fp32, [?]> x) {
    tensor<int32, [?, 1]> where = non_zero(x = x);
    tensor<fp32, [?]> kept = gather_nd(x = x, indices = where);
    tensor<fp32, [?]> y = add(x = kept, y = fp32(1));
  } -> (y))");
  const auto run = [&](const Tensor& x) { return values_of(session.run({{"x", x}})); };
  EXPECT_THAT(run(f32({0, 5, 0})), ElementsAre(6));
  EXPECT_THAT(run(f32({1, 0, 2})), ElementsAre(2, 3));
  EXPECT_THAT(run(f32({0, 0, 0})), ElementsAre());
  EXPECT_THAT(run(f32({7, 7, 0, 8})), ElementsAre(8, 8, 9));
}

TEST_P(Sessions, FollowComputedSettingsWhoseShapeStaysTheSame) {
  Session session = start(R"((tensor<fp32, [4]> x, tensor<int32, [1]> from) {
    tensor<fp32, [2]> y = slice_by_size(x = x, begin = from, size = tensor<int32, [1]>([2]));
  } -> (y))");
  EXPECT_THAT(values_of(session.run({{"x", iota({4})}, {"from", i32({0})}})), ElementsAre(0, 1));
  EXPECT_THAT(values_of(session.run({{"x", iota({4})}, {"from", i32({2})}})), ElementsAre(2, 3));
}

// Twenty additions in a row. The first result is read again at the end, through a view.
std::string chain() {
  std::string text = "(tensor<fp32, [?]> v0) {";
  for (int i = 1; i <= 20; ++i) {
    text += str("tensor<fp32, [?]> v", i, " = add(x = v", i - 1, ", y = fp32(1));");
    if (i == 1) text += "tensor<fp32, [?]> view = identity(x = v1);";
  }
  return text + "tensor<fp32, [?]> y = mul(x = v20, y = view); } -> (y)";
}

TEST_P(Sessions, ReuseBuffersByLifetime) {
  Session session = start(chain());
  const Tensor ones = Tensor::full(kFp32, {4096}, 1);
  for (int run = 0; run < 3; ++run) {
    EXPECT_THAT(values_of(session.run({{"v0", ones}})), ::testing::Each(42));
    EXPECT_LE(session.buffer_bytes(), 4 * ones.size_bytes());
  }
}

TEST_P(Sessions, NeverOverwriteAnInputOrAKeptOutput) {
  Session session = start(chain());
  const Tensor input = f32({1});
  const Features first = session.run({{"v0", input}});
  EXPECT_THAT(values_of(session.run({{"v0", f32({0})}})), ElementsAre(20));
  EXPECT_THAT(values_of(first), ElementsAre(42));
  EXPECT_EQ(input.at(0), 1);
}

// Adds x to its state, and then fails if `at` is not 0.
constexpr std::string_view kTotal = R"((tensor<fp16, [1]> x, state<tensor<fp16, [1]>> total, int32 at) {
  tensor<fp16, [1]> before = read_state(input = total);
  tensor<fp16, [1]> sum = add(x = before, y = x);
  write_state(input = total, data = sum);
  tensor<fp16, [1]> stored = read_state(input = total);
  fp16 after = gather(x = stored, indices = at, validate_indices = bool(true));
} -> (before, after))";

Features adding(double x, double at = 0) { return {{"x", f16({x})}, {"at", i32({at})}}; }

TEST_P(Sessions, KeepStateAcrossRunsWithoutChangingEarlierReads) {
  Session session = start(kTotal);
  session.run(adding(2));
  const Features second = session.run(adding(3));
  EXPECT_THAT(values_of(second, 0), ElementsAre(2));
  EXPECT_THAT(values_of(second, 1), ElementsAre(5));
}

TEST_P(Sessions, KeepSeparateStatesApart) {
  Session session = start(kTotal);
  State given{{"total", f16({10})}};
  session.run(adding(1));
  EXPECT_THAT(values_of(session.run(adding(1), given), 1), ElementsAre(11));
  EXPECT_THAT(values_of(session.run(adding(1)), 1), ElementsAre(2));
  State wrong{{"total", f16({1, 2})}};
  EXPECT_THAT([&] { session.run(adding(1), wrong); }, Refuses("state 'total' has shape [2]"));
}

TEST_P(Sessions, LeaveStateAloneWhenARunFails) {
  Session session = start(kTotal);
  session.run(adding(2));
  EXPECT_THAT([&] { session.run(adding(100, /*at=*/1)); }, Refuses("gather 'after'"));
  EXPECT_THAT(values_of(session.run(adding(3)), 1), ElementsAre(5));
}

TEST(SessionSeeds, DecideRandomOpsThatHaveNoneOfTheirOwn) {
  constexpr std::string_view kNoise = R"(() {
    tensor<fp32, [4]> a = random_normal(shape = tensor<int32, [1]>([4]));
    tensor<fp32, [4]> b = random_normal(shape = tensor<int32, [1]>([4]));
  } -> (a, b))";
  Session session = session_of(kNoise, {}, /*seed=*/1);
  const Features first = session.run({});
  EXPECT_NE(values_of(first, 0), values_of(first, 1));
  EXPECT_NE(values_of(session.run({})), values_of(first));
  EXPECT_EQ(values_of(session_of(kNoise, {}, /*seed=*/1).run({})), values_of(first));
  EXPECT_NE(values_of(session_of(kNoise, {}, /*seed=*/2).run({})), values_of(first));
}

}  // namespace
}  // namespace milrun::testing
