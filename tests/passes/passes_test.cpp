#include "runtime/passes/passes.h"

#include <gmock/gmock.h>

#include "runtime/exec/observer.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;
using Pass = std::function<void(Rewrite&)>;

// A program at one float dtype, with random inputs and weights.
class Net {
 public:
  explicit Net(DType dtype = kFp16) : dtype_(dtype) {}

  ValueId input(const Shape& shape) { return input(random(shape), shape); }
  ValueId input(const Tensor& value, const Shape& declared) {
    inputs_.push_back({str("input_", inputs_.size()), value});
    return builder.input(inputs_.back().name, value.dtype(), declared);
  }
  ValueId weight(const Shape& shape) { return builder.constant(random(shape)); }
  ValueId op(const char* type, ValueId x) { return builder.op(type, {{"x", x}}); }
  ValueId op(const char* type, ValueId x, ValueId y) { return builder.op(type, {{"x", x}, {"y", y}}); }
  ValueId linear(ValueId x) { return builder.op("linear", {{"x", x}, {"weight", weight({150, shape(x)[-1]})}}); }
  ValueId conv(ValueId x, int64_t channels, int groups = 1) {
    return builder.op("conv", {{"x", x},
                               {"weight", weight({channels, shape(x)[1] / groups, 3, 3})},
                               {"bias", weight({channels})},
                               {"pad_type", builder.text("same")},
                               {"groups", builder.integer(groups)}});
  }

  void finish(std::vector<ValueId> outputs, const std::function<void(Function&)>& change = {}) {
    Program program = std::move(builder).finish(std::move(outputs));
    if (change) change(program.functions[0]);
    program_ = std::make_shared<const Program>(std::move(program));
  }

  // The ops that the pass leaves. The rewritten program, and an unobserved run, must give an observed run's bits.
  std::vector<std::string> after(const Pass& pass) const {
    std::vector<std::string> types;
    for (const Precision precision : {Precision::kFp64, Precision::kFp32, Precision::kDeclared}) {
      const auto plan = std::make_shared<const Plan>(program_, PlanOptions{.precision = precision});
      Rewrite rewrite(*plan);
      pass(rewrite);
      types.clear();
      for (const Operation& op : rewrite.operations()) types.push_back(op.type);
      Observer watching;
      const Features expected = Session(plan, {.threads = 1}).run(inputs_, &watching);
      const auto rewritten = std::make_shared<const Plan>(std::move(rewrite).finish(), plan->options());
      expect_same(Session(rewritten, {.threads = 1}).run(inputs_, &watching), expected);
      expect_same(Session(plan, {.threads = 3}).run(inputs_), expected);
    }
    return types;
  }

  Features run(Observer* observer) const {
    return Session(std::make_shared<const Plan>(program_)).run(inputs_, observer);
  }

  void run_rewritten(const Pass& pass, Observer& observer) const {
    const Plan plan(program_);
    Rewrite rewrite(plan);
    pass(rewrite);
    Session(std::make_shared<const Plan>(std::move(rewrite).finish())).run(inputs_, &observer);
  }

  static void expect_same(const Features& got, const Features& expected) {
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(identical(got[i].tensor(), expected[i].tensor())) << got[i].name;
  }

  Builder builder;

 private:
  const Shape& shape(ValueId id) const { return *builder.function()[id].type.shape; }
  Tensor random(const Shape& shape) {
    std::vector<double> values(shape.count());
    for (double& value : values) value = random_.uniform(-0.5, 0.5);
    return Tensor::of(dtype_, shape, values);
  }

  DType dtype_;
  Random random_{1};
  Features inputs_;
  std::shared_ptr<const Program> program_;
};

void all_passes(Rewrite& rewrite) {
  for (const auto pass : {fold_constants, keep_channels_last, fuse_elementwise_into_producer}) pass(rewrite);
}

TEST(FoldConstants, RunsOpsOnConstantsOnceAndKeepsTheirRoundings) {
  Net net;
  const ValueId weight = net.op("mul", net.op("exp", net.weight({9, 9})), net.weight({9}));
  net.finish({net.op("matmul", net.input({2, 9}), weight), weight});
  EXPECT_THAT(net.after(fold_constants), ElementsAre("matmul"));
}

TEST(FoldConstants, LeavesRandomOpsAlone) {
  Net net(kFp32);
  const ValueId noise = net.builder.op("random_uniform", {{"shape", net.builder.integers({4})}});
  net.finish({net.op("exp", noise)});
  EXPECT_THAT(net.after(fold_constants), ElementsAre("random_uniform", "exp"));
}

TEST(FuseElementwise, TakesAChainWithOperandsOnEitherSide) {
  Net net;
  const ValueId product = net.linear(net.input({13, 600}));
  const ValueId later = net.op("softmax", net.input({13, 150}));
  net.finish({net.op("real_div", net.op("sub", later, net.op("gelu", product)), net.weight({}))});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("linear", "softmax"));
}

TEST(FuseElementwise, LeavesAValueThatIsReadAgain) {
  Net net;
  const ValueId x = net.op("exp", net.input({3, 5}));
  const ValueId output = net.op("mul", net.op("softmax", x), x);
  net.finish({output, net.op("tanh", output)});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("exp", "softmax", "tanh"));
}

TEST(FuseElementwise, TakesAllReadersOfAValueThatMeetAgain) {
  Net net;
  const ValueId x = net.linear(net.input({13, 20}));
  const ValueId inner = net.op("sub", x, net.op("mul", net.op("tanh", x), net.weight({150})));
  const ValueId gated = net.op("mul", net.op("sigmoid", inner), x);
  net.finish({net.op("add", gated, gated)});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("linear"));
}

TEST(FuseElementwise, TakesAnOperandThatRepeatsAsAWhole) {
  for (const Shape& shape : {Shape{150}, Shape{1, 9, 150}}) {
    Net net;
    net.finish({net.op("real_div", net.weight(shape), net.linear(net.input({3, 9, 5})))});
    EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("linear"));
  }
}

TEST(FuseElementwise, LeavesOtherBroadcastsAndComparisons) {
  Net net;
  const ValueId sum = net.op("add", net.linear(net.input({150, 5})), net.weight({150, 1}));
  net.finish({net.op("less", sum, net.weight({}))});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("linear", "add", "less"));
}

TEST(FuseElementwise, TakesNoSlopeOfAChannelForThatOfAColumn) {
  Net net;
  const ValueId x = net.op("sin", net.input({1, 16, 2, 16}));
  net.finish({net.builder.op("prelu", {{"x", x}, {"alpha", net.weight({16})}})});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("sin", "prelu"));
}

TEST(FuseElementwise, StartsANewKernelWhenOneHasAllTheOperandsItCanTake) {
  Net net;
  ValueId sum = net.input({3000});
  for (int i = 0; i < 9; ++i) sum = net.op("add", sum, net.input({3000}));
  net.finish({sum});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("add", "add"));
}

TEST(FuseElementwise, GivesAConvolutionNoOperandInAnotherLayout) {
  Net net;
  const ValueId x = net.input({1, 4, 5, 6});
  net.finish({net.op("add", net.op("relu", net.conv(x, 4)), x)});
  EXPECT_THAT(net.after(fuse_elementwise_into_producer), ElementsAre("conv", "add"));
}

TEST(KeepChannelsLast, ReordersOnlyWhereAnOpNeedsIt) {
  Net net;
  Builder& b = net.builder;
  const ValueId first = net.conv(net.input({2, 3, 7, 6}), 5);
  const ValueId scaled = net.op("mul", net.conv(first, 5, /*groups=*/5), net.input({2, 5, 1, 1}));
  const ValueId sloped = b.op("prelu", {{"x", scaled}, {"alpha", net.weight({5})}});
  const ValueId joined = b.op("concat", {{"values", first}, {"values", sloped}, {"axis", b.integer(1)}});
  const ValueId grown =
      b.op("upsample_bilinear",
           {{"x", joined}, {"scale_factor_height", b.integer(2)}, {"scale_factor_width", b.integer(3)}});
  const ValueId pooled =
      b.op("max_pool", {{"x", grown}, {"kernel_sizes", b.integers({2, 2})}, {"pad_type", b.text("valid")}});
  net.finish({net.op("softmax", pooled), pooled});
  EXPECT_THAT(net.after(keep_channels_last), ElementsAre("conv", "conv", "mul", "prelu", "concat", "upsample_bilinear",
                                                         "max_pool", "to_channels_first", "softmax"));
}

TEST(KeepChannelsLast, CarriesThemThroughNormsAndWhatMovesElements) {
  Net net;
  Builder& b = net.builder;
  const ValueId x = net.conv(net.input({2, 3, 7, 6}), 19);
  const ValueId variance = net.op("exp", net.weight({19}));
  ValueId y =
      b.op("batch_norm", {{"x", x}, {"mean", net.weight({19})}, {"variance", variance}, {"beta", net.weight({19})}});
  y = b.op("layer_norm", {{"x", y}, {"axes", b.integers({1})}, {"gamma", net.weight({19})}});
  y = b.op("pad",
           {{"x", net.op("instance_norm", y)}, {"pad", b.integers({1, 0, 2, 1, 0, 3})}, {"mode", b.text("reflect")}});
  y = b.op("slice_by_index", {{"x", y},
                              {"begin", b.integers({1, 18, 1, 0})},
                              {"end", b.integers({2, 1, 9, 9})},
                              {"stride", b.integers({1, -2, 1, 3})}});
  y = b.op("reshape", {{"x", y}, {"shape", b.integers({1, 9, 4, 6})}});
  net.finish({b.op("reduce_mean", {{"x", y}, {"axes", b.integers({2, 3})}})});
  EXPECT_THAT(net.after(keep_channels_last), ElementsAre("conv", "exp", "batch_norm", "layer_norm", "instance_norm",
                                                         "pad", "slice_by_index", "reshape", "reduce_mean"));
}

TEST(KeepChannelsLast, CopiesNothingForATransposeBetweenTheLayouts) {
  struct Copies : Observer {
    void after(Call& call) override {
      if (call.op().type == "transpose") count += call.tensor("x").data() != std::get<Tensor>(call.results()[0]).data();
    }
    int count = 0;
  } copies;
  Net net;
  Builder& b = net.builder;
  const ValueId pixels =
      b.op("transpose", {{"x", net.conv(net.input({2, 3, 7, 6}), 5)}, {"perm", b.integers({0, 2, 3, 1})}});
  const ValueId image = b.op("transpose", {{"x", net.linear(pixels)}, {"perm", b.integers({0, -1, 1, 2})}});
  net.finish({b.op("transpose", {{"x", net.conv(image, 4)}, {"perm", b.integers({3, 1, 0, 2})}})});
  EXPECT_THAT(net.after(keep_channels_last),
              ElementsAre("conv", "transpose", "linear", "transpose", "conv", "transpose"));
  net.run_rewritten(keep_channels_last, copies);
  EXPECT_EQ(copies.count, 1);
}

TEST(KeepChannelsLast, ReordersToMeetAnOperandThatHasItsChannelsFirst) {
  Net net;
  net.finish({net.op("add", net.conv(net.input({1, 3, 4, 4}), 4), net.input({4, 4, 4}))});
  EXPECT_THAT(net.after(keep_channels_last), ElementsAre("conv", "to_channels_first", "add"));
}

TEST(KeepChannelsLast, KeepsTheBitsOfAWideDepthwiseConvolution) {
  Net net;  // With its channels first, this one runs plane by plane.
  net.finish({net.conv(net.input({2, 5, 9, 37}), 5, /*groups=*/5)});
  EXPECT_THAT(net.after(keep_channels_last), ElementsAre("conv", "to_channels_first"));
}

TEST(KeepChannelsLast, KeepsTheBitsOfAPointwiseConvolution) {
  Net net;  // With its channels first, this one is a product with the image on the right.
  const ValueId x = net.input({2, 1030, 7, 11});
  net.finish(
      {net.builder.op("conv", {{"x", x}, {"weight", net.weight({21, 1030, 1, 1})}, {"bias", net.weight({21})}})});
  EXPECT_THAT(net.after(keep_channels_last), ElementsAre("conv", "to_channels_first"));
}

TEST(Passes, MakeAResidualBlockThreeKernels) {
  for (const int64_t channels : {7, 32}) {  // The wider one goes through Winograd.
    Net net;
    const ValueId x = net.conv(net.input({2, 3, 9, 11}), channels);
    net.finish({net.op("relu", net.op("add", net.conv(net.op("relu6", net.conv(x, channels)), channels), x))});
    EXPECT_THAT(net.after(all_passes), ElementsAre("conv", "conv", "conv", "to_channels_first"));
  }
}

// Makes the sizes along these axes unknown in every computed value of rank 4.
std::function<void(Function&)> flexible_along(const std::vector<int>& axes) {
  return [=](Function& function) {
    for (Value& value : function.values) {
      if (value.constant.defined() || value.type.shape->rank() != 4) continue;
      for (const int axis : axes) (*value.type.shape)[axis] = kUnknownSize;
    }
    function.interface = plain_interface(function);
  };
}

TEST(Passes, WorkAtFlexibleShapes) {
  Net net;
  const ValueId x = net.conv(net.input({2, 3, 9, 11}), 7);
  const ValueId sum = net.op("add", net.conv(net.op("relu6", net.conv(x, 7)), 7), x);
  const ValueId joined = net.builder.op("concat", {{"values", x}, {"values", sum}, {"axis", net.builder.integer(1)}});
  net.finish({joined, net.op("shape", x)}, flexible_along({0, 2, 3}));
  EXPECT_THAT(net.after(all_passes), ElementsAre("conv", "conv", "conv", "concat", "shape", "to_channels_first"));
}

TEST(Passes, GiveWayWhenFlexibleShapesBroadcast) {
  for (const bool product_is_larger : {false, true}) {
    Net net;
    const ValueId product = net.linear(net.input({1, 1, product_is_larger ? 4 : 1, 5}));
    net.finish({net.op("add", product, net.input({1, 1, product_is_larger ? 1 : 4, 150}))}, flexible_along({2}));
    Observer watching;
    Net::expect_same(net.run(nullptr), net.run(&watching));
  }
}

TEST(Passes, LeaveWatchedOpsAsTheyAre) {
  struct Recorder : Observer {
    bool watches(const Operation& op) const override { return !is_picky || op.type == "exp"; }
    void after(Call& call) override {
      if (call.op().type == "exp" || is_picky) results.push_back({call.op().type, call.results()[0]});
    }
    bool is_picky = false;
    Features results;
  } all, picky;
  picky.is_picky = true;
  Net net;
  const ValueId x = net.op("exp", net.op("relu", net.conv(net.input({1, 2, 3, 3}), 2)));
  net.finish({net.op("mul", x, net.op("exp", net.weight({})))});
  Net::expect_same(net.run(&picky), net.run(&all));
  EXPECT_EQ(picky.results.size(), 2);
  Net::expect_same(picky.results, all.results);
}

// The first rows of one layer of a [2, 2, 9, width] cache, each head repeated three times.
ValueId cached_heads(Net& net, int64_t width, double kept_width, ValueId& slice) {
  Builder& b = net.builder;
  const ValueId rows = b.op("slice_by_index", {{"x", net.input({2, 2, 9, width})},
                                               {"begin", b.integers({1, 0, 0, 0})},
                                               {"end", b.integers({2, 2, 7, kept_width})}});
  slice = rows;
  const ValueId spread = b.op("expand_dims", {{"x", rows}, {"axes", b.integers({2})}});
  const ValueId repeated = b.op("tile", {{"x", spread}, {"reps", b.integers({1, 1, 3, 1, 1})}});
  return b.op("reshape", {{"x", repeated}, {"shape", b.integers({1, 6, 7, kept_width})}});
}

TEST(AttendInPlace, CopiesNeitherSlicesNorRepeats) {
  for (const int64_t queries : {1, 5}) {
    for (const int64_t width : {20, 23}) {  // The rows of the wider cache do not adjoin.
      Net net;
      ValueId measured = 0;
      ValueId read_again = 0;
      const ValueId y = net.builder.op("scaled_dot_product_attention", {{"query", net.input({1, 6, queries, 20})},
                                                                        {"key", cached_heads(net, width, 20, measured)},
                                                                        {"value", cached_heads(net, 8, 8, read_again)},
                                                                        {"attn_mask", net.input({1, 1, queries, 7})}});
      net.finish({y, net.op("shape", measured), read_again});
      std::vector<std::string> deferred;
      net.after([&](Rewrite& rewrite) {
        attend_in_place(rewrite);
        deferred.clear();
        for (const Operation& op : rewrite.operations()) {
          if (op.def->nature == Nature::kControl) deferred.push_back(op.type);
        }
      });
      EXPECT_THAT(deferred, ElementsAre("slice_by_index", "tile", "tile"));
    }
  }
}

TEST(ShareSizeArithmetic, MeasuresSlicesWithEqualBoundsOnce) {
  Net net;
  Builder& b = net.builder;
  std::vector<ValueId> sizes;
  for (const auto& [rows, end] : {std::pair{9, 5.0}, {9, 5.0}, {9, 6.0}, {4, 5.0}}) {
    const ValueId slice = b.op("slice_by_index", {{"x", net.op("exp", net.input({1, 1, rows, 2}))},
                                                  {"begin", b.integers({0, 0, 0, 0})},
                                                  {"end", b.integers({1, 1, end, 2})}});
    sizes.push_back(net.op("identity", net.op("add", net.op("shape", slice), b.integer(1))));
  }
  net.finish(sizes, [](Function& function) {
    for (const Operation& op : function.body.operations) {
      if (op.type == "slice_by_index") (*function.values[op.results[0]].type.shape)[2] = kUnknownSize;
    }
  });
  const std::vector<std::string> types = net.after(share_size_arithmetic);
  EXPECT_EQ(std::ranges::count(types, "shape"), 3);
  EXPECT_EQ(std::ranges::count(types, "add"), 3);
}

TEST(Passes, HideNoOpFromAnObserver) {
  struct Recorder : Observer {
    void after(Call& call) override { types.push_back(call.op().type); }
    std::vector<std::string> types;
  } recorder;
  Net net;
  net.finish({net.op("relu", net.conv(net.input({1, 2, 3, 3}), 2)), net.op("exp", net.weight({2}))});
  net.run(&recorder);
  EXPECT_THAT(recorder.types, ElementsAre("conv", "relu", "exp"));
}

TEST(Passes, GiveWayWhenARunRefutesADeclaredShape) {
  Net net(kFp32);
  const ValueId one_row = net.op("exp", net.input(Tensor::full(kFp32, {1, 150}, 2), {kUnknownSize, 150}));
  const ValueId sum = net.op("add", net.linear(net.input({4, 5})), one_row);
  net.finish({sum}, [&](Function& function) {
    function.values[one_row].type.shape = function.values[sum].type.shape = Shape{4, 150};
  });
  Observer watching;
  Net::expect_same(net.run(nullptr), net.run(&watching));
}

}  // namespace
}  // namespace milrun::testing
