#include "golden/sources/torch/torchscript.h"

#include <ATen/ops/equal.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/ScopeExit.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

#include <ranges>

#include "base/error.h"
#include "golden/sources/torch/graph_walker.h"
#include "golden/sources/torch/tensors.h"
#include "golden/sources/torchscript_rules.h"

namespace milrun::golden {
namespace {

namespace jit = torch::jit;
using c10::IValue;

// What libtorch refuses becomes an `Error`. What else ends the work keeps its own type.
template <class Work>
auto in_libtorch(const Work& work) try {
  return work();
} catch (const LimitReached&) {
  throw;
} catch (const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  const std::string message = own != nullptr ? own->what_without_backtrace() : error.what();
  if (tells_of_no_memory(message)) throw LimitReached("the source ran out of memory: ", cause_in(message));
  throw Error(cause_in(message));
}

// The arguments that a traced module was traced with. They record the dtypes, ranks and nesting that it wants.
std::optional<std::vector<IValue>> traced_arguments(const std::filesystem::path& file) {
  caffe2::serialize::PyTorchStreamReader archive(file.string());
  if (!archive.hasRecord("traced_inputs.pkl")) return std::nullopt;
  const auto by_method = jit::readArchiveAndTensors("traced_inputs", "", "", {}, {}, at::kCPU, archive).toGenericDict();
  const auto found = by_method.find("forward");
  return found == by_method.end() ? std::nullopt : std::optional(found->value().toList().vec());
}

// Deals the program's flat inputs out to the source's arguments.
class ArgumentDealer {
 public:
  ArgumentDealer(const Features& inputs, bool long_integers) : inputs_(inputs), long_integers_(long_integers) {}

  bool is_done() const { return next_ == inputs_.size(); }

  IValue like(const IValue& example) {
    if (example.isTuple()) {
      std::vector<IValue> items;
      for (const IValue& item : example.toTupleRef().elements()) items.push_back(like(item));
      return c10::ivalue::Tuple::create(std::move(items));
    }
    if (example.isList()) {
      c10::impl::GenericList items(example.toList().elementType());
      for (const IValue& item : example.toListRef()) items.push_back(like(item));
      return items;
    }
    if (example.isGenericDict()) {
      const c10::impl::GenericDict items = example.toGenericDict().copy();
      for (const auto& entry : items) entry.setValue(like(entry.value()));
      return items;
    }
    if (!example.isTensor()) return example;
    const at::Tensor tensor = take().to(example.toTensor().scalar_type());
    return example.toTensor().dim() == 0 && tensor.numel() == 1 ? tensor.reshape({}) : tensor;
  }

  IValue of_type(const c10::Type& type) {
    switch (type.kind()) {
      case c10::TypeKind::IntType:
        return take().item().toLong();
      case c10::TypeKind::FloatType:
        return take().item().toDouble();
      case c10::TypeKind::BoolType:
        return take().item().toBool();
      case c10::TypeKind::TupleType: {
        std::vector<IValue> items;
        for (const c10::TypePtr& item : type.containedTypes()) items.push_back(of_type(*item));
        return c10::ivalue::Tuple::create(std::move(items));
      }
      default: {
        const at::Tensor tensor = take();
        return tensor.to(tensor.is_floating_point() ? at::kFloat : long_integers_ ? at::kLong : tensor.scalar_type());
      }
    }
  }

 private:
  // A copy, since the source may write to its inputs.
  at::Tensor take() {
    require(!is_done(), "the source takes more inputs than the model's ", inputs_.size());
    return to_torch(inputs_[next_++].tensor()).clone();
  }

  const Features& inputs_;
  bool long_integers_;
  size_t next_ = 0;
};

Features flatten(const IValue& result) {
  Features outputs;
  for_each_leaf(result, [&](const std::string& key, const IValue& leaf) {
    if (leaf.isNone()) return;
    require(leaf.isTensor() || leaf.isScalar(), "the source returns a ", leaf.tagKind(), ", which is not a tensor");
    // A copy, since an output may be a buffer that the next step writes to.
    const at::Tensor tensor =
        leaf.isTensor() ? leaf.toTensor().clone() : at::scalar_tensor(leaf.toScalar(), leaf.toScalar().type());
    outputs.push_back({key, from_torch(tensor)});
  });
  return outputs;
}

// Tracing records the mode as a constant. A norm that has no running statistics is in training mode for good.
bool is_training(const jit::Node& node) {
  if (node.kind() != c10::aten::batch_norm || !node.maybeSchema()) return false;
  return jit::constant_as<bool>(node.namedInput("training")).value_or(false) &&
         !node.namedInput("running_mean")->mustBeNone();
}

std::string find_training_op(const jit::Module& root) {
  for (const jit::Module& module : root.modules()) {
    for (const jit::Method& method : module.get_methods()) {
      for (const jit::Node* node : method.graph()->nodes()) {
        if (is_training(*node)) return node->kind().toQualString();
      }
    }
  }
  return {};
}

// A verdict runs the source many times, and what libtorch has to say about its ops is not about the conversion.
struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

class TorchScript : public SourceModel {
 public:
  explicit TorchScript(const std::filesystem::path& file)
      : module_(jit::load(file.string(), at::kCPU)), examples_(traced_arguments(file)) {
    module_.eval();
    require(module_.find_method("forward").has_value(), "it has no forward method");
    for (const auto& [path, owner] : module_.named_modules()) {
      for (const auto& buffer : owner.named_buffers(/*recurse=*/false))
        buffers_.push_back({owner, path.empty() ? "" : path + ".", buffer.name, buffer.value});
    }
    for (const c10::Argument& formal : formals() | std::views::drop(1)) clues_.parameters.push_back(formal.name());
    clues_.training_op = find_training_op(module_);
  }

  Steps run(const Steps& inputs) override {
    try {
      return run_as_saved(inputs);
    } catch (const Error&) {
      // A scripted module does not say which integers it wants, and some ops take only int64.
      if (examples_ || long_integers_) throw;
      long_integers_ = true;
      return run_as_saved(inputs);
    }
  }

  std::optional<Steps> run_at_fp64(const Steps& inputs) override { return walk(inputs, /*at_fp64=*/true, nullptr); }

  bool trace(const Steps& inputs, bool at_fp64, SourceListener& listener) override {
    return walk(inputs, at_fp64, &listener).has_value();
  }

  SourceClues clues() override { return clues_; }

  Features weights() override {
    Features found;
    for (const auto& attribute : module_.named_attributes()) {
      if (!attribute.value.isTensor() || !attribute.value.toTensor().is_floating_point()) continue;
      found.push_back({attribute.name, in_libtorch([&] { return from_torch(attribute.value.toTensor()); })});
    }
    return found;
  }

  std::optional<DType> input_dtype(size_t position) override {
    const std::vector<Tensor> examples = example_inputs();
    return position < examples.size() ? std::optional(examples[position].dtype()) : std::nullopt;
  }

  std::vector<Tensor> example_inputs() override {
    std::vector<Tensor> tensors;
    for (const IValue& example : examples_.value_or(std::vector<IValue>())) {
      for_each_leaf(example, [&](const std::string&, const IValue& leaf) {
        if (leaf.isTensor()) tensors.push_back(from_torch(leaf.toTensor()));
      });
    }
    return tensors;
  }

 private:
  struct Buffer {
    jit::Module owner;
    std::string prefix;
    std::string name;
    at::Tensor initial;
  };

  const std::vector<c10::Argument>& formals() const {
    return module_.get_method("forward").function().getSchema().arguments();
  }

  std::vector<IValue> arguments(const Features& inputs) const {
    ArgumentDealer dealer(inputs, long_integers_);
    std::vector<IValue> dealt;
    if (examples_) {
      for (const IValue& example : *examples_) dealt.push_back(dealer.like(example));
    } else {
      for (size_t i = 1; i < formals().size() && !(dealer.is_done() && formals()[i].default_value()); ++i) {
        dealt.push_back(dealer.of_type(*formals()[i].type()));
      }
    }
    require(dealer.is_done(), "the source takes fewer inputs than the model's ", inputs.size());
    return dealt;
  }

  Steps run_steps(const Steps& inputs, const Forward& forward) const {
    const at::NoGradGuard no_gradients;
    NoWarnings silence;
    const c10::WarningUtils::WarningHandlerGuard no_warnings(&silence);
    const jit::GraphOptimizerEnabledGuard no_fusion(false);
    Steps outputs;
    for (const Features& step : inputs) outputs.push_back(flatten(forward(arguments(step))));
    return outputs;
  }

  // libtorch's own executor gives the golden values. It works on copies of the buffers.
  Steps run_as_saved(const Steps& inputs) {
    const auto restore = c10::make_scope_exit([&] {
      for (Buffer& buffer : buffers_) buffer.owner.setattr(buffer.name, buffer.initial);
    });
    return in_libtorch([&] {
      for (Buffer& buffer : buffers_) buffer.owner.setattr(buffer.name, buffer.initial.clone());
      Steps outputs = run_steps(inputs, [&](std::vector<IValue> dealt) { return module_.forward(std::move(dealt)); });
      clues_.written_buffers.clear();
      for (const Buffer& buffer : buffers_) {
        if (!at::equal(buffer.owner.attr(buffer.name).toTensor(), buffer.initial))
          clues_.written_buffers.push_back(buffer.prefix + buffer.name);
      }
      return outputs;
    });
  }

  std::optional<Steps> walk(const Steps& inputs, bool at_fp64, SourceListener* listener) const try {
    return in_libtorch([&] { return run_steps(inputs, walk_graph(module_, at_fp64, listener)); });
  } catch (const Error&) {
    return std::nullopt;  // Some ops have no fp64 kernel. The verdict does without.
  }

  jit::Module module_;
  std::optional<std::vector<IValue>> examples_;
  std::vector<Buffer> buffers_;
  SourceClues clues_;
  bool long_integers_ = false;
};

}  // namespace

std::unique_ptr<SourceModel> open_torchscript(const std::filesystem::path& file) {
  require(std::filesystem::is_regular_file(file), "there is no source file ", file.string());
  try {
    return in_libtorch([&] { return std::make_unique<TorchScript>(file); });
  } catch (const Error& error) {
    throw Error(file.string(), ": ", why_no_torchscript(file, error.what()));
  }
}

}  // namespace milrun::golden
