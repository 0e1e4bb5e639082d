#include "golden/experiment/sample_files.h"

#include <set>

#include "runtime/io/feature_files.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/files.h"
#include "runtime/io/images.h"
#include "runtime/io/npy.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

namespace fs = std::filesystem;

// Any other file is meant as a sample, so that a damaged one is never passed over.
bool is_label_or_note(const fs::path& file) {
  static const std::set<std::string> kKnown{".cache", ".cls",   ".csv",  ".db",    ".html",   ".identifier", ".ini",
                                            ".json",  ".jsonl", ".md",   ".names", ".pdf",    ".rst",        ".tsv",
                                            ".txt",   ".xml",   ".yaml", ".yml",   "licence", "license",     "readme"};
  std::string ending = file.has_extension() ? file.extension() : file.filename();
  std::ranges::transform(ending, ending.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return kKnown.contains(ending);
}

bool is_further_step(const Function& function, const fs::path& file) {
  const std::string step = file.stem().extension().string();
  return !function.interface.states.empty() && step.size() > 1 &&
         step.find_first_not_of("0123456789", 1) == std::string::npos &&
         fs::exists(file.parent_path() / file.stem().replace_extension(file.extension()));
}

// A link may lead back to a folder that is being read.
void add_files(const fs::path& folder, std::set<fs::path> open, std::vector<fs::path>& files) {
  if (!open.insert(fs::canonical(folder)).second) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (std::error_code broken; entry.is_directory(broken)) {
      add_files(entry, open, files);
    } else if (!is_label_or_note(entry)) {
      files.push_back(entry);
    }
  }
}

}  // namespace

std::vector<fs::path> Shard::take(const std::vector<fs::path>& all, std::string_view what) const {
  require(count > 0 && index <= count, "--shard I/N wants I from 1 to N, not ", index, "/", count);
  std::vector<fs::path> chosen;
  for (size_t i = (index + count - 1) % count; i < all.size(); i += count) chosen.push_back(all[i]);
  require(!chosen.empty(), "shard ", index, "/", count, " is empty: there are only ", all.size(), " ", what);
  return chosen;
}

std::vector<fs::path> sample_files(const Function& function, const fs::path& folder) try {
  require(fs::is_directory(folder), folder.string(), " is not a folder");
  std::vector<fs::path> files;
  add_files(folder, {}, files);
  // An array that has the name of a picture is its label.
  std::set<fs::path> pictures;
  for (fs::path file : files) {
    if (file.extension() != ".npy" && file.extension() != ".npz") pictures.insert(file.replace_extension(".npy"));
  }
  const bool takes_picture = std::ranges::count(function.interface.inputs, Feature::Kind::kImage, &Feature::kind) > 0;
  std::erase_if(files, [&](const fs::path& file) {
    return is_further_step(function, file) || (takes_picture && pictures.contains(file));
  });
  require(!files.empty(), "there is no sample in ", folder.string(), ": give .npz or .npy files, or pictures");
  std::ranges::sort(files);
  return files;
} catch (const fs::filesystem_error& error) {
  throw Error("cannot list ", error.path1().string(), ": ", error.code().message());
}

Steps read_sample_file(const Function& function, const fs::path& file, TorchModule& front_end) {
  const Bytes bytes = map_file(file);
  const FileKind kind = kind_of(bytes.view);
  if (kind == FileKind::kZip) {
    Steps steps;
    do {
      steps.push_back(read_inputs(function, step_path(file, steps.size()), OtherArrays::kPassedOver));
    } while (!function.interface.states.empty() && fs::exists(step_path(file, steps.size())));
    return steps;
  }
  std::vector<Feature> needed = function.interface.inputs;
  std::erase_if(needed, [](const Feature& feature) { return feature.default_value.has_value(); });
  const bool takes_picture = needed.size() == 1 && needed[0].kind == Feature::Kind::kImage;
  if (takes_picture && kind != FileKind::kNpy && kind != FileKind::kEmpty && kind != FileKind::kLfsPointer) {
    const Tensor pixels = front_end.open_picture(file);
    return {{{needed[0].name,
              scaled_to_8_bits(pixels.defined() ? pixels : bytes.decode(decode_photo), needed[0].color_space)}}};
  }
  require(kind != FileKind::kPng && kind != FileKind::kJpeg,
          "it is a picture, but the model does not take one image; save the preprocessed arrays, or convert with "
          "ct.ImageType");
  require(kind == FileKind::kNpy, wrong_kind(bytes.view, takes_picture ? "a picture" : "an .npz or an .npy"));
  require(needed.size() == 1, "it holds one input, and the model needs ", needed.size(), "; use an .npz");
  return {{{needed[0].name, bytes.decode(decode_npy)}}};
}

fs::path step_path(const fs::path& first, size_t step) {
  return step == 0 ? first : fs::path(first).replace_extension(str(step, first.extension().string()));
}

}  // namespace milrun::golden
