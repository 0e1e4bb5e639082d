#include "golden/source_files.h"

#include <algorithm>

#include "runtime/io/file_kinds.h"
#include "runtime/io/zip_archive.h"

namespace milrun::golden {

std::string why_no_torchscript(const std::filesystem::path& file, const std::string& cause) {
  constexpr std::string_view kWanted = "a TorchScript module";
  constexpr std::string_view kHowToSave = "save the source with torch.jit.trace(model.eval(), inputs).save(path)";
  const auto mentions = [&](std::string_view words) { return cause.find(words) != std::string::npos; };
  if (mentions("Unknown builtin op: torchvision::")) {
    return str(cause, " The source uses torchvision's ops; add --torch-library with the path of torchvision/_C.so");
  }
  if (mentions("Unknown builtin op")) {
    return str(cause,
               " If a library defines it, add --torch-library with its path; else save the source with PyTorch 2.8");
  }
  if (mentions("required keyword attribute")) {
    return str("its graph is broken (", cause,
               "). ct.convert edits the graph that it is given, and one that uses chunk ",
               "then no longer loads; save the traced source before converting it");
  }
  const Bytes bytes = map_file(file);
  std::string only_weights =
      str("it is a state_dict or a pickled module from torch.save, not ", kWanted, "; ", kHowToSave);
  if (kind_of(bytes.view) == FileKind::kPickle) return only_weights;
  if (kind_of(bytes.view) != FileKind::kZip) return str(wrong_kind(bytes.view, kWanted), "; ", kHowToSave);
  const std::vector<std::string> names = within(file.native(), [&] { return ZipArchive(bytes).names(); });
  const auto holds = [&](std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& name) { return name.ends_with(end); });
  };
  if (holds("/archive_format")) return str("it is a program from torch.export, not ", kWanted, "; ", kHowToSave);
  if (holds("/data.pkl") && !holds("/constants.pkl")) return only_weights;
  if (holds(".npy")) return str("it holds arrays, not ", kWanted, "; saved outputs go after --expected");
  return str("it is not ", kWanted, " that libtorch can load: ", cause);
}

}  // namespace milrun::golden
