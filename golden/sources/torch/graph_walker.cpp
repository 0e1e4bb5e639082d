#include "golden/sources/torch/graph_walker.h"

#include <ATen/ops/view_as_real.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <map>
#include <unordered_map>

#include "base/error.h"
#include "golden/sources/torch/tensors.h"
#include "golden/sources/torchscript_rules.h"

namespace milrun::golden {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using c10::IValue;

void find_origin(const jit::Node& node, SourceOp& op) {
  const jit::SourceRange range = node.sourceRange().findSourceRangeThatGenerated().value_or(node.sourceRange());
  if (const auto place = range.file_line_col()) {
    op.file = std::get<0>(*place);
    op.line = static_cast<int>(std::get<1>(*place));
    return;
  }
  if (range.source()) find_traced_origin(range.source()->text_str().str(), op);
}

// Lists, tuples and the like have no operator, so libtorch's interpreter runs them as a graph of one node.
void run_primitive(jit::Node& node, jit::Stack& stack) {
  const auto graph = std::make_shared<jit::Graph>();
  std::vector<jit::Value*> inputs;
  for (const jit::Value* input : node.inputs()) inputs.push_back(graph->addInput()->setType(input->type()));
  size_t next = 0;
  jit::Node* copy = graph->insertNode(graph->createClone(&node, [&](jit::Value*) { return inputs[next++]; }));
  for (jit::Value* output : copy->outputs()) graph->registerOutput(output);
  jit::InterpreterState(jit::Code(graph, "node")).run(stack);
}

class GraphWalker {
 public:
  GraphWalker(const jit::Module& module, bool at_fp64, SourceListener* listener)
      : root_(module), at_fp64_(at_fp64), listener_(listener) {
    for (const auto& named : module.named_modules()) paths_.try_emplace(named.value._ivalue().get(), named.name);
    const auto nodes = module.get_method("forward").graph()->nodes();
    is_inlined_ = std::none_of(nodes.begin(), nodes.end(),
                               [](const jit::Node* node) { return node->kind() == prim::CallMethod; });
  }

  IValue operator()(jit::Stack arguments) {
    for (IValue& argument : arguments) {
      argument = widened(argument);
      for_each_tensor(argument,
                      [&](const at::Tensor& tensor) { remember(tensor, listener_->on_input(from_torch(tensor))); });
    }
    arguments.insert(arguments.begin(), root_._ivalue());
    IValue result = call(root_.get_method("forward").function(), std::move(arguments), "").front();
    for_each_leaf(result, [&](const std::string&, const IValue& leaf) {
      if (listener_ != nullptr && !leaf.isNone()) listener_->on_output(leaf.isTensor() ? id_of(leaf.toTensor()) : -1);
    });
    return result;
  }

 private:
  struct Held {
    IValue value;
    size_t uses_left = 0;
  };
  struct Frame {
    std::string module;
    std::unordered_map<const jit::Value*, Held> values;
  };
  struct Known {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;  // Keeps the address from being reused.
    SourceListener::Id id;
  };

  jit::Stack call(jit::Function& function, jit::Stack arguments, std::string module) {
    function.getSchema().checkAndNormalizeInputs<c10::Type>(arguments);
    Frame frame{std::move(module)};
    return run_block(frame, *jit::toGraphFunction(function).graph()->block(), std::move(arguments));
  }

  static void define(Frame& frame, at::ArrayRef<jit::Value*> names, jit::Stack values) {
    for (size_t i = 0; i < names.size(); ++i)
      frame.values[names[i]] = {std::move(values.at(i)), names[i]->uses().size()};
  }

  // A value is let go after its last use, unless a nested block, which may run again, is among its users.
  static jit::Stack take_inputs(Frame& frame, const jit::Node& node) {
    jit::Stack inputs;
    for (const jit::Value* input : node.inputs()) {
      Held& held = frame.values.at(input);
      const bool is_last = input->node()->owningBlock() == node.owningBlock() && --held.uses_left == 0;
      inputs.push_back(is_last ? std::move(held.value) : held.value);
    }
    return inputs;
  }

  jit::Stack run_block(Frame& frame, jit::Block& block, jit::Stack inputs) {
    define(frame, block.inputs(), std::move(inputs));
    for (jit::Node* node : block.nodes())
      define(frame, node->outputs(), run_node(frame, *node, take_inputs(frame, *node)));
    return take_inputs(frame, *block.return_node());
  }

  jit::Stack run_node(Frame& frame, jit::Node& node, jit::Stack stack) {
    switch (node.kind()) {
      case prim::Constant:
        if (node.output()->type()->cast<c10::FunctionType>()) return {IValue()};
        return {own_copy(jit::toIValue(node.output()).value(), "")};
      case prim::GetAttr:
        return {attribute(stack[0].toObjectRef(), node.s(c10::attr::name))};
      case prim::SetAttr:
        attributes_[{&stack[0].toObjectRef(), node.s(c10::attr::name)}] = stack[1];
        return {};
      case prim::CallMethod: {
        const c10::ivalue::Object& object = stack[0].toObjectRef();
        const auto path = paths_.find(&object);
        jit::Function& method = object.type()->getMethod(node.s(c10::attr::name));
        return call(method, std::move(stack), path != paths_.end() ? path->second : frame.module);
      }
      case prim::CallFunction:
        stack.erase(stack.begin());
        return call(*node.input(0)->type()->expectRef<c10::FunctionType>().function(), std::move(stack), frame.module);
      case prim::If:
        return run_block(frame, *node.blocks()[stack[0].toBool() ? 0 : 1], {});
      case prim::Loop:
        return run_loop(frame, node, std::move(stack));
      default:
        return run_operator(frame, node, std::move(stack));
    }
  }

  // The stack holds the most trips, the condition and the carried values. The body takes the trip's number in place of
  // the condition.
  jit::Stack run_loop(Frame& frame, jit::Node& node, jit::Stack stack) {
    const int64_t most_trips = stack[0].toInt();
    stack.erase(stack.begin());
    for (int64_t trip = 0; trip < most_trips && stack[0].toBool(); ++trip) {
      stack[0] = trip;
      stack = run_block(frame, *node.blocks()[0], std::move(stack));
    }
    stack.erase(stack.begin());
    return stack;
  }

  IValue attribute(const c10::ivalue::Object& object, const std::string& name) {
    if (const auto found = attributes_.find({&object, name}); found != attributes_.end()) return found->second;
    IValue value = object.getAttr(name);
    if (!value.isTensor()) return value;
    const std::string path = paths_[&object].empty() ? name : str(paths_[&object], ".", name);
    if (!object.type()->is_parameter(object.type()->getAttributeSlot(name))) {
      return attributes_[{&object, name}] = own_copy(value, path);
    }
    return announced(widened(value), path);
  }

  // A buffer or a constant may be written to.
  IValue own_copy(const IValue& value, const std::string& name) {
    return value.isTensor() && value.toTensor().defined() ? announced(widened(value.toTensor().clone()), name) : value;
  }

  IValue announced(IValue weight, const std::string& name) {
    for_each_tensor(weight, [&](const at::Tensor& tensor) {
      const SourceListener::Id id = listener_->on_weight(name, from_torch(tensor));
      remember(tensor, id);
      if (is_inlined_ && name.find('.') != std::string::npos) owners_[id] = name.substr(0, name.rfind('.'));
    });
    return weight;
  }

  jit::Stack run_operator(const Frame& frame, jit::Node& node, jit::Stack stack) {
    const c10::FunctionSchema* schema = node.maybeSchema();
    if (schema == nullptr) {
      run_primitive(node, stack);
      return stack;
    }
    std::vector<SourceListener::Id> arguments;
    std::vector<at::Tensor> written;
    SourceOp op{node.kind().toQualString(), frame.module};
    for (size_t i = 0; i < stack.size(); ++i) {
      const c10::Argument* formal = i < schema->arguments().size() ? &schema->arguments()[i] : nullptr;
      if (at_fp64_ && formal != nullptr && formal->name() == "dtype" && stack[i].isInt()) {
        require(schema->name() != "aten::view", "the source reads the bits of a float");
        if (at::isFloatingType(stack[i].toScalarType())) stack[i] = at::kDouble;
      }
      if (stack[i].isDouble() || stack[i].isInt()) op.numbers.push_back(stack[i].toScalar().toDouble());
      const bool is_written = formal != nullptr && formal->alias_info() != nullptr && formal->alias_info()->isWrite();
      for_each_tensor(stack[i], [&](const at::Tensor& tensor) {
        arguments.push_back(id_of(tensor));
        if (is_written && stack[i].isTensor()) written.push_back(tensor);
      });
    }
    node.getOperation()(stack);
    for (IValue& result : stack) result = widened(result);
    if (listener_ != nullptr) report(std::move(op), node, arguments, written, stack);
    return stack;
  }

  void report(SourceOp op, const jit::Node& node, const std::vector<SourceListener::Id>& arguments,
              const std::vector<at::Tensor>& written, const jit::Stack& results) {
    find_origin(node, op);
    for (const SourceListener::Id id : arguments) {
      if (op.module.empty() && owners_.contains(id)) op.module = owners_[id];
    }
    const auto announce = [&](const at::Tensor& tensor, const std::string& name,
                              std::optional<SourceListener::Id> earlier) {
      std::vector<SourceListener::Id> causes = arguments;
      if (earlier) causes.push_back(*earlier);
      remember(tensor, listener_->on_result(op, causes, name, from_torch(tensor)));
    };
    for (const at::Tensor& target : written) {
      for (const auto& [id, view] : live_views_of(target)) announce(view, "", id);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      for_each_tensor(results[i], [&](const at::Tensor& tensor) {
        if (id_of(tensor) < 0)
          announce(tensor, node.output(i)->hasDebugName() ? node.output(i)->debugNameBase() : "", std::nullopt);
      });
    }
  }

  // By id, so that their order is the same in every run.
  std::map<SourceListener::Id, at::Tensor> live_views_of(const at::Tensor& target) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.tensor.expired(); });
    std::map<SourceListener::Id, at::Tensor> views;
    for (const auto& [address, known] : known_) {
      const at::Tensor tensor(known.tensor.lock());
      if (tensor.has_storage() && tensor.is_alias_of(target)) views.emplace(known.id, tensor);
    }
    return views;
  }

  IValue widened(const IValue& value) const {
    if (!at_fp64_ || !value.isTensor() || !value.toTensor().defined()) return value;
    const at::Tensor& tensor = value.toTensor();
    return tensor.is_floating_point() ? tensor.to(at::kDouble) : tensor;
  }

  // Visits only if someone listens. A complex tensor is heard as pairs of reals.
  template <class Visit>
  void for_each_tensor(const IValue& value, const Visit& visit) const {
    if (listener_ == nullptr) return;
    for_each_leaf(value, [&](const std::string&, const IValue& leaf) {
      if (leaf.isTensor() && leaf.toTensor().defined()) visit(leaf.toTensor());
    });
  }

  static Tensor from_torch(const at::Tensor& tensor) {
    return golden::from_torch(tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor);
  }

  void remember(const at::Tensor& tensor, SourceListener::Id id) {
    known_.insert_or_assign(tensor.unsafeGetTensorImpl(), Known{decltype(Known::tensor)(tensor.getIntrusivePtr()), id});
  }

  SourceListener::Id id_of(const at::Tensor& tensor) const {
    const auto found = known_.find(tensor.unsafeGetTensorImpl());
    return found != known_.end() ? found->second.id : -1;
  }

  const jit::Module& root_;
  bool at_fp64_;
  SourceListener* listener_;
  // `ct.convert` inlines the calls of the module that it is given. Then only an op's weights tell where it belongs.
  bool is_inlined_;
  std::unordered_map<SourceListener::Id, std::string> owners_;
  std::unordered_map<const c10::ivalue::Object*, std::string> paths_;
  std::map<std::pair<const c10::ivalue::Object*, std::string>, IValue> attributes_;  // Stand in for the module's own.
  std::unordered_map<const c10::TensorImpl*, Known> known_;
};

}  // namespace

void for_each_leaf(const IValue& value, const std::function<void(const std::string&, const IValue&)>& visit,
                   const std::string& key) {
  if (value.isTuple()) {
    for (const IValue& item : value.toTupleRef().elements()) for_each_leaf(item, visit);
  } else if (value.isList()) {
    for (const IValue& item : value.toListRef()) for_each_leaf(item, visit);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      for_each_leaf(entry.value(), visit, entry.key().isString() ? entry.key().toStringRef() : "");
    }
  } else {
    visit(key, value);
  }
}

Forward walk_graph(const jit::Module& module, bool at_fp64, SourceListener* listener) {
  return GraphWalker(module, at_fp64, listener);
}

}  // namespace milrun::golden
