#include "runtime/io/arrays.h"

#include <sys/resource.h>

#include <csignal>

#include "runtime/io/feature_files.h"
#include "runtime/io/npy.h"
#include "runtime/io/zip_archive.h"
#include "runtime/session/inputs.h"
#include "tests/io/support.h"

namespace milrun::testing {
namespace {

namespace fs = std::filesystem;

std::string npy_with_header(std::string_view header) {
  return str("\x93NUMPY\x01", '\0', static_cast<char>(header.size()), '\0', header, "12345678");
}

TEST(Arrays, EveryLayoutThatNumpyWrites) {
  const Features arrays = read_npz(fixture("layouts.npz"));
  std::vector<DType> dtypes;
  for (const NamedDatum& array : arrays) {
    dtypes.push_back(array.tensor().dtype());
    EXPECT_TRUE(identical(array.tensor().as(kFp32), iota({2, 3, 4}))) << array.name;
  }
  EXPECT_EQ(dtypes, std::vector({kFp16, kFp32, kFp64, kInt8, kInt16, kInt32, kInt64, kUint8, kUint64, kFp64}));
  EXPECT_EQ(read_npz(fixture("labels.npz"))[0].tensor().strings()[1], "émeu");
}

TEST(Arrays, WrittenAsNumpyWritesThem) {
  EXPECT_EQ(encode_npy(Tensor::scalar(kFp64, 3)), read_file(fixture("scalar.npy")));
  const ScratchFolder scratch;
  List list;
  list.elements.set(0, f32({1}));
  list.elements.set(2, f32({3}));
  write_npz(scratch / "a.npz", {{"z/é", Tensor::of(kInt4, {2}, {-8, 7})}, {"empty", iota({0, 2})}, {"list", list}});
  const Features read = read_npz(scratch / "a.npz");
  ASSERT_EQ(read.size(), 4);
  EXPECT_EQ(read[0].name, "z/é");
  EXPECT_TRUE(identical(read[0].tensor(), Tensor::of(kInt8, {2}, {-8, 7})));
  EXPECT_EQ(read[1].tensor().shape(), Shape({0, 2}));
  EXPECT_EQ(read[3].name, "list.2");
  write_npz(scratch / "a.npz", {});
  EXPECT_TRUE(read_npz(scratch / "a.npz").empty());
}

TEST(Arrays, UnnamedOnesGoByPosition) {
  const auto program = load_fixture("optional");
  EXPECT_EQ(first_output(program, read_inputs(program->function(), fixture("positional.npz"))), Numbers({2, 2}));
}

TEST(Arrays, ScalarStandsForOneElement) {
  EXPECT_EQ(first_output(load_fixture("two_functions"),
                         {read_input(load_fixture("two_functions")->function(), "x", fixture("scalar.npy"))})[1],
            4);
}

TEST(Arrays, RefusedWithTheCause) {
  EXPECT_THAT([] { read_npz(fixture("pickled.npz")); }, Refuses("pickled.npz", "'ragged'", "pickled array"));
  EXPECT_THAT([] { read_input(load_fixture("two_functions")->function(), "x", fixture("complex.npy")); },
              Refuses("complex.npy", "c8"));
  EXPECT_THAT([] { read_npz(fixture("scalar.npy")); }, Refuses("one .npy array, not an .npz"));
  EXPECT_THAT([] { read_npz(fixture("absent.npz")); }, Refuses("absent.npz", "No such file"));
  const auto with_shape = [](const char* shape) {
    return [=] { decode_npy(npy_with_header(str("{'descr': '<f4', 'fortran_order': False, 'shape': ", shape, "}"))); };
  };
  EXPECT_THAT(with_shape("(3,)"), Refuses("truncated", "[3]"));
  EXPECT_THAT(with_shape("(-2,)"), Refuses("negative"));
  EXPECT_THAT(with_shape("(4294967296, 4294967296)"), Refuses("limit"));
  EXPECT_THAT(with_shape("(2"), Refuses("damaged"));
}

TEST(Arrays, DamagedArchiveIsRefused) {
  const ScratchFolder scratch;
  std::string archive = zip_entries({{"x.npy", encode_npy(iota({100}))}});
  write_file(scratch / "cut.npz", archive.substr(0, 300));
  EXPECT_THAT([&] { read_npz(scratch / "cut.npz"); }, Refuses("cut.npz", "truncated"));
  archive[300] ^= 1;
  write_file(scratch / "flipped.npz", archive);
  EXPECT_THAT([&] { read_npz(scratch / "flipped.npz"); }, Refuses("'x'", "damaged"));
}

TEST(Inputs, ValueThatDoesNotFitIsRefusedByName) {
  const auto accept = [](const char* dtype, const Tensor& x) {
    const auto program = parse_program(program_text(str("tensor<", dtype, ", [2]> y"), ""));
    return accept_inputs(program->function(), {{"y", x}})[0].tensor().to_vector();
  };
  EXPECT_EQ(accept("fp16", f32({65519, -kInf})), Numbers({65504, -kInf}));
  EXPECT_EQ(accept("int32", vector_of(kFp64, {-3, 2147483647})), Numbers({-3, 2147483647}));
  EXPECT_THAT([&] { accept("fp16", f32({0, 65520})); }, Refuses("'y'", "65520", "[1]", "fp16"));
  EXPECT_THAT([&] { accept("fp32", vector_of(kFp64, {1e300, 0})); }, Refuses("1e+300", "fp32"));
  EXPECT_THAT([&] { accept("int32", vector_of(kInt64, {2147483648, 0})); }, Refuses("2147483648", "int32"));
  EXPECT_THAT([&] { accept("int32", f32({1.5, 0})); }, Refuses("1.5"));
  EXPECT_THAT([&] { accept("int32", f32({kNan, 0})); }, Refuses("nan"));
  EXPECT_THAT([&] { accept("bool", i32({0, 2})); }, Refuses("bool"));
}

int64_t entries_in(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

// A cap on the size of files stands in for a full disk.
TEST(Outputs, FailedWriteLeavesTheEarlierFile) {
  const ScratchFolder scratch;
  write_file(scratch / "out.npz", "earlier");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const bool refused = ::testing::Matches(Refuses("cannot write", "out.npz"))(
      [&] { write_npz(scratch / "out.npz", {{"x", iota({1000})}}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
  EXPECT_EQ(read_file(scratch / "out.npz"), "earlier");
  EXPECT_EQ(entries_in(scratch.path()), 1);
  EXPECT_THAT([&] { write_file(scratch / "absent/out", ""); }, Refuses("absent/out", "No such file"));
}

TEST(Outputs, FolderIsReplacedWholeOrNotAtAll) {
  const ScratchFolder scratch;
  const auto write = [&](const char* name, bool fails) {
    write_folder(scratch / "case/", [&](const fs::path& fresh) {
      write_file(fresh / name, "");
      require(!fails, "stopped");
    });
  };
  write("first", false);
  EXPECT_THAT([&] { write("second", true); }, Refuses("stopped"));
  EXPECT_TRUE(fs::exists(scratch / "case/first"));
  write("third", false);
  EXPECT_TRUE(fs::exists(scratch / "case/third"));
  EXPECT_EQ(entries_in(scratch / "case") + entries_in(scratch.path()), 2);
}

TEST(Outputs, InterruptLeavesTheEarlierFolderAndNoDraft) {
  const ScratchFolder scratch;
  write_folder(scratch / "case", [](const fs::path& fresh) { write_file(fresh / "earlier", ""); });
  const auto interrupted = [&] {
    std::signal(SIGINT, SIG_DFL);
    write_folder(scratch / "case", [](const fs::path& fresh) {
      write_file(fresh / "new", "");
      std::raise(SIGINT);
    });
  };
  EXPECT_EXIT(interrupted(), ::testing::KilledBySignal(SIGINT), "");
  EXPECT_TRUE(fs::exists(scratch / "case/earlier"));
  EXPECT_EQ(entries_in(scratch.path()), 1);
}

TEST(Outputs, LinkKeepsPointingAtTheOutput) {
  const ScratchFolder scratch;
  write_file(scratch / "real", "earlier");
  fs::create_symlink("real", scratch / "link");
  write_file(scratch / "link", "new");
  EXPECT_EQ(read_file(scratch / "real"), "new");
}

TEST(Outputs, OneThatIsAnInputIsRefused) {
  const ScratchFolder scratch;
  fs::create_directories(scratch / "m.mlpackage/Data");
  write_file(scratch / "in.npz", "");
  fs::create_symlink("in.npz", scratch / "link.npz");
  const std::vector<fs::path> inputs = {scratch / "m.mlpackage/", scratch / "in.npz", ""};
  const auto writing = [&](const char* name) { return [&, name] { require_separate({scratch / name}, inputs); }; };
  EXPECT_THAT(writing("m.mlpackage/../in.npz"), Refuses("in.npz", "also an input"));
  EXPECT_THAT(writing("link.npz"), Refuses("also an input"));
  EXPECT_THAT(writing("m.mlpackage/Data/out.npz"), Refuses("m.mlpackage"));
  EXPECT_THAT(writing("."), Refuses("m.mlpackage"));
  EXPECT_NO_THROW(writing("m.mlpackage.npz")());
  EXPECT_THAT([&] { require_separate({scratch / "r", scratch / "./r"}, {}); }, Refuses("two outputs"));
}

}  // namespace
}  // namespace milrun::testing
