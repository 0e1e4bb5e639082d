#include <map>

#include "runtime/ops/coded_weights.h"
#include "runtime/ops/quantization.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

using tuned::CodedMatrix;

// The items of a [rows, columns] table, each of `item_count` elements, as [columns, rows].
Tensor transposed_items(const ref::StoredIn& items, int64_t columns, int64_t item_count) {
  const int64_t rows = items.count / item_count / columns;
  const int64_t bits = bit_width(items.dtype);
  const int64_t piece = std::min<int64_t>(bits, 8);  // Codes may straddle bytes; floats go byte by byte.
  const auto* from = static_cast<const uint8_t*>(items.data);
  Tensor result = Tensor::zeros(items.dtype, {items.count});
  auto* to = static_cast<uint8_t*>(result.mutable_data());
  constexpr int64_t kRowsInCache = 64;
  for (int64_t top = 0; top < rows; top += kRowsInCache) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + kRowsInCache, rows); ++row) {
        for (int64_t bit = 0; bit < item_count * bits; bit += piece) {
          const int64_t source = (row * columns + column) * item_count * bits + bit;
          const int64_t target = (column * rows + row) * item_count * bits + bit;
          const int window = from[source / 8] | from[(source + piece - 1) / 8] << 8;
          const int moved = ((window >> source % 8) & ((1 << piece) - 1)) << target % 8;
          to[target / 8] |= moved & 0xFF;
          to[(target + piece - 1) / 8] |= moved >> 8;
        }
      }
    }
  }
  return result;
}

CodedWeight transposed(const CodedMatrix& matrix) {
  CodedWeight weight{matrix};
  const auto transpose = [&](ref::StoredIn& items, int64_t columns, int64_t item_count) {
    if (items.count == 1) columns = 1;
    items = stored(weight.storage.emplace_back(transposed_items(items, columns, item_count)));
  };
  CodedMatrix& turned = weight.matrix;
  transpose(turned.codes, matrix.depth, 1);
  if (turned.tables) transpose(*turned.tables, matrix.depth / matrix.table_block.depth, matrix.entries());
  if (turned.scales) transpose(*turned.scales, matrix.depth / matrix.scale_block.depth, 1);
  if (turned.offsets) transpose(*turned.offsets, matrix.depth / matrix.scale_block.depth, 1);
  std::swap(turned.rows, turned.depth);
  std::swap(turned.table_block.rows, turned.table_block.depth);
  std::swap(turned.scale_block.rows, turned.scale_block.depth);
  return weight;
}

// A table that serves only a few elements of a row takes longer to load than they do.
bool has_short_tables(const CodedMatrix& matrix, bool is_transposed) {
  return matrix.tables && (is_transposed ? matrix.table_block.rows : matrix.table_block.depth) < 8;
}

// How an op could read one of its arguments in coded form.
enum class Reading : uint8_t { kNone, kProduct, kTransposedProduct, kRows };

bool is_pointwise(const Call& c) {
  const auto all_are = [&](std::string_view name, int64_t wanted) {
    return !c.has(name) || std::ranges::all_of(c.integers(name), [=](int64_t given) { return given == wanted; });
  };
  const Shape& weight = c.shape("weight");
  return weight.count(2, weight.rank()) == 1 && all_are("groups", 1) && all_are("strides", 1) && all_are("pad", 0);
}

Reading reading_of(const Rewrite& rewrite, const Operation& op, const Argument& argument) {
  const Type& type = rewrite.function()[argument.value].type;
  if (op.results.size() != 1 || !is_float(rewrite.function()[op.results[0]].type.dtype)) return Reading::kNone;
  if (!is_float(type.dtype) || !type.has_static_shape()) return Reading::kNone;
  Reading reading = Reading::kNone;
  rewrite.holds(op, [&](const Call& c) {
    if (op.type == "linear" && argument.name == "weight") {
      reading = Reading::kProduct;
    } else if (op.type == "matmul" && argument.name == "y" && is_float(c.dtype("x")) && c.rank("y") == 2) {
      reading = c.flag("transpose_y") ? Reading::kProduct : Reading::kTransposedProduct;
    } else if (op.type == "conv" && argument.name == "weight") {
      if (is_pointwise(c)) reading = Reading::kProduct;
    } else if (op.type == "gather" && argument.name == "x") {
      if (c.axis("axis", c.rank("x")) == 0 && c.integer("batch_dims") == 0) reading = Reading::kRows;
    }
    return true;
  });
  return reading;
}

class Compressor {
 public:
  explicit Compressor(Rewrite& rewrite) : rewrite_(rewrite) {}

  void run() {
    for (Operation& op : rewrite_.operations()) {
      for (Argument& argument : op.arguments) {
        if (rewrite_.schedule().on_demand(argument.value) == nullptr) continue;
        const Reading reading = reading_of(rewrite_, op, argument);
        if (reading != Reading::kNone) build_in(op, argument, reading);
      }
    }
    rewrite_.drop_unread([](const Operation& op) { return op.def->nature == Nature::kWeight; });
  }

 private:
  // One op, with whatever it reads expanded, except for codes that are themselves a weight.
  std::optional<CodedWeight> step_of(const Operation& op) const {
    const Schedule& schedule = rewrite_.schedule();
    CodedWeight weight;
    std::vector<Datum> arguments;
    for (const auto& [name, id] : op.arguments) {
      const Type& type = schedule.function()[id].type;
      const bool stays = name == "data" && schedule.on_demand(id) != nullptr && type.has_static_shape();
      // The shape is all that is needed of those.
      arguments.emplace_back(weight.storage.emplace_back(stays ? Tensor(type.dtype, *type.shape, allocate_bytes(0))
                                                               : schedule.elements(id)));
    }
    std::vector<Call::Operand> operands;
    for (const Datum& argument : arguments) operands.push_back({&argument, true});
    const Call call(schedule.function(), op, operands);
    const std::optional<CodedMatrix> matrix = coded_matrix(call, schedule.rounding_dtype(call.result_dtype()));
    if (!matrix) return std::nullopt;
    weight.matrix = *matrix;
    return weight;
  }

  // A scaled or a palettized weight, or a palettized one that is then scaled.
  std::optional<CodedWeight> describe(ValueId id) const {
    const Operation& op = *rewrite_.schedule().on_demand(id);
    std::optional<CodedWeight> weight = step_of(op);
    const int data = op.find_argument("data");
    const Operation* earlier = data >= 0 ? rewrite_.schedule().on_demand(op.arguments[data].value) : nullptr;
    if (weight && earlier != nullptr) {
      const std::optional<CodedWeight> palette = step_of(*earlier);
      if (!palette || !palette->matrix.tables) return std::nullopt;
      weight->matrix.codes = palette->matrix.codes;
      weight->matrix.tables = palette->matrix.tables;
      weight->matrix.table_block = palette->matrix.table_block;
      weight->storage.insert(weight->storage.end(), palette->storage.begin(), palette->storage.end());
    }
    if (!weight || !tuned::is_decodable(weight->matrix)) return std::nullopt;
    weight->matrix.may_overflow = tuned::can_overflow(weight->matrix);
    return weight;
  }

  // Null if no kernel can read it.
  std::shared_ptr<const CodedWeight> coded(ValueId id, bool is_transposed) {
    const auto [entry, is_new] = weights_.try_emplace({id, is_transposed});
    const std::optional<CodedWeight> weight = is_new ? describe(id) : std::nullopt;
    if (weight && !has_short_tables(weight->matrix, is_transposed)) {
      entry->second = std::make_shared<const CodedWeight>(is_transposed ? transposed(weight->matrix) : *weight);
      if (is_transposed) std::ranges::for_each(weight->storage, release_mapped_pages);
    }
    return entry->second;
  }

  void build_in(Operation& op, Argument& argument, Reading reading) {
    const auto weight = coded(argument.value, reading == Reading::kTransposedProduct);
    if (!weight) return;
    const Type type = rewrite_.function()[argument.value].type;
    argument.value =
        rewrite_.function().add_value({.type = type, .constant = Tensor::outline(type.dtype, *type.shape)});
    OpDef& own = rewrite_.redefine(op);
    own.reference = nullptr;
    if (reading == Reading::kRows) {
      own.tuned = [weight](Call& c) { return tuned_coded_gather(c, weight); };
    } else {
      own.tuned.target<Fusable>()->fusion.coded = weight;
    }
  }

  Rewrite& rewrite_;
  std::map<std::pair<ValueId, bool>, std::shared_ptr<const CodedWeight>> weights_;
};

}  // namespace

void keep_weights_compressed(Rewrite& rewrite) { Compressor(rewrite).run(); }

}  // namespace milrun
