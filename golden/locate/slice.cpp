#include "golden/locate/slice.h"

#include <set>
#include <utility>

#include "runtime/ir/reads.h"
#include "runtime/ops/builder.h"
#include "runtime/ops/check.h"

namespace milrun::golden {
namespace {

// The ops of one step only: an earlier one is reached through state alone.
std::vector<int> inside(const ProgramTrace& trace, std::vector<int> region) {
  const int step = trace[region.back()].step;
  std::erase_if(region, [&](int node) {
    return trace[node].op == nullptr || trace[node].op->def->role == Role::kReadState || trace[node].step != step;
  });
  return region;
}

class SliceWriter {
 public:
  explicit SliceWriter(const Experiment& whole) : whole_(whole) {
    function_.opset = whole.function().opset;
    function_.values = whole.function().values;
  }

  // Floats enter as fp32, so that their rounding stays a part of the program.
  void add_input(ValueId id, const Tensor& value) {
    const Value inner = function_[id];
    const DType outer_dtype = is_float(inner.type.dtype) || inner.type.dtype == kBool ? kFp32 : kInt32;
    const Shape outer_shape = value.rank() == 0 ? Shape{1} : value.shape();
    function_.values[id].type.shape = value.shape();
    const bool needs_cast = inner.type.dtype != outer_dtype;
    const ValueId outer = !needs_cast && value.rank() > 0 ? id : fresh(inner.name + "_in", {outer_dtype, outer_shape});
    ValueId shaped = outer;
    if (value.rank() == 0) {
      shaped = needs_cast ? fresh(inner.name + "_scalar", {outer_dtype, Shape{}}) : id;
      add_op("squeeze", {{"x", outer}}, shaped);
    }
    if (needs_cast) add_cast(shaped, id);
    function_.body.inputs.push_back(outer);
    inputs_.push_back({function_[outer].name, value.as(outer_dtype).reshaped(outer_shape)});
  }

  void copy(const Operation& op) {
    if (!copied_.insert(&op).second) return;
    for_each_read(op, [&](ValueId id) {
      const Operation* producer = whole_.producer(id);
      const std::vector<Operation>& top = whole_.function().body.operations;
      const bool is_top =
          producer != nullptr && std::ranges::any_of(top, [&](const Operation& o) { return &o == producer; });
      if (is_top && producer->def->nature == Nature::kWeight) copy(*producer);
    });
    function_.body.operations.push_back(op);
  }

  Slice finish(ValueId output) && {
    const Type type = function_[output].type;
    require(type.is_tensor() && type.dtype != kString, "a slice must end in a tensor of numbers");
    if (type.dtype != kFp32 && type.dtype != kInt32 && (type.dtype != kFp16 || function_.opset < kIos16)) {
      const ValueId outer =
          fresh(function_[output].name + "_out", {is_integer(type.dtype) ? kInt32 : kFp32, type.shape});
      add_cast(std::exchange(output, outer), outer);
    }
    function_.body.outputs = {output};
    function_.interface = plain_interface(function_);
    check(function_);
    return {std::make_shared<const Program>(Program{{std::move(function_)}}), std::move(inputs_)};
  }

 private:
  ValueId fresh(std::string name, const Type& type) {
    while (std::ranges::count(function_.values, name, &Value::name) > 0) name += '_';
    return function_.add_value({std::move(name), type});
  }

  void add_op(std::string type, std::vector<Argument> arguments, ValueId result) {
    function_.body.operations.push_back(
        {std::move(type), function_[result].name, function_.opset, std::move(arguments), {result}});
  }

  void add_cast(ValueId from, ValueId to) {
    const Tensor dtype = Tensor::of_strings({}, {std::string(name_of(function_[to].type.dtype))});
    const ValueId argument = fresh(function_[to].name + "_dtype", {kString, Shape{}});
    function_.values[argument].constant = dtype;
    add_op("cast", {{"x", from}, {"dtype", argument}}, to);
  }

  const Experiment& whole_;
  Function function_;
  Features inputs_;
  std::set<const Operation*> copied_;
};

}  // namespace

std::vector<int> nodes_read_by(const ProgramTrace& trace, const std::vector<int>& region) {
  const std::vector<int> nodes = inside(trace, region);
  std::set<const Operation*> ops;
  for (const int node : nodes) ops.insert(trace[node].op);
  std::set<int> read;
  for (const int node : nodes) {
    for (const int argument : trace[node].arguments) {
      if (!ops.contains(trace[argument].op)) read.insert(argument);
    }
  }
  return {read.begin(), read.end()};
}

Slice cut_slice(const ProgramTrace& trace, const std::vector<int>& region, const std::map<int, Tensor>& values,
                const Experiment& constants) {
  const std::vector<int> nodes = inside(trace, region);
  require(!nodes.empty() && nodes.back() == region.back(), "a slice needs an op");
  SliceWriter writer(constants);
  for (const int node : nodes_read_by(trace, region)) {
    require(values.contains(node), "'", trace.name(node), "' cannot be an input");
    writer.add_input(trace[node].id, values.at(node));
  }
  for (const int node : nodes) writer.copy(*trace[node].op);
  return std::move(writer).finish(trace[region.back()].id);
}

}  // namespace milrun::golden
