// The sizes at which a tuned kernel changes its method, which the benchmarks' rows and small generated calls miss.
#include <gmock/gmock.h>

#include "golden/selfcheck/op_check.h"
#include "golden/sources/torch_module.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/kernels/tuned/every_target.h"
#include "tests/kernels/tuned/guarded_run.h"

namespace milrun::testing {
namespace {

class TunedShapes : public ::testing::Test {
 protected:
  Tensor drawn(const Shape& shape, DType dtype) {
    std::vector<double> values(shape.count());
    for (double& value : values)
      value = is_float(dtype) ? random_.normal() : random_.uniform(lowest_value(dtype), highest_value(dtype) + 1);
    return Tensor::of(dtype, shape, values);
  }
  ValueId input(const Shape& shape, DType dtype = kFp32) {
    inputs_.push_back({str("x", inputs_.size()), drawn(shape, dtype)});
    return b.input(inputs_.back().name, dtype, shape);
  }
  ValueId constant(const Shape& shape, DType dtype = kFp32) { return b.constant(drawn(shape, dtype)); }

  // Each op must have a tuned kernel that agrees with the oracle, and give the same bits with the passes.
  void check() {
    const auto program = std::make_shared<const Program>(std::move(b).finish(outputs));
    on_every_target([&] {
      const auto plan = std::make_shared<const Plan>(program, PlanOptions{.weights = PlanOptions::Weights::kComputed});
      golden::OpCheck oracle(*golden::libtorch().oracle());
      GuardedRun guarded;
      Observers observers{&oracle, &guarded};
      const Features observed = Session(plan, {.threads = 1}).run(inputs_, &observers);
      for (const golden::KernelFault& fault : oracle.faults()) ADD_FAILURE() << fault.result << ": " << fault.worst;
      EXPECT_EQ(guarded.kernels_run(), std::ssize(outputs));
      const Features fused = Session(plan, {.threads = 3}).run(inputs_);
      for (size_t i = 0; i < fused.size(); ++i) EXPECT_TRUE(identical(fused[i].tensor(), observed[i].tensor())) << i;
    });
  }

  Builder b;
  std::vector<ValueId> outputs;

 private:
  Random random_{3};
  Features inputs_;
};

TEST_F(TunedShapes, DepthwiseWindowsOfEveryWidth) {
  for (const int64_t channels : {3, 4, 7, 12, 16, 18, 27, 41}) {
    const ValueId x = input({2, channels, 9, 17});
    for (const double stride : {1, 2}) {
      for (const int64_t width : {3, 5, 9, 14}) {
        outputs.push_back(b.op("conv", {{"x", x},
                                        {"weight", constant({channels * (width == 5 ? 3 : 1), 1, 2, width})},
                                        {"groups", b.integer(channels)},
                                        {"strides", b.integers({stride, stride})},
                                        {"pad_type", b.text("same")}}));
      }
      for (const char* pool : {"max_pool", "avg_pool"}) {
        outputs.push_back(b.op(pool, {{"x", x},
                                      {"kernel_sizes", b.integers({3, 3})},
                                      {"strides", b.integers({stride, stride})},
                                      {"pad_type", b.text("same")}}));
      }
    }
  }
  check();
}

TEST_F(TunedShapes, NarrowGroupsAndImagesBeyondTheCache) {
  const ValueId x = input({1, 48, 53, 59});
  for (const Shape& weight : {Shape{48, 4, 3, 3}, Shape{36, 16, 1, 3}, Shape{48, 1, 3, 3}}) {
    outputs.push_back(b.op("conv", {{"x", x},
                                    {"weight", constant(weight)},
                                    {"bias", constant({weight[0]})},
                                    {"groups", b.integer(48 / weight[1])}}));
  }
  outputs.push_back(b.op("reduce_mean", {{"x", x}, {"axes", b.integers({2, 3})}}));
  check();
}

TEST_F(TunedShapes, RowsAroundTheWidthOfAVector) {
  for (const int64_t length : {1, 3, 7, 8, 9, 15, 16, 17, 25, 33, 515, 1027}) {
    const ValueId x = input({1, 3, 2, length});
    outputs.push_back(b.op("softmax", {{"x", x}}));
    outputs.push_back(b.op("layer_norm", {{"x", x}, {"axes", b.integers({-1})}, {"gamma", constant({length})}}));
    outputs.push_back(b.op("upsample_bilinear",
                           {{"x", x}, {"scale_factor_height", b.integer(2)}, {"scale_factor_width", b.integer(3)}}));
  }
  check();
}

TEST_F(TunedShapes, IntegerProductsThatWrap) {
  for (const int64_t rows : {1, 2, 13}) {
    const ValueId x = input({2, rows, 37}, kInt32);
    outputs.push_back(b.op("matmul", {{"x", x}, {"y", input({2, 37, 70}, kInt32)}}));
    outputs.push_back(
        b.op("linear", {{"x", x}, {"weight", constant({21, 37}, kInt32)}, {"bias", constant({21}, kInt32)}}));
  }
  check();
}

TEST_F(TunedShapes, SparseWeightsAndPalettesOfVectors) {
  const Tensor mask = drawn({301, 333}, kUint1);
  const int64_t kept = std::ranges::count(mask.to_vector(), 1);
  for (const DType dtype : {kFp16, kFp32}) {
    outputs.push_back(
        b.op("constexpr_sparse_to_dense", {{"mask", b.constant(mask)}, {"nonzero_data", constant({kept}, dtype)}}));
    for (const int axis : {0, 1}) {
      outputs.push_back(b.op("constexpr_lut_to_dense", {{"indices", constant({6, 20}, kUint4)},
                                                        {"lut", constant({3, 2, 16, 4}, dtype)},
                                                        {"vector_axis", b.integer(axis)}}));
    }
  }
  check();
}

}  // namespace
}  // namespace milrun::testing
