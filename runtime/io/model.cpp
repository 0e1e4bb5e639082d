#include "runtime/io/model.h"

#include <set>

#include "base/caller.h"
#include "base/limits.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/json_text.h"
#include "runtime/io/pte.h"
#include "runtime/io/text/parser.h"
#include "runtime/io/wire/description.h"
#include "runtime/io/wire/messages.h"
#include "runtime/io/wire/reader.h"
#include "runtime/io/wire/writer.h"

namespace milrun {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kForms = "an .mlpackage, .mlmodelc, .mlmodel or .mil, a zip of one, or a .pte";

// Finds out, from what a container holds, which form of model it is.
class ModelFinder {
 public:
  ModelFinder(const Container& container, Stage stage) : container_(container), stage_(std::move(stage)) {}

  Program read_file(const fs::path& file, const Bytes& bytes) const {
    WeightFiles weights(container_, file.parent_path());
    const bool is_text = file.extension() == ".mil" || starts_like_program(bytes.view);
    if (is_text) require_no_stage(stage_);
    return bytes.decode([&](std::string_view contents) {
      return is_text ? read_mil_text(contents, weights) : read_model_file(contents, weights, stage_);
    });
  }

  Program read_folder(const fs::path& folder, int depth = 0) {
    if (container_.has_file(folder / "Manifest.json")) return read_package(folder);
    if (container_.has_file(folder / "model.mil")) return read_compiled(folder);
    if (is_compiled(folder / "model0")) return read_compiled_pipeline(folder, depth);
    require(!container_.has_file(folder / "model.espresso.net"),
            "it is a compiled legacy neuralNetwork model (espresso files), not an ML Program; ", kHowToReconvert);
    require(
        !container_.has_file(folder / "coremldata.bin"),
        "it is a compiled model without a model.mil: either that file is missing, or the model is not an ML Program");
    return read_without_manifest(folder);
  }

  // An archive may hold the model's files, the model, or a folder with the model.
  Program read_archive() {
    constexpr int kMostFolders = 8;
    const std::vector<fs::path> files = container_.files_under("", kMostFolders);
    std::set<fs::path> models;
    for (const fs::path& file : files) {
      require(file.filename() != "data.pkl" && file.filename() != "archive_format",
              "it is a PyTorch file, not a Core ML model; a source model goes after ", option_name("torch"));
      fs::path prefix;
      const auto ends_at_model = [&](const fs::path& part) { return has_model_extension(prefix /= part); };
      if (file.filename() == "Manifest.json" || file.filename() == "coremldata.bin") {
        models.insert(file.parent_path());
      } else if (std::ranges::any_of(file, ends_at_model)) {
        models.insert(prefix);
      }
    }
    // Sorted, a model comes just before its own parts.
    const auto is_part_of_first = [&](const fs::path& other) {
      return &other != &*models.begin() && std::ranges::mismatch(*models.begin(), other).in1 == models.begin()->end();
    };
    std::erase_if(models, is_part_of_first);
    require(!models.empty(), "it is a zip archive that holds no model",
            !files.empty() && files[0].extension() == ".npy" ? ", but arrays; those go after " + option_name("inputs")
                                                             : "");
    require(models.size() == 1, "it is a zip archive of several models (", join(models), "); unpack it and name one");
    const fs::path& model = *models.begin();
    return container_.has_file(model) ? read_member(model) : read_folder(model);
  }

 private:
  static bool has_model_extension(const fs::path& path) {
    const fs::path extension = path.extension();
    return extension == ".mlpackage" || extension == ".mlmodelc" || extension == ".mlmodel" || extension == ".mil";
  }

  bool is_compiled(const fs::path& folder) const {
    return container_.has_file(folder / "coremldata.bin") || container_.has_file(folder / "model.mil");
  }

  Program read_member(const fs::path& file) const { return read_file(file, container_.open(file)); }

  Program read_package(const fs::path& folder) const {
    const Bytes manifest = container_.open(folder / "Manifest.json");
    const fs::path file = folder / "Data" / within("Manifest.json", [&] { return root_model_path(manifest.view); });
    require(container_.has_file(file), "the model file that Manifest.json names is missing: ", file.string());
    return read_member(file);
  }

  Program read_without_manifest(const fs::path& folder) const {
    std::vector<fs::path> files = container_.files_under(folder / "Data", 1);
    std::erase_if(files, [](const fs::path& file) { return file.extension() != ".mlmodel"; });
    require(files.size() <= 1, "it has no Manifest.json to choose among ", join(files));
    require(!files.empty(), "this folder has no Manifest.json, model file under Data/ or model.mil; a model is ",
            kForms);
    return read_member(files.front());
  }

  wire::Description compiled_description(const fs::path& folder) const {
    const fs::path file = folder / "coremldata.bin";
    return container_.has_file(file) ? decode_compiled_description(container_.open(file).view) : wire::Description();
  }

  Program read_compiled(const fs::path& folder) const {
    require_no_stage(stage_);
    const wire::Description description = compiled_description(folder);
    const Descriptions descriptions{[&](std::string_view function) { return decode_interface(description, function); },
                                    description.default_function()};
    WeightFiles weights(container_, folder);
    return container_.open(folder / "model.mil").decode([&](std::string_view text) {
      return within("model.mil", [&] { return read_mil_text(text, weights, descriptions); });
    });
  }

  Program read_compiled_pipeline(const fs::path& folder, int depth) {
    constexpr int kMostStages = 1000;  // Links could otherwise make a few folders stand for countless stages.
    require_nesting(depth + 1, "pipelines");
    std::vector<std::string> names;
    while (is_compiled(folder / str("model", names.size()))) {
      require(++stage_count_ <= kMostStages, "it has more than the limit of ", kMostStages, " stages");
      names.push_back(str("model", names.size()));
    }
    const auto read = [&](int i, const Stage& part) {
      stage_ = part;
      return read_folder(folder / names[i], depth + 1);
    };
    return read_pipeline(names, Stage(stage_), read, decode_interface(compiled_description(folder)));
  }

  const Container& container_;
  Stage stage_;  // What is wanted of the folder that is being read.
  int stage_count_ = 0;
};

}  // namespace

Program read_model(const fs::path& path, const Bytes& file, const Stage& stage) {
  if (kind_of(file.view) == FileKind::kPte)
    return read_pte(file, stage, [](const Container& files) { return ModelFinder(files, {}).read_archive(); });
  if (kind_of(file.view) == FileKind::kZip) return ModelFinder(Container(ZipArchive(file)), stage).read_archive();
  return ModelFinder(Container(path.parent_path()), stage).read_file(path.filename(), file);
}

std::shared_ptr<const Program> load_model(const fs::path& path, const Stage& stage) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    return std::make_shared<const Program>(
        within(path.native(), [&] { return ModelFinder(Container(path), stage).read_folder(""); }));
  }
  const fs::path named = path.has_filename() ? path : path.parent_path();
  const Bytes file = map_file(named);
  return std::make_shared<const Program>(within(path.native(), [&] { return read_model(named, file, stage); }));
}

void save_package(const Program& program, const fs::path& path) {
  WeightWriter weights;
  const std::string model = encode_model_file(program, weights);
  for (const Function& function : program.functions) MappedWeights(function).require_unchanged();
  write_folder(path, [&](const fs::path& package) {
    const fs::path folder = package / "Data" / "com.apple.CoreML";
    fs::create_directories((folder / kWeightFile).parent_path());
    write_file(folder / "model.mlmodel", model);
    // Written even when it holds no constant: coremltools wants the folder, and git would drop an empty one.
    write_file(folder / kWeightFile, weights.contents());
    write_file(package / "Manifest.json", manifest_for({"model.mlmodel", "weights"}));
  });
}

}  // namespace milrun
