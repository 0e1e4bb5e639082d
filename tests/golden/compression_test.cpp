#include "golden/verdict/reference.h"

#include "golden/verdict/weight_bounds.h"
#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;

constexpr int64_t kSide = 32;
constexpr double kStep = 0.4;

// y = weight * x
class LinearSource : public SourceModel {
 public:
  explicit LinearSource(double factor = 1) : factor_(factor) {}

  Steps run(const Steps& inputs) override {
    std::vector<double> y(kSide);
    for (int64_t i = 0; i < weight.count(); ++i)
      y[i / kSide] += factor_ * weight.at(i) * inputs[0][0].tensor().at(i % kSide);
    return {{{"", Tensor::of(kFp32, {kSide}, y)}}};
  }
  Features weights() override { return shown; }

  const Tensor weight = testing::normal_input(kSide * kSide)[0][0].tensor().reshaped({kSide, kSide});
  Features shown{{"decoy", Tensor::full(kFp32, {kSide, kSide}, 1)}, {"weight", weight}};

 private:
  double factor_;
};

struct QuantizedLinear {
  explicit QuantizedLinear(const Tensor& original) {
    std::vector<double> codes = original.to_vector();
    for (double& code : codes) code = std::round(code / kStep);
    program = testing::converted(kFp32, {kSide}, [&](Builder& b, ValueId x) {
      weight = b.op("constexpr_blockwise_shift_scale", {{"data", b.constant(Tensor::of(kInt8, {kSide, kSide}, codes))},
                                                        {"scale", b.constant(Tensor::full(kFp32, {1, 1}, kStep))}});
      return b.op("linear", {{"x", x}, {"weight", weight}}, "y");
    });
  }
  ValueId weight = 0;
  std::shared_ptr<const Program> program;
};

Radii radii_of(const std::function<ValueId(Builder&)>& make_weight) {
  Builder b;
  const ValueId weight = make_weight(b);
  Experiment experiment(std::make_shared<const Program>(std::move(b).finish({weight})), nullptr, {});
  return compression_radii(experiment, weight);
}

TEST(WeightBounds, AreHalfTheStepOfEachBlock) {
  const Radii radii = radii_of([](Builder& b) {
    return b.op("constexpr_blockwise_shift_scale", {{"data", b.constant(Tensor::of(kInt8, {4}, {1, 2, 3, 4}))},
                                                    {"scale", b.constant(Tensor::of(kFp32, {2}, {1, -4}))}});
  });
  EXPECT_THAT(radii, ElementsAre(0.5, 0.5, 2, 2));
}

TEST(WeightBounds, AreHalfTheWayToThePalettesNearestOtherEntry) {
  const Radii radii = radii_of([](Builder& b) {
    return b.op("constexpr_lut_to_dense", {{"indices", b.constant(Tensor::of(kUint2, {3}, {0, 2, 3}))},
                                           {"lut", b.constant(Tensor::of(kFp32, {1, 4, 1}, {0, 1, 4, 12}))}});
  });
  EXPECT_THAT(radii, ElementsAre(0.5, 1.5, 4));
}

TEST(Compression, PutsTheSourcesOwnWeightBack) {
  LinearSource source;
  const QuantizedLinear model(source.weight);
  Experiment experiment(model.program, &source, {});
  EXPECT_THAT(compression_radii(experiment, model.weight), Each(FloatEq(kStep / 2)));
  const Steps inputs = testing::normal_input(kSide);
  Reference reference(experiment, inputs[0]);
  EXPECT_TRUE(reference.is_compressed(model.weight));
  const Tensor undone = reference.run(Work::kRunAtFp64, Precision::kFp64, inputs)[0][0].tensor();
  EXPECT_THAT(undone.to_vector(),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), source.run(inputs)[0][0].tensor().to_vector()));
}

TEST(Compression, ExplainsItsOwnErrorAndNoOther) {
  const auto report_against = [](LinearSource source) {
    return check_parity(QuantizedLinear(source.weight).program, &source, testing::normal_input(kSide));
  };
  const Report lossy = report_against(LinearSource());
  EXPECT_EQ(lossy.kind, Kind::kCompression);
  EXPECT_EQ(lossy.diagnosis.culprit, "y");
  EXPECT_EQ(report_against(LinearSource(1.001)).kind, Kind::kLogic);  // Far less than the compression's own error.
}

TEST(Compression, AWeightWithNoMatchGetsNoiseInstead) {
  const auto kind_against = [](LinearSource source) {
    source.shown.pop_back();
    return check_parity(QuantizedLinear(source.weight).program, &source, testing::normal_input(kSide)).kind;
  };
  EXPECT_EQ(kind_against(LinearSource()), Kind::kCompression);
  EXPECT_EQ(kind_against(LinearSource(-1)), Kind::kLogic);
}

}  // namespace
}  // namespace milrun::golden
