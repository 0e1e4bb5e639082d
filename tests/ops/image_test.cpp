#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

// One image with one row.
Tensor row(const std::vector<double>& values) { return f32({1, 1, 1, std::ssize(values)}, values); }

OneOp resize_row(const char* mode, int width) {
  return op("resize_bilinear", {{"x", row({0, 1})}, {"target_size_width", width}, {"sampling_mode", mode}});
}

OneOp resample_row(const char* padding, const std::vector<double>& columns) {
  std::vector<double> points;
  for (const double column : columns) points.insert(points.end(), {column, 0});
  return op("resample", {{"x", row({1, 2, 3})},
                         {"coordinates", f32({1, 1, std::ssize(columns), 2}, points)},
                         {"sampling_mode", "bilinear"},
                         {"padding_mode", padding},
                         {"padding_value", 9.0},
                         {"coordinates_mode", "unnormalized"},
                         {"align_corners", true}});
}

// Pixel (h, w) holds 4 h + w.
OneOp crop_box(const std::vector<double>& box) {
  return op("crop_resize", {{"x", iota({1, 1, 4, 4})},
                            {"boxes", f32({1, 4}, box)},
                            {"target_height", 2},
                            {"target_width", 2},
                            {"sampling_mode", "ALIGN_CORNERS"}});
}
Tensor square(const std::vector<double>& values) { return f32({1, 1, 2, 2}, values); }

TEST(Resize, EachModeHasItsPositions) {
  EXPECT_THAT(resize_row("DEFAULT", 5), Gives(row({0, 0.4, 0.8, 1, 1})));
  EXPECT_THAT(resize_row("UNALIGN_CORNERS", 5), Gives(row({0, 0.1, 0.5, 0.9, 1})));
  EXPECT_THAT(resize_row("OFFSET_CORNERS", 5), Gives(row({0.1, 0.3, 0.5, 0.7, 0.9})));
  EXPECT_THAT(resize_row("ALIGN_CORNERS", 5), Gives(row({0, 0.25, 0.5, 0.75, 1})));
  EXPECT_THAT(resize_row("ALIGN_CORNERS", 1), Gives(row({0.5})));
  EXPECT_THAT(resize_row("STRICT_ALIGN_CORNERS", 1), Gives(row({0})));
  EXPECT_THAT(resize_row("DEFAULT", -1), Refuses("target_size_width is -1"));
  EXPECT_THAT(resize_row("DEFAULT", 2).with({{"x", row({})}}), Refuses("x is empty"));
}

TEST(Resize, TakesTheLastSizesOfShapeWithZeroForUnchanged) {
  const OneOp resize = op(
      "resize",
      {{"x", f32({2, 1, 2}, {0, 2, 4, 6})}, {"shape", i32({4, 0, 1})}, {"resized_dims", Tensor::scalar(kUint32, 3)}});
  EXPECT_THAT(resize, Gives(f32({4, 1, 1}, {0, 2, 4, 4})));
  EXPECT_THAT(resize.with({{"resized_dims", Tensor::scalar(kUint32, 2)}, {"interpolation_mode", "NEAREST_NEIGHBOR"}}),
              Gives(f32({2, 1, 1}, {2, 6})));
  EXPECT_THAT(resize.with({{"shape", i32({1, 1})}}), Refuses("resized_dims is 3"));
  EXPECT_THAT(resize.with({{"shape", i32({1, 1, -2})}}), Refuses("negative"));
}

TEST(Resize, TheTwoNearestOpsDiffer) {
  const OneOp resize =
      op("resize_nearest_neighbor", {{"x", row({1, 2})}, {"target_size_height", 1}, {"target_size_width", 3}});
  EXPECT_THAT(resize, Gives(row({1, 2, 2})));
  EXPECT_THAT(resize.warning(), HasSubstr("from 2 to 3"));
  EXPECT_EQ(resize.with({{"target_size_width", 4}}).warning(), "");
  EXPECT_THAT(op("upsample_nearest_neighbor", {{"x", row({1, 2})}, {"scale_factor_width", 1.5}}),
              Gives(row({1, 1, 2})));
}

TEST(Upsample, FloorsTheSizeAndAlignsCornersByDefault) {
  const OneOp upsample = op("upsample_bilinear", {{"x", row({0, 12})}, {"scale_factor_width", 2.4}});
  EXPECT_THAT(upsample, Gives(row({0, 4, 8, 12})));
  EXPECT_EQ(upsample.warning(), "");
  const OneOp unaligned = upsample.with({{"align_corners", false}});
  EXPECT_THAT(unaligned, Gives(row({0, 3, 9, 12})));
  EXPECT_THAT(unaligned.warning(), HasSubstr("4.8"));
  EXPECT_THAT(unaligned.with({{"half_pixel_centers", false}}), Gives(row({0, 6, 12, 12})));
  for (const double factor : {0.0, kNan, 1e30}) {
    EXPECT_THAT(upsample.with({{"scale_factor_width", factor}}), Refuses("scale_factor_width is"));
  }
}

TEST(Crop, TakesAmountsOffEachEnd) {
  const OneOp crop = op("crop", {{"x", iota({1, 3, 3})}, {"crop_height", i32({1, 0})}, {"crop_width", i32({0, 2})}});
  EXPECT_THAT(crop, Gives(f32({1, 2, 1}, {3, 6})));
  EXPECT_THAT(crop.with({{"crop_width", i32({2, 2})}}), Refuses("[2, 2]", "at most 3"));
  EXPECT_THAT(crop.with({{"crop_width", i32({-1, 2})}}), Refuses("[-1, 2]"));
}

TEST(CropResize, ReadsEachFormOfBox) {
  const Tensor expected = square({4, 7, 8, 11});
  EXPECT_THAT(crop_box({1, 0, 2, 3}), Gives(expected));
  EXPECT_THAT(crop_box({0, 1, 3, 2}).with({{"box_coordinate_mode", "CORNERS_WIDTH_FIRST"}}), Gives(expected));
  EXPECT_THAT(crop_box({1.5, 1.5, 1, 3}).with({{"box_coordinate_mode", "CENTER_SIZE_HEIGHT_FIRST"}}), Gives(expected));
  EXPECT_THAT(crop_box({2, 0, 4, 6}).with({{"spatial_scale", 0.5}}), Gives(expected));
  EXPECT_THAT(crop_box({0, 0, 0.5, 1}).with({{"normalized_coordinates", true}}), Gives(square({0, 3, 6, 9})));
  EXPECT_THAT(crop_box({2, 3, 1, 0}), Gives(square({11, 8, 7, 4})));
}

TEST(CropResize, PadsOutsideTheImage) {
  EXPECT_THAT(crop_box({0, 0, 3.5, 3}).with({{"pad_value", -1.0}}), Gives(square({0, 3, -1, -1})));
  EXPECT_THAT(crop_box({0, kNan, kInf, 3}), Gives(square({0, 0, 0, 0})));
  EXPECT_THAT(crop_box({0, 0, 1, 1}).with({{"box_indices", i32({1})}}), Refuses("image 1", "has 1"));
  const OneOp unaligned = crop_box({6, 6, 3, 3}).with({{"sampling_mode", "UNALIGN_CORNERS"}});
  EXPECT_THAT(unaligned, Gives(square({2.5, 4.5, 10.5, 12.5})));
  EXPECT_THAT(unaligned.warning(), HasSubstr("whole image"));
}

TEST(CropResize, BeforeIos17ABoxServesEveryImageUnlessItNamesOne) {
  const OneOp crop =
      op("crop_resize", {{"x", iota({2, 1, 1, 2})}, {"roi", f32({1, 1, 4, 1, 1}, {0, 1, 0, 1})}}, kIos15);
  EXPECT_THAT(crop, Gives(f32({1, 2, 1, 1, 1}, {1, 3})));
  EXPECT_EQ(crop.warning(), "");
  EXPECT_THAT(crop.with({{"roi", f32({1, 1, 5, 1, 1}, {1, 0, 0, 0, 0})}}), Gives(f32({1, 1, 1, 1, 1}, {2})));
  EXPECT_THAT(crop.with({{"roi", f32({1, 1, 4, 1, 1}, {0, 0, 0, 2})}}).warning(), HasSubstr("leaves the image"));
}

TEST(Resample, EachPaddingModeExtendsTheImage) {
  const std::vector<double> columns{-2, -1, 2.5, 4};
  EXPECT_THAT(resample_row("constant", columns), Gives(row({9, 9, 6, 9})));
  EXPECT_THAT(resample_row("border", columns), Gives(row({1, 1, 3, 3})));
  EXPECT_THAT(resample_row("reflection", columns), Gives(row({3, 2, 2.5, 1})));
  EXPECT_THAT(resample_row("symmetric", columns), Gives(row({2, 1, 3, 2})));
}

TEST(Resample, SurvivesWildCoordinates) {
  EXPECT_THAT(resample_row("constant", {1e30, -kInf, kNan}), Gives(row({9, 9, kNan})));
  EXPECT_THAT(resample_row("reflection", {0x1p100, kInf}), Gives(row({1, kNan})));
  EXPECT_THAT(resample_row("border", {kInf}).warning(), HasSubstr("inf"));
}

TEST(Resample, NearestTakesTheEvenPixelAtAHalf) {
  const OneOp halves = resample_row("border", {0.5, 1.5}).with({{"sampling_mode", "nearest"}});
  EXPECT_THAT(halves, Gives(row({1, 3})));
  EXPECT_THAT(halves.warning(), HasSubstr("halfway"));
  EXPECT_EQ(resample_row("border", {0.5}).warning(), "");
}

TEST(Affine, MapsOutputCoordinatesToTheInput) {
  const OneOp swap = op("affine", {{"x", square({1, 2, 3, 4})},
                                   {"transform_matrix", f32({1, 6}, {0, 1, 0, 1, 0, 1})},
                                   {"output_height", 2},
                                   {"output_width", 2},
                                   {"sampling_mode", "bilinear"},
                                   {"padding_mode", "constant"},
                                   {"padding_value", 0.0},
                                   {"coordinates_mode", "normalized_minus_one_to_one"},
                                   {"align_corners", true}});
  EXPECT_THAT(swap, Gives(square({2, 1.5, 3, 2})));
  EXPECT_THAT(swap.with({{"transform_matrix", iota({2, 6})}}), Refuses("transform_matrix has shape [2, 6]"));
  EXPECT_THAT(swap.with({{"padding_value", 1.0}}), Refuses("must be 0"));
}

}  // namespace
}  // namespace milrun::testing
