#include <gmock/gmock.h>

#include "base/random.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"

namespace milrun::testing {
namespace {

constexpr int64_t kColumns = 96;
constexpr int64_t kDepth = 1156;  // Two slabs, and blocks of an odd length too.

class CodedLinear : public ::testing::Test {
 protected:
  using Weight = std::function<ValueId(Builder&)>;

  Tensor random(DType dtype, const Shape& shape) {
    std::vector<double> values(shape.count());
    for (double& value : values) {
      value = is_float(dtype) ? random_.normal() / 50
                              : random_.uniform(lowest_value(dtype) - 0.9, highest_value(dtype) + 0.9);
    }
    return Tensor::of(dtype, shape, values);
  }

  Weight scaled(DType codes, DType floats, const Shape& grid, std::optional<DType> offsets,
                int64_t columns = kColumns) {
    return [=, this](Builder& b) {
      std::vector<Argument> arguments{{"data", b.constant(random(codes, {columns, kDepth}))},
                                      {"scale", b.constant(random(floats, grid))}};
      if (offsets) arguments.push_back({"offset", b.constant(random(*offsets, grid))});
      return b.op("constexpr_blockwise_shift_scale", arguments);
    };
  }

  Weight palettized(DType indices, int64_t tables) {
    return [=, this](Builder& b) {
      return b.op("constexpr_lut_to_dense",
                  {{"indices", b.constant(random(indices, {kColumns, kDepth}))},
                   {"lut", b.constant(random(kFp16, {tables, 1, 1 << bit_width(indices), 1}))}});
    };
  }

  // Either way, the products must have the bits that the expanded weight gives.
  bool stays_compressed(const Weight& make_weight, Opset opset = kIos18) {
    Builder b(opset);
    const ValueId weight = make_weight(b);
    const Type type = b.function()[weight].type;
    const ValueId x = b.input("x", type.dtype, {kUnknownSize, kDepth});
    const ValueId row = b.input("row", type.dtype, {1, kDepth});
    const ValueId bias = b.constant(random(type.dtype, {(*type.shape)[0]}));
    const ValueId fused = b.op("relu", {{"x", b.op("linear", {{"x", row}, {"weight", weight}})}});
    const ValueId y = b.op("linear", {{"x", x}, {"weight", weight}, {"bias", bias}});
    const auto program = std::make_shared<const Program>(std::move(b).finish({y, fused}));
    bool stays = true;
    on_every_target([&] {
      for (const Precision precision : {Precision::kDeclared, Precision::kFp32}) {
        const auto compressed = std::make_shared<const Plan>(
            program, PlanOptions{.precision = precision, .weights = PlanOptions::Weights::kCompressed});
        stays &= compressed->constant(weight) == nullptr;
        Session expanded(std::make_shared<const Plan>(program, PlanOptions{.precision = precision}), {.threads = 1});
        for (const int64_t rows : {1, 0, 13}) {
          const Features inputs{{"x", random(type.dtype, {rows, kDepth})}, {"row", random(type.dtype, {1, kDepth})}};
          const Features got = Session(compressed, {.threads = 2}).run(inputs);
          EXPECT_TRUE(
              std::ranges::equal(got, expanded.run(inputs), identical, &NamedDatum::tensor, &NamedDatum::tensor))
              << rows << " rows at " << name_of(precision);
        }
      }
    });
    return stays;
  }

 private:
  Random random_{3};
};

TEST_F(CodedLinear, ScaledCodesAreReadAsTheyAre) {
  for (const DType codes : {kInt8, kUint8, kInt4, kUint4}) {
    SCOPED_TRACE(codes);
    EXPECT_TRUE(stays_compressed(scaled(codes, kFp16, {77, 1}, std::nullopt, 77)));
    EXPECT_TRUE(stays_compressed(scaled(codes, kFp16, {kColumns, 17}, codes)));
    EXPECT_TRUE(stays_compressed(scaled(codes, kFp32, {3, 34}, codes)));
  }
}

TEST_F(CodedLinear, SmallPalettesAreReadAsTheyAre) {
  for (const DType indices : {kUint1, kUint2, kUint3, kUint4}) {
    for (const int64_t tables : {1, 3}) EXPECT_TRUE(stays_compressed(palettized(indices, tables))) << indices;
  }
}

TEST_F(CodedLinear, SoAreTheFormsOfIos16) {
  const Weight affine = [&](Builder& b) {
    return b.op("constexpr_affine_dequantize", {{"quantized_data", b.constant(random(kInt8, {kColumns, kDepth}))},
                                                {"zero_point", b.constant(random(kInt8, {}))},
                                                {"scale", b.constant(random(kFp16, {kColumns}))},
                                                {"axis", b.integer(0)}});
  };
  const Weight palette = [&](Builder& b) {
    return b.op("constexpr_lut_to_dense", {{"indices", b.constant(random(kUint8, {kColumns * kDepth / 2}))},
                                           {"lut", b.constant(random(kFp16, {16}))},
                                           {"shape", b.constant(Tensor::of(kUint32, {2}, {kColumns, kDepth}))}});
  };
  EXPECT_TRUE(stays_compressed(affine, kIos16));
  EXPECT_TRUE(stays_compressed(palette, kIos16));
}

TEST_F(CodedLinear, OtherFormsAreExpanded) {
  EXPECT_FALSE(stays_compressed(scaled(kInt8, kFp16, {kColumns, 1}, kFp16)));
  EXPECT_FALSE(stays_compressed(scaled(kInt8, kFp16, {1, kDepth}, std::nullopt)));
  EXPECT_FALSE(stays_compressed(palettized(kUint6, 1)));
  EXPECT_FALSE(stays_compressed(palettized(kUint4, kColumns)));
}

}  // namespace
}  // namespace milrun::testing
