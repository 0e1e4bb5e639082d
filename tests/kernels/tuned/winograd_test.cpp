#include "kernels/tuned/winograd.h"

#include <gmock/gmock.h>

#include "golden/op_check.h"
#include "golden/torch_module.h"
#include "runtime/exec/session.h"
#include "runtime/ops/builder.h"
#include "tests/kernels/tuned/every_target.h"
#include "tests/kernels/tuned/guarded_run.h"

namespace milrun::testing {
namespace {

using Values = std::function<double(const Index&)>;

const Shape kImage{2, 32, 9, 15};
const Shape kWeight{48, 32, 3, 3};

Tensor tensor_of(const Shape& shape, const Values& value) {
  std::vector<double> values;
  for_each_index(shape, [&](const Index& index) { values.push_back(value(index)); });
  return Tensor::of(kFp32, shape, values);
}

// Holds the convolution to the bound of a direct sum.
void check(const Values& x_values, const Values& weight_values) {
  Builder builder;
  const ValueId y = builder.op("conv", {{"x", builder.input("x", kFp32, kImage)},
                                        {"weight", builder.constant(tensor_of(kWeight, weight_values))},
                                        {"pad_type", builder.text("same")}});
  const auto program = std::make_shared<const Program>(std::move(builder).finish({y}));
  const Features inputs{{"x", tensor_of(kImage, x_values)}};
  on_every_target([&] {
    golden::OpCheck oracle(golden::torch_module().oracle());
    GuardedRun guarded;
    Observers observers{&oracle, &guarded};
    Session(std::make_shared<const Plan>(program)).run(inputs, &observers);
    for (const golden::KernelFault& fault : oracle.faults()) ADD_FAILURE() << fault.extent << "; " << fault.worst;
    EXPECT_EQ(oracle.compared(), 1);
  });
}

class Winograd : public ::testing::Test {
 protected:
  Random random{5};
  const Values normal = [this](const Index&) { return random.normal(); };
};

TEST_F(Winograd, ServesTheConvolutionOfTheseTests) {
  const ConvGeometry geometry{2, 32, 48, 1, {{9, 15}, {9, 15}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}};
  EXPECT_TRUE(tuned::Winograd::suits(geometry));
  EXPECT_TRUE(tuned::Winograd::suits_weight(geometry, tensor_of(kWeight, normal).data(), kFp32));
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
