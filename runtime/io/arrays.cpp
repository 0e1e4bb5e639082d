#include "runtime/io/arrays.h"

#include "runtime/io/file_kinds.h"
#include "runtime/io/npy.h"
#include "runtime/io/zip_archive.h"

namespace milrun {
namespace {

constexpr std::string_view kSuffix = ".npy";

Features decode_npz(const Bytes& bytes, const std::function<bool(const std::string&)>& wanted) {
  if (kind_of(bytes.view) != FileKind::kZip) throw Error(wrong_kind(bytes.view, "an .npz archive of arrays"));
  const ZipArchive archive(bytes);
  Features features;
  for (size_t i = 0; i < archive.names().size(); ++i) {
    std::string name = archive.names()[i];
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    if (!wanted(name)) continue;
    require(find_feature(features, name) == nullptr, "it holds '", name, "' twice");
    features.push_back({name, within("array '" + name + "'", [&] { return decode_npy(archive.unpack(i).view); })});
  }
  return features;
}

}  // namespace

Features read_npz(const std::filesystem::path& path) {
  return read_from_npz(path, [](const std::string&) { return true; });
}

Features read_from_npz(const std::filesystem::path& path, const std::function<bool(const std::string&)>& wanted) {
  const Bytes bytes = map_file(path);
  return within(path.native(), [&] { return decode_npz(bytes, wanted); });
}

void write_npz(const std::filesystem::path& path, const Features& features) {
  std::vector<std::pair<std::string, std::string>> entries;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    entries.emplace_back(str(name, kSuffix), encode_npy(tensor));
  };
  for (const NamedDatum& feature : features) {
    if (const auto* dictionary = std::get_if<Dictionary>(&feature.datum)) {
      add(feature.name + ".keys", dictionary->keys);
      add(feature.name + ".values", dictionary->values);
    } else if (const auto* list = std::get_if<List>(&feature.datum)) {
      for (size_t i = 0; i < list->elements.size(); ++i) {
        if (list->elements[i].defined()) add(str(feature.name, '.', i), list->elements[i]);
      }
    } else {
      add(feature.name, feature.tensor());
    }
  }
  write_file(path, zip_entries(entries));
}

}  // namespace milrun
