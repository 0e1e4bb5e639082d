#include "kernels/tuned/convert.h"

#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "kernels/reference/convert.h"
#include "kernels/tuned/threads.h"
#include "runtime/ir/tensor.h"
#include "tests/kernels/tuned/every_target.h"

namespace milrun::testing {
namespace {

Tensor reference_as(const Tensor& x, DType dtype) {
  Tensor y(dtype, x.shape());
  ref::convert(x.data(), x.dtype(), y.mutable_data(), dtype, x.count());
  return y;
}

// The same bits, but for NaN payloads.
::testing::AssertionResult same(const Tensor& got, const Tensor& expected, const Tensor& from) {
  for (int64_t i = 0, count = got.count(); i < count && (i > 0 || !identical(got, expected)); ++i) {
    const double a = got.at(i);
    const double b = expected.at(i);
    if (std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b)) continue;
    return ::testing::AssertionFailure() << from.at(i) << " gives " << a << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

// More than two tiles: one of small numbers, then every kind of edge.
Tensor awkward_values() {
  Random random(1);
  std::vector<double> values;
  while (values.size() < 2048) values.push_back(random.uniform(-300, 300));
  while (values.size() < 4100) {
    const double edge =
        random.pick(std::array{0.0, 0.5, 1e-45, 6e-8, 127.9, 128.0, 255.5, 256.0, 32768.0, 65519.9, 65520.0, 0x1p31 - 1,
                               0x1p31, 0x1p32 + 5, 1e19, 1e39, HUGE_VAL, std::nan("")});
    values.push_back(random.chance(0.5) ? edge : -edge);
  }
  return Tensor::of(kFp64, {std::ssize(values)}, values);
}

TEST(TunedConvert, EqualsTheReferenceForEveryPairOfDTypes) {
  const Tensor values = awkward_values();
  const DType dtypes[] = {kBool,  kFp16,  kFp32,  kFp64,  kInt4,   kInt8,  kInt16,
                          kInt32, kInt64, kUint3, kUint8, kUint16, kUint32};
  on_every_target([&] {
    for (const DType from : dtypes) {
      const Tensor x = reference_as(values, from);
      for (const DType to : dtypes) {
        Tensor y(to, x.shape());
        tuned::convert(x.data(), from, y.mutable_data(), to, x.count());
        EXPECT_TRUE(same(y, reference_as(x, to), x)) << from << " to " << to;
      }
    }
  });
}

TEST(TunedConvert, RoundsToFp16AsTheReferenceDoesAtEveryTie) {
  std::vector<double> values;
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const double value = from_fp16_bits(bits);
    const double tie = value + ulp(value, kFp16) / 2;
    values.insert(values.end(), {-value, tie, tie * (1 - 0x1p-23), -tie * (1 + 0x1p-23), tie * (1 + 0x1p-40)});
  }
  const tuned::ThreadLimit threads(3);
  for (const DType held : {kFp32, kFp64}) {
    const Tensor x = Tensor::of(held, {std::ssize(values)}, values);
    const Tensor expected = reference_as(reference_as(x, kFp16), held);
    on_every_target([&] {
      Tensor y = x.clone();
      tuned::round_in_place(y.mutable_data(), held, kFp16, y.count());
      EXPECT_TRUE(same(y, expected, x)) << held;
    });
  }
}

}  // namespace
}  // namespace milrun::testing
