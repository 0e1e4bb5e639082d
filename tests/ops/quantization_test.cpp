#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Quantize, RoundsHalvesToEvenAndClips) {
  const OneOp quantize = op("quantize", {{"input", f32({1, 3, -1, 999, -kInf})},
                                         {"scale", 2.0},
                                         {"zero_point", Tensor::scalar(kInt8, 1)},
                                         {"output_dtype", "int8"}});
  EXPECT_THAT(quantize, Gives(vector_of(kInt8, {1, 3, 1, 127, -128})));
  EXPECT_THAT(quantize.warning(), HasSubstr("3 of its quotients are exact halves"));
  EXPECT_EQ(quantize.with({{"input", f32({2, 999})}}).warning(), "");
  EXPECT_THAT(quantize.with({{"input", f32({kNan})}}), Gives(vector_of(kInt8, {1})));
  EXPECT_THAT(quantize.with({{"input", f32({kNan})}}).warning(), HasSubstr("NaN"));
  EXPECT_THAT(quantize.with({{"output_dtype", "uint8"}}), Refuses("zero_point is int8", "uint8"));
}

TEST(Dequantize, TakesAScaleForEachChannel) {
  const OneOp plain = op("dequantize", {{"input", iota({2, 2}, kUint8)}, {"scale", f32({1, 10})}});
  EXPECT_THAT(plain.with({{"axis", 0}}), Gives(f32({2, 2}, {0, 1, 20, 30})));
  EXPECT_THAT(plain.with({{"axis", -1}, {"zero_point", vector_of(kUint8, {200, 1})}}),
              Gives(f32({2, 2}, {-200, 0, -198, 20})));
  EXPECT_THAT(plain, Refuses("needs an axis"));
  EXPECT_THAT(plain.with({{"axis", 0}, {"scale", f32({1, 2, 3})}}), Refuses("each of the 2"));
}

TEST(AffineWeights, MayPairOneScaleWithManyZeroPoints) {
  EXPECT_THAT(op("constexpr_affine_dequantize", {{"quantized_data", iota({2, 2}, kInt8)},
                                                 {"axis", 0},
                                                 {"scale", Tensor::scalar(kFp16, 0.5)},
                                                 {"zero_point", f32({-1, 0.5})}}),
              Gives(Tensor::of(kFp16, {2, 2}, {0.5, 1, 0.75, 1.25})));
}

TEST(BlockwiseWeights, FindEachElementsBlock) {
  const OneOp blocks = op("constexpr_blockwise_shift_scale",
                          {{"data", Tensor::of(kInt4, {4, 4}, {-8, 7, 1, 2, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2})},
                           {"scale", f32({2, 2}, {1, 2, 3, 4})},
                           {"offset", Tensor::of(kInt4, {2, 2}, {7, 0, 0, 1})}});
  EXPECT_THAT(blocks, Gives(f32({4, 4}, {-15, 0, 2, 4, -6, -6, 2, 2, 3, 3, 0, 0, 6, 6, 4, 4})));
  EXPECT_THAT(blocks.with({{"data", iota({4, 3}, kInt4)}}), Refuses("do not divide"));
  EXPECT_THAT(blocks.with({{"scale", iota({0, 2})}, {"offset", iota({0, 2})}}), Refuses("do not divide"));
  EXPECT_THAT(blocks.with({{"offset", iota({1, 2})}}), Refuses("same shape"));
  EXPECT_THAT(blocks.with({{"offset", iota({2, 2}, kUint4)}}), Refuses("offset is uint4"));
}

TEST(Palettes, ArePackedInBytesBeforeIos18) {
  const OneOp packed = op("constexpr_lut_to_dense",
                          {{"indices", vector_of(kUint8, {0b01'10'11'00, 0b11})},
                           {"lut", f32({5, 6, 7, 8})},
                           {"shape", vector_of(kUint32, {5})}},
                          kIos16);
  EXPECT_THAT(packed, Gives(f32({5, 8, 7, 6, 8})));
  // Six-bit indices cross byte borders.
  EXPECT_THAT(packed.with({{"lut", iota({64})}, {"shape", vector_of(kUint32, {2})}}), Gives(f32({0b101100, 0b1101})));
  EXPECT_THAT(packed.with({{"shape", vector_of(kUint32, {9})}}), Refuses("the 3 bytes"));
  EXPECT_THAT(packed.with({{"lut", iota({8})}}), Refuses("2, 4, 16, 64 or 256"));
}

TEST(Palettes, TakeEveryIndexWidthAndATablePerGroup) {
  for (const DType dtype : {kUint1, kUint2, kUint3, kUint4, kUint6, kUint8}) {
    const double last = highest_value(dtype);
    EXPECT_THAT(op("constexpr_lut_to_dense", {{"indices", Tensor::of(dtype, {2, 2}, {last, 0, 1, last})},
                                              {"lut", iota({2, 1, int64_t{1} << bit_width(dtype), 1})}}),
                Gives(f32({2, 2}, {last, 0, last + 2, 2 * last + 1})));
  }
  EXPECT_THAT(op("constexpr_lut_to_dense", {{"indices", iota({2}, kUint2)}, {"lut", iota({1, 2, 1})}}),
              Refuses("uint2 indices need 4"));
}

TEST(Palettes, LayVectorsAlongTheirAxis) {
  const OneOp vectors = op("constexpr_lut_to_dense", {{"indices", Tensor::of(kUint1, {2, 2}, {0, 1, 1, 1})},
                                                      {"lut", f32({1, 1, 2, 2}, {1, 2, 8, 9})}});
  EXPECT_THAT(vectors.with({{"vector_axis", 0}}), Gives(f32({4, 2}, {1, 8, 2, 9, 8, 8, 9, 9})));
  EXPECT_THAT(vectors.with({{"vector_axis", -1}}), Gives(f32({2, 4}, {1, 2, 8, 9, 8, 9, 8, 9})));
  EXPECT_THAT(vectors, Refuses("needs a vector_axis"));
}

Tensor mask() { return Tensor::of(kUint1, {2, 2}, {1, 1, 0, 1}); }

TEST(SparseWeights, NeedOneValuePerBit) {
  const OneOp sparse =
      op("constexpr_sparse_to_dense", {{"nonzero_data", vector_of(kInt4, {-1, 2, 3})}, {"mask", mask()}});
  EXPECT_THAT(sparse, Gives(Tensor::of(kInt4, {2, 2}, {-1, 2, 0, 3})));
  EXPECT_THAT(sparse.with({{"nonzero_data", f32({1, 2})}}), Refuses("each of the 3 bits"));
  EXPECT_THAT(op("constexpr_sparse_to_dense",
                 {{"nonzero_data", f32({4, 5})},
                  {"mask", vector_of(kUint8, {0b100, 1})},
                  {"shape", vector_of(kUint32, {3, 3})}},
                 kIos16),
              Gives(f32({3, 3}, {0, 0, 4, 0, 0, 0, 0, 0, 5})));
}

TEST(SparseWeights, AreScaledByTheirPlaceInTheDenseTensor) {
  EXPECT_THAT(
      op("constexpr_sparse_blockwise_shift_scale",
         {{"data_mask", mask()}, {"nonzero_data", vector_of(kUint4, {1, 2, 3})}, {"scale", f32({1, 2}, {1, 10})}}),
      GivesAll({mask(), f32({1, 20, 30})}));
}

TEST(SparseWeights, WidenTheirMaskForVectors) {
  const OneOp sparse = op("constexpr_lut_to_sparse", {{"indices_mask", mask()},
                                                      {"indices_nonzero_data", vector_of(kUint1, {0, 1, 0})},
                                                      {"lut", f32({1, 1, 2, 2}, {1, 2, 8, 9})},
                                                      {"vector_axis", 0}});
  EXPECT_THAT(sparse, GivesAll({Tensor::of(kUint1, {4, 2}, {1, 1, 1, 1, 0, 1, 0, 1}), f32({1, 8, 2, 9, 1, 2})}));
  EXPECT_THAT(sparse.with({{"lut", iota({2, 1, 2, 1})}}), GivesAll({mask(), f32({0, 1, 2})}));
  EXPECT_THAT(sparse.with({{"indices_nonzero_data", vector_of(kUint1, {0})}}), Refuses("each of the 3 bits"));
}

TEST(CastWeights, OnlyWiden) {
  const OneOp cast = op("constexpr_cast", {{"source_val", f16({0.5, kInf})}, {"output_dtype", "fp32"}});
  EXPECT_THAT(cast, Gives(f32({0.5, kInf})));
  EXPECT_THAT(cast.with({{"output_dtype", "int32"}}), Refuses("'int32'"));
}

}  // namespace
}  // namespace milrun::testing
