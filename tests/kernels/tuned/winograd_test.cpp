#include "kernels/tuned/winograd.h"

#include <gmock/gmock.h>

#include "golden/selfcheck/op_check.h"
#include "golden/sources/torch_module.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"
#include "tests/kernels/tuned/guarded_run.h"

namespace milrun::testing {
namespace {

using Values = std::function<double(const Index&)>;

const Shape kSmallImage{2, 32, 9, 15};
const Shape kLargeImage{2, 32, 17, 22};
constexpr int64_t kGroupWidth = 35;
const Shape kWeight{48, 32, 3, 3};

Tensor tensor_of(const Shape& shape, const Values& value) {
  std::vector<double> values;
  for_each_index(shape, [&](const Index& index) { values.push_back(value(index)); });
  return Tensor::of(kFp32, shape, values);
}

// Holds the convolution to the bound of a direct sum.
Tensor check_on(const Shape& image, const Values& x_values, const Values& weight_values,
                const Shape& weight = kWeight) {
  Builder builder;
  const ValueId y = builder.op(
      "conv",
      {{"x", builder.input("x", kFp32, image)},
       {"weight", builder.constant(tensor_of(weight, weight_values))},
       {"bias", builder.constant(tensor_of({weight[0]}, [](const Index& i) { return i[0] % 4 == 3 ? i[0] : 0; }))},
       {"groups", builder.integer(image[1] / weight[1])},
       {"pad_type", builder.text("same")}});
  const auto program = std::make_shared<const Program>(std::move(builder).finish({y}));
  const Features inputs{{"x", tensor_of(image, x_values)}};
  on_every_target([&] {
    golden::OpCheck oracle(*golden::libtorch().oracle());
    GuardedRun guarded;
    Observers observers{&oracle, &guarded};
    Session(std::make_shared<const Plan>(program)).run(inputs, &observers);
    for (const golden::KernelFault& fault : oracle.faults()) ADD_FAILURE() << fault.extent << "; " << fault.worst;
    EXPECT_EQ(oracle.compared(), 1);
  });
  return Session(std::make_shared<const Plan>(program)).run(inputs)[0].tensor();
}

void check(const Values& x_values, const Values& weight_values) {
  for (const Shape& image : {kSmallImage, kLargeImage}) {
    check_on(image, x_values, weight_values);
    // Two groups, whose channels fill no vectors.
    check_on(image.with(1, 2 * kGroupWidth), x_values, weight_values, {66, kGroupWidth, 3, 3});
  }
}

class Winograd : public ::testing::Test {
 protected:
  Random random{5};
  const Values normal = [this](const Index&) { return random.normal(); };
};

TEST_F(Winograd, ServesTheConvolutionsOfTheseTestsWithBothTiles) {
  for (const auto& [image, side] : {std::pair{kSmallImage, 2}, {kLargeImage, 4}}) {
    const Shape plane = image.slice(2, 4);
    const ConvGeometry geometry{2, 32, 48, 1, {plane, plane, {3, 3}, {1, 1}, {1, 1}, {1, 1}}};
    EXPECT_EQ(tuned::Winograd::side_for(geometry), side);
    EXPECT_EQ(tuned::Winograd::side_for_weight(geometry, tensor_of(kWeight, normal).data(), kFp32), 4);
  }
}

TEST_F(Winograd, TakesTheTilesOfADenseImage) {
  const Tensor x = tensor_of({36, 32}, [&](const Index&) { return std::max(random.normal(), 0.0); });
  std::vector<const float*> patch;
  for (int64_t pixel = 0; pixel < 36; ++pixel) patch.push_back(&x.values<float>()[32 * pixel]);
  for (const int side : {2, 4})
    EXPECT_TRUE(tuned::WinogradTile::of_side(side).suits_patch(patch.data(), 32, side, side));
}

TEST_F(Winograd, KeepsSumsOfIntegersExact) {
  const Values whole = [&](const Index&) { return static_cast<double>(random.integer(-9, 9)); };
  const std::vector<double> sums = check_on(kLargeImage, whole, whole).to_vector();
  EXPECT_TRUE(std::ranges::all_of(sums, [](double sum) { return sum == std::trunc(sum); }));
}

TEST_F(Winograd, StaysAccurateWhereTheImageOrTheChannelsAreUneven) {
  for (const double spread : {0.3, 1.0, 2.0, 4.0}) {
    const auto size = [&](int64_t key) { return std::exp(spread * Random(key).normal()); };
    const auto rectified = [&] { return std::max(random.normal(), 0.0); };
    check([&](const Index& i) { return rectified() * size(100 * i[2] + i[3]); }, normal);
    check([&](const Index& i) { return rectified() * size(i[1] % kGroupWidth); }, normal);
    check([&](const Index& i) { return rectified() * size(i[1] % kGroupWidth); },
          [&](const Index& i) { return random.normal() / size(i[1]); });
    check([&](const Index&) { return random.chance(0.2 / spread) ? random.normal() : 0; }, normal);
  }
}

TEST_F(Winograd, IsAsAccurateAsADirectSumMustBe) {
  check(normal, normal);
  check([&](const Index&) { return std::max(random.normal(), 0.0); }, normal);
  check([&](const Index& i) { return random.normal() * (i[3] < 7 ? 1e-3 : 1e3); }, normal);
}

TEST_F(Winograd, DeclinesAWeightThatIgnoresMostOfItsWindow) {
  check([&](const Index&) { return std::max(random.normal(), 0.0); },
        [&](const Index& i) { return i[0] % 32 == i[1] && i[2] == 1 && i[3] == 1 ? 0.3 : 0; });
}

TEST_F(Winograd, DeclinesALoneImpulse) {
  check([](const Index& i) { return i == Index{1, 3, 4, 6} ? 0.7 : 0; },
        [&](const Index& i) { return i[1] == 3 && i[2] == 0 ? 0 : random.normal(); });
}

TEST_F(Winograd, KeepsAnInfinityInfinite) {
  check([&](const Index& i) { return i == Index{1, 3, 8, 6} ? INFINITY : random.normal(); }, normal);
}

}  // namespace
}  // namespace milrun::testing
