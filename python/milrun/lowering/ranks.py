"""Core ML takes five axes. A tensor with more is stored in another shape, and each op works on merged axes."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch.utils._pytree import tree_map

from milrun.lowering.forms import RESHAPES
from milrun.lowering.graph import HIGHEST_RANK, Call, is_constant, rewrite, tensors_in
from milrun.lowering.sizes import are_equal

ALONG_AN_AXIS = (
    *("slice", "select", "split", "split_with_sizes", "unbind", "cat", "index_select", "gather", "slice_scatter"),
    *("softmax", "_softmax", "cumsum", "topk", "sort", "argmax", "argmin", "max", "min"),
)
ALONG_AXES = ("sum", "mean", "amax", "amin", "logsumexp", "flip")


def permuted_in_runs(x: Any, order: list[int]) -> Any:
    """Axes that stay next to each other move as one. If those are still too many, two of them are joined first."""
    order = [axis for axis in order if not are_equal(x.shape[axis], 1)]
    sizes = [x.shape[axis] for axis in sorted(order)]
    order = [sorted(order).index(axis) for axis in order]
    runs = [[axis for _, axis in run] for _, run in itertools.groupby(enumerate(order), lambda pair: pair[1] - pair[0])]
    x = x.reshape([math.prod(sizes[axis] for axis in run) for run in sorted(runs)])
    order = [sorted(runs).index(run) for run in runs]
    if len(order) <= HIGHEST_RANK:
        return x.permute(order)
    first = [axis for axis in range(x.dim()) if axis != order[1]]
    first.insert(first.index(order[0]) + 1, order[1])
    return x.permute(first).permute([first.index(axis) for axis in order])


def elementwise_in_runs(call: Call) -> Any:
    """Axes along which the same operands are broadcast are merged."""
    shape = call.result.shape
    names = [name for name, each in call.named.items() if torch.is_tensor(each) and each.dim()]
    shapes = [[*[1] * (len(shape) - call.named[name].dim()), *call.named[name].shape] for name in names]
    axes = [axis for axis, size in enumerate(shape) if not are_equal(size, 1)]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [are_equal(each[axis], 1) for each in shapes])]
    if len(runs) > HIGHEST_RANK:
        return call.again(**{name: call.named[name].expand(shape).reshape(-1) for name in names})
    merged = ([math.prod(each[axis] for axis in run) for run in runs] for each in shapes)
    return call.again(**{name: call.named[name].reshape(each) for name, each in zip(names, merged, strict=True)})


def around(x: Any, axis: int) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def on_merged_axes(call: Call, x: Any) -> Any:
    """The results, in any shape."""
    name, dim = call.name, call.named.get("dim", call.named.get("dims"))
    if name in ("permute", "transpose"):
        order = [axis % x.dim() for axis in dim] if name == "permute" else list(range(x.dim()))
        if name == "transpose":
            first, second = call.args[1:]
            order[first], order[second] = order[second], order[first]
        return permuted_in_runs(x, order)
    if name == "repeat":
        x = x.reshape([*[1] * (len(call.args[1]) - x.dim()), *x.shape])
        for axis, times in enumerate(call.args[1]):
            longer = [*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]]
            x = x if are_equal(times, 1) else around(x, axis).repeat(1, times, 1).reshape(longer)
        return x
    if torch.Tag.pointwise in call.op.tags or name in ("_to_copy", "where", "masked_fill", "floor_divide", "prelu"):
        return elementwise_in_runs(call)
    if name in ALONG_AXES or (name in ("max", "min") and dim is None):
        if not dim:
            return call.again(self=x.reshape(-1))
        for axis in (each % x.dim() for each in dim):
            part = call.again(self=around(x, axis), **{"dims" if name == "flip" else "dim": [1]})
            x = part.reshape([*x.shape[:axis], x.shape[axis] if name == "flip" else 1, *x.shape[axis + 1 :]])
        return x
    if name in ALONG_AN_AXIS and dim is not None:
        axis, rank = dim % x.dim(), x.dim()
        if name == "gather" and not all(are_equal(x.shape[i], call.result.shape[i]) for i in range(rank) if i != axis):
            return NotImplemented
        merged = tree_map(
            lambda each: around(each, axis) if torch.is_tensor(each) and each.dim() == rank else each, call.named
        )
        return call.again(**{key: merged[key] for key in merged if tensors_in(merged[key])}, dim=1)
    if name in ("linear", "layer_norm", "embedding"):
        key, kept = ("indices", 0) if name == "embedding" else ("input", len(call.named.get("normalized_shape", [1])))
        given = call.named[key]
        return call.again(**{key: given.reshape(-1, *given.shape[given.dim() - kept :])})
    if name == "matmul" and min(x.dim(), call.args[1].dim()) > 1:
        batch, y = call.result.shape[:-2], call.args[1]
        x = x.expand([*batch, *x.shape[-2:]]).reshape(-1, *x.shape[-2:])
        return x @ (y if y.dim() == 2 else y.expand([*batch, *y.shape[-2:]]).reshape(-1, *y.shape[-2:]))
    return NotImplemented


@rewrite()
def within_five_axes(call: Call, *args: Any) -> Any:
    if all(each.dim() <= HIGHEST_RANK for each in tensors_in([args, call.result])) or not tensors_in(args):
        return NotImplemented
    x = tensors_in(args)[0]
    if call.name in RESHAPES:
        stored = getattr(x, "stored", x)
        if call.result.dim() <= HIGHEST_RANK:
            return (stored.reshape(-1) if is_constant(stored) else stored).reshape(call.result.shape)
        call.result.stored, call.result.made_by = stored, call
        return call.result
    results = on_merged_axes(call, x)
    if results is NotImplemented or torch.is_tensor(results):
        return results if results is NotImplemented else results.reshape(call.result.shape)
    return type(call.result)(each.reshape(like.shape) for each, like in zip(results, call.result, strict=True))
