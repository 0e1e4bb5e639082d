#include <gmock/gmock.h>

#include <cmath>

#include "base/random.h"
#include "runtime/exec/observer.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"

namespace milrun::testing {
namespace {

using Weights = PlanOptions::Weights;

class CodedWeights : public ::testing::Test {
 protected:
  using Weight = std::function<ValueId(Builder&)>;
  // Multiplies x, which is [rows, depth], with a weight. The result is [rows, columns].
  using Product = std::function<ValueId(Builder&, ValueId x, ValueId weight)>;

  Tensor random(DType dtype, const Shape& shape) {
    std::vector<double> values(shape.count());
    for (double& value : values) {
      value = is_float(dtype) ? random_.normal() / 50
                              : random_.uniform(lowest_value(dtype) - 0.9, highest_value(dtype) + 0.9);
    }
    return Tensor::of(dtype, shape, values);
  }

  Weight scaled(const Weight& data, const Tensor& scale, std::optional<DType> offsets = {}) {
    return [=, this](Builder& b) {
      std::vector<Argument> arguments{{"data", data(b)}, {"scale", b.constant(scale)}};
      if (offsets) arguments.push_back({"offset", b.constant(random(*offsets, scale.shape()))});
      return b.op("constexpr_blockwise_shift_scale", arguments);
    };
  }
  Weight plain(DType dtype, const Shape& shape) {
    return [=, this](Builder& b) { return b.constant(random(dtype, shape)); };
  }
  Weight palette(DType indices, const Shape& shape, const Weight& tables) {
    return [=, this](Builder& b) {
      return b.op("constexpr_lut_to_dense", {{"indices", b.constant(random(indices, shape))}, {"lut", tables(b)}});
    };
  }
  Weight palette(DType indices, const Shape& shape, const Shape& grid, DType entries = kFp16) {
    return palette(indices, shape, plain(entries, grid.joined({1 << bit_width(indices), 1})));
  }

  static ValueId linear(Builder& b, ValueId x, ValueId weight) {
    return b.op("linear", {{"x", x}, {"weight", weight}});
  }

  // x is fp32, so that no rounding of the result hides a wrong weight. Whether or not it stays compressed, the products
  // must be those of the reference kernels.
  bool stays_compressed(const Weight& make_weight, int64_t depth, const Product& product = linear,
                        Opset opset = kIos18) {
    Builder b(opset);
    const ValueId weight = make_weight(b);
    const ValueId y = product(b, b.input("x", kFp32, {kUnknownSize, depth}), weight);
    const auto program = std::make_shared<const Program>(std::move(b).finish({y}));
    bool stays = true;
    for (const Precision precision : {Precision::kDeclared, Precision::kFp32}) {
      SCOPED_TRACE(name_of(precision));
      const auto plan = [&](KernelSet kernels, Weights weights) {
        return std::make_shared<const Plan>(program, PlanOptions{"", precision, kernels, weights});
      };
      Session reference(plan(KernelSet::kReference, Weights::kExpanded));
      const Tensor elements = reference.plan().elements(weight);
      std::vector<std::pair<Features, Tensor>> cases;
      for (const Tensor& x : {picking_rows(depth), random(kFp32, {1, depth}), random(kFp32, {7, depth}),
                              random(kFp32, {13, depth}), random(kFp32, {0, depth})}) {
        cases.emplace_back(Features{{"x", x}}, reference.run({{"x", x}})[0].tensor());
      }
      on_every_target([&] {
        EXPECT_TRUE(identical(plan(KernelSet::kTuned, Weights::kOnDemand)->elements(weight, 2), elements));
        const auto compressed = plan(KernelSet::kTuned, Weights::kCompressed);
        stays &= !compressed->elements(weight).defined();
        Session expanded(plan(KernelSet::kTuned, Weights::kExpanded));
        for (const auto& [inputs, expected] : cases) {
          const Tensor got = Session(compressed, {.threads = 1}).run(inputs)[0].tensor();
          EXPECT_TRUE(identical(got, Session(compressed, {.threads = 3}).run(inputs)[0].tensor()));
          if (got.shape()[0] == 13) {
            EXPECT_TRUE(identical(got, expanded.run(inputs)[0].tensor()));
          }
          expect_near(got, expected, &inputs == &cases[0].first ? 0 : 2e-6);
        }
      });
    }
    return stays;
  }

 private:
  // Products with these are the weights themselves.
  static Tensor picking_rows(int64_t depth) {
    Tensor x = Tensor::zeros(kFp32, {6, depth});
    for (int64_t row = 0; row < 6; ++row) x.set(row * depth + row * (depth - 1) / 5, 1);
    return x;
  }

  static void expect_near(const Tensor& got, const Tensor& expected, double share_of_largest) {
    ASSERT_EQ(got.shape(), expected.shape());
    double largest = 0;
    for (const float value : expected.values<float>()) {
      if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
    }
    EXPECT_THAT(got.to_vector(), ::testing::Pointwise(::testing::NanSensitiveDoubleNear(share_of_largest * largest),
                                                      expected.to_vector()));
  }

  Random random_{3};
};

// Two slabs of a `Product`, and whole vectors.
constexpr int64_t kEven = 1088;

TEST_F(CodedWeights, ScaledCodesAreReadAsTheyAre) {
  for (const DType codes : {kInt8, kUint8, kInt4, kUint4}) {
    SCOPED_TRACE(codes);
    const Weight data = plain(codes, {39, kEven});
    EXPECT_TRUE(stays_compressed(scaled(data, random(kFp16, {39, 1})), kEven));
    EXPECT_TRUE(stays_compressed(scaled(data, random(kFp16, {13, 34})), kEven));
    EXPECT_TRUE(stays_compressed(scaled(data, random(kFp16, {39, 17}), codes), kEven));
    EXPECT_TRUE(stays_compressed(scaled(data, random(kFp32, {3, 34}), codes), kEven));
  }
}

TEST_F(CodedWeights, SoAreBlocksAndRowsOfAnyLength) {
  for (const DType codes : {kUint8, kInt4}) {
    for (const Shape& grid : {Shape{77, 1}, Shape{7, 5}, Shape{1, 75}, Shape{1, 1}})
      EXPECT_TRUE(stays_compressed(scaled(plain(codes, {77, 75}), random(kFp16, grid), codes), 75)) << grid;
  }
}

TEST_F(CodedWeights, ExtremeScalesRoundAsDefined) {
  for (const DType codes : {kInt8, kInt4}) {
    for (const double extreme : {0x1p-24, 0x1.ffcp-15, 0x1.ffcp0, 30000.0}) {
      Tensor scale = random(kFp16, {70, 2});
      for (int64_t i = 0; i < scale.count(); i += 3) scale.set(i, extreme);
      EXPECT_TRUE(stays_compressed(scaled(plain(codes, {70, 64}), scale), 64)) << codes << " " << extreme;
    }
  }
}

TEST_F(CodedWeights, PalettesAreReadAsTheyAre) {
  for (const DType indices : {kUint1, kUint2, kUint3, kUint4, kUint6, kUint8}) {
    SCOPED_TRACE(indices);
    EXPECT_TRUE(stays_compressed(palette(indices, {45, 96}, {1, 1}), 96));
    EXPECT_TRUE(stays_compressed(palette(indices, {45, 96}, {15, 1}, kFp32), 96));
    EXPECT_TRUE(stays_compressed(scaled(palette(indices, {80, 96}, {5, 1}), random(kFp16, {80, 1})), 96));
    EXPECT_TRUE(stays_compressed(palette(indices, {57, 75}, {3, 5}), 75));
    EXPECT_TRUE(stays_compressed(scaled(palette(indices, {45, 96}, {3, 1}), random(kFp16, {45, 1})), 96));
  }
}

TEST_F(CodedWeights, SoArePalettesThatAreQuantized) {
  const Weight tables = scaled(plain(kInt8, {45, 1, 256, 1}), random(kFp16, {1, 1, 1, 1}));
  EXPECT_TRUE(stays_compressed(palette(kUint8, {45, 96}, tables), 96));
  EXPECT_TRUE(stays_compressed(scaled(palette(kUint4, {45, 96}, {5, 1}, kInt8), random(kFp16, {45, 1}), kInt8), 96));
  EXPECT_TRUE(stays_compressed(scaled(palette(kUint4, {45, 96}, {5, 1}), random(kFp16, {45, 3})), 96));
}

TEST_F(CodedWeights, SoAreTheFormsOfIos16) {
  const Weight affine = [&](Builder& b) {
    return b.op("constexpr_affine_dequantize", {{"quantized_data", b.constant(random(kInt8, {45, 96}))},
                                                {"zero_point", b.constant(random(kInt8, {}))},
                                                {"scale", b.constant(random(kFp32, {45}))},
                                                {"axis", b.integer(0)}});
  };
  const Weight packed = [&](Builder& b) {
    return b.op("constexpr_lut_to_dense", {{"indices", b.constant(random(kUint8, {45 * 96 / 2}))},
                                           {"lut", b.constant(random(kFp32, {16}))},
                                           {"shape", b.constant(Tensor::of(kUint32, {2}, {45, 96}))}});
  };
  EXPECT_TRUE(stays_compressed(affine, 96, linear, kIos16));
  EXPECT_TRUE(stays_compressed(packed, 96, linear, kIos16));
}

TEST_F(CodedWeights, MatmulReadsThemEitherWayRound) {
  for (const bool transposed : {false, true}) {
    const Product matmul = [=](Builder& b, ValueId x, ValueId weight) {
      return b.op("relu", {{"x", b.op("matmul", {{"x", x}, {"y", weight}, {"transpose_y", b.flag(transposed)}})}});
    };
    const int64_t depth = transposed ? 96 : 64;
    EXPECT_TRUE(stays_compressed(scaled(plain(kInt4, {64, 96}), random(kFp32, {2, 96}), kInt4), depth, matmul));
    EXPECT_TRUE(stays_compressed(palette(kUint6, {64, 96}, {2, 3}, kFp32), depth, matmul));
  }
}

TEST_F(CodedWeights, APointwiseConvolutionReadsThem) {
  for (const int64_t pixels : {1, 3}) {
    const Product convolution = [=](Builder& b, ValueId x, ValueId weight) {
      const ValueId images =
          b.op("reshape", {{"x", x}, {"shape", b.integers({-1, 96, 1, static_cast<double>(pixels)})}});
      return b.op("conv", {{"x", images}, {"weight", weight}});
    };
    const Weight weight = scaled(plain(kInt4, {45, 96, 1, 1}), random(kFp16, {45, 3, 1, 1}));
    EXPECT_TRUE(stays_compressed(weight, 96 * pixels, convolution));
  }
}

TEST_F(CodedWeights, OtherFormsAreExpanded) {
  EXPECT_FALSE(stays_compressed(scaled(plain(kInt8, {45, 96}), random(kFp16, {45, 1}), kFp16), 96));
  EXPECT_FALSE(stays_compressed(palette(kUint4, {45, 96}, {3, 96}), 96));
}

// One weight is gathered from, multiplied with and read whole.
TEST_F(CodedWeights, ReadersShareAWeightWhateverItsMode) {
  Builder b;
  const ValueId weight = scaled(plain(kInt4, {70, 64}), random(kFp16, {70, 2}))(b);
  const ValueId rows = b.op("gather", {{"x", weight}, {"indices", b.input("indices", kInt32, {9})}});
  const ValueId product = b.op("linear", {{"x", rows}, {"weight", weight}, {"bias", b.constant(random(kFp16, {70}))}});
  const ValueId whole = b.op("abs", {{"x", weight}});
  const auto program = std::make_shared<const Program>(std::move(b).finish({rows, product, whole}));
  const Features inputs{{"indices", Tensor::of(kInt32, {9}, {69, 0, 3, 3, -1, 70, 5, 6, 7})}};
  for (const Precision precision : {Precision::kDeclared, Precision::kFp64}) {
    const auto run = [&](Weights weights) {
      return Session(std::make_shared<const Plan>(program, PlanOptions{.precision = precision, .weights = weights}))
          .run(inputs);
    };
    for (const Weights weights : {Weights::kCompressed, Weights::kOnDemand}) {
      EXPECT_TRUE(std::ranges::equal(run(weights), run(Weights::kExpanded), identical, &NamedDatum::tensor,
                                     &NamedDatum::tensor));
    }
  }
}

TEST_F(CodedWeights, OneOnDemandIsAnArgumentThatNobodyKeeps) {
  struct Zeroing : Observer {
    void before(const Operation& op, std::span<Datum> arguments) override {
      types.push_back(op.type);
      auto& weight = std::get<Tensor>(arguments[0]);
      seen = weight.clone();
      weight = Tensor::zeros(weight.dtype(), weight.shape());
    }
    std::vector<std::string> types;
    Tensor seen;
  } zeroing;
  Builder b;
  const ValueId weight = scaled(palette(kUint4, {70, 64}, {1, 1}), random(kFp16, {70, 1}))(b);
  const ValueId total = b.op("reduce_l1_norm", {{"x", weight}});
  const auto plan =
      std::make_shared<const Plan>(std::make_shared<const Program>(std::move(b).finish({total})),
                                   PlanOptions{.precision = Precision::kFp64, .weights = Weights::kOnDemand});
  Session session(plan);
  EXPECT_EQ(session.run({}, &zeroing)[0].tensor().at(0), 0);
  EXPECT_GT(session.run({})[0].tensor().at(0), 0);
  EXPECT_THAT(zeroing.types, ::testing::ElementsAre("reduce_l1_norm"));
  EXPECT_TRUE(identical(zeroing.seen, plan->elements(weight)));
  EXPECT_EQ(plan->constant(weight), nullptr);
  EXPECT_EQ(plan->optimized().constant(weight), nullptr);
  EXPECT_EQ(plan->shared_bytes(), 0);
}

}  // namespace
}  // namespace milrun::testing
