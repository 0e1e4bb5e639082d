#include <gmock/gmock.h>

#include <xtensor/containers/xarray.hpp>

#include "api/milrun/xtensor.h"
#include "runtime/io/arrays.h"
#include "runtime/io/files.h"
#include "tests/support/files.h"

namespace milrun {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class TypedArrayTest : public ::testing::Test {
 protected:
  Model open(const Options& options = {}) const {
    write_file(folder_ / "model.mil", R"(program(1.3) { func main<ios18>(tensor<fp32, [2, 2]> x) {
      tensor<fp32, [2, 2]> twice = add(x = x, y = x);
      tensor<fp32, [4]> flat = reshape(x = x, shape = tensor<int32, [1]>([4]));
      tensor<int32, [2, 2]> whole = cast(x = x, dtype = string("int32")); } -> (twice, flat, whole); })");
    return Model(folder_ / "model.mil", options);
  }

  testing::ScratchFolder folder_;
  xt::xarray<float> x_{{1.5, 2}, {3, 4}};
};

TEST_F(TypedArrayTest, OutputsHaveTheirOwnTypeAndOutliveLaterRunsAndTheInput) {
  Model model = open();
  const TypedArray input = typed_array("x", x_);
  EXPECT_EQ(input.data<float>(), x_.data());
  const TypedArrays outputs = model.run({input});
  x_.fill(9);
  model.run({input});
  EXPECT_EQ(as_xtensor<float>(outputs[0]), (xt::xarray<float>{{3, 4}, {6, 8}}));
  EXPECT_EQ(as_xtensor<float>(outputs[0]).data(), outputs[0].data<float>());
  EXPECT_EQ(as_xtensor<float>(outputs[1]), (xt::xarray<float>{1.5, 2, 3, 4}));
  EXPECT_EQ(as_xtensor<int32_t>(outputs[2])(1, 0), 3);
  EXPECT_THAT([&] { outputs[2].data<float>(); }, ThrowsMessage<std::runtime_error>(HasSubstr("holds int32, not fp32")));
}

TEST_F(TypedArrayTest, ArraysOfDoublesStillWork) {
  EXPECT_THAT(open().predict({{"x", {2, 2}, {1, 2, 3, 4}}})[0].values, ElementsAre(2, 4, 6, 8));
}

TEST_F(TypedArrayTest, ColumnMajorElementsAreRefused) {
  const xt::xarray<float, xt::layout_type::column_major> columns = x_;
  EXPECT_THROW(typed_array("x", columns), std::runtime_error);
}

TEST_F(TypedArrayTest, ALimitIsNamedAsTheOptionThatSetsIt) {
  EXPECT_THAT([&] { open({.max_tensor_size = 8}).run({typed_array("x", x_)}); },
              ThrowsMessage<std::runtime_error>(HasSubstr("Options::max_tensor_size")));
}

TEST_F(TypedArrayTest, TheProcessLimitsHoldUnlessOptionsHaveTheirOwn) {
  write_npz(folder_ / "x.npz", {{"x", Tensor::full(kFp32, {2, 2}, 1)}});
  const uint64_t usual = std::exchange(limits().tensor_bytes, 8);
  const auto is_refused = ThrowsMessage<std::runtime_error>(HasSubstr("limit of 8 bytes"));
  EXPECT_THAT([&] { load_arrays(folder_ / "x.npz"); }, is_refused);
  EXPECT_THAT([&] { open().run({typed_array("x", x_)}); }, is_refused);
  EXPECT_NO_THROW(open({.max_tensor_size = 1024}).run({typed_array("x", x_)}));
  limits().tensor_bytes = usual;
}

}  // namespace
}  // namespace milrun
