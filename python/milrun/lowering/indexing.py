"""Reading and writing by index, in terms of the few gathers and scatters that the converter gets right."""

from __future__ import annotations

import math
from typing import Any

import torch

from milrun.lowering.forms import aten, places
from milrun.lowering.graph import INT16_PASS, Call, is_constant, rewrite
from milrun.lowering.sizes import are_equal, at_most, is_fixed


@rewrite("gather", "index_select", "embedding", "topk", "sort", "unbind", is_told=False)
def kept_from_16_bits(call: Call, x: Any, *_: Any) -> Any:
    """A pass casts the integers that these read to int16, unless it knows that they are too large."""
    is_long = call.name in ("gather", "index_select") and x.dim() and at_most(x.shape[call.named["dim"]]) >= 2**15
    if (is_long and not is_fixed(*x.shape)) or not (x.is_floating_point() or is_constant(x)):
        call.leave_out(INT16_PASS)
    return NotImplemented


def rows_of(x: Any, indices: Any) -> tuple[list[int], Any, int]:
    """The axes that `x[indices]` indexes, one index into those flattened, and the axis at which its shape goes."""
    indices = [
        part
        for each in indices
        for part in (
            each.nonzero().unbind(1) if each is not None and each.dtype in (torch.bool, torch.uint8) else [each]
        )
    ]
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    flat = None
    for axis in axes:
        index, size = indices[axis].long(), x.shape[axis]
        is_natural = is_constant(index) and (index >= 0).all()
        index = index if is_natural else torch.where(index < 0, index + size, index)
        flat = index if flat is None else flat * size + index
    return axes, flat, axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


@rewrite("index", "_unsafe_index", is_told=False)
def indexed(call: Call, x: Any, indices: Any) -> Any:
    axes, flat, at = rows_of(x, indices)
    others = [axis for axis in range(x.dim()) if axis not in axes]
    x = x.permute([*others[:at], *axes, *others[at:]]).flatten(at, at + len(axes) - 1)
    return x.index_select(at, flat.reshape(-1)).reshape([*x.shape[:at], *flat.shape, *x.shape[at + 1 :]])


@rewrite("index_put", "_unsafe_index_put", is_told=False)
def put_by_index(call: Call, x: Any, indices: Any, values: Any, accumulate: bool) -> Any:
    given = [each for each in indices if each is not None]
    values = values.to(x.dtype)
    if len(given) == 1 and given[0].dtype == torch.bool and indices[0] is not None:
        mask, rest = given[0], x.shape[given[0].dim() :]
        # By a choice and not a scatter, so that no shape depends on values.
        if values.dim() > len(rest) and not are_equal(values.shape[0], 1):
            turns = (mask.flatten().cumsum(0) - 1).clamp(min=0)
            spare = torch.cat([values, torch.zeros(1, *values.shape[1:], dtype=values.dtype)])
            values = spare.index_select(0, turns).reshape(*mask.shape, *values.shape[1:])
        elif values.dim() > len(rest):
            values = values[0]
        return torch.where(mask.reshape(*mask.shape, *[1] * len(rest)), x + values if accumulate else values, x)
    axes, flat, at = rows_of(x, indices)
    others = [axis for axis in range(x.dim()) if axis not in axes]
    rest, moved = [x.shape[axis] for axis in others], x.permute([*axes, *others])
    if any(are_equal(size, 0) for size in flat.shape):
        return x
    values = values.reshape(values.shape[max(values.dim() - len(rest) - flat.dim(), 0) :])
    values = values.expand([*rest[:at], *flat.shape, *rest[at:]]).reshape(math.prod(rest[:at]), flat.numel(), -1)
    rows = moved.reshape(math.prod(x.shape[axis] for axis in axes), math.prod(rest))
    call.result = call.like(rows)
    updates = values.transpose(0, 1).reshape(flat.numel(), math.prod(rest))
    rows = call.emit(aten.index_put.default, rows, [flat.reshape(-1)], updates, accumulate)
    return rows.reshape(moved.shape).permute([[*axes, *others].index(axis) for axis in range(x.dim())])


@rewrite("masked_scatter", "masked_select")
def in_turn_by_mask(call: Call, x: Any, mask: Any, source: Any = None) -> Any:
    if source is None:
        x, mask = torch.broadcast_tensors(x, mask)
        return x.reshape(-1)[mask.reshape(-1)]
    return x.reshape(-1).index_put([mask.expand(x.shape).reshape(-1)], source.reshape(-1)).reshape(x.shape)


@rewrite("embedding_bag")
def bags_of_rows(call: Call, table: Any, indices: Any, starts: Any, _: bool, mode: int, *more: Any) -> Any:
    """For sums and means. Its other results serve only training."""
    if mode > 1 or call.named.get("padding_idx") is not None:
        return NotImplemented
    bags = (torch.arange(indices.shape[0])[:, None] >= starts).sum(1) - 1
    shares = (torch.arange(call.result[0].shape[0])[:, None] == bags).float()
    shares = shares / shares.sum(1, True).clamp(min=1) if mode else shares * (1 if more[1] is None else more[1])
    return shares @ table.index_select(0, indices), *call.result[1:]


def cut_to(x: Any, shape: Any, but: int | None = None) -> Any:
    for axis, size in enumerate(shape):
        x = x if axis == but or are_equal(size, x.shape[axis]) else aten.slice(x, axis, 0, size)
    return x


@rewrite("gather", "index_select", is_told=False)
def gathered(call: Call, x: Any, dim: int, index: Any) -> Any:
    """MIL wants the other axes to be of one size, and a rank of at least 1."""
    if not x.dim() or not index.dim():
        return call.again(self=torch.atleast_1d(x), index=torch.atleast_1d(index)).reshape(call.result.shape)
    cut = cut_to(x, index.shape, dim % x.dim()) if call.name == "gather" else x
    if cut is not x:
        return call.again(self=cut)
    return call.emit(call.op, x, dim % x.dim(), index)


@rewrite("scatter", "scatter_add", "scatter_reduce", is_told=False)
def scattered(call: Call, x: Any, dim: int, index: Any, values: Any, *_: Any) -> Any:
    mode = {"add": "sum", "multiply": "prod"}.get(call.named.get("reduce"), call.named.get("reduce"))
    mode = "sum" if call.name == "scatter_add" else mode
    shape, (x, index) = x.shape, map(torch.atleast_1d, (x, index))
    dim, values = dim % x.dim(), call.as_tensor(values).to(x.dtype)
    values = cut_to(values, index.shape) if values.dim() else values.expand(index.shape)
    part = cut_to(x, index.shape, dim)
    counts_own = call.named.get("include_self", True)
    if mode in (None, "sum") and counts_own:
        # MIL wants to see that the other axes are of one size.
        if part is x and is_fixed(*x.shape[:dim], *x.shape[dim + 1 :]) and shape:
            return call.emit(aten.scatter_add.default if mode else aten.scatter.src, x, dim, index, values)
        others = [index if axis == dim else places(size, axis, x.dim()) for axis, size in enumerate(index.shape)]
        return x.index_put(others, values, mode == "sum").reshape(shape)
    # Each place looks at all the values, and passes over those that go elsewhere.
    hits = index.unsqueeze(dim) == places(x.shape[dim], dim, x.dim() + 1)
    hits = torch.cat([hits, torch.full_like(part, counts_own, dtype=torch.bool).unsqueeze(dim + 1)], dim + 1)
    both = torch.cat(
        [values.unsqueeze(dim).expand([*hits.shape[: dim + 1], *values.shape[dim:]]), part.unsqueeze(dim + 1)],
        dim + 1,
    )
    neutral = (
        {"amax": both.amin, "amin": both.amax}[mode](dim + 1, True) if mode in ("amax", "amin") else mode == "prod"
    )
    new = getattr(torch, "sum" if mode == "mean" else mode)(torch.where(hits, both, neutral), dim + 1)
    if mode == "mean":
        new = new.div(hits.sum(dim + 1).clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")
    new = torch.where(hits.any(dim + 1), new.to(x.dtype), part)
    for axis in reversed(range(x.dim())):
        new = cut_to(x, part.shape[:axis]).slice_scatter(new, axis, 0, new.shape[axis])
    return new.reshape(shape)


@rewrite("sort", "argsort", is_told=False)
def sorted_along(call: Call, x: Any, *_: Any) -> Any:
    dim, is_descending = call.named["dim"], call.named["descending"]
    if not x.dim():
        return (x, torch.tensor(0)) if call.name == "sort" else torch.tensor(0)
    if call.name == "argsort":
        return x.sort(dim=dim, descending=is_descending, stable=call.named.get("stable", False))[1]
    return call.emit(aten.sort.default, x, dim % x.dim(), is_descending)


@rewrite("kthvalue", "median")
def in_sorted_place(call: Call, x: Any, *_: Any) -> Any:
    dim = call.named.get("dim")
    x, axis = (x.reshape(-1), 0) if dim is None or not x.dim() else (x, dim)
    place = call.named["k"] - 1 if "k" in call.named else (x.shape[axis] - 1) // 2
    both = [each.select(axis, place) for each in x.sort(axis)]
    return both[0] if dim is None else [each.reshape(call.result[0].shape) for each in both]


@rewrite("bincount")
def counts_of(call: Call, x: Any, weights: Any, least: Any) -> Any:
    count = (x.amax() + 1).clamp(min=least).item()
    torch._check(count >= least)
    return ((x[:, None] == torch.arange(count)) * (1 if weights is None else weights[:, None])).sum(0)


@rewrite("searchsorted", "bucketize")
def place_in_order(call: Call, first: Any, second: Any) -> Any:
    edges, values = (first, second) if call.name == "searchsorted" else (second, first)
    if call.named.get("sorter") is not None:
        edges = edges.gather(-1, call.named["sorter"])
    edges, values = edges.unsqueeze(-2) if edges.dim() > 1 else edges, call.as_tensor(values).unsqueeze(-1)
    is_right = call.named["right"] or call.named.get("side") == "right"
    return (edges <= values if is_right else edges < values).sum(-1).to(call.result.dtype)


@rewrite("repeat_interleave")
def repeated_places(call: Call, counts: Any, *more: Any) -> Any:
    if more:
        return NotImplemented
    ends = counts.cumsum(0)
    total = call.named["output_size"] or ends[-1].item()
    torch._check(total >= 0)
    return (torch.arange(total)[:, None] >= ends).sum(1).to(call.result.dtype)


@rewrite("tril", "triu", is_told=False)
def triangle(call: Call, x: Any, diagonal: Any) -> Any:
    above = torch.arange(x.shape[-1]) - torch.arange(x.shape[-2])[:, None]
    return torch.where(above <= diagonal if call.name == "tril" else above >= diagonal, x, x.new_zeros(()))


@rewrite("eye", is_told=False)
def identity_matrix(call: Call, *_: Any) -> Any:
    rows, columns = call.result.shape
    return (torch.arange(rows)[:, None] == torch.arange(columns)).to(call.result.dtype)


@rewrite("roll", is_told=False)
def rolled(call: Call, x: Any, shifts: Any, dims: Any) -> Any:
    shape, x = x.shape, x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        size = x.shape[dim]
        if is_fixed(size, shift):
            x = torch.cat([aten.slice(x, dim, size - shift % size), aten.slice(x, dim, 0, size - shift % size)], dim)
        else:
            x = x.index_select(dim, (torch.arange(size) - shift) % size)
    return x.reshape(shape)


@rewrite("diagonal", "diagonal_copy", "diagonal_scatter", "unfold", "unfold_copy", "as_strided", "as_strided_scatter")
def by_places(call: Call, x: Any, *more: Any) -> Any:
    """A view with strides of its own is a gather. The converter's `diagonal` gives a masked matrix."""
    if call.name.startswith("unfold"):
        dim, size, step = more
        dim, count = dim % x.dim(), call.result.shape[dim % x.dim()]
        windows = x.index_select(dim, (torch.arange(count)[:, None] * step + torch.arange(size)).reshape(-1))
        return windows.unflatten(dim, (count, size)).movedim(dim + 1, -1)
    is_write = call.name.endswith("scatter")
    if call.name.startswith("as_strided"):
        shape, strides, offset = more[is_write:]
        exported = call.lowering.origin.args[0].meta["val"]
        order = sorted(range(x.dim()), key=lambda axis: -exported.stride(axis))
        offset = (offset or 0) - exported.storage_offset() if offset is not None else 0
    else:
        offset, first, second = more[is_write], *(each % x.dim() for each in more[is_write + 1 :])
        order, steps = list(range(x.dim())), [math.prod(x.shape[axis + 1 :]) for axis in range(x.dim())]
        shape = more[0].shape if is_write else call.result.shape
        strides = [*(steps[axis] for axis in order if axis not in (first, second)), steps[first] + steps[second]]
        offset = offset * steps[second] if offset >= 0 else -offset * steps[first]
    flat = sum(
        (places(size, axis, len(shape)) * strides[axis] for axis, size in enumerate(shape)), call.as_tensor(offset)
    )
    memory = x.permute(order)
    if not is_write:
        return memory.reshape(-1).index_select(0, flat.reshape(-1)).reshape(shape)
    written = memory.reshape(-1).index_put([flat.reshape(-1)], more[0].reshape(-1))
    return written.reshape(memory.shape).permute([order.index(axis) for axis in range(x.dim())])
