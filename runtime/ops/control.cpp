#include "runtime/ops/control.h"

namespace milrun {

void require_assignable(const Type& given, const Value& declared, std::string_view given_name) {
  const Type& wanted = declared.type;
  require(given.kind != Type::Kind::kState, given_name, " is a state, which only read_state and write_state take");
  // Sizes, not shapes, since converters mix up rank 0 and [1].
  const bool sizes_differ = given.is_tensor() && given.has_static_shape() && wanted.has_static_shape() &&
                            given.shape->count() != wanted.shape->count();
  require(given.kind == wanted.kind && given.dtype == wanted.dtype && !sizes_differ, "'", declared.name,
          "' is declared ", wanted, ", but ", given_name, " is ", given);
}

void require_results(const Call& c, std::initializer_list<Type> types) {
  const Operation& op = c.op();
  require(op.blocks.empty(), "this op takes no blocks");
  require(op.results.size() == types.size(), "it declares ", op.results.size(), " results, but gives ", types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    require_assignable(types.begin()[i], c.function()[op.results[i]], "the result");
  }
}

const OpDef& container_identity() {
  static const OpDef kIdentity{
      .name = "identity",
      .parameters = {input("x", DTypeSet::all()).of_any_kind()},
      .nature = Nature::kControl,
      .check = [](const Call& c) { require_results(c, {c.type("x")}); },
      .execute = [](Call& c) { c.results() = {c.datum("x")}; },
  };
  return kIdentity;
}

}  // namespace milrun
