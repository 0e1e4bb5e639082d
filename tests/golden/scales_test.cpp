#include "golden/verdict/scales.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "base/random.h"

namespace milrun::golden {
namespace {

using Formula = std::function<double(int64_t row, int64_t column, double drawn)>;

std::vector<double> matrix(int64_t rows, int64_t columns, const Formula& formula, uint64_t seed = 0) {
  Random random(seed);
  std::vector<double> values;
  for (int64_t i = 0; i < rows * columns; ++i) values.push_back(formula(i / columns, i % columns, random.normal()));
  return values;
}

TEST(Scales, AMaskDoesNotWidenWhatItLeaves) {
  for (const double fill : {-100.0, -1e4, -1e9, -3.4e38, 1e4}) {
    const auto values =
        matrix(16, 16, [&](int64_t row, int64_t column, double x) { return column > row ? fill : x / 100; });
    const Scales scales(values, {16, 16});
    EXPECT_TRUE(scales.is_mask(1)) << fill;
    EXPECT_FALSE(scales.is_mask(0));
    EXPECT_LT(scales.of(0), 0.04);
    EXPECT_EQ(scales.of(1), std::abs(fill));
  }
}

TEST(Scales, MasksMayBeAddedToLogitsAndToEachOther) {
  const auto values = matrix(16, 16, [](int64_t row, int64_t column, double x) {
    return x + (column > row ? -1e4 : 0) + (column > 12 ? -1e4 : 0);
  });
  const Scales scales(values, {16, 16});
  EXPECT_TRUE(scales.is_mask(1) && scales.is_mask(15));
  EXPECT_LT(scales.of(0), 4);
}

TEST(Scales, ScoresBesideBoxesAreAKindAlongEitherAxis) {
  const auto detection = [](int64_t field, double x) { return field < 4 ? 300 + 150 * x : 1 / (1 + std::exp(-x)); };
  const Scales by_column(matrix(50, 6, [&](int64_t, int64_t column, double x) { return detection(column, x); }),
                         {50, 6});
  const Scales by_row(matrix(6, 50, [&](int64_t row, int64_t, double x) { return detection(row, x); }), {1, 6, 50});
  EXPECT_EQ(by_column.of(5), 1);
  EXPECT_EQ(by_row.of(299), 1);
  // Even a coordinate that happens to be near zero is a coordinate.
  for (int64_t i = 0; i < 200; ++i) EXPECT_GT(by_row.of(i), 300);
  EXPECT_FALSE(by_row.is_mask(0));
}

TEST(Scales, ValuesThatAreSmallByChanceOrAsATailAreNoKind) {
  const std::vector<Formula> formulas = {
      [](int64_t, int64_t, double x) { return 100 * x; },
      [](int64_t, int64_t, double x) { return std::max(100 * x, 0.0); },
      [](int64_t row, int64_t, double x) { return row % 2 == 0 ? 100 * x : 0; },
      [](int64_t, int64_t column, double x) { return column == 0 ? 0.99 : 1e-6 * std::exp(x); },
  };
  for (const Formula& formula : formulas) {
    int split = 0;
    for (uint64_t seed = 0; seed < 500; ++seed) {
      const int64_t rows = 1 + static_cast<int64_t>(seed % 5);
      split += Scales(matrix(rows, 4, formula, seed), {rows, 4}).count() > 1 ? 1 : 0;
    }
    EXPECT_EQ(split, 0);
  }
}

TEST(Scales, WhatIsNotFiniteHasNoSay) {
  const std::vector<double> values{-INFINITY, NAN, 2, -3};
  EXPECT_EQ(Scales(values, {4}).of(2), 3);
}

}  // namespace
}  // namespace milrun::golden
