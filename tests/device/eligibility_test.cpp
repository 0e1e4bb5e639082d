#include <gmock/gmock.h>

#include "golden/lint/device_rules.h"
#include "golden/report/check_report.h"
#include "runtime/ops/builder.h"
#include "tests/support/run_op.h"

namespace milrun::golden {
namespace {

using enum ane::Eligibility;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::i32;

struct Fed {
  const char* name;
  Shape shape;
  DType dtype = kFp16;
};

ane::Eligibility answer(const char* type, const std::vector<Fed>& inputs,
                        const std::vector<testing::Arg>& constants = {}) {
  Builder b;
  std::vector<Argument> arguments;
  for (const Fed& input : inputs) arguments.push_back({input.name, b.input(input.name, input.dtype, input.shape)});
  for (const testing::Arg& given : constants) arguments.push_back({given.name, b.constant(given.value)});
  const ValueId y = b.op(type, arguments);
  return place_ops(std::move(b).finish({y}).function()).back().eligibility;
}

TEST(Eligibility, GoesByOpAndDtype) {
  EXPECT_EQ(answer("sin", {{"x", {8}}}), kEligible);
  EXPECT_EQ(answer("tan", {{"x", {8}}}), kNoKernel);
  EXPECT_EQ(answer("sin", {{"x", {8}, kFp32}}), kWideFloats);
  EXPECT_EQ(answer("add", {{"x", {8}, kInt32}, {"y", {8}, kInt32}}), kWideIntegers);
  EXPECT_EQ(answer("reduce_argmax", {{"x", {8}}}), kWideIntegers);
  EXPECT_EQ(answer("cast", {{"x", {8}, kFp32}}, {{"dtype", "fp16"}}), kEligible);
  EXPECT_EQ(answer("cast", {{"x", {8}}}, {{"dtype", "int32"}}), kWideIntegers);
  EXPECT_EQ(answer("gather", {{"x", {8}}, {"indices", {2}, kInt16}}), kGatherIndices);
  EXPECT_EQ(answer("gather", {{"x", {8}}}, {{"indices", Tensor::zeros(kUint16, {2})}}), kEligible);
}

TEST(Eligibility, WhatWasNotMeasuredIsUnknown) {
  const auto clamp = [](DType dtype) {
    const Tensor one = Tensor::scalar(dtype, 1);
    return answer("clamped_relu", {{"x", {8}, dtype}}, {{"alpha", one}, {"beta", one}});
  };
  EXPECT_EQ(clamp(kFp16), kUntestedOp);
  EXPECT_EQ(clamp(kFp32), kWideFloats) << "a refusal outweighs what is unknown";
  EXPECT_EQ(answer("cast", {{"x", {8}}}, {{"dtype", "uint16"}}), kUntestedDType);
  EXPECT_EQ(ane::can_run(kUntestedOp), std::nullopt);
  EXPECT_EQ(ane::can_run(kBlockScales), false);
}

TEST(Eligibility, EachLimitOfSizeHasANeighbourWithinIt) {
  EXPECT_EQ(answer("relu", {{"x", {1, 65536}}}), kEligible);
  EXPECT_EQ(answer("relu", {{"x", {1, 65537}}}), kAxisLength);

  const auto conv = [](int64_t height, int64_t width) {
    return answer("conv", {{"x", {1, 2, 64, 64}}}, {{"weight", Tensor::zeros(kFp16, {2, 2, height, width})}});
  };
  EXPECT_THAT((std::array{conv(1, 15), conv(31, 1), conv(15, 15), conv(16, 16)}), ::testing::Each(kEligible));
  EXPECT_THAT((std::array{conv(1, 16), conv(32, 1), conv(17, 17)}), ::testing::Each(kLargeKernel));
  EXPECT_EQ(conv(20, 3), kUntestedSize);

  const auto pool = [](const char* type, double width) {
    return answer(type, {{"x", {1, 2, 32, 32}}},
                  {{"kernel_sizes", i32({1, width})}, {"strides", i32({1, 1})}, {"pad_type", "valid"}});
  };
  EXPECT_THAT((std::array{pool("max_pool", 8), pool("max_pool", 32), pool("avg_pool", 9)}), ::testing::Each(kEligible));
  EXPECT_EQ(pool("max_pool", 9), kWidePool);

  EXPECT_EQ(answer("matmul", {{"x", {1, 32768}}, {"y", {32768, 1}}}), kEligible);
  EXPECT_EQ(answer("matmul", {{"x", {1, 40000}}, {"y", {40000, 1}}}), kLongInnerAxis);
  EXPECT_EQ(answer("matmul", {{"x", {1, 40000}}}, {{"y", Tensor::zeros(kFp16, {40000, 1})}}), kEligible);
}

TEST(Eligibility, ScalesMayNotVaryAlongInputChannels) {
  const auto quantized = [](const char* type, const Shape& x, const Shape& weight, const Shape& scales) {
    Builder b;
    const ValueId stored =
        b.op("constexpr_blockwise_shift_scale",
             {{"data", b.constant(Tensor::zeros(kInt8, weight))}, {"scale", b.constant(Tensor::zeros(kFp16, scales))}});
    const ValueId y = b.op(type, {{"x", b.input("x", kFp16, x)}, {"weight", stored}});
    return place_ops(std::move(b).finish({y}).function()).back().eligibility;
  };
  EXPECT_EQ(quantized("conv", {1, 8, 2, 2}, {4, 8, 1, 1}, {4, 1, 1, 1}), kEligible);
  EXPECT_EQ(quantized("conv", {1, 8, 2, 2}, {4, 8, 1, 1}, {4, 2, 1, 1}), kBlockScales);
  EXPECT_EQ(quantized("linear", {1, 8}, {4, 8}, {4, 2}), kUntestedScales);
}

TEST(Placement, NamesTheOpsThatSplitTheModelAndSharesOutTheMultiplyAdds) {
  const ModelCheck check = check_model(example_program(kIos18, R"((tensor<fp16, [4, 4]> x, tensor<fp32, [4, 12]> z) {
    tensor<fp16, [4, 4]> before = tan(x = x);
    tensor<fp16, [4, 4]> product = matmul(x = before, y = before);
    tensor<fp16, [4, 4]> between = cumsum(x = product);
    tensor<fp16, [4, 4]> active = relu(x = between);
    tensor<fp32, [4, 4]> wide = cast(x = active, dtype = string("fp32"));
    tensor<fp32, [4, 12]> after = matmul(x = wide, y = z);
  } -> (after))"));
  Names splitting;
  for (const OpPlacement& op : check.ops) {
    if (op.splits) splitting.push_back(op.name);
  }
  EXPECT_THAT(splitting, ElementsAre("between"));
  EXPECT_EQ(engine_text(check), "3 of 6 ops can run on the Neural Engine, with 25% of the multiply-adds");
  EXPECT_THAT(to_text(check), HasSubstr("splits   cumsum 'between': the Neural Engine does not have this op"));
}

TEST(Placement, AFlexibleModelIsJudgedAtItsDefaultShapes) {
  const auto at_default = [](int64_t size) {
    Program program = example_program(kIos18, "(tensor<fp16, [?]> x) { tensor<fp16, [?]> y = relu(x = x); } -> (y)");
    program.functions[0].interface.inputs[0].size_ranges = {{1, 100000}};
    program.functions[0].interface.inputs[0].shape = {size};
    return check_model(program);
  };
  EXPECT_EQ(at_default(16).ops[0].eligibility, kEligible);
  EXPECT_EQ(at_default(100000).ops[0].eligibility, kAxisLength);
  EXPECT_THAT(engine_text(at_default(16)), HasSubstr("for the default shapes"));
}

}  // namespace
}  // namespace milrun::golden
