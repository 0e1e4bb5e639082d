#include <map>
#include <numeric>

#include "runtime/ir/reads.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

// Gives one number to values that are sure to be equal, and one to those that are sure to have one shape.
class Numbering {
 public:
  explicit Numbering(Rewrite& rewrite)
      : rewrite_(rewrite), function_(rewrite.function()), equals_(function_.values.size()), is_proven_(equals_.size()) {
    std::iota(equals_.begin(), equals_.end(), 0);
    alike_ = equals_;
    for (const ValueId id : function_.body.inputs) note_if_static(id);
    for (ValueId id = 0; id < std::ssize(equals_); ++id) {
      const Tensor& constant = function_[id].constant;
      if (!constant.defined()) continue;
      note_if_static(id);
      if (constant.count() > Shape::kMaxRank) continue;
      const std::string elements = constant.dtype() == kString
                                       ? join(constant.strings(), {"\0", 1})
                                       : std::string(static_cast<const char*>(constant.data()), constant.size_bytes());
      equals_[id] = first_with(values_, id, type_key(id) + static_cast<char>(constant.dtype()) + elements);
    }
  }

  // False if an earlier op gives the same. Later ops then read that one's result.
  bool is_new(Operation& op) {
    for_each_read(op, [&](ValueId& id) { id = equals_[id]; });
    if (op.results.size() != 1) return true;
    const ValueId id = op.results[0];
    note_shape(op, id);
    const Nature nature = op.def->nature;
    const bool is_cheap_to_keep = nature == Nature::kView || !is_float(function_[id].type.dtype);
    const bool is_pure = nature == Nature::kArithmetic || nature == Nature::kExact || nature == Nature::kView;
    const bool is_output = std::ranges::count(function_.body.outputs, id) > 0;
    if (!is_pure || !is_cheap_to_keep || is_output || rewrite_.is_watched(op)) return true;
    equals_[id] = first_with(values_, id, type_key(id) + op_key(op, op.def->role == Role::kMeasure));
    return equals_[id] == id;
  }

 private:
  using Keys = std::map<std::string, ValueId>;

  static ValueId first_with(Keys& keys, ValueId id, std::string key) {
    return keys.try_emplace(std::move(key), id).first->second;
  }

  static std::string shape_key(const Shape& shape) {
    std::string key;
    for (const int64_t size : shape) key += std::to_string(size) + ',';
    return key + ';';
  }

  std::string type_key(ValueId id) const {
    const Type& type = function_[id].type;
    return static_cast<char>(type.dtype) + (type.shape ? shape_key(*type.shape) : "?");
  }

  std::string op_key(const Operation& op, bool by_shape_of_x) const {
    std::string key = op.type + static_cast<char>(op.opset);
    for (const auto& [name, id] : op.arguments)
      key += name + '=' + std::to_string(by_shape_of_x && name == "x" ? alike_[id] : id) + ',';
    return key;
  }

  void note_if_static(ValueId id) {
    is_proven_[id] = function_[id].type.has_static_shape();
    if (is_proven_[id]) alike_[id] = first_with(shapes_, id, shape_key(rewrite_.shape(id)));
  }

  // A declared shape counts only if it follows from those of the inputs.
  void note_shape(const Operation& op, ValueId id) {
    const auto is_proven = [&](const Argument& argument) { return is_proven_[argument.value]; };
    const auto is_as_declared = [&](const Call& c) { return op.def->shapes(c)[0] == function_[id].type.shape; };
    if (std::ranges::all_of(op.arguments, is_proven) &&
        (op.def->role == Role::kReadState ||
         (op.def->nature != Nature::kControl && rewrite_.holds(op, is_as_declared)))) {
      note_if_static(id);
    } else if (op.def->nature == Nature::kView || op.type == "slice_by_index") {
      alike_[id] = first_with(shapes_, id, op_key(op, /*by_shape_of_x=*/true));
    }
  }

  const Rewrite& rewrite_;
  const Function& function_;
  std::vector<ValueId> equals_;
  std::vector<ValueId> alike_;
  std::vector<bool> is_proven_;
  Keys values_;
  Keys shapes_;
};

}  // namespace

void share_size_arithmetic(Rewrite& rewrite) {
  const auto measures = [](const Operation& op) { return op.def->role == Role::kMeasure; };
  if (std::ranges::none_of(rewrite.operations(), measures)) return;
  Numbering numbering(rewrite);
  std::vector<Operation> kept;
  for (Operation& op : rewrite.operations()) {
    if (numbering.is_new(op)) kept.push_back(std::move(op));
  }
  rewrite.operations() = std::move(kept);
}

}  // namespace milrun
