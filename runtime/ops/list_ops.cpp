#include <cstring>

#include "base/limits.h"
#include "runtime/ops/control.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

Type list_type(DType dtype) { return {.dtype = dtype, .kind = Type::Kind::kList}; }

const List& list_argument(const Call& c) { return std::get<List>(c.datum("ls")); }

// Loops fill lists, so one limit serves both.
void require_length(int64_t length) {
  require(length >= 0, "a list cannot have ", length, " elements");
  if (length > limits().loop_iterations) {
    reach_limit("max-loop-iterations",
                str("a list cannot have ", length, " elements; its length is bounded by the limit on loop iterations, ",
                    limits().loop_iterations));
  }
}

void check_make_list(const Call& c) {
  const std::optional<DType> dtype = dtype_named(c.text("dtype"));
  require(dtype && kNumbersAndBool.contains(*dtype), "dtype is '", c.text("dtype"),
          "', but must be one of: ", join(kNumbersAndBool.members()));
  require_results(c, {list_type(*dtype)});
}

// A string stands for an unknown size.
std::optional<Shape> element_shape(const Call& c) {
  if (!c.has("elem_shape")) return std::nullopt;
  Shape shape;
  for (int nth = 0; nth < c.count("elem_shape"); ++nth) {
    const Tensor& sizes = c.tensor("elem_shape", nth);
    for (int64_t i = 0; i < sizes.count(); ++i) {
      shape.push_back(sizes.dtype() == kString ? kUnknownSize : static_cast<int64_t>(sizes.at(i)));
      require(shape[-1] >= kUnknownSize, "elem_shape holds ", shape[-1], ", but no size may be negative");
    }
  }
  return shape;
}

void run_make_list(Call& c) {
  const int64_t length = c.integer("init_length");
  require_length(length);
  c.results() = {List{TensorSequence(length), element_shape(c), c.flag("dynamic_length")}};
}

void write(List& list, int64_t index, Tensor value) {
  const auto length = static_cast<int64_t>(list.elements.size());
  require(index >= 0 && (index < length || list.grows), "index ", index, " is outside a list of ",
          list.grows ? "" : "fixed ", "length ", length);
  require_length(index + 1);
  if (!Type{.shape = list.element_shape}.admits(value.shape())) {
    throw Error("an element of shape ", value.shape(), " does not fit a list made for ", *list.element_shape);
  }
  list.elements.set(index, std::move(value));
}

// In the working dtype.
Tensor read(const Call& c, int64_t index) {
  const List& list = list_argument(c);
  const auto length = static_cast<int64_t>(list.elements.size());
  require(index >= 0 && index < length, "index ", index, " is outside a list of length ", length);
  if (const Tensor& element = list.elements[index]; element.defined()) return element.as(c.working_dtype("ls"));
  require(list.element_shape && list.element_shape->is_static(), "element ", index,
          " was never written, and the list does not say what shape it would have");
  return Tensor::zeros(c.working_dtype("ls"), *list.element_shape);
}

void run_list_write(Call& c) {
  List list = list_argument(c);
  write(list, c.integer("index"), c.tensor("value"));
  c.results() = {std::move(list)};
}

void run_list_scatter(Call& c) {
  const std::vector<int64_t> indices = c.integers("indices");
  const Tensor rows = c.tensor("value").as(c.working_dtype("value"));
  require(rows.rank() > 0 && rows.shape()[0] == std::ssize(indices), "value must have one row for each of the ",
          indices.size(), " indices");
  const Shape shape = rows.shape().erased(0);
  List list = list_argument(c);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const char* row = static_cast<const char*>(rows.data()) + byte_size(rows.dtype(), i * shape.count());
    write(list, indices[i], {rows.dtype(), shape, {rows.storage(), row}});
  }
  c.results() = {std::move(list)};
}

void run_list_gather(Call& c) {
  const std::vector<int64_t> indices = c.integers("indices");
  Shape shape = indices.empty() ? list_argument(c).element_shape.value_or(Shape()) : read(c, indices[0]).shape();
  std::ranges::replace(shape, kUnknownSize, 0);
  Tensor rows(c.working_dtype("ls"), shape.inserted(0, std::ssize(indices)));
  char* row = static_cast<char*>(rows.mutable_data());
  for (const int64_t index : indices) {
    const Tensor element = read(c, index);
    require(element.shape() == shape, "element ", index, " has shape ", element.shape(), ", but element ", indices[0],
            " has ", shape);
    std::memcpy(row, element.data(), element.size_bytes());
    row += element.size_bytes();
  }
  c.results() = {std::move(rows)};
}

std::function<std::string(const Call&)> warns_of_unwritten(std::string_view indices_name) {
  return [indices_name](const Call& c) -> std::string {
    for (const int64_t index : c.integers(indices_name)) {
      if (!list_argument(c).elements[index].defined())
        return str("element ", index, " was never written; it read as 0");
    }
    return "";
  };
}

std::string list_scatter_open_behaviour(const Call& c) {
  std::vector<int64_t> indices = c.integers("indices");
  std::ranges::sort(indices);
  const auto duplicate = std::ranges::adjacent_find(indices);
  return duplicate == indices.end() ? "" : str("index ", *duplicate, " is written twice; the last row was kept");
}

void gives_list(const Call& c) { require_results(c, {list_type(c.dtype("ls"))}); }
void gives_tensor(const Call& c) { require_results(c, {{c.dtype("ls")}}); }

}  // namespace

std::vector<OpDef> list_ops() {
  const Parameter list = input("ls", kNumbersAndBool).of_kind(Type::Kind::kList);
  const Parameter value = input("value").like("ls");
  constexpr std::string_view kUnwritten =
      "An element that was never written reads as zeros; it is an error if the list leaves its shape open.";
  return {
      {
          .name = "make_list",
          .parameters = {input("init_length", kInt32).or_default(1),
                         parameter("dynamic_length", kBool).or_default(true),
                         parameter("elem_shape", kInt32 | kString).variadic().optional(),
                         parameter("dtype", kString).or_default("fp32")},
          .nature = Nature::kControl,
          .check = check_make_list,
          .execute = run_make_list,
      },
      {
          .name = "list_length",
          .parameters = {list},
          .nature = Nature::kControl,
          .check = [](const Call& c) { require_results(c, {{kInt32, Shape()}}); },
          .execute = [](Call& c) { c.results() = {Tensor::scalar(kInt32, list_argument(c).elements.size())}; },
      },
      {
          .name = "list_read",
          .parameters = {list, input("index", kInt32)},
          .nature = Nature::kControl,
          .check = gives_tensor,
          .execute = [](Call& c) { c.results() = {read(c, c.integer("index"))}; },
          .open_behaviour = warns_of_unwritten("index"),
          .reading = kUnwritten,
      },
      {
          .name = "list_write",
          .parameters = {list, input("index", kInt32), value},
          .nature = Nature::kControl,
          .check = gives_list,
          .execute = run_list_write,
          .reading = "A write past the end of a dynamic list grows it just enough to hold that index.",
      },
      {
          .name = "list_gather",
          .parameters = {list, input("indices", kInt32)},
          .nature = Nature::kControl,
          .check = gives_tensor,
          .execute = run_list_gather,
          .open_behaviour = warns_of_unwritten("indices"),
          .reading = kUnwritten,
      },
      {
          .name = "list_scatter",
          .parameters = {list, input("indices", kInt32), value},
          .nature = Nature::kControl,
          .check = gives_list,
          .execute = run_list_scatter,
          .open_behaviour = list_scatter_open_behaviour,
          .reading = "The last of duplicate indices wins.",
      },
  };
}

}  // namespace milrun
