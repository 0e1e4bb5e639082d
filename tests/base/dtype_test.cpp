#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace milrun {
namespace {

TEST(Fp16, EveryBitPatternSurvivesTheRoundTrip) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = from_fp16_bits(bits);
    if (!std::isnan(value)) {
      ASSERT_EQ(to_fp16_bits(value), bits);
    }
  }
}

TEST(Fp16, RoundsEveryMidpointToEvenAndItsNeighboursToNearest) {
  for (int bits = 0; bits < 0x7BFF; ++bits) {
    const double middle = (static_cast<double>(from_fp16_bits(bits)) + from_fp16_bits(bits + 1)) / 2;
    ASSERT_EQ(to_fp16_bits(middle), bits + bits % 2);
    ASSERT_EQ(to_fp16_bits(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(to_fp16_bits(-std::nextafter(middle, INFINITY)), 0x8000 + bits + 1);
  }
}

TEST(Fp16, OverflowsHalfAUnitAboveItsLargestValue) {
  EXPECT_EQ(round_to(65519.99, kFp16), 65504);
  EXPECT_EQ(round_to(65520, kFp16), INFINITY);
  EXPECT_EQ(round_to(-1e300, kFp16), -INFINITY);
  EXPECT_TRUE(std::isnan(round_to(NAN, kFp16)));
}

TEST(RoundTo, IntegersTruncateAndWrap) {
  EXPECT_EQ(round_to(-2.9, kInt32), -2);
  EXPECT_EQ(round_to(-12, kUint16), 65524);
  EXPECT_EQ(round_to(0x1p31, kInt32), -0x1p31);
  EXPECT_EQ(round_to(9, kInt4), -7);
  EXPECT_EQ(round_to(NAN, kInt8), 0);
}

}  // namespace
}  // namespace milrun
