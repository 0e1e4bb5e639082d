#include "runtime/io/pte.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/caller.h"
#include "runtime/io/pte_generated.h"

namespace milrun {
namespace {

constexpr std::string_view kDamagedPte = "it is an ExecuTorch program that is truncated or damaged: ";

template <class T>
std::vector<typename flatbuffers::Vector<T>::return_type> items_of(const flatbuffers::Vector<T>* list) {
  return list == nullptr ? decltype(items_of(list))() : decltype(items_of(list))(list->begin(), list->end());
}

template <class T>
auto item_at(const flatbuffers::Vector<T>* list, int64_t index, std::string_view what) {
  require(list != nullptr && index >= 0 && index < list->size(), kDamagedPte, "it has no ", what, " ", index);
  return list->Get(index);
}

Bytes part_of(const Bytes& whole, uint64_t offset, uint64_t size) {
  require(offset <= whole.view.size() && size <= whole.view.size() - offset, kDamagedPte, "a part lies beyond its end");
  return {whole.view.substr(offset, size), whole.owner};
}

Bytes aligned(const Bytes& bytes) {
  if (reinterpret_cast<uintptr_t>(bytes.view.data()) % 64 == 0) return bytes;
  const std::shared_ptr<std::byte> memory = allocate_bytes(bytes.view.size());
  std::memcpy(memory.get(), bytes.view.data(), bytes.view.size());
  return {{reinterpret_cast<const char*>(memory.get()), bytes.view.size()}, memory};
}

// A blob ends with its index, written backwards. Each folder comes after what it holds.
Container files_in(const Bytes& blob) {
  constexpr size_t kLongestIndex = 1 << 20;
  std::istringstream backwards({blob.view.rbegin(), blob.view.rbegin() + std::min(blob.view.size(), kLongestIndex)});
  nlohmann::json index;
  backwards >> index;
  const nlohmann::json& nodes = index.at("nodes");
  require(nodes.is_array() && !nodes.empty(), kDamagedPte, "a model has no files");
  std::map<size_t, std::filesystem::path> paths{{nodes.size() - 1, ""}};
  std::map<std::filesystem::path, Bytes> files;
  for (size_t node = nodes.size(); node-- > 0;) {
    if (!paths.contains(node)) continue;
    for (const auto& [name, child] : nodes[node].at("children").items())
      paths[child.get<size_t>()] = paths[node] / name;
    const nlohmann::json& region = nodes[node].at("dataRegion");
    require(paths[node].native().size() < PATH_MAX, kDamagedPte, "a path is too long");
    if (nodes[node].at("kind") == 0)
      files[paths[node]] = aligned(part_of(blob, region.at("offset"), region.at("size")));
  }
  return Container(std::move(files));
}

struct CoreMlCall {
  std::string name;
  const pte::Delegate* delegate;
  std::vector<int> values;  // Its inputs, and then its outputs.
};

struct PteMethod {
  bool is_one_call() const { return calls.size() == 1 && own_ops.empty(); }

  std::string name;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<CoreMlCall> calls;
  std::map<std::string, int> own_ops;
};

class PteFile {
 public:
  explicit PteFile(const Bytes& file) : file_(file) {
    // An optional header after the identifier gives the size of the FlatBuffer, and where the segments start.
    std::array<uint64_t, 2> sizes{file.view.size(), 0};
    if (file.view.size() >= 32 && file.view.substr(8, 2) == "eh") std::memcpy(sizes.data(), &file.view[16], 16);
    segments_start_ = sizes[1];
    const std::string_view table = part_of(file, 0, sizes[0]).view;
    const auto* start = reinterpret_cast<const uint8_t*>(table.data());
    flatbuffers::Verifier verifier(start, std::min<size_t>(table.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
    require(pte::VerifyFileBuffer(verifier), kDamagedPte, "its tables are malformed");
    root_ = pte::GetFile(start);
    for (const pte::Method* method : items_of(root_->methods())) methods.push_back(read_method(*method));
  }

  std::string outline() const {
    std::vector<std::string> lines;
    for (int part = 0; const PteMethod& method : methods) {
      std::vector<std::string> parts;
      std::vector<std::string> own;
      for (const CoreMlCall& call : method.calls) parts.push_back(str(part++, " (", call.name, ")"));
      for (const auto& [name, count] : method.own_ops) own.push_back(count > 1 ? str(count, " ", name) : name);
      lines.push_back(str("method ", method.name, ": ",
                          parts.empty()
                              ? "no Core ML"
                              : "Core ML runs the part" + std::string(parts.size() > 1 ? "s " : " ") + join(parts),
                          own.empty() ? "" : "; ExecuTorch runs " + join(own)));
    }
    return join(lines, "\n");
  }

  // With one function, whose inputs and outputs are in the order of the call's values.
  Program read_call(const CoreMlCall& call, const std::function<Program(const Container&)>& read) const try {
    const pte::Place* place = call.delegate->blob();
    require(place != nullptr, kDamagedPte, "a part has no model");
    Bytes blob = place->is_in_segment() ? segment(place->index()) : inline_blob(place->index());
    std::string function_name;
    if (blob.view.starts_with("CMJR")) {
      const auto link = nlohmann::json::parse(blob.view.substr(4));
      function_name = link.at("functionName");
      blob = named_segment(link.at("key"));
    }
    const Container files = files_in(blob);
    const auto metadata = nlohmann::json::parse(files.open("metadata.json").view);
    const nlohmann::json& names = metadata.contains("methods") ? metadata["methods"].at(function_name) : metadata;
    Program program = read(files);
    Function function = program.function(function_name);
    arrange(function, names.at("inputNames"), names.at("outputNames"));
    require(function.interface.inputs.size() + function.body.outputs.size() == call.values.size(), kDamagedPte,
            "a call has another number of values than its model");
    program.default_function = function.name;
    program.functions = {std::move(function)};
    return program;
  } catch (const nlohmann::json::exception& error) {
    throw Error(kDamagedPte, error.what());
  }

  static void arrange(Function& function, const std::vector<std::string>& inputs,
                      const std::vector<std::string>& outputs) {
    const auto position = [](const std::vector<Feature>& features, const std::string& name) {
      const auto found = std::ranges::find(features, name, &Feature::name);
      require(found != features.end(), kDamagedPte, "its model has no '", name, "'");
      return found - features.begin();
    };
    const Interface old = std::exchange(function.interface, {.states = function.interface.states});
    const std::vector<ValueId> results = std::exchange(function.body.outputs, {});
    for (const std::string& name : inputs) function.interface.inputs.push_back(old.inputs[position(old.inputs, name)]);
    for (const Feature& input : old.inputs) position(function.interface.inputs, input.name);
    require(inputs.size() == old.inputs.size(), kDamagedPte, "it names an input twice");
    for (const std::string& name : outputs) {
      function.interface.outputs.push_back(old.outputs[position(old.outputs, name)]);
      function.body.outputs.push_back(results[position(old.outputs, name)]);
    }
  }

  std::vector<PteMethod> methods;

 private:
  static PteMethod read_method(const pte::Method& given) {
    PteMethod method{flatbuffers::GetString(given.name()), items_of(given.inputs()), items_of(given.outputs())};
    for (const pte::Sequence* sequence : items_of(given.sequences())) {
      for (const pte::Step* step : items_of(sequence->steps())) {
        if (const pte::Delegation* call = step->action_as_Delegation()) {
          const pte::Delegate* delegate = item_at(given.delegates(), call->delegate(), "delegate");
          if (const std::string backend = flatbuffers::GetString(delegate->backend()); backend != "CoreMLBackend") {
            ++method.own_ops[backend];
          } else {
            method.calls.push_back({str(method.name, ".", method.calls.size()), delegate, items_of(call->values())});
          }
        } else if (const pte::OwnOp* op = step->action_as_OwnOp()) {
          ++method.own_ops[flatbuffers::GetString(item_at(given.ops(), op->op(), "op")->name())];
        } else if (step->action_type() != pte::Action_Release) {
          ++method.own_ops["control flow"];
        }
      }
    }
    return method;
  }

  Bytes segment(uint32_t index) const {
    const pte::Segment* found = item_at(root_->segments(), index, "segment");
    return part_of(part_of(file_, segments_start_, file_.view.size() - segments_start_), found->offset(),
                   found->size());
  }
  Bytes inline_blob(uint32_t index) const {
    const auto* bytes = item_at(root_->inline_blobs(), index, "blob")->bytes();
    require(bytes != nullptr, kDamagedPte, "a blob is empty");
    return {{reinterpret_cast<const char*>(bytes->data()), bytes->size()}, file_.owner};
  }
  Bytes named_segment(const std::string& key) const {
    for (const pte::NamedSegment* named : items_of(root_->named_segments())) {
      if (flatbuffers::GetStringView(named->key()) == key) return segment(named->segment());
    }
    throw Error("its model '", key, "' is not in the file. milrun reads no .ptd file beside it");
  }

  const Bytes& file_;
  const pte::File* root_ = nullptr;
  uint64_t segments_start_ = 0;
};

// False if the method has an input or an output that is not the call's.
bool arrange_as_method(Function& function, const PteMethod& method) {
  const std::span<const int> values = method.calls[0].values;
  const auto names_for = [](std::span<const int> wanted, std::span<const int> own,
                            const std::vector<Feature>& features) {
    std::vector<std::string> names;
    for (const int value : wanted) {
      if (const auto found = std::ranges::find(own, value); found != own.end())
        names.push_back(features[found - own.begin()].name);
    }
    return names;
  };
  const size_t count = function.interface.inputs.size();
  const auto inputs = names_for(method.inputs, values.first(count), function.interface.inputs);
  const auto outputs = names_for(method.outputs, values.subspan(count), function.interface.outputs);
  if (inputs.size() != count || outputs.size() != method.outputs.size()) return false;
  PteFile::arrange(function, inputs, outputs);
  function.name = method.name;
  return true;
}

}  // namespace

Program read_pte(const Bytes& file, const Stage& stage, const std::function<Program(const Container&)>& read) {
  const PteFile pte(file);
  std::optional<Program> whole;
  int parts = 0;
  for (const PteMethod& method : pte.methods) {
    for (const CoreMlCall& call : method.calls) {
      if (stage.path == str(parts++) || stage.path == call.name) return pte.read_call(call, read);
    }
    if (!stage.path.empty() || !method.is_one_call()) continue;
    Program own = within("method " + method.name, [&] { return pte.read_call(method.calls[0], read); });
    if (!arrange_as_method(own.functions[0], method)) continue;
    if (whole) {
      whole->functions.push_back(std::move(own.functions[0]));
      whole->declaration.reset();  // It is only the first one's.
    } else {
      whole = std::move(own);
    }
    if (whole->functions.size() == 1 || method.name == "forward") whole->default_function = method.name;
  }
  require(parts > 0, "it is an ExecuTorch program with no Core ML in it:\n", pte.outline());
  require(stage.path.empty(), "it has no part '", stage.path, "':\n", pte.outline());
  // Another method must not stand in for the usual one unasked.
  const auto is_usual = [](const PteMethod& method) { return method.name == "forward" && !method.calls.empty(); };
  if (!whole || (std::ranges::any_of(pte.methods, is_usual) && whole->default_function != "forward")) {
    throw Error(
        "ExecuTorch does some of the work itself, so milrun cannot run or judge the whole. Choose one part with ",
        option_name("stage"), ", to check or audit it:\n", pte.outline());
  }
  return std::move(*whole);
}

PteOutline outline_of_pte(const Bytes& file) {
  const PteFile pte(file);
  PteOutline outline{pte.outline()};
  for (const PteMethod& method : pte.methods) {
    outline.has_other_work |= !method.calls.empty() && !method.is_one_call();
    outline.parts += static_cast<int>(method.calls.size());
  }
  return outline;
}

}  // namespace milrun
