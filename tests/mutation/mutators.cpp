#include "tests/mutation/mutators.h"

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "base/error.h"
#include "runtime/ops/registry.h"
#include "tests/io/wire_fields.h"

namespace milrun::testing {
namespace {

constexpr int64_t kEdges[] = {0,
                              -1,
                              127,
                              255,
                              256,
                              32767,
                              65535,
                              65536,
                              1 << 30,
                              INT32_MAX,
                              INT32_MIN,
                              INT32_MAX - 1,
                              UINT32_MAX,
                              int64_t{1} << 32,
                              int64_t{1} << 56,
                              INT64_MAX,
                              INT64_MIN};

int64_t awkward_integer(Random& random) { return random.chance(0.6) ? random.integer(-6, 12) : random.pick(kEdges); }
size_t position_in(size_t size, Random& random) { return random.integer(0, static_cast<int64_t>(size) - 1); }

struct Field {
  uint64_t tag = 0;
  std::string_view whole;
  std::string_view contents;

  bool is_nested() const { return (tag & 7) == 2; }
};

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Empty unless the bytes are a message.
std::vector<Field> fields_of(std::string_view rest) {
  std::vector<Field> fields;
  while (!rest.empty()) {
    const char* start = rest.data();
    const uint64_t tag = take_varint(rest).value_or(0);
    const std::optional<uint64_t> size = (tag & 5) == 0 ? take_varint(rest) : (tag & 7) == 5 ? 4 : 8;
    const uint64_t size_bytes = (tag & 7) == 0 ? 0 : size.value_or(0);
    if (tag < 8 || !size || size_bytes > rest.size()) return {};
    fields.push_back({tag, {start, rest.data() + size_bytes}, rest.substr(0, size_bytes)});
    rest.remove_prefix(size_bytes);
  }
  return fields;
}

std::string changed_field(const Field& chosen, std::string_view donor, Random& random) {
  std::vector<Field> alike = fields_of(donor);
  std::erase_if(alike, [&](const Field& other) { return other.tag != chosen.tag; });
  const Field twin = alike.empty() ? chosen : random.pick(alike);
  if (random.chance(0.1)) {
    const std::string whole(chosen.whole);
    const std::string renumbered = field(random.integer(1, 8), chosen.contents);
    return random.pick(std::vector<std::string>{"", whole + whole, std::string(twin.whole), renumbered});
  }
  if (chosen.is_nested()) return field(chosen.tag >> 3, mutate_message(chosen.contents, twin.contents, random));
  if ((chosen.tag & 7) == 0)
    return random.chance(0.3) ? std::string(twin.whole) : varint(chosen.tag) + varint(awkward_integer(random));
  return mutate_bytes(std::string(chosen.whole), random);
}

// The token, or the line, around a random place.
std::string_view part_of(std::string_view text, bool whole_line, Random& random) {
  if (text.empty()) return text;
  const std::string_view separators = whole_line ? "\n" : " \n,()[]{}<>=;\"'";
  const size_t at = position_in(text.size(), random);
  if (separators.find(text[at]) != std::string_view::npos) return text.substr(at, 1);
  const size_t start = text.find_last_of(separators, at) + 1;
  return text.substr(start, text.find_first_of(separators, at) - start);
}

Shape changed_shape(Shape shape, Random& random) {
  if (shape.rank() == 0 || (shape.rank() < 7 && random.chance(0.2)))
    return shape.inserted(random.integer(0, shape.rank()), random.integer(0, 2));
  const int axis = static_cast<int>(position_in(shape.rank(), random));
  return random.chance(0.25) ? shape.erased(axis) : shape.with(axis, random.integer(0, 9));
}

Tensor changed_constant(const Tensor& constant, Random& random) {
  constexpr const char* kWords[] = {
      "",     "same",  "valid", "custom", "same_lower", "reflect",       "replicate", "constant", "add",      "max",
      "fp16", "int32", "bool",  "uint8",  "string",     "bidirectional", "reverse",   "nearest",  "ab,bc->ac"};
  if (constant.dtype() == kString) return Tensor::of_strings({}, {random.pick(kWords)});
  if (constant.count() > 0 && random.chance(0.7)) {
    Tensor changed = constant.clone();
    const double value = awkward_number(random);
    const bool everywhere = random.chance(0.2);
    for (int64_t i = 0, one = random.integer(0, changed.count() - 1); i < changed.count(); ++i) {
      if (everywhere || i == one) changed.set(i, value);
    }
    return changed;
  }
  if (random.chance(0.15))
    return constant.as(static_cast<DType>(random.integer(static_cast<int>(kFp16), kDTypeCount - 1)));
  Tensor resized = Tensor::zeros(constant.dtype(), changed_shape(constant.shape(), random));
  for (int64_t i = 0; i < resized.count() && constant.count() > 0; ++i)
    resized.set(i, constant.at(i % constant.count()));
  return resized;
}

void mutate_value(Function& function, Value& value, Random& random) {
  if (value.constant.defined()) {
    value.constant = changed_constant(value.constant, random);
    value.type = {value.constant.dtype(), value.constant.shape()};
    return;
  }
  const auto input = std::ranges::find(function.interface.inputs, value.name, &Feature::name);
  if (input == function.interface.inputs.end() || !input->shape) return;
  *input = {.name = value.name, .shape = changed_shape(*input->shape, random)};
  // With no declared shape, it is the run that must refuse a wrong one.
  value.type.shape = random.chance(0.5) ? input->shape : std::nullopt;
}

// Another op that takes all of these arguments.
void swap_op(Operation& op, Random& random) {
  std::vector<std::string_view> fitting;
  for (const OpFamily& family : op_families()) {
    for (const OpDef& def : family.ops) {
      const auto takes = [&](const Argument& argument) {
        return def.find_parameter(argument.name, op.opset) != nullptr;
      };
      if (std::ranges::all_of(op.arguments, takes)) fitting.push_back(def.name);
    }
  }
  if (!fitting.empty()) op.type = random.pick(fitting);
}

}  // namespace

double awkward_number(Random& random) {
  constexpr double kFloats[] = {NAN, INFINITY, -INFINITY, 1e-30, 0.5, -0.5, 1e-4, 65504, 3e38, -3e38};
  return random.chance(0.2) ? random.pick(kFloats) : static_cast<double>(awkward_integer(random));
}

std::string mutate_bytes(std::string bytes, Random& random) {
  if (bytes.empty()) return {static_cast<char>(random.bits())};
  const size_t at = position_in(bytes.size(), random);
  const int64_t number = awkward_integer(random);
  switch (const size_t width = size_t{1} << random.integer(0, 3); random.integer(0, 9)) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.erase(at, width);
    case 2:
      return bytes.insert(at, bytes.substr(at, width));
    case 3:
    case 4:
      bytes[at] ^= static_cast<char>(1 << random.integer(0, 7));
      return bytes;
    default:
      std::memcpy(&bytes[at - at % width], &number, std::min(width, bytes.size() - (at - at % width)));
      return bytes;
  }
}

std::string mutate_message(std::string_view message, std::string_view donor, Random& random) {
  const std::vector<Field> fields = fields_of(message);
  if (fields.empty()) return random.chance(0.5) ? std::string(donor) : mutate_bytes(std::string(message), random);
  // A field is chosen as often as it is long, so that small ones near the top do not get most of the changes.
  const char* place = message.data() + position_in(message.size(), random);
  const Field& chosen = *std::ranges::find_if(fields, [&](const Field& field) { return place < field.whole.end(); });
  return std::string(message).replace(chosen.whole.data() - message.data(), chosen.whole.size(),
                                      changed_field(chosen, donor, random));
}

std::string mutate_text(std::string text, std::string_view donor, Random& random) {
  if (random.chance(0.1)) return mutate_bytes(std::move(text), random);
  const bool whole_line = random.chance(0.2);
  const std::string_view part = part_of(text, whole_line, random);
  const std::vector<std::string> options = {"", str(part, part), std::string(part_of(text, whole_line, random)),
                                            std::string(part_of(donor, whole_line, random))};
  const bool is_number = !part.empty() && part.back() >= '0' && part.back() <= '9' && part.front() <= '9';
  const std::string number = random.chance(0.8) ? str(awkward_integer(random)) : str(awkward_number(random));
  return text.replace(part.data() - text.data(), part.size(),
                      is_number && random.chance(0.8) ? number : random.pick(options));
}

void mutate_function(Function& function, Random& random) {
  std::vector<Operation*> ops;
  for_each_operation(function.body, [&](Operation& op) {
    if (!op.arguments.empty()) ops.push_back(&op);
  });
  if (ops.empty()) return;
  Operation& op = *random.pick(ops);
  const auto argument = op.arguments.begin() + static_cast<int64_t>(position_in(op.arguments.size(), random));
  switch (random.integer(0, 11)) {
    case 0:
      op.arguments.erase(argument);
      break;
    case 1:
      argument->value = static_cast<ValueId>(position_in(function.values.size(), random));
      break;
    case 2:
      swap_op(op, random);
      break;
    case 3:
      function.opset = random.pick(kOpsets);
      for (Operation* each : ops) each->opset = function.opset;
      break;
    default:
      mutate_value(function, function.values[argument->value], random);
  }
  if (random.chance(0.2)) return;
  // Results of unknown shape let the change through to the kernels.
  for (const Operation* each : ops) {
    for (const ValueId id : each->results) function.values[id].type.shape.reset();
  }
}

}  // namespace milrun::testing
