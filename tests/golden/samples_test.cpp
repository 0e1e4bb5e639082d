#include "golden/experiment/samples.h"

#include <gmock/gmock.h>

#include <set>

#include "runtime/ops/builder.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

using ::testing::IsSupersetOf;

// Looks `ids` up in a table of 7 rows, beside a mask of the same length, 2 to 40.
Function lookup() {
  Builder b;
  const ValueId ids = b.input("ids", kInt32, {1, kUnknownSize});
  const ValueId mask = b.input("attention_mask", kInt32, {1, kUnknownSize});
  const ValueId narrow = b.op("cast", {{"x", ids}, {"dtype", b.text("int16")}});
  const ValueId rows = b.op("gather", {{"x", b.constant(Tensor::zeros(kFp32, {7, 3}))}, {"indices", narrow}});
  Function function = std::move(b).finish({rows, mask}).functions[0];
  for (Feature& feature : function.interface.inputs) {
    feature.shape = Shape{1, 8};
    feature.size_ranges = {{1, 1}, {2, 40}};
  }
  return function;
}

TEST(Samples, TryTheBoundsAndOddSizesWithInputsThatTheModelTakes) {
  const Function function = lookup();
  std::set<int64_t> lengths;
  for (const Sample& sample : draw_samples(function, nullptr, 0)) {
    const Features inputs = accept_inputs(function, sample.inputs[0]);
    EXPECT_EQ(inputs[0].tensor().shape(), inputs[1].tensor().shape());
    lengths.insert(inputs[0].tensor().shape()[1]);
  }
  EXPECT_THAT(lengths, IsSupersetOf({2, 8, 40}));
  EXPECT_TRUE(std::ranges::any_of(lengths, [](int64_t length) { return length % 2 == 1; }));
}

TEST(Samples, IndicesFillTheirTableAndMasksAreZeroOrOne) {
  std::set<double> ids;
  std::set<double> mask;
  for (const Sample& sample : draw_samples(lookup(), nullptr, 0)) {
    for (const double id : sample.inputs[0][0].tensor().to_vector()) ids.insert(id);
    for (const double bit : sample.inputs[0][1].tensor().to_vector()) mask.insert(bit);
  }
  EXPECT_EQ(ids, (std::set<double>{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(mask, (std::set<double>{0, 1}));
}

TEST(Samples, DependOnTheSeedAlone) {
  EXPECT_TRUE(identical(draw_inputs(lookup(), 4)[0].tensor(), draw_inputs(lookup(), 4)[0].tensor()));
  EXPECT_FALSE(identical(draw_inputs(lookup(), 4)[0].tensor(), draw_inputs(lookup(), 5)[0].tensor()));
}

}  // namespace
}  // namespace milrun::golden
