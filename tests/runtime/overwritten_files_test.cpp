#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "runtime/exec/observer.h"
#include "runtime/ops/builder.h"
#include "tests/io/support.h"

namespace milrun::testing {
namespace {

namespace fs = std::filesystem;

// A package that looks up the last row of a table, and so reads its weight file on each run.
class OverwrittenWeights : public ::testing::Test {
 protected:
  static constexpr int64_t kMappedRows = kMostCopiedBytes / 1024 + 1;

  fs::path save(const std::string& name, int64_t rows, double value) const {
    Builder b;
    const ValueId table = b.constant(Tensor::full(kFp32, {rows, 256}, value));
    const ValueId row = b.op("gather", {{"x", table}, {"indices", b.input("row", kInt32, {2})}});
    const ValueId result = b.op("relu", {{"x", row}});
    save_package(std::move(b).finish({result}), scratch / name);
    return scratch / name / "Data/com.apple.CoreML/weights/weight.bin";
  }

  void load(int64_t rows) {
    weights = save("live", rows, 1);
    // Some file systems keep times only to a clock tick, so an immediate write would leave no trace.
    fs::last_write_time(weights, fs::last_write_time(weights) - std::chrono::hours(1));
    program = load_model(scratch / "live");
    session.emplace(session_of(program));
    ASSERT_EQ(run(), 1);
  }

  double run(Observer* observer = nullptr) {
    return session->run({{"row", Tensor::of(kInt32, {2}, {-1, 0})}}, observer)[0].tensor().at(0);
  }

  // In place, as `cp` does.
  void overwrite(int64_t rows) const { std::ofstream(weights) << read_file(save("other", rows, 2)); }

  static auto IsRefused() { return ReachesLimit("weight.bin", "overwritten", "load it again"); }  // NOLINT

  ScratchFolder scratch;
  fs::path weights;
  std::shared_ptr<const Program> program;
  std::optional<Session> session;
};

TEST_F(OverwrittenWeights, LeaveASmallModelAsItWas) {
  load(100);
  for (const int64_t rows : {100, 1}) {
    overwrite(rows);
    EXPECT_EQ(run(), 1);
  }
}

TEST_F(OverwrittenWeights, AreRefusedByWhateverWouldReadThem) {
  for (const int64_t rows : {kMappedRows, int64_t{1}}) {
    load(kMappedRows);
    overwrite(rows);
    EXPECT_THAT([&] { run(); }, IsRefused());
    EXPECT_THAT([&] { session_of(program); }, IsRefused());
    EXPECT_THAT([&] { print_program(*program, {16}); }, IsRefused());
    EXPECT_THAT([&] { save_package(*program, scratch / "copy"); }, IsRefused());
    EXPECT_FALSE(fs::exists(scratch / "copy"));
  }
}

TEST_F(OverwrittenWeights, AreRefusedThoughSizeAndDateAreKept) {
  load(kMappedRows);
  const fs::file_time_type date = fs::last_write_time(weights);
  overwrite(kMappedRows);
  fs::last_write_time(weights, date);
  EXPECT_THAT([&] { run(); }, IsRefused());
}

TEST_F(OverwrittenWeights, AreRefusedInTheMiddleOfARun) {
  struct Meanwhile : Observer {
    void before(const Operation& /*op*/, std::span<Datum> /*arguments*/) override { act(); }
    std::function<void()> act;
  } meanwhile;
  for (const int64_t rows : {kMappedRows, int64_t{1}}) {
    load(kMappedRows);
    meanwhile.act = [&] { overwrite(rows); };
    EXPECT_THAT([&] { run(&meanwhile); }, IsRefused());
  }
}

TEST_F(OverwrittenWeights, AreNotThoseThatWereMovedLinkedOrRemoved) {
  const std::function<void()> harmless[] = {
      [&] { fs::remove_all(scratch / "live"); },
      [&] { fs::rename(save("other", 1, 2), weights); },
      [&] { fs::rename(weights, scratch / "moved"); },
      [&] { fs::create_hard_link(weights, scratch / "link"); },
      [&] { fs::permissions(weights, fs::perms::owner_read); },
  };
  for (const auto& change : harmless) {
    load(kMappedRows);
    change();
    EXPECT_EQ(run(), 1);
  }
}

TEST_F(OverwrittenWeights, LeaveOtherBusErrorsFatal) {
  load(kMappedRows);
  EXPECT_DEATH(std::raise(SIGBUS), "");
}

}  // namespace
}  // namespace milrun::testing
