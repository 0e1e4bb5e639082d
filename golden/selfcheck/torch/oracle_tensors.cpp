// The oracle's rules for ops that make, move or select elements.
#include <cmath>
#include <optional>

#include "golden/selfcheck/torch/oracle_rules.h"

namespace milrun::golden::aten {
namespace {

Sizes joined(at::IntArrayRef head, at::IntArrayRef tail) {
  Sizes sizes = head.vec();
  sizes.insert(sizes.end(), tail.begin(), tail.end());
  return sizes;
}

int64_t product(at::IntArrayRef sizes) { return c10::multiply_integers(sizes); }

// Each element's row-major position. Rules move these as the op moves elements, then take from or put to them.
at::Tensor places_of(const at::Tensor& x) { return at::arange(x.numel()).view(x.sizes()); }

// --- Gathers and scatters.

// Before iOS17 a negative index counts from the end.
at::Tensor from_front(Args a, const at::Tensor& indices, int64_t size) {
  return a.since(kIos17) ? indices : at::where(indices < 0, indices + size, indices);
}

at::Tensor clamped(Args a, const at::Tensor& indices, int64_t size) {
  return from_front(a, indices, size).clamp(0, size - 1);
}

// Each of these reads `x` at the op's indices, which `resolve` turns into valid ones.
using Resolve = at::Tensor (*)(Args, const at::Tensor& indices, int64_t size);

at::Tensor gather(Args a, const at::Tensor& x, Resolve resolve) {
  const at::Tensor indices = a["indices"];
  const int64_t axis = at::maybe_wrap_dim(a.integer("axis", 0), x.dim());
  const int64_t batch_dims = a.integer("batch_dims", 0);
  const at::IntArrayRef picks = indices.sizes().slice(batch_dims);
  Sizes spread = joined(joined(x.sizes().slice(0, batch_dims), Sizes(axis - batch_dims, 1)), {product(picks)});
  spread.resize(x.dim(), 1);
  Sizes flat = x.sizes().vec();
  flat[axis] = product(picks);
  return x.gather(axis, resolve(a, indices, x.size(axis)).reshape(spread).expand(flat))
      .reshape(joined(joined(x.sizes().slice(0, axis), picks), x.sizes().slice(axis + 1)));
}

at::Tensor gather_along_axis(Args a, const at::Tensor& x, Resolve resolve) {
  const int64_t axis = a.integer("axis", 0);
  return x.gather(axis, resolve(a, a["indices"], x.size(axis)));
}

at::Tensor gather_nd(Args a, const at::Tensor& x, Resolve resolve) {
  const at::Tensor indices = a["indices"];
  const int64_t batch_dims = a.integer("batch_dims", 0);
  const at::IntArrayRef picks = indices.sizes().slice(0, indices.dim() - 1);
  c10::List<std::optional<at::Tensor>> subscripts;
  subscripts.push_back(at::zeros(picks, at::kLong));
  for (int64_t axis = 0; axis < batch_dims; ++axis) {
    subscripts.push_back(along(at::arange(x.size(axis)), axis, std::ssize(picks)));
  }
  for (int64_t i = 0; i < indices.size(-1); ++i) {
    subscripts.push_back(resolve(a, indices.select(-1, i), x.size(batch_dims + i)));
  }
  return x.unsqueeze(0).index(subscripts);
}

using Gather = at::Tensor (*)(Args, const at::Tensor&, Resolve);

Rule gathering(Gather read) {
  return [read](Args a) { return read(a, a["x"], clamped); };
}

// ATen has no dividing scatter. Each round takes the earliest divisor that is still due for each place.
at::Tensor divide_in_order(at::Tensor data, at::Tensor places, at::Tensor divisors) {
  while (places.numel() > 0) {
    const at::Tensor order = at::arange(places.numel());
    const at::Tensor first = at::zeros(data.sizes(), at::kLong).scatter_reduce(0, places, order, "amin", false);
    const at::Tensor due = first.take(places) == order;
    at::Tensor quotients = quotient(data.take(places), divisors).masked_select(due);
    if (!data.is_floating_point()) quotients = quotients.to(at::kInt).to(at::kLong);  // Each one wraps.
    data = data.put(places.masked_select(due), quotients);
    places = places.masked_select(~due);
    divisors = divisors.masked_select(~due);
  }
  return data;
}

Estimate scatter_flat(Args a, const at::Tensor& data, const at::Tensor& places, const at::Tensor& updates) {
  const std::string mode = a.text("mode", "add");
  const auto reduce = [&](const at::Tensor& base, const at::Tensor& values, const char* how) {
    return base.scatter_reduce(0, places, values, how);
  };
  if (mode == "update") {
    const at::Tensor last = reduce(at::full(data.sizes(), -1, at::kLong), at::arange(places.numel()), "amax");
    return at::cat({data, updates}).take(at::where(last < 0, at::arange(data.numel()), last + data.numel()));
  }
  if (mode == "max" || mode == "min") return reduce(data, updates, mode == "max" ? "amax" : "amin");
  const bool adds = mode == "add" || mode == "sub";
  const at::Tensor value = adds            ? reduce(data, mode == "add" ? updates : -updates, "sum")
                           : mode == "mul" ? reduce(data, updates, "prod")
                                           : divide_in_order(data, places, updates);
  if (!data.is_floating_point()) return value;

  // One update is one correctly rounded operation. Only repeated indices bring slack.
  const at::Tensor repeats = (reduce(at::zeros_like(data), at::ones_like(updates), "sum") - 1).clamp_min(0);
  const auto exponent = [](const at::Tensor& x) { return magnitude(x.abs().log()); };
  const at::Tensor total = adds ? reduce(magnitude(data), magnitude(updates), "sum") : value;
  const at::Tensor extreme = adds ? total : reduce(exponent(data), exponent(updates), "sum").exp() * 4;
  return Estimate(value, a.error(total) * repeats.sqrt()).unless(a.overflows(extreme) & (repeats > 0));
}

// A scatter writes where the gather of the same form reads. Each indexed axis gets a spare cell, marked -1, to which
// the indices that are out of range are sent.
Rule scattering(Gather read) {
  return [read](Args a) {
    const at::Tensor data = a["data"];
    if (data.numel() == 0) return Estimate(data);
    const Resolve to_spare = [](Args b, const at::Tensor& indices, int64_t size) {
      const at::Tensor index = from_front(b, indices, size - 1);
      return index.masked_fill((index < 0) | (index >= size), size - 1);
    };
    Sizes spare_cells(2 * data.dim(), 0);
    const bool by_tuples = read == gather_nd;
    const int64_t first = by_tuples ? 0 : at::maybe_wrap_dim(a.integer("axis", 0), data.dim());
    const int64_t indexed = by_tuples ? a["indices"].size(-1) : 1;
    for (int64_t axis = first; axis < first + indexed; ++axis) spare_cells[2 * (data.dim() - 1 - axis) + 1] = 1;
    const at::Tensor places = read(a, at::constant_pad_nd(places_of(data), spare_cells, -1), to_spare).flatten();
    const at::Tensor kept = places >= 0;
    const Estimate flat =
        scatter_flat(a, data.flatten(), places.masked_select(kept), a["updates"].flatten().masked_select(kept));
    return Estimate(flat.value.view_as(data), flat.slack.defined() ? flat.slack.view_as(data) : flat.slack);
  };
}

// --- Slices.

// ATen has no negative step, but slicing the reversed axis from the mirrored bounds is the same.
at::Tensor sliced(Args a, at::Tensor x) {
  const int64_t rank = x.dim();
  const auto per_axis = [&](Name name, int64_t fallback) { return a.integers(name, Sizes(rank, fallback)); };
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const int64_t stride = per_axis("stride", 1)[axis];
    const auto bound = [&](Name name, Name mask) -> std::optional<int64_t> {
      if (per_axis(mask, 0)[axis] != 0) return std::nullopt;
      return stride > 0 ? a.integers(name)[axis] : -1 - a.integers(name)[axis];
    };
    if (per_axis("squeeze_mask", 0)[axis] != 0) {
      x = x.select(axis, per_axis("begin_mask", 0)[axis] != 0 ? 0 : a.integers("begin")[axis]);
    } else {
      x = (stride > 0 ? x : x.flip(axis))
              .slice(axis, bound("begin", "begin_mask"), bound("end", "end_mask"), std::abs(stride));
    }
  }
  return x;
}

at::Tensor slice_by_size(Args a) {
  at::Tensor x = a["x"];
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const int64_t size = a.integers("size")[axis];
    x = x.slice(axis, a.integers("begin")[axis]);
    if (size != -1) x = x.slice(axis, 0, size);
  }
  return x;
}

at::Tensor crop(const at::Tensor& x, const Sizes& height, const Sizes& width) {
  return x.slice(-2, height[0], x.size(-2) - height[1]).slice(-1, width[0], x.size(-1) - width[1]);
}

at::Tensor pad(Args a) {
  at::Tensor x = a["x"];
  const Sizes amounts = a.integers("pad");
  const std::string mode = a.text("mode", "constant");
  const auto padded_axes = std::ssize(amounts) / 2;
  for (int64_t i = 0; i < padded_axes; ++i) {
    const int64_t axis = i - padded_axes;
    const Sizes pair = {amounts[2 * i], amounts[2 * i + 1]};
    if (pair == Sizes{0, 0}) continue;
    if (mode == "constant") {
      x = at::constant_pad_nd(x.to(at::kDouble).movedim(axis, -1), pair, a.real("constant_val", 0)).movedim(-1, axis);
    } else {
      const at::Tensor line = at::arange(x.size(axis), at::kDouble).unsqueeze(0);
      x = x.index_select(axis, at::pad(line, pair, mode).squeeze(0).to(at::kLong));
    }
  }
  return x;
}

// --- Layout.

at::Tensor reshape(Args a) {
  const at::Tensor x = a["x"];
  Sizes shape = a.integers("shape");
  const int64_t shift = x.dim() - std::ssize(shape);
  const Sizes given = shape;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && (shift == 0 || a.since(kIos17))) shape[axis] = axis + shift < 0 ? 1 : x.size(axis + shift);
  }
  // The zeros are sizes after all if copying would lose the emptiness of x.
  const bool copies = x.numel() > 0 || (product(shape) == 0 && (shift == 0 || a.since(kIos17))) || product(shape) < 0;
  return x.reshape(copies ? shape : given);
}

at::Tensor reshape_like(Args a) {
  Sizes shape;
  for (int i = 0; i < a.call().count("ref_tensors"); ++i) {
    const auto setting = [&](Name name) { return a.all(name)[i].item<int64_t>(); };
    const at::Tensor sizes = at::tensor(sizes_of(a.call().shape("ref_tensors", i)));
    const at::Tensor part = sizes.slice(0, setting("begins"), setting("end_masks") != 0 ? INT32_MAX : setting("ends"));
    for (const at::Tensor& size : part.unbind()) shape.push_back(size.item<int64_t>());
  }
  return a["x"].reshape(shape);
}

at::Tensor expand_dims(Args a) {
  at::Tensor x = a["x"];
  for (const int64_t axis : a.axes("axes", x.dim() + a["axes"].numel())) x = x.unsqueeze(axis);
  return x;
}

at::Tensor flatten2d(Args a) {
  const at::Tensor x = a["x"];
  const int64_t axis = a.integer("axis", 1) + (a.integer("axis", 1) < 0 ? x.dim() : 0);
  return x.reshape({product(x.sizes().slice(0, axis)), product(x.sizes().slice(axis))});
}

at::Tensor depth_to_space(Args a) {
  const at::Tensor x = a["x"];
  const int64_t block = a.integer("block_size");
  const at::Tensor blocks = x.unflatten(1, {block, block, x.size(1) / (block * block)});
  return blocks.permute({0, 3, 4, 1, 5, 2}).flatten(4, 5).flatten(2, 3);
}

// Has the axes N, C, H / height, height, W / width, width.
at::Tensor in_blocks(const at::Tensor& x, int64_t height, int64_t width) {
  return x.unflatten(3, {x.size(3) / width, width}).unflatten(2, {x.size(2) / height, height});
}

at::Tensor space_to_depth(Args a) {
  return in_blocks(a["x"], a.integer("block_size"), a.integer("block_size")).permute({0, 3, 5, 1, 2, 4}).flatten(1, 3);
}

at::Tensor space_to_batch(Args a) {
  const Sizes block = a.integers("block_shape");
  const Sizes pad = a.integers("paddings");
  const at::Tensor padded = at::constant_pad_nd(a["x"], {pad[2], pad[3], pad[0], pad[1]});
  return in_blocks(padded, block[0], block[1]).permute({3, 5, 0, 1, 2, 4}).flatten(0, 2);
}

at::Tensor batch_to_space(Args a) {
  const at::Tensor x = a["x"];
  const Sizes block = a.integers("block_shape");
  const Sizes crops = a.integers("crops");
  const at::Tensor blocks = x.unflatten(0, {block[0], block[1], x.size(0) / product(block)});
  return crop(blocks.permute({2, 3, 4, 0, 5, 1}).flatten(4, 5).flatten(2, 3), {crops[0], crops[1]},
              {crops[2], crops[3]});
}

at::Tensor reverse_sequence(Args a) {
  const at::Tensor x = a["x"];
  const int64_t axis = a.integer("seq_axis", 0);
  const at::Tensor lengths = along(a["lengths"], a.integer("batch_axis", 0), x.dim());
  const at::Tensor steps = along(at::arange(x.size(axis)), axis, x.dim());
  return x.gather(axis, at::where(steps < lengths, lengths - 1 - steps, steps).expand_as(x));
}

at::Tensor sliding_windows(Args a) {
  const int64_t axis = at::maybe_wrap_dim(a.integer("axis"), a["x"].dim());
  return a["x"].unfold(axis, a.integer("size"), a.integer("stride", 1)).movedim(-1, axis + 1);
}

at::Tensor concat(Args a) {
  std::vector<at::Tensor> values = at::atleast_1d(a.all("values"));
  const int64_t axis = at::maybe_wrap_dim(a.integer("axis"), values[0].dim());
  return a.flag("interleave") ? at::stack(values, axis + 1).flatten(axis, axis + 1) : at::cat(values, axis);
}

Results split(Args a) {
  const std::vector<at::Tensor> pieces = a.has("split_sizes")
                                             ? a["x"].split_with_sizes(a.integers("split_sizes"), a.integer("axis"))
                                             : a["x"].tensor_split(a.integer("num_splits"), a.integer("axis"));
  return {pieces.begin(), pieces.end()};
}

// --- Making and ordering.

at::Tensor band_part(Args a) {
  at::Tensor x = a["x"];
  if (a.integer("lower", -1) >= 0) x = x.triu(-a.integer("lower"));
  return a.integer("upper", -1) >= 0 ? x.tril(a.integer("upper")) : x;
}

Estimate cumsum(Args a) {
  const int64_t axis = a.integer("axis", 0);
  const auto running = [&](at::Tensor x) {
    if (a.flag("reverse")) x = x.flip(axis);
    if (a.flag("exclusive") && x.numel() > 0) x = x.roll(1, axis).index_fill(axis, at::zeros({1}, at::kLong), 0);
    return a.flag("reverse") ? x.cumsum(axis).flip(axis) : x.cumsum(axis);
  };
  return a.sum(running(a["x"]), running(magnitude(a["x"])), a["x"].size(axis));
}

at::Tensor one_hot(Args a) {
  const at::Tensor hits = a["indices"].unsqueeze(-1) == at::arange(a.integer("one_hot_vector_size"));
  return at::where(hits, a.tensor_or("on_value", 1), a.tensor_or("off_value", 0)).movedim(-1, a.integer("axis", -1));
}

Estimate range_1d(Args a) {
  // The length of a float range is worked out in fp32.
  const auto counted = [&](Name name) { return a[name].to(a[name].is_floating_point() ? at::kFloat : at::kDouble); };
  const auto length = ((counted("end") - counted("start")) / counted("step")).ceil().item<double>();
  const at::Tensor offsets = at::arange(static_cast<int64_t>(std::max(length, 0.0))) * a["step"].reshape({});
  return a.near(offsets + a["start"].reshape({}), offsets);
}

Estimate linspace(Args a) {
  const int64_t steps = a.integer("steps");
  const at::Tensor value = at::linspace(a.real("start"), a.real("end"), steps, at::kDouble);
  const at::Tensor inner = (at::arange(steps) > 0) & (at::arange(steps) < steps - 1);
  return {value, a.error(a["start"].abs().maximum(a["end"].abs()).reshape({})) * inner};
}

std::tuple<at::Tensor, at::Tensor> sorted(Args a) {
  return a["x"].sort(/*stable=*/true, a.integer("axis", -1), !a.flag("ascending"));
}

Results topk(Args a) {
  const auto [values, indices] = sorted(a);
  const int64_t k = a.integer("k", 1);
  const auto first = [&](const at::Tensor& x) { return k == -1 ? x : x.narrow(a.integer("axis", -1), 0, k); };
  return a.flag("return_indices", true) ? Results{first(values), first(indices)} : Results(first(values));
}

}  // namespace

Rules tensor_rules() {
  return {
      {"argsort", [](Args a) { return std::get<1>(sorted(a)); }},
      {"band_part", band_part},
      {"batch_to_space", batch_to_space},
      {"concat", concat},
      {"crop", [](Args a) { return crop(a["x"], a.integers("crop_height"), a.integers("crop_width")); }},
      {"cumsum", cumsum},
      {"depth_to_space", depth_to_space},
      {"expand_dims", expand_dims},
      {"fill", [](Args a) { return at::full(a.integers("shape"), a.real("value", 0), at::kDouble); }},
      {"fill_like", [](Args a) { return at::full_like(a["ref_tensor"], a.real("value", 0), at::kDouble); }},
      {"flatten2d", flatten2d},
      {"gather", gathering(gather)},
      {"gather_along_axis", gathering(gather_along_axis)},
      {"gather_nd", gathering(gather_nd)},

      {"linspace", linspace},
      {"non_zero", [](Args a) { return a["x"].nonzero(); }},
      {"one_hot", one_hot},
      {"pad", pad},
      {"pixel_shuffle", [](Args a) { return at::pixel_shuffle(a["x"], a.integer("upscale_factor")); }},
      {"pixel_unshuffle",
       [](Args a) { return at::native::math_pixel_unshuffle(a["x"], a.integer("downscale_factor")); }},
      {"range_1d", range_1d},
      {"reshape", reshape},
      {"reshape_like", reshape_like},
      {"reverse", [](Args a) { return a["x"].flip(a.axes("axes", a["x"].dim())); }},
      {"reverse_sequence", reverse_sequence},
      {"scatter", scattering(gather)},
      {"scatter_along_axis", scattering(gather_along_axis)},
      {"scatter_nd", scattering(gather_nd)},
      {"select", [](Args a) { return at::where(a["cond"] != 0, a["a"], a["b"]); }},
      {"shape", [](Args a) { return at::_shape_as_tensor(a["x"]); }},
      {"slice_by_index", [](Args a) { return sliced(a, a["x"]); }},
      {"slice_by_size", slice_by_size},
      {"slice_update", [](Args a) { return a["x"].put(sliced(a, places_of(a["x"])), a["update"]); }},
      {"sliding_windows", sliding_windows},
      {"space_to_batch", space_to_batch},
      {"space_to_depth", space_to_depth},
      {"split", split},
      {"squeeze", [](Args a) { return a["x"].squeeze(a.axes("axes", a["x"].dim())); }},
      {"stack", [](Args a) { return at::stack(a.all("values"), a.integer("axis")); }},
      {"tile", [](Args a) { return a["x"].repeat(a.integers("reps")); }},
      {"topk", topk},
      {"transpose", [](Args a) { return a["x"].permute(a.integers("perm")); }},
  };
}

}  // namespace milrun::golden::aten
