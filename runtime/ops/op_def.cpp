#include "runtime/ops/op_def.h"

#include <ranges>

#include "runtime/ops/call.h"

namespace milrun {
namespace {

template <class Field, class Setting>
Parameter changed(Parameter parameter, Field Parameter::* field, Setting setting) {
  parameter.*field = std::move(setting);
  return parameter;
}

}  // namespace

std::vector<DType> DTypeSet::members() const {
  std::vector<DType> dtypes;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (contains(static_cast<DType>(i))) dtypes.push_back(static_cast<DType>(i));
  }
  return dtypes;
}

Parameter Parameter::from(Opset opset, DTypeSet dtypes) const {
  Parameter result = *this;
  result.rules.push_back({.since = opset, .dtypes = dtypes});
  return result;
}

Parameter Parameter::like(std::string_view other, Opset opset) const {
  Parameter result = *this;
  result.rules.push_back({.since = opset, .like = other});
  return result;
}

Parameter Parameter::widened(Opset opset, DTypeSet more) const { return from(opset, rules.back().dtypes | more); }
Parameter Parameter::since(Opset opset) const { return changed(*this, &Parameter::first_opset, opset); }
Parameter Parameter::until(Opset opset) const { return changed(*this, &Parameter::removed_in, opset); }
Parameter Parameter::optional() const { return changed(*this, &Parameter::is_optional, true); }
Parameter Parameter::variadic() const { return changed(*this, &Parameter::is_variadic, true); }
Parameter Parameter::sizes_result() const { return changed(*this, &Parameter::decides_size, true); }
Parameter Parameter::of_kind(Type::Kind type_kind) const { return changed(*this, &Parameter::kind, type_kind); }
Parameter Parameter::of_any_kind() const { return changed(*this, &Parameter::kind, std::nullopt); }

Parameter Parameter::with_default(Tensor value) const {
  return changed(optional(), &Parameter::default_value, std::move(value));
}

const Parameter::DTypeRule& Parameter::rule(Opset opset) const {
  return *std::ranges::find_if(rules | std::views::reverse, [&](const DTypeRule& r) { return r.since <= opset; });
}

Parameter input(std::string_view name, DTypeSet dtypes) {
  return changed(Parameter(), &Parameter::name, name).from(kIos15, dtypes);
}

Parameter parameter(std::string_view name, DTypeSet dtypes) {
  return changed(input(name, dtypes), &Parameter::wants_constant, true);
}

OpDef with_role(Role role, OpDef def) {
  def.role = role;
  return def;
}

DTypeRule dtype_of(std::string_view parameter) {
  return [parameter](const Call& c) { return std::vector{c.dtype(parameter)}; };
}

DTypeRule always(DType dtype) {
  return [dtype](const Call&) { return std::vector{dtype}; };
}

ShapeRule shape_of(std::string_view parameter) {
  return [parameter](const Call& c) { return std::vector{c.shape(parameter)}; };
}

const Parameter* OpDef::find_parameter(std::string_view parameter_name, Opset opset) const {
  const auto found = std::ranges::find_if(
      parameters, [&](const Parameter& p) { return p.name == parameter_name && p.exists_in(opset); });
  return found == parameters.end() ? nullptr : &*found;
}

}  // namespace milrun
