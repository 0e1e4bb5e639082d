#include <sys/stat.h>

#include <cstring>
#include <ranges>

#include "runtime/io/zip_archive.h"
#include "tests/io/support.h"
#include "tests/io/wire_fields.h"

namespace milrun::testing {
namespace {

namespace fs = std::filesystem;

// A copy of a package with weights, which multiplies 0, 1, ... 11 by x in its function `scale`.
class Containers : public ::testing::Test {
 protected:
  Containers() { fs::copy(fixture("two_functions.mlpackage"), package, fs::copy_options::recursive); }

  static double last_product(const fs::path& model) {
    return session_of(load_model(model), "scale").run({{"x", f32({2})}})[0].tensor().at(11);
  }
  static auto loading(const fs::path& model) {
    return [=] { load_model(model); };
  }

  fs::path write(const fs::path& name, std::string_view contents) const {
    fs::create_directories((scratch / name).parent_path());
    write_file(scratch / name, contents);
    return scratch / name;
  }

  fs::path zipped(const std::string& prefix, std::vector<std::pair<std::string, std::string>> entries = {}) const {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(package)) {
      if (entry.is_regular_file())
        entries.emplace_back(prefix + entry.path().lexically_relative(package).string(), read_file(entry));
    }
    return write("model.zip", zip_entries(entries));
  }

  static std::string text_with_weights(std::string_view path, std::string_view type = "tensor<fp32, [12]>",
                                       int offset = 64) {
    return program_text("", str(type, " y = const()[val = ", type, "(BLOBFILE(path = string(\"", path,
                                "\"), offset = uint64(", offset, ")))];"));
  }

  ScratchFolder scratch;
  fs::path package = scratch / "mon modèle.mlpackage";
  fs::path folder = package / "Data/com.apple.CoreML";
  fs::path weights = folder / "weights/weight.bin";
};

TEST_F(Containers, PackageInEveryShape) {
  EXPECT_EQ(last_product(package / ""), 22);
  EXPECT_EQ(last_product(folder / "model.mlmodel"), 22);
  EXPECT_EQ(last_product(zipped("")), 22);
  EXPECT_EQ(last_product(zipped("out/m.mlpackage/", {{"__MACOSX/out/._m.mlpackage", "x"}})), 22);
  EXPECT_EQ(last_product(zipped("renamed/")), 22);
  fs::remove(package / "Manifest.json");
  fs::rename(folder, package / "Data/com.microsoft.OnnxRuntime");
  EXPECT_EQ(last_product(package), 22);
}

TEST_F(Containers, FilesBehindLinks) {
  for (const fs::path& file : {weights, folder / "model.mlmodel", package / "Manifest.json"}) {
    const fs::path blob = scratch / str("blob", fs::file_size(file));
    fs::rename(file, blob);
    fs::create_symlink(blob.lexically_relative(file.parent_path()), file);
  }
  EXPECT_EQ(last_product(package), 22);
  EXPECT_EQ(last_product(folder / "model.mlmodel"), 22);
}

TEST_F(Containers, CompiledFolderKeepsItsDescription) {
  const std::string fp32_vector = field(3, field(5, field(1, "\x01") + "\x10" + varint(65568)));
  const std::string description = field(1, field(1, "b") + fp32_vector) + field(1, field(1, "a") + fp32_vector) +
                                  field(10, field(1, "y") + fp32_vector);
  write("m.mlmodelc/coremldata.bin",
        str(std::string(75, '\0'), static_cast<char>(description.size()), std::string(7, '\0'), description, "rest"));
  const fs::path text = write("m.mlmodelc/model.mil", program_text("tensor<fp32, [1]> a, tensor<fp32, [1]> b",
                                                                   "tensor<fp32, [1]> y = sub(x = a, y = b);"));
  EXPECT_EQ(load_model(text.parent_path())->function().interface.inputs[0].name, "b");
  EXPECT_EQ(load_model(text)->function().interface.inputs[0].name, "a");
  write("m.mlmodelc/coremldata.bin", "version https://git-lfs.github.com/spec/v1" + std::string(90, '0'));
  EXPECT_EQ(first_output(load_model(text.parent_path()), {{"a", f32({5})}, {"b", f32({2})}}), Numbers({3}));
}

TEST_F(Containers, PipelineChangesColorOrderRankAndDtypeBetweenStages) {
  write("p.mlmodelc/model0/model.mil", R"(program(1.3) { func main<ios16>(tensor<fp32, [1, 3, 1, 1]> x)
      [Images = dict<string, string>({{"photo", "RGB"}})] {
    tensor<fp32, [1, 3, 1, 1]> photo = identity(x = x);
    fp32 total = reduce_sum(x = x);
  } -> (photo, total); })");
  const auto second_stage = [&](const char* total) {
    write("p.mlmodelc/model1/model.mil",
          program_text(str("tensor<fp16, [1, 3, 1, 1]> photo, tensor<fp16, [1]> ", total),
                       str("tensor<fp16, [1, 3, 1, 1]> y = add(x = photo, y = ", total, ");"),
                       R"([Images = dict<string, string>({{"photo", "BGR"}})])"));
    return load_model(scratch / "p.mlmodelc");
  };
  EXPECT_EQ(first_output(second_stage("total"), {{"x", f32({1, 3, 1, 1}, {-4, 1.75, 300})}}),
            Numbers({553, 299.75, 297.75}));
  EXPECT_THAT([&] { second_stage("x"); }, Refuses("stage 1", "'x'", "fp16[1]", "[1, 3, 1, 1]"));

  // Either stage can be read alone, though the two no longer fit together.
  const auto first_input = [&](const std::string& stage) {
    return load_model(scratch / "p.mlmodelc", {stage})->function().interface.inputs[0].name;
  };
  EXPECT_EQ(first_input("0"), "x");
  EXPECT_EQ(first_input("model1"), "photo");
  EXPECT_THAT([&] { first_input("2"); }, Refuses("no stage '2'", "0 (model0), 1 (model1)"));
  EXPECT_THAT([&] { first_input("1/0"); }, Refuses("stage 1", "no pipeline"));
}

TEST_F(Containers, SaysWhatAFileIsInstead) {
  EXPECT_THAT(loading(fixture("legacy.mlmodel")), Refuses("legacy neuralNetwork", "convert_to=\"mlprogram\""));
  EXPECT_THAT(loading(write("old.mlmodelc/model.espresso.net", "{}").parent_path()), Refuses("legacy neuralNetwork"));
  EXPECT_THAT(loading(write("p.mlmodel", field(202, field(1, field(2002, ""))))),
              Refuses("stage 0", "visionFeaturePrint"));
  EXPECT_THAT(loading(fixture("relu.onnx")), Refuses("an ONNX model"));
  EXPECT_THAT(loading(fixture("layouts.npz")), Refuses("arrays", "--inputs"));
  EXPECT_THAT(loading(fixture("rgb.png")), Refuses("a PNG image"));
  EXPECT_THAT(loading(write("m.pt", zip_entries({{"m/data.pkl", ""}}))), Refuses("PyTorch", "--torch"));
  EXPECT_THAT(loading(write("empty.mlmodel", "")), Refuses("empty"));
  EXPECT_THAT(loading(scratch / "absent.mlpackage"), Refuses("absent.mlpackage", "No such file"));
  EXPECT_THAT(loading(scratch.path()), Refuses("no Manifest.json"));
}

TEST_F(Containers, SaysWhatIsWrongWithAPackage) {
  write_file(weights, read_file(weights).substr(0, 150));
  EXPECT_THAT(loading(package), Refuses("weight.bin", "truncated"));
  write_file(weights, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(loading(package), Refuses("weight.bin", "Git LFS pointer", "git lfs pull"));
  fs::remove(weights);
  EXPECT_THAT(loading(package), Refuses("weight.bin is missing"));
  mkfifo(weights.c_str(), 0600);
  EXPECT_THAT(loading(package), Refuses("weight.bin"));
  EXPECT_THAT(loading(weights), Refuses("not a regular file"));

  std::string model = read_file(folder / "model.mlmodel");
  write_file(folder / "model.mlmodel", model.substr(0, model.size() - 9));
  EXPECT_THAT(loading(package), Refuses("truncated"));
  for (size_t at = 0; (at = model.find("CoreML8", at)) != std::string::npos;) model.replace(at, 7, "CoreMLX");
  write_file(folder / "model.mlmodel", model);
  EXPECT_THAT(loading(package), Refuses("'CoreMLX'", "update milrun"));
  fs::remove(folder / "model.mlmodel");
  EXPECT_THAT(loading(package), Refuses("Manifest.json names is missing"));
  write_file(package / "Manifest.json", "{\n\"itemInfo");
  EXPECT_THAT(loading(package), Refuses("Manifest.json", "not valid JSON at line 2"));
}

TEST_F(Containers, WeightMustBeWhatTheProgramSays) {
  const fs::path text = folder / "model.mil";
  const auto with = [&](const char* type, int offset) {
    write_file(text, text_with_weights("@model_path/weights/weight.bin", type, offset));
    return loading(text);
  };
  EXPECT_THAT(with("tensor<fp32, [13]>", 64), Refuses("48 bytes", "52"));
  EXPECT_THAT(with("tensor<int32, [12]>", 64), Refuses("is not int32"));
  EXPECT_THAT(with("tensor<fp32, [12]>", 65), Refuses("no weight starts at offset 65"));
  with("tensor<fp32, [3, 4]>", 64);
  EXPECT_EQ(first_output(load_model(text), {}), iota({12}).to_vector());
}

TEST_F(Containers, ModelCannotNameAFileOutsideItself) {
  fs::copy(weights, scratch / "outside.bin");
  for (const std::string& path : {str("@model_path/../outside.bin"), (scratch / "outside.bin").string(),
                                  str("@model_path/", (scratch / "outside.bin").string())}) {
    EXPECT_THAT(loading(write("m.mlmodelc/model.mil", text_with_weights(path)).parent_path()),
                Refuses("outside the model"));
  }
  EXPECT_THAT(loading(zipped("", {{"../escape", ""}})), Refuses("../escape", "outside the model"));
  write_file(package / "Manifest.json",
             R"({"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "../../m"}}})");
  EXPECT_THAT(loading(package), Refuses("outside the model"));
}

TEST_F(Containers, ArchiveBeyondTheLimitIsNotUnpacked) {
  const ScopedLimits tight({.unpacked_bytes = 10'000});
  EXPECT_THAT(loading(zipped("", {{"a", std::string(6000, 0)}, {"b", std::string(6000, 0)}})),
              testing::ReachesLimit("limit of 10000", "--max-unpacked-size"));
}

// `outer`, then `repeated` so many times: each field holds the next.
std::string nested_fields(std::vector<int> outer, const std::vector<int>& repeated, int times) {
  for (int i = 0; i < times; ++i) outer.insert(outer.end(), repeated.begin(), repeated.end());
  std::string reversed;
  for (const int number : std::views::reverse(outer)) {
    const std::string start = field_start(number, reversed.size());
    reversed.append(start.rbegin(), start.rend());
  }
  return {reversed.rbegin(), reversed.rend()};
}

TEST_F(Containers, DeepNestingIsRefused) {
  EXPECT_THAT(loading(write("m.mlmodel", nested_fields({502, 2, 2, 3, 2}, {3, 4}, 100'000))),
              testing::ReachesLimit("limit of 64", "--max-nesting"));
  EXPECT_THAT(loading(write("m.mlmodel", nested_fields({}, {202, 1}, 100'000))), testing::ReachesLimit("limit of 64"));
  EXPECT_THAT(loading(write("m.mlmodel", nested_fields({}, {202, 1}, 65))),
              testing::ReachesLimit("pipelines", "limit of 64"));
}

}  // namespace
}  // namespace milrun::testing
