#include "golden/locate/correction.h"
#include "golden/locate/culprit.h"
#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using ::testing::ElementsAre;
using testing::with_scalar;

// Layers of `tanh(factor * x)`, in modules of their own, which show every value.
class LayeredSource : public SourceModel {
 public:
  explicit LayeredSource(int layers) : layers_(layers) {}

  Steps run(const Steps& inputs) override { return walk(inputs, nullptr); }
  bool trace(const Steps& inputs, bool /*at_fp64*/, SourceListener& listener) override {
    return !walk(inputs, &listener).empty();
  }

  static constexpr double kFactor = 1.25;

 private:
  Steps walk(const Steps& inputs, SourceListener* listener) const {
    Steps outputs;
    for (const Features& step : inputs) {
      Tensor x = step[0].tensor().as(kFp64);
      SourceListener::Id id = listener != nullptr ? listener->on_input(x) : -1;
      for (int op = 0; op < 2 * layers_; ++op) {
        x = x.clone();
        for (double& value : x.mutable_values<double>()) value = op % 2 == 0 ? kFactor * value : std::tanh(value);
        if (listener != nullptr)
          id = listener->on_result({op % 2 == 0 ? "aten::mul" : "aten::tanh", str("layer", op / 2)}, {id}, "", x);
      }
      if (listener != nullptr) listener->on_output(id);
      outputs.push_back({{"", x}});
    }
    return outputs;
  }

  int layers_;
};

std::shared_ptr<const Program> layers_with_fault(int layers, int faulty, double factor) {
  return testing::converted(kFp32, {64}, [&](Builder& b, ValueId x) {
    for (int layer = 0; layer < layers; ++layer) {
      if (layer != faulty || factor != 1)
        x = with_scalar(b, "mul", x, layer == faulty ? factor : LayeredSource::kFactor, str("scaled", layer).c_str());
      x = b.op("tanh", {{"x", x}}, str("out", layer));
    }
    return x;
  });
}

struct Failure {
  Failure(int layers, int faulty, double factor, const Steps& inputs = testing::normal_input())
      : source(layers),
        experiment(layers_with_fault(layers, faulty, factor), &source, {}),
        traces(judge(experiment, {.inputs = inputs}, {})) {}

  LayeredSource source;
  Experiment experiment;
  Traces traces;
};

TEST(Sketch, ShowsOneWrongElementOfALargeTensor) {
  const Tensor large = testing::normal_input(100'000)[0][0].tensor();
  Tensor changed = large.clone();
  changed.set(77'777, changed.at(77'777) + 1);
  EXPECT_EQ(relative_gap(Sketch(large.clone()), Sketch(large)), 0);
  EXPECT_GT(relative_gap(Sketch(changed), Sketch(large)), 0.01);
  changed.set(5, NAN);
  EXPECT_EQ(relative_gap(Sketch(changed), Sketch(large)), INFINITY);
}

TEST(Twins, EndAtTheFault) {
  const Failure failure(4, 2, 1.5);
  Names with_twin;
  for (int node = 0; node < failure.traces.program.size(); ++node) {
    if (failure.traces.source->twin_of(node) >= 0) with_twin.push_back(failure.traces.program.name(node));
  }
  EXPECT_THAT(with_twin, ElementsAre("x", "x_inner", "scaled0", "out0", "scaled1", "out1"));
}

TEST(Divergence, IsFoundInEveryLayerAndCorrected) {
  for (int faulty = 0; faulty < 5; ++faulty) {
    const Failure failure(5, faulty, 1.5);
    const Traces& traces = failure.traces;
    const Divergence divergence = find_divergence(traces.program, *traces.source).value();
    EXPECT_EQ(traces.program.name(divergence.program_nodes.back()), str("scaled", faulty));
    EXPECT_EQ((*traces.source)[divergence.source_nodes.back()].op->module, str("layer", faulty));
    const Finding correction = find_correction(traces.program, *traces.source, divergence).value().finding;
    EXPECT_EQ(correction.rule, Rule::kWrongScalar);
    EXPECT_NEAR(correction.get<double>("right"), LayeredSource::kFactor, 1e-6);
  }
}

TEST(Divergence, OfADroppedOpIsPutOnItsReader) {
  const Failure failure(4, 1, 1);
  Diagnosis diagnosis{.ops = failure.traces.list_ops()};
  find_culprit(failure.traces, diagnosis);
  EXPECT_EQ(diagnosis.culprit, "out1");
  EXPECT_EQ(diagnosis.source_op.value().name, "aten::mul");
  EXPECT_THAT(diagnosis.hints, ElementsAre(testing::HasRule(Rule::kDroppedOp)));
}

TEST(Traces, EndWithTheFirstStepThatFails) {
  Steps inputs(50, testing::normal_input()[0]);
  inputs[0] = inputs[1] = testing::one_input(std::vector<double>(64))[0];  // No factor shows on zeros.
  EXPECT_EQ(Failure(2, 1, 1.5, inputs).traces.judgement.inputs.size(), 3);
}

}  // namespace
}  // namespace milrun::golden
