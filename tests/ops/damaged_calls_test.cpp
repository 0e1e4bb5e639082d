#include <utility>

#include "base/limits.h"
#include "golden/selfcheck/fuzz/fuzz.h"
#include "runtime/ops/registry.h"
#include "tests/support/run_op.h"

// A valid call with one or two arguments damaged must be refused, or give the same on both kernel sets. Under the
// sanitizers this shows that the shape rules keep every kernel inside its tensors.
namespace milrun::testing {
namespace {

OneOp valid_call(const OpDef& def, uint64_t seed) {
  const golden::DrawnOp call = golden::generate_call(def, seed);
  const Operation& operation = call.function.body.operations.front();  // Other ops may follow it.
  OneOp one = op(operation.type, {}, operation.opset);
  for (const Argument& argument : operation.arguments) {
    const Value& value = call.function[argument.value];
    one.arguments.emplace_back(argument.name.c_str(), value.constant.defined()
                                                          ? value.constant
                                                          : find_feature(call.inputs, value.name)->tensor());
  }
  return one;
}

Shape damaged_shape(Shape shape, Random& random) {
  if (shape.rank() == 0 || random.chance(0.2)) return shape.inserted(0, random.integer(0, 2));
  const auto axis = static_cast<int>(random.integer(0, shape.rank() - 1));
  if (random.chance(0.2)) return shape.erased(axis);
  shape[axis] = random.pick(std::vector<int64_t>{0, 1, shape[axis] + 1});
  if (shape.count() == 0 && random.chance(0.5)) shape[axis] = int64_t{1} << 40;
  return shape;
}

Tensor damaged(const Tensor& tensor, Random& random) {
  if (tensor.dtype() == kString) return tensor;
  if (tensor.count() > 0 && random.chance(0.5)) {
    Tensor copy = tensor.clone();
    const std::vector<double> extremes{0, -1, 1, -7, 7, INT32_MAX, INT32_MIN, kNan};
    copy.set(random.integer(0, tensor.count() - 1), random.pick(extremes));
    return copy;
  }
  Tensor resized = Tensor::zeros(tensor.dtype(), damaged_shape(tensor.shape(), random));
  for (int64_t i = 0; i < std::min(resized.count(), tensor.count()); ++i) resized.set(i, tensor.at(i));
  return resized;
}

class DamagedCalls : public ::testing::TestWithParam<std::vector<OpDef> (*)()> {
 protected:
  void SetUp() override { usual_tensor_bytes_ = std::exchange(limits().tensor_bytes, 1 << 20); }
  void TearDown() override { limits().tensor_bytes = usual_tensor_bytes_; }

 private:
  uint64_t usual_tensor_bytes_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Families, DamagedCalls,
                         ::testing::Values(creation_ops, indexing_ops, joining_ops, layout_ops, ordering_ops,
                                           quantization_ops, slicing_ops, weight_ops));

TEST_P(DamagedCalls, AreRefusedOrRunAlike) {
  constexpr int kCallsPerOp = 100;
  int accepted = 0;
  for (const OpDef& def : GetParam()()) {
    for (int seed = 0; seed < kCallsPerOp; ++seed) {
      SCOPED_TRACE(str(def.name, ", seed ", seed));
      Random random(seed);
      OneOp one;
      std::vector<Tensor> results;
      try {
        one = valid_call(def, seed);
        for (int64_t left = random.integer(1, 2); left > 0; --left) {
          Tensor& argument = one.arguments[random.integer(0, std::ssize(one.arguments) - 1)].value;
          argument = damaged(argument, random);
        }
        results = one.run(KernelSet::kReference);
      } catch (const std::runtime_error&) {
        continue;
      }
      ++accepted;
      if (def.nature == Nature::kArithmetic) {
        // Extremes may overflow on the way at fp32, where the reference's doubles do not.
        EXPECT_EQ(one.run(KernelSet::kTuned)[0].shape(), results[0].shape());
      } else {
        EXPECT_THAT(one, GivesAll(results, 0));
      }
    }
  }
  EXPECT_GT(accepted, kCallsPerOp / 10);
}

}  // namespace
}  // namespace milrun::testing
