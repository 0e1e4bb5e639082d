#include <gmock/gmock.h>

#include "base/random.h"
#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

Tensor with_many_ties(DType dtype, const Shape& shape) {
  Random random(5);
  const std::vector<double> specials{kNan, -kNan, kInf, -kInf, 0.0, -0.0, 1e-40, -2e9, 2e9};
  std::vector<double> values(shape.count());
  for (double& value : values) {
    value = random.integer(0, 9) == 0 ? specials[random.integer(0, std::ssize(specials) - 1)]
                                      : static_cast<double>(random.integer(-300, 300)) / 3;
  }
  return Tensor::of(dtype, shape, values);
}

// The sizes reach the plain sort, the radix sort and the running bar.
TEST(TunedRanking, OrdersTiesZerosAndNansAsTheReferenceDoes) {
  for (const DType dtype : {kFp32, kInt32}) {
    for (const int length : {40, 900}) {
      const Tensor x = with_many_ties(dtype, {2, length, 3});
      for (const bool ascending : {false, true}) {
        const OneOp sort = op("argsort", {{"x", x}, {"axis", 1}, {"ascending", ascending}});
        EXPECT_THAT(sort, GivesAll(sort.run(KernelSet::kReference), 0));
        for (const int k : {1, 7, length / 2}) {
          const OneOp top = op("topk", {{"x", x}, {"k", k}, {"axis", 1}, {"ascending", ascending}});
          EXPECT_THAT(top, GivesAll(top.run(KernelSet::kReference), 0));
        }
      }
    }
  }
}

}  // namespace
}  // namespace milrun::testing
