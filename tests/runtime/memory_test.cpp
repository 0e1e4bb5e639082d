#include <gmock/gmock.h>

#include <fstream>

#include "runtime/exec/buffer_pool.h"
#include "runtime/exec/observer.h"
#include "runtime/io/model.h"
#include "runtime/ir/allocation.h"
#include "runtime/ops/builder.h"
#include "tests/support/files.h"
#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kMegabyte = 1 << 20;

int64_t resident_bytes_of(const std::string& file) {
  std::ifstream mappings("/proc/self/smaps");
  std::string word;
  while (mappings >> word && !word.ends_with(file)) {
  }
  while (mappings >> word && word != "Rss:") {
  }
  int64_t kilobytes = -1;
  mappings >> kilobytes;
  return 1024 * kilobytes;
}

TEST(Memory, APackedWeightLeavesItsFileBehind) {
  const ScratchFolder folder;
  Builder b;
  const ValueId weight = b.constant(Tensor::full(kFp32, {4096, 1024}, 0.5));
  const ValueId y = b.op("linear", {{"x", b.input("x", kFp32, {1, 1024})}, {"weight", weight}});
  save_package(std::move(b).finish({y}), folder / "large.mlpackage");

  const std::shared_ptr<const Program> program = load_model(folder / "large.mlpackage");
  for (int plan = 0; plan < 2; ++plan) {  // The second reads the file again.
    Session session(std::make_shared<const Plan>(program));
    EXPECT_EQ(values_of(session.run({{"x", Tensor::full(kFp32, {1, 1024}, 1)}})), std::vector<double>(4096, 512));
    const int64_t resident = resident_bytes_of("large.mlpackage/Data/com.apple.CoreML/weights/weight.bin");
    EXPECT_TRUE(resident >= 0 && resident < kMegabyte) << resident;
  }
}

TEST(Memory, ASessionThatRunsOnceHoldsOnePackedWeightAtATime) {
  struct PeakOfPacked : Observer {
    explicit PeakOfPacked(const Plan& watched) : plan(watched) {}
    void after(Call& /*call*/) override { bytes = std::max(bytes, plan.shared_bytes()); }
    const Plan& plan;
    size_t bytes = 0;
  };
  Builder b;
  ValueId y = b.input("x", kFp32, {1, 256});
  for (int layer = 0; layer < 3; ++layer)
    y = b.op("linear", {{"x", y}, {"weight", b.constant(Tensor::full(kFp32, {256, 256}, 1.0 / 128))}});
  const std::shared_ptr<const Program> program = std::make_shared<const Program>(std::move(b).finish({y}));

  for (const auto& [runs_once, weights_held] : {std::pair(false, 3), std::pair(true, 1)}) {
    Session session(std::make_shared<const Plan>(program), {.runs_once = runs_once});
    PeakOfPacked peak(session.plan());
    const Features inputs{{"x", Tensor::full(kFp32, {1, 256}, 1)}};
    EXPECT_EQ(values_of(session.run(inputs, &peak)), std::vector<double>(256, 8));
    EXPECT_EQ(peak.bytes / byte_size(kFp32, 256 * 256), weights_held);
    EXPECT_EQ(values_of(session.run(inputs)), std::vector<double>(256, 8));
  }
}

TEST(Memory, ThePoolHoldsLittleMoreThanWhatWasAliveAtOnce) {
  BufferPool pool;
  std::shared_ptr<std::byte> previous;
  for (int64_t size = 64; size > 0; size -= 3) {
    previous = pool.take_bytes(size * kMegabyte);
    EXPECT_LE(pool.size_bytes(), (64 + 61) * kMegabyte * 6 / 5 + 8 * kMegabyte);
  }
}

TEST(Memory, TensorsOfAFewPagesAllStartAtTheSamePlaceInTheirPage) {
  const std::vector tensors{Tensor(kFp32, {2048}), Tensor(kFp32, {4096}), Tensor(kFp32, {5000}), Tensor(kFp32, {4096})};
  for (const Tensor& tensor : tensors) EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 4096, 0U);
}

TEST(Memory, AWarmRunAsksForNoBuffer) {
  Session session = session_of(R"((tensor<fp32, [64, 64]> x) {
    tensor<fp32, [64, 64]> product = matmul(x = x, y = x);
    tensor<fp32, [64, 64]> weights = softmax(x = product);
    tensor<fp32, [64, 64]> y = matmul(x = weights, y = product);
  } -> (y))");
  const Features inputs{{"x", Tensor::full(kFp32, {64, 64}, 1)}};
  const void* first_result = session.run(inputs)[0].tensor().data();
  const size_t cold_bytes = session.buffer_bytes();
  EXPECT_EQ(session.run(inputs)[0].tensor().data(), first_result);
  EXPECT_EQ(session.buffer_bytes(), cold_bytes);
}

TEST(Memory, ContiguousSlicesAndPiecesAreViews) {
  Session session = session_of(R"((tensor<fp32, [2, 3]> x) {
    tensor<fp32, [1, 3]> top, tensor<fp32, [1, 3]> bottom = split(x = x, num_splits = int32(2), axis = int32(0));
    tensor<fp32, [1, 2]> end = slice_by_size(x = bottom, begin = tensor<int32, [2]>([0, 1]), size = tensor<int32, [2]>([1, 2]));
  } -> (end))");
  const Tensor x = Tensor::of(kFp32, {2, 3}, {0, 1, 2, 3, 4, 5});
  const Features outputs = session.run({{"x", x}});
  EXPECT_THAT(values_of(outputs), ElementsAre(4, 5));
  EXPECT_EQ(outputs[0].tensor().data(), &x.values<float>()[4]);
}

TEST(PackedWeights, StayApartAndOutliveTheirNeighbours) {
  std::vector<Tensor> weights;
  for (int i = 0; i < 12; ++i) {  // More than one slab holds.
    Tensor& weight = weights.emplace_back(allocate_packed((3 << 20) + i));
    std::ranges::fill(weight.mutable_values<uint8_t>(), i);
  }
  for (int i = 0; i < 12; ++i) {
    EXPECT_EQ(weights[i].at(0), i);
    EXPECT_EQ(weights[i].at(weights[i].count() - 1), i);
    weights[i] = {};
  }
}

}  // namespace
}  // namespace milrun::testing
