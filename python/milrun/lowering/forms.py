"""Brings calls into the few forms that the converter reads rightly, and makes their dtypes agree."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from milrun.lowering.graph import Call, is_constant, kind_of, rewrite
from milrun.lowering.sizes import SYMBOLIC, are_equal, is_fixed

aten = torch.ops.aten
KINDS = (torch.bool, torch.int64, torch.float32)
SAME_VALUES = ("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "alias_copy", "positive")
RESHAPES = (
    *("view", "reshape", "_unsafe_view", "view_copy", "_reshape_alias", "flatten", "unflatten"),
    *("squeeze", "squeeze_copy", "unsqueeze", "unsqueeze_copy"),
)


def whole_numbers_of(x: Any) -> Any:
    """The integers or bools that `x` was cast from, if it was."""
    call = getattr(x, "made_by", None)
    x = call.args[0] if call is not None and call.name == "_to_copy" else x
    return None if x.is_floating_point() else x


def places(size: Any, axis: int, rank: int) -> Any:
    """0, 1, 2 and so on along one axis."""
    return torch.arange(size).reshape([size if each == axis % rank else 1 for each in range(rank)])


@rewrite(*SAME_VALUES, is_told=False)
def same_value(call: Call, x: Any, *_: Any) -> Any:
    return x


@rewrite(
    "ceil",
    "floor",
    "round",
    "nan_to_num",
    "sign",
    "isnan",
    "relu",
    "relu6",
    "hardtanh",
    "threshold",
    "pixel_shuffle",
    is_told=False,
)
def of_whole_numbers(call: Call, x: Any, *_: Any) -> Any:
    """MIL has these only for floats."""
    if x.is_floating_point() or (call.name == "sign" and x.dtype != torch.bool):
        return NotImplemented
    if call.name == "isnan":
        return torch.zeros_like(x, dtype=torch.bool)
    return x if call.name in ("ceil", "floor", "round", "nan_to_num", "sign") else call.decomposed()


@rewrite("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", is_told=False)
def no_dropout(call: Call, x: Any, share: float, is_training: bool) -> Any:
    return NotImplemented if is_training and share else x


@rewrite("_to_copy", is_told=False)
def cast(call: Call, x: Any) -> Any:
    dtype = call.result.dtype
    if dtype == torch.bool and x.dtype != dtype:
        return x != 0  # The converter would merge a cast to bool with one to an integer before it.
    if dtype in (torch.int8, torch.uint8, torch.int16) and x.dtype not in (dtype, torch.bool):
        lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        return call.same_as((x.long() - lowest) % (highest - lowest + 1) + lowest)
    return call.same_as(x) if kind_of(dtype) == kind_of(x.dtype) else call.emit(call.op, x, dtype=dtype)


@rewrite(
    *("empty", "zeros", "ones", "full", "scalar_tensor", "empty_strided", "empty_permuted", "fill", "zero"),
    *(form.format(each) for each in ("empty", "zeros", "ones", "full") for form in ("{}_like", "new_{}")),
    is_told=False,
)
def filled(call: Call, *_: Any) -> Any:
    shape, dtype = call.result.shape, call.result.dtype
    value = next((call.named[name] for name in ("fill_value", "value", "s") if name in call.named), "ones" in call.name)
    if torch.is_tensor(value) or isinstance(value, SYMBOLIC):
        return call.as_tensor(value).to(dtype).expand(shape)
    if is_fixed(*shape):
        return torch.full([int(size) for size in shape], value, dtype=dtype)
    if dtype == torch.bool:
        return torch.full(shape, float(bool(value))) != 0
    return call.emit(aten.full.default, list(shape), torch.full((), value, dtype=dtype).item(), dtype=dtype)


@rewrite("copy", is_told=False)
def copied(call: Call, x: Any, source: Any, *_: Any) -> Any:
    return call.as_tensor(source).to(x.dtype).expand(x.shape)


@rewrite("arange", is_told=False)
def counted(call: Call, *_: Any) -> Any:
    count, dtype = call.result.shape[0], call.result.dtype
    start, step = (call.as_tensor(call.named.get(name, usual)) for name, usual in (("start", 0), ("step", 1)))
    if "start" not in call.named and dtype == torch.int64 and isinstance(call.named["end"], torch.SymInt):
        return call.emit(aten.arange.default, count)
    values = torch.arange(count) if is_constant(step) and step == 1 else torch.arange(count) * step.to(dtype)
    return (values if is_constant(start) and start == 0 else values + start.to(dtype)).to(dtype)


@rewrite(*RESHAPES, is_told=False)
def reshaped(call: Call, x: Any, *more: Any) -> Any:
    shape = list(call.result.shape)
    if call.result.dtype != x.dtype:
        raise NotImplementedError("Core ML cannot read the bits of one dtype as another")
    if are_equal(shape, x.shape):
        return x
    if not shape:
        return call.emit(aten.squeeze.default, x)
    if call.name == "unsqueeze":
        return call.emit(call.op, x, *more)
    flexible = [axis for axis, size in enumerate(shape) if not is_fixed(size)]
    # A size that depends on values may be 0, and then leaves -1 open.
    if len(flexible) == 1 and 0 not in (size for size in shape if is_fixed(size)):
        shape[flexible[0]] = -1
    return call.emit(aten.view.default, x, [size if not is_fixed(size) else int(size) for size in shape])


@rewrite("expand", "expand_copy", is_told=False)
def expanded(call: Call, x: Any, *_: Any) -> Any:
    shape = call.result.shape
    x = x.reshape([*[1] * (len(shape) - x.dim()), *x.shape])
    times = [1 if not are_equal(old, 1) else new for old, new in zip(x.shape, shape, strict=True)]
    return x if all(are_equal(each, 1) for each in times) else x.repeat(times)


def widest_kind(operands: list[Any]) -> Any:
    def kind(each: Any) -> Any:
        if torch.is_tensor(each):
            return kind_of(each.dtype)
        return KINDS[0 if isinstance(each, bool | torch.SymBool) else 1 if isinstance(each, int | torch.SymInt) else 2]

    return max(map(kind, operands), key=KINDS.index)


@rewrite(is_told=False)
def agreeing_dtypes(call: Call, *_: Any) -> Any:
    """MIL promotes nothing, and the converter does so only in some ops."""
    mixes = ("cat", "stack", "where", "masked_fill", "floor_divide", "slice_scatter", "select_scatter", "rsub")
    if not torch.is_tensor(call.result) or not (torch.Tag.pointwise in call.op.tags or call.name in mixes):
        return NotImplemented
    formals = [each for each in call.op._schema.arguments if not each.kwarg_only]
    is_operand = [
        any(word in str(each.type) for word in ("Tensor", "number")) and each.name not in ("condition", "mask", "alpha")
        for each in formals
    ]
    operands = [
        each for each in tree_leaves([a for a, b in zip(call.args, is_operand, strict=True) if b]) if each is not None
    ]
    if any(isinstance(each, complex) or (torch.is_tensor(each) and each.is_complex()) for each in operands):
        return NotImplemented
    kind = kind_of(call.result.dtype)
    if call.name in ("eq", "ne", "lt", "le", "gt", "ge"):
        kind = widest_kind([0, *operands])
    elif kind == torch.bool and not call.name.startswith("logical_") and call.name not in mixes:
        return NotImplemented

    def agreeing(each: Any) -> Any:
        each = call.as_tensor(each) if isinstance(each, SYMBOLIC) else each
        if each is None or widest_kind([each]) == kind:
            return each
        return each.to(kind) if torch.is_tensor(each) else (bool, int, float)[KINDS.index(kind)](each)

    if all(not isinstance(each, SYMBOLIC) and widest_kind([each]) == kind for each in operands):
        return NotImplemented
    args = [tree_map(agreeing, each) if wanted else each for each, wanted in zip(call.args, is_operand, strict=True)]
    if any(isinstance(each, SYMBOLIC) for each in operands):  # The op may now need tensors for all.
        args = [
            call.as_tensor(each)
            if wanted and isinstance(each, int | float) and not formal.has_default_value()
            else each
            for each, wanted, formal in zip(args, is_operand, formals, strict=True)
        ]
        args = args[: len(args) - (formals[-1].name == "alpha" and args[-1] == 1)]
        return call.op.overloadpacket(*args, **call.kwargs).to(call.result.dtype)
    return call.lowering.run(call.op, args, call.kwargs).to(call.result.dtype)


@rewrite(
    *("sum", "mean", "prod", "cumsum", "cumprod", "logsumexp", "logcumsumexp", "softmax", "log_softmax"),
    *("linalg_vector_norm", "avg_pool1d", "avg_pool2d", "avg_pool3d"),
    is_told=False,
)
def operand_cast_first(call: Call, x: Any, *_: Any) -> Any:
    """The converter ignores `dtype`, and keeps integers where PyTorch makes floats of them."""
    dtype = call.result.dtype
    if call.named.get("dtype") is None and kind_of(x.dtype) == kind_of(dtype):
        return NotImplemented
    x = x.to(dtype).long() if dtype == torch.bool else x.to(dtype)
    changes = {"self": x, "dtype": None} if "dtype" in call.named else {"self": x}
    return call.again(**changes).to(dtype)


@rewrite(
    *("amax", "amin", "max", "min", "argmax", "argmin", "cummax", "cummin", "sort", "topk", "flip", "gather"),
    *("index_select", "index_put", "scatter", "slice_scatter", "split_with_sizes", "split", "unbind", "where"),
    is_told=False,
)
def bools_as_floats(call: Call, *args: Any) -> Any:
    """These ops of MIL take no bools, or only in later versions."""
    names = [name for name in ("self", "other", "src", "values") if torch.is_tensor(call.named.get(name))]
    if not names or call.named[names[0]].dtype != torch.bool:
        return NotImplemented
    result = call.again(**{name: call.named[name].float() for name in names})
    return tree_map(lambda each: each != 0 if each.is_floating_point() else each, result)


@rewrite("where", "masked_fill", is_told=False)
def selected(call: Call, *_: Any) -> Any:
    """The converter's `where` tiles all three to the result's shape. Its `masked_fill` never tiles."""
    if not torch.is_tensor(call.result):
        return NotImplemented
    names = ("condition", "self", "other") if call.name == "where" else ("mask", "value", "self")
    condition, first, second = (call.as_tensor(call.named[name]) for name in names)
    first, second = first.to(call.result.dtype), second.to(call.result.dtype)
    if call.name != "where" or call.op != aten.where.self:
        return torch.where(condition.bool(), first, second)
    if is_constant(condition) and (condition.all() or not condition.any()):
        return (first if condition.all() else second).expand(call.result.shape)
    if first.dim() and second.dim():
        return call.emit(call.op, *(each.expand(call.result.shape) for each in (condition, first, second)))
    if first.dim():
        condition, first, second = ~condition, second, first
    return call.emit(aten.masked_fill.Tensor, second.expand(call.result.shape), condition, first)


@rewrite("cumsum", is_told=False)
def summed_along(call: Call, x: Any, dim: int) -> Any:
    return call.emit(call.op, x, dim % x.dim()) if x.dim() else x


@rewrite("cat", "stack", is_told=False)
def joined(call: Call, parts: Any, dim: int) -> Any:
    if call.name == "stack":
        is_plain = is_fixed(*call.result.shape) and call.result.dim() <= 5 and parts[0].dtype != torch.bool
        return NotImplemented if is_plain else torch.cat([each.unsqueeze(dim) for each in parts], dim)
    kept = [each for each in parts if not any(are_equal(size, 0) for size in each.shape)]
    return kept[0] if len(kept) == 1 else torch.cat(kept, dim) if len(kept) < len(parts) else NotImplemented


@rewrite("slice", is_told=False)
def sliced(call: Call, x: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    if are_equal(call.result.shape, x.shape) and step == 1:
        return x
    end = None if is_fixed(end) and end is not None and end >= 2**31 - 1 else end
    return call.emit(call.op, x, dim % x.dim(), start or 0 if is_fixed(start) else start, end, step)


@rewrite("split", "split_with_sizes", is_told=False)
def parted(call: Call, x: Any, _: Any, dim: int) -> Any:
    sizes = [part.shape[dim] for part in call.result]
    if is_fixed(*sizes) and len(sizes) > 1 and math.prod(sizes):
        return call.emit(aten.split_with_sizes.default, x, [int(size) for size in sizes], dim % x.dim())
    ends = [sum(sizes[:count]) for count in range(len(sizes) + 1)]
    return [aten.slice(x, dim, start, end) for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007


@rewrite("select_scatter", "slice_scatter", is_told=False)
def written_to_slice(call: Call, x: Any, values: Any, dim: int, *where: Any) -> Any:
    size = x.shape[dim]
    if call.name == "select_scatter":
        start = (
            where[0] % size if is_fixed(where[0], size) or not is_fixed(where[0]) else where[0] + size * (where[0] < 0)
        )
        return x.slice_scatter(values.unsqueeze(dim), dim, start, start + 1)
    if are_equal(values.shape, x.shape) or any(are_equal(each, 0) for each in values.shape):
        return values if are_equal(values.shape, x.shape) else x
    start, _, step = (0 if each is None else each for each in where)
    start = torch.sym_max(start + size, 0) if is_fixed(start) and start < 0 else start
    end = start + (values.shape[dim] - 1) * step + 1
    return call.emit(call.op, x, values, dim % x.dim(), start, end, step)
