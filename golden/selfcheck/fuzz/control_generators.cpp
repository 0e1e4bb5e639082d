// Small programs around the ops that run blocks or work on lists, state and classes.
#include <utility>

#include "base/error.h"
#include "golden/selfcheck/fuzz/generators.h"

namespace milrun::golden {
namespace {

using Types = std::vector<Type>;
using Ids = std::vector<ValueId>;

Type type_of(Draw& d, ValueId id) { return d.function()[id].type; }

ValueId scalar(Draw& d, DType dtype, double value) { return d.value(Tensor::scalar(dtype, value), d.chance(0.5)); }

ValueId any_tensor(Draw& d, DType dtype, const Shape& shape) { return d.value(d.values(dtype, shape), d.chance(0.3)); }

ValueId add_binary(Draw& d, Draw::Name op, ValueId x, ValueId y) {
  d.refer("x", x);
  d.refer("y", y);
  return d.emit(op)[0];
}

// Takes the ops that `emit_ops` appends out of the function's body.
Block block(Draw& d, Ids inputs, const std::function<Ids(const Ids&)>& emit_ops) {
  std::vector<Operation> outer = std::exchange(d.function().body.operations, {});
  Ids outputs = emit_ops(inputs);
  return {std::move(inputs), std::exchange(d.function().body.operations, std::move(outer)), std::move(outputs)};
}

ValueId any_numbers(Draw& d) {
  const DType dtype = d.pick({kFp32, kFp16, kInt32});
  return any_tensor(d, dtype, d.shape(0, 3));
}

void cond(Draw& d) {
  const ValueId x = any_numbers(d);
  std::vector<Block> branches;
  for (const char* op : {"add", "mul"})
    branches.push_back(block(d, {}, [&](const Ids&) { return Ids{add_binary(d, op, x, x)}; }));
  d.data("pred", {});
  d.function().body.outputs = d.emit("cond", Types{type_of(d, x)}, std::move(branches));
}

// The variables are a counter, a running sum, and a value of any dtype that is passed on as it is.
void while_loop(Draw& d) {
  const ValueId x = any_numbers(d);
  const ValueId count = scalar(d, kInt32, d.integer(0, 3));
  const Ids initial = {scalar(d, kInt32, 0), x, any_tensor(d, d.dtype("loop_vars"), {2})};
  Types types;
  for (const ValueId id : initial) types.push_back(type_of(d, id));
  const auto variables = [&] { return Ids{d.declare(types[0]), d.declare(types[1]), d.declare(types[2])}; };
  std::vector<Block> blocks;
  blocks.push_back(block(d, variables(), [&](const Ids& v) { return Ids{add_binary(d, "less", v[0], count)}; }));
  blocks.push_back(block(d, variables(), [&](const Ids& v) {
    return Ids{add_binary(d, "add", v[0], scalar(d, kInt32, 1)), add_binary(d, "add", v[1], x), v[2]};
  }));
  for (const ValueId id : initial) d.refer("loop_vars", id);
  d.function().body.outputs = d.emit("while_loop", types, std::move(blocks));
}

// Every list op in turn: make a list, write to it in both ways, and read it in all three.
void list_program(Draw& d) {
  const DType dtype = d.pick({kFp32, kFp16, kInt32, kBool});
  const Shape element = d.shape(1, 3, 1, 4);
  // Only a list that knows the shape of its elements can read one that was never written.
  const bool is_symbolic = d.chance(0.2);
  const bool grows = !is_symbolic && d.chance(0.5);
  int64_t length = is_symbolic ? 1 : d.integer(1, 4);
  d.refer("dtype", d.value(Tensor::of_strings({}, {str(dtype)}), /*is_constant=*/true));
  d.refer("dynamic_length", d.value(Tensor::scalar(kBool, grows ? 1 : 0), /*is_constant=*/true));
  d.refer("init_length", scalar(d, kInt32, length));
  for (const int64_t size : element) {
    d.refer("elem_shape", d.value(is_symbolic ? Tensor::of_strings({}, {"size"}) : Tensor::scalar(kInt32, size),
                                  /*is_constant=*/true));
  }
  const Type list_type{dtype, element, Type::Kind::kList};
  ValueId list = d.emit("make_list", Types{list_type})[0];
  const auto on_list = [&](Draw::Name op, const Type& result) {
    d.refer("ls", list);
    return d.emit(op, Types{result})[0];
  };
  const auto give_positions = [&](Draw::Name name, const Shape& shape, int64_t beyond) {
    const Tensor positions = d.whole_numbers(kInt32, shape, 0, length - 1 + beyond);
    length = std::max<int64_t>(length, std::ranges::max(positions.to_vector()) + 1);
    d.refer(name, d.value(positions, d.chance(0.5)));
  };
  const Shape rows{d.integer(1, 3)};

  give_positions("indices", rows, grows ? 2 : 0);
  d.refer("value", any_tensor(d, dtype, rows.joined(element)));
  list = on_list("list_scatter", list_type);
  give_positions("index", {}, grows ? 2 : 0);
  d.refer("value", any_tensor(d, dtype, element));
  list = on_list("list_write", list_type);

  Ids& outputs = d.function().body.outputs;
  outputs.push_back(on_list("list_length", {kInt32, Shape()}));
  give_positions("index", {}, 0);
  outputs.push_back(on_list("list_read", {dtype, element}));
  give_positions("indices", rows, 0);
  outputs.push_back(on_list("list_gather", {dtype, rows.joined(element)}));
}

void state_program(Draw& d) {
  const Type contents{d.dtype("input"), d.shape(1, 4, 1)};
  const ValueId state = d.declare({contents.dtype, contents.shape, Type::Kind::kState});
  d.function().body.inputs.push_back(state);
  for (int64_t writes = d.integer(1, 2); writes > 0; --writes) {
    d.refer("input", state);
    d.refer("data", any_tensor(d, contents.dtype, *contents.shape));
    d.emit("write_state", Types());
    d.refer("input", state);
    d.function().body.outputs.push_back(d.emit("read_state", Types{contents})[0]);
  }
}

void classify(Draw& d) {
  const int64_t count = d.size(1, 40);
  std::vector<std::string> names;
  std::vector<double> numbers;
  for (const int64_t label : d.permutation(count)) names.push_back(str("class ", numbers.emplace_back(label)));
  const Tensor classes = d.chance(0.5) ? Tensor::of_strings({count}, names) : Tensor::of(kInt64, {count}, numbers);
  d.give("classes", classes);
  d.data("probabilities", d.chance(0.5) ? Shape{1, count} : Shape{count});
  d.function().body.outputs =
      d.emit("classify", Types{{classes.dtype(), Shape()}, {classes.dtype(), std::nullopt, Type::Kind::kDictionary}});
}

}  // namespace

Generators control_generators() {
  return {
      {"classify", classify},         {"cond", cond},
      {"list_gather", list_program},  {"list_length", list_program},
      {"list_read", list_program},    {"list_scatter", list_program},
      {"list_write", list_program},   {"make_list", list_program},
      {"read_state", state_program},  {"while_loop", while_loop},
      {"write_state", state_program},
  };
}

}  // namespace milrun::golden
