#include "golden/sources/torchscript_rules.h"

#include <algorithm>

#include "base/caller.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/zip_archive.h"

namespace milrun::golden {

std::string why_no_torchscript(const std::filesystem::path& file, const std::string& cause) {
  constexpr std::string_view kWanted = "a TorchScript module";
  constexpr std::string_view kHowToSave =
      "save the source with torch.jit.trace(model.eval(), inputs).save(path) or, for the Python package, as a .pt2 "
      "file with torch.export.save";
  const bool is_python = caller().front_end == FrontEnd::kPython;
  const auto mentions = [&](std::string_view words) { return cause.find(words) != std::string::npos; };
  if (mentions("Unknown builtin op: torchvision::")) {
    return str(cause, " The source uses torchvision's ops; ",
               is_python ? "import torchvision first" : "add --torch-library with the path of torchvision/_C.so");
  }
  if (mentions("Unknown builtin op")) {
    return str(cause, " If a library defines it, ",
               is_python ? "import that first" : "add --torch-library with its path",
               "; else save the source with the PyTorch that reads it");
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
  if (holds(".npy")) return str("it holds arrays, not ", kWanted, "; saved outputs go after ", option_name("expected"));
  return str("it is not ", kWanted, " that libtorch can load: ", cause);
}

std::string cause_in(const std::string& message) {
  std::istringstream lines(message);
  std::string cause;
  for (std::string line; std::getline(lines, line);) {
    const bool is_summary = line.find("Error: ") != std::string::npos && !line.starts_with(' ');
    if (!line.empty() && (cause.empty() || is_summary)) cause = line;
  }
  return cause;
}

bool tells_of_no_memory(std::string_view message) {
  // The last two are oneDNN's. It words a call that it does not support in another way.
  constexpr std::string_view kWords[] = {
      "can't allocate memory",        "not enough memory", "std::bad_alloc",
      "Cannot allocate memory",       "allocation failed", "could not create a primitive\n",
      "could not execute a primitive"};
  const std::string lines = str(message, '\n');
  return std::ranges::any_of(kWords, [&](std::string_view words) { return lines.find(words) != std::string::npos; });
}

void find_traced_origin(const std::string& stack, SourceOp& op) {
  std::istringstream frames(stack);
  for (std::string frame; std::getline(frames, frame);) {
    const size_t close = frame.rfind("): ");
    const size_t open = frame.rfind('(', close);
    if (close == std::string::npos || open == std::string::npos) continue;
    const bool is_users = frame.find("/torch/") == std::string::npos;
    if (op.file.empty() || is_users) {
      op.file = frame.substr(0, open);
      op.line = static_cast<int>(std::strtol(frame.c_str() + open + 1, nullptr, 10));
    }
    if (is_users) return;
  }
}

}  // namespace milrun::golden
