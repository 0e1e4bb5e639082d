// Calls of the ops that make, move or select elements.
#include <numeric>

#include "golden/selfcheck/fuzz/generators.h"

namespace milrun::golden {
namespace {

using Integers = Draw::Integers;
using enum Draw::Values;

Integers sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape small_shape(Draw& d, int lowest_rank, int highest_rank) {
  Shape shape = Shape::filled(d.integer(lowest_rank, highest_rank), 1);
  for (int64_t& size : shape) size = d.size(0, shape.rank() == 1 ? 40 : 4);
  return shape;
}

// --- Gathers and scatters.

// The last axis of `shape` runs over `extents`, if there are several.
void give_indices(Draw& d, const Shape& shape, const Shape& extents) {
  const bool is_validated = d.flag("validate_indices");
  const bool strays = !is_validated && d.chance(0.15);
  const DType dtype = d.dtype("indices");
  Tensor indices(dtype, shape);
  for (int column = 0; column < extents.rank(); ++column) {
    const int64_t extent = extents[column];
    const int64_t reach = strays ? d.pick<int64_t>({extent + 2, int64_t{1} << 32}) : 0;
    const Tensor drawn = d.whole_numbers(dtype, shape, (d.since(kIos17) ? 0 : -extent) - reach, extent - 1 + reach);
    for (int64_t i = column; i < indices.count(); i += extents.rank()) indices.set(i, drawn.at(i));
  }
  d.give("indices", indices);
}

// Each gives the indices into a tensor of this shape, and returns the shape of what they pick.
using Indexer = Shape (*)(Draw&, const Shape&);

int batch_dims(Draw& d, int most) {
  if (!d.offers("batch_dims")) return 0;
  const int count = d.chance(0.3) ? d.integer(0, most) : 0;
  d.number("batch_dims", count);
  return count;
}

Shape by_slices(Draw& d, const Shape& x) {
  const int axis = d.axis("axis", x.rank());
  const Shape picks = d.def().name == "scatter" ? small_shape(d, 1, 1) : small_shape(d, 0, std::min(2, 6 - x.rank()));
  give_indices(d, x.slice(0, batch_dims(d, axis)).joined(picks), {x[axis]});
  return x.slice(0, axis).joined(picks).joined(x.slice(axis + 1, x.rank()));
}

Shape by_elements(Draw& d, const Shape& x) {
  const int axis = d.axis("axis", x.rank());
  const Shape picked = x.with(axis, d.size(0, 2 * x[axis]));
  give_indices(d, picked, {x[axis]});
  return picked;
}

Shape by_tuples(Draw& d, const Shape& x) {
  const int batch = batch_dims(d, x.rank() - 1);
  const int depth = d.integer(1, x.rank() - batch);
  const Shape rows = x.slice(0, batch).joined(small_shape(d, 0, std::min(2, 4 - batch)));
  give_indices(d, rows.joined({depth}), x.slice(batch, batch + depth));
  return rows.joined(x.slice(batch + depth, x.rank()));
}

Generator gather(Indexer index) {
  return [index](Draw& d) { index(d, give_x(d, 1, 5, 1, 4)); };
}

Generator scatter(Indexer index) {
  return [index](Draw& d) {
    const Shape data = d.shape(1, 4, 1, 4);
    d.data("data", data);
    d.data("updates", index(d, data));
    d.word("mode", {"update", "add", "sub", "mul", "div", "max", "min"});
  };
}

// --- Slices.

// Returns the shape of the slice, found by walking each axis as Python would.
Shape give_slice(Draw& d, const Shape& x) {
  const bool has_stride = d.wants("stride");
  std::map<Draw::Name, Integers> masks;
  for (const Draw::Name name : {"begin_mask", "end_mask", "squeeze_mask"}) {
    if (d.wants(name)) masks[name] = {};
  }
  const auto masked = [&](Draw::Name name, bool may) {
    return masks.contains(name) && masks[name].emplace_back(may && d.chance(0.25) ? 1 : 0) != 0;
  };
  Integers begins;
  Integers ends;
  Integers strides;
  Shape slice;
  for (const int64_t size : x) {
    const int64_t stride = strides.emplace_back(has_stride && d.chance(0.5) ? d.pick({2, -1, 3, -2}) : 1);
    const bool squeezed = masked("squeeze_mask", size > 0);
    // A bound is mostly near the end of the axis at which the slice starts or stops, so that little is empty.
    const auto bound = [&](bool is_low) {
      const int64_t inset = d.integer(0, d.chance(0.1) ? size + 2 : size / 2);
      const int64_t position = squeezed ? inset % size : is_low ? inset : size - inset;
      const int64_t written = d.chance(0.3) ? position - size : position;
      return static_cast<int64_t>(round_to(written, d.dtype("begin")) == written ? written : 0);
    };
    const auto resolved = [&](int64_t given) {
      return std::clamp(given < 0 ? given + size : given, stride > 0 ? 0 : int64_t{-1}, stride > 0 ? size : size - 1);
    };
    int64_t first = resolved(begins.emplace_back(bound(stride > 0)));
    int64_t last = resolved(ends.emplace_back(bound(stride < 0)));
    if (masked("begin_mask", true)) first = stride > 0 ? 0 : size - 1;
    if (masked("end_mask", true)) last = stride > 0 ? size : -1;
    if (!squeezed)
      slice.push_back(std::max<int64_t>(ceil_div((last - first) * (stride > 0 ? 1 : -1), std::abs(stride)), 0));
  }
  d.list("begin", begins);
  d.list("end", ends);
  if (has_stride) d.list("stride", strides);
  for (const auto& [name, mask] : masks) d.list(name, mask);
  return slice;
}

// Positions may be 8-bit.
int64_t position_limit(Draw& d, Draw::Name name, int64_t wanted) {
  return std::min<int64_t>(wanted, highest_value(d.dtype(name)));
}

void slice_by_size(Draw& d) {
  Integers begins;
  Integers sizes;
  for (const int64_t size : give_x(d, 1)) {
    const int64_t begin = d.integer(0, position_limit(d, "begin", std::max<int64_t>(size - 1, 0)));
    begins.push_back(d.chance(0.3) && size == position_limit(d, "begin", size) ? begin - size : begin);
    sizes.push_back(d.chance(0.3) ? -1
                                  : d.integer(std::min<int64_t>(size, 1), position_limit(d, "size", size - begin)));
  }
  d.list("begin", begins);
  d.list("size", sizes);
}

void crop(Draw& d) {
  const Shape x = give_x(d, 3, 5, 1);
  for (const auto& [name, size] : {std::pair{"crop_height", x[-2]}, {"crop_width", x[-1]}}) {
    const int64_t before = d.integer(0, size - 1);
    d.list(name, {before, d.integer(0, size - 1 - before)});
  }
}

void pad(Draw& d) {
  const std::string mode = d.word("mode", {"constant", "reflect", "replicate"});
  const Shape x = give_x(d, 1, 4, mode == "constant" ? 0 : 1, 16);
  Integers amounts;
  for (int axis = d.integer(0, x.rank() - 1); axis < x.rank(); ++axis) {
    const int64_t most = std::min<int64_t>(mode == "constant" ? 3 : x[axis] - (mode == "reflect" ? 1 : 0), 3);
    for (const int64_t amount : d.integers(2, 0, most)) amounts.push_back(amount);
  }
  d.list("pad", amounts);
  d.optional_data("constant_val", {});
}

void sliding_windows(Draw& d) {
  const Shape x = give_x(d, 1, 4, 1, 4);
  d.number("size", d.size(1, std::min<int64_t>(x[d.axis("axis", x.rank())], 17)));
  d.number("stride", d.integer(1, 3));
}

// --- Layout.

void reshape(Draw& d) {
  const Shape x = give_x(d, 0);
  if (x.count() == 0) return d.list("shape", Integers(x.rank(), 0));
  Shape target = Shape::filled(d.chance(0.5) ? std::max(x.rank(), 1) : d.integer(1, 5), 1);
  for (const int64_t size : x) target[d.integer(0, target.rank() - 1)] *= size;
  const int shift = x.rank() - target.rank();
  for (int axis = 0; axis < target.rank() && (shift == 0 || d.since(kIos17)); ++axis) {
    if (target[axis] == (axis + shift < 0 ? 1 : x[axis + shift]) && d.chance(0.5)) target[axis] = 0;
  }
  if (d.chance(0.4)) target[d.integer(0, target.rank() - 1)] = -1;
  if (std::ranges::max(target) > highest_value(d.dtype("shape"))) target = {-1};
  d.list("shape", sizes_of(target));
}

void reshape_like(Draw& d) {
  Shape target;
  for (int64_t count = d.integer(1, 2); count > 0; --count) {
    const Shape reference = small_shape(d, 1, 2);
    const int begin = d.integer(0, reference.rank() - 1);
    const int end = d.integer(begin + 1, reference.rank());
    d.data("ref_tensors", reference);
    d.number("begins", d.chance(0.3) ? begin - reference.rank() : begin);
    d.number("ends", end);
    target = target.joined(reference.slice(begin, d.flag("end_masks") ? reference.rank() : end));
  }
  d.data("x", {target.count()});
}

void expand_dims(Draw& d) {
  const int rank = d.integer(1, 5);
  const int kept = rank - std::ssize(d.axes("axes", rank));
  give_x(d, kept, kept);
}

void squeeze(Draw& d) {
  Shape x = d.shape(1, 5);
  for (int64_t& size : x) size = d.chance(0.5) ? 1 : size;
  d.data("x", x);
  if (d.wants("axes")) d.axes("axes", x.rank());
}

void transpose(Draw& d) {
  const int rank = give_x(d, 1).rank();
  Integers order = d.permutation(rank);
  for (int64_t& axis : order) axis -= d.chance(0.2) ? rank : 0;
  d.list("perm", order);
}

void reverse_sequence(Draw& d) {
  const Shape x = give_x(d, 2);
  const Integers order = d.permutation(x.rank());
  d.number("seq_axis", order[0] - (d.chance(0.3) ? x.rank() : 0));
  d.number("batch_axis", order[1] - (d.chance(0.3) ? x.rank() : 0));
  d.give("lengths", d.whole_numbers(d.dtype("lengths"), {x[order[1]]}, 0, x[order[0]]));
}

Generator pixel_blocks(Draw::Name factor, bool from_depth) {
  return [=](Draw& d) {
    const int64_t block = d.integer(1, 3);
    const Shape x = d.shape(4, 4, 0, block * block);
    d.data("x", from_depth ? x.with(1, x[1] * block * block) : Shape{x[0], x[1], x[2] * block, x[3] * block});
    d.number(factor, block);
  };
}

Generator batch_blocks(Draw::Name margins_name, bool from_batch) {
  return [=](Draw& d) {
    const Integers block = d.integers(2, 1, 3);
    Shape x = d.shape(4, 4, 1, block[0] * block[1]);
    std::vector<double> margins;
    for (const int axis : {0, 1}) {
      int64_t left = x[2 + axis] * block[axis];
      for (int side = 0; side < 2; ++side) left -= margins.emplace_back(d.integer(0, std::min<int64_t>(left - 1, 3)));
      if (!from_batch) x[2 + axis] = left;
    }
    d.data("x", from_batch ? x.with(0, x[0] * block[0] * block[1]) : x);
    d.list("block_shape", block);
    d.give(margins_name, Tensor::of(kInt32, {2, 2}, margins));
  };
}

// --- Joining and splitting.

void concat(Draw& d) {
  const Shape first = d.shape(1, 5, 0, 2);
  const int axis = d.axis("axis", first.rank());
  const bool interleaves = d.flag("interleave");
  for (int64_t count = d.integer(1, 4); count > 0; --count) {
    d.data("values", interleaves || !d.chance(0.6) ? first : first.with(axis, d.size(0, first[axis] + 2)));
  }
}

void stack(Draw& d) {
  const Shape each = d.shape(0, 4, 0, 2);
  d.axis("axis", each.rank() + 1);
  for (int64_t count = d.integer(1, 4); count > 0; --count) d.data("values", each);
}

void split(Draw& d) {
  const Shape piece = d.shape(1, 5, 0, 2);
  const int axis = d.axis("axis", piece.rank());
  Integers sizes(d.integer(1, 4), piece[axis]);
  const bool is_uneven = d.wants("split_sizes");
  if (is_uneven) {
    for (int64_t& size : sizes) size = d.size(0, size + 2);
    d.list("split_sizes", sizes);
  }
  if (!is_uneven || d.chance(0.5)) d.number("num_splits", sizes.size());
  d.data("x", piece.with(axis, std::accumulate(sizes.begin(), sizes.end(), int64_t{0})));
}

// --- Making and ordering.

void range_1d(Draw& d) {
  const DType dtype = d.dtype("start");
  const double start = d.values(dtype, {}, kModerate).at(0) * d.pick({1, 100});
  const double step = d.values(dtype, {}, kPositive).at(0) * d.pick({1, -1});
  d.number("start", start);
  d.number("step", step);
  const double length = d.shape(1, 1)[0] - d.pick({0.0, 0.5, 3.0});
  d.number("end", std::clamp(start + step * length, lowest_value(dtype), highest_value(dtype)));
}

void linspace(Draw& d) {
  const double scale = d.pick({1.0, 1e-3, 1e3});
  for (const char* name : {"start", "end"}) d.number(name, d.values(kFp64, {}, kModerate).at(0) * scale);
  d.number("steps", d.shape(1, 1)[0]);
}

void one_hot(Draw& d) {
  const Shape indices = d.shape(0, 4, 0, 8);
  const int64_t size = d.size(1, 9);
  d.give("indices", d.whole_numbers(kInt32, indices, -1, size));
  d.number("one_hot_vector_size", size);
  d.axis("axis", indices.rank() + 1);
  if (!d.wants("on_value")) return;
  d.data("on_value", {});
  d.data("off_value", {});
}

void select(Draw& d) {
  const Shape shape = d.shape(0, 5);
  d.data("cond", d.broadcastable(shape));
  d.data("a", d.broadcastable(shape));
  d.data("b", d.broadcastable(shape));
}

void topk(Draw& d) {
  const Shape x = give_x(d, 1, 4, 1);
  const int64_t length = std::min<int64_t>(x[d.axis("axis", x.rank())], position_limit(d, "k", INT32_MAX));
  d.number("k", d.since(kIos17) && d.chance(0.1) ? -1 : d.size(1, length));
  d.flag("ascending");
  d.flag("sort");
  if (d.flag("return_indices")) d.word("output_indices_dtype", {"int32", "uint16"});
}

// x, an axis and some flags.
Generator along_axis(const std::vector<Draw::Name>& flags) {
  return [flags](Draw& d) {
    d.axis("axis", give_x(d, 1).rank());
    for (const Draw::Name name : flags) d.flag(name);
  };
}

void band_part(Draw& d) {
  give_x(d, 2);
  for (const char* name : {"lower", "upper"}) d.number(name, d.integer(-2, 4));
}

void fill(Draw& d) {
  d.list("shape", sizes_of(d.shape(1, 5)));
  d.optional_data("value", {});
}

void fill_like(Draw& d) {
  d.data("ref_tensor", d.shape(0, 5));
  d.optional_data("value", {});
}

void reverse(Draw& d) {
  const int rank = give_x(d, 1).rank();
  if (d.wants("axes")) d.axes("axes", rank);
}

void slice_update(Draw& d) { d.data("update", give_slice(d, give_x(d, 1))); }

}  // namespace

Generators tensor_generators() {
  const Generator any_x = [](Draw& d) { give_x(d, 0); };
  return {
      {"argsort", along_axis({"ascending"})},
      {"band_part", band_part},
      {"batch_to_space", batch_blocks("crops", /*from_batch=*/true)},
      {"concat", concat},
      {"crop", crop},
      {"cumsum", along_axis({"exclusive", "reverse"})},
      {"depth_to_space", pixel_blocks("block_size", /*from_depth=*/true)},
      {"expand_dims", expand_dims},
      {"fill", fill},
      {"fill_like", fill_like},
      {"flatten2d", along_axis({})},
      {"gather", gather(by_slices)},
      {"gather_along_axis", gather(by_elements)},
      {"gather_nd", gather(by_tuples)},
      {"identity", any_x},
      {"linspace", linspace},
      {"non_zero", any_x},
      {"one_hot", one_hot},
      {"pad", pad},
      {"pixel_shuffle", pixel_blocks("upscale_factor", /*from_depth=*/true)},
      {"pixel_unshuffle", pixel_blocks("downscale_factor", /*from_depth=*/false)},
      {"range_1d", range_1d},
      {"reshape", reshape},
      {"reshape_like", reshape_like},
      {"reverse", reverse},
      {"reverse_sequence", reverse_sequence},
      {"scatter", scatter(by_slices)},
      {"scatter_along_axis", scatter(by_elements)},
      {"scatter_nd", scatter(by_tuples)},
      {"select", select},
      {"shape", any_x},
      {"slice_by_index", [](Draw& d) { give_slice(d, give_x(d, 1)); }},
      {"slice_by_size", slice_by_size},
      {"slice_update", slice_update},
      {"sliding_windows", sliding_windows},
      {"softmax", along_axis({})},
      {"space_to_batch", batch_blocks("paddings", /*from_batch=*/false)},
      {"space_to_depth", pixel_blocks("block_size", /*from_depth=*/false)},
      {"split", split},
      {"squeeze", squeeze},
      {"stack", stack},
      {"tile", [](Draw& d) { d.list("reps", d.integers(give_x(d, 1, 4, 0, 8).rank(), d.chance(0.05) ? 0 : 1, 3)); }},
      {"topk", topk},
      {"transpose", transpose},
  };
}

}  // namespace milrun::golden
