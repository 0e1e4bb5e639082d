"""Convolutions, pools, padding, resizing and norms, in the forms that the converter gets right."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from milrun.lowering.forms import aten, places
from milrun.lowering.graph import Call, is_constant, rewrite
from milrun.lowering.recurrence import recurrent_arguments
from milrun.lowering.sizes import are_equal, is_fixed

F = torch.nn.functional


def for_each_axis(value: Any, rank: int) -> list[Any]:
    return (list(value) * rank)[:rank] if isinstance(value, list | tuple) else [value] * rank


@rewrite("convolution", "_convolution", is_told=False)
def named_convolution(call: Call, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, *more: Any) -> Any:
    dilation, is_transposed, extra, groups = more[:4]
    if is_transposed:
        return getattr(torch, f"conv_transpose{weight.dim() - 2}d")(
            x, weight, bias, stride, padding, extra, groups, dilation
        )
    return getattr(torch, f"conv{weight.dim() - 2}d")(x, weight, bias, stride, padding, dilation, groups)


@rewrite(*(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)), is_told=False)
def plain_convolution(call: Call, x: Any, weight: Any, bias: Any, *_: Any) -> Any:
    """With a batch axis, a constant bias, and no `output_padding`, for which the converter gives other sizes."""
    rank = weight.dim() - 2
    if x.dim() < weight.dim():
        return call.again(input=x[None])[0]
    extras = for_each_axis(call.named.get("output_padding", 0), rank)
    if any(extras):
        y = F.pad(
            call.again(bias=None, padding=[0], output_padding=[0]), [n for each in extras[::-1] for n in (0, each)]
        )
        y = y[(..., *(slice(pad, -pad or None) for pad in for_each_axis(call.named["padding"], rank)))]
    elif not is_constant(bias):
        y = call.again(bias=None)
    else:
        return NotImplemented
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@rewrite("pad", "constant_pad_nd", is_told=False)
def padded(call: Call, x: Any, amounts: Any, *_: Any) -> Any:
    """The converter pads only floats, by fixed amounts that are not negative."""
    mode, value = call.named.get("mode", "constant"), call.named["value"] or 0
    if (
        mode != "circular"
        and x.is_floating_point()
        and x.dim() <= 5
        and is_constant(amounts, value)
        and min(amounts, default=0) >= 0
    ):
        if mode != "constant":
            return call.decomposed()
        return call.emit(aten.constant_pad_nd.default, x, list(amounts), float(value)) if any(amounts) else x
    for axis, before, after in zip(range(x.dim() - 1, -1, -1), amounts[::2], amounts[1::2], strict=False):
        if are_equal([before, after], [0, 0]):
            continue
        # By a gather, since Core ML cannot join what may be empty.
        size = x.shape[axis]
        wanted = torch.arange(size + before + after) - before
        if mode == "circular":
            first, end = torch.sym_max(-before, 0), size + torch.sym_min(after, 0)
            wanted = (wanted - first) % (end - first) + first
        elif mode == "reflect":
            wanted = size - 1 - (size - 1 - wanted.abs()).abs()
        x = x.index_select(axis, wanted.clamp(min=0).clamp(max=size - 1))
        if mode == "constant":
            is_inside = ((wanted >= 0) & (wanted < size)).reshape(-1, *[1] * (x.dim() - 1 - axis))
            x = torch.where(is_inside, x, call.as_tensor(value).to(x.dtype))
    return x


def pool_arguments(call: Call) -> tuple[int, list[Any], list[Any], list[Any]]:
    rank = int(call.name.removesuffix("_with_indices")[-2])
    given = (call.named["kernel_size"], call.named["stride"] or call.named["kernel_size"], call.named["padding"])
    sizes, steps, pads = (for_each_axis(each, rank) for each in given)
    return rank, sizes, steps, pads


@rewrite("avg_pool1d", "avg_pool2d", "avg_pool3d", is_told=False)
def average_pool(call: Call, x: Any, *_: Any) -> Any:
    """With `ceil_mode`, the converter divides a window that overhangs by the whole kernel."""
    rank, sizes, steps, pads = pool_arguments(call)
    ceil_mode, counts_padding, divisor = (
        call.named.get(name) for name in ("ceil_mode", "count_include_pad", "divisor_override")
    )
    if x.dim() == rank + 1:
        return call.again(self=x[None])[0]
    if x.is_floating_point() and not divisor and not (ceil_mode and counts_padding):
        return call.emit(call.op, x, sizes, steps, pads, ceil_mode, counts_padding)
    around = [pads[i] for i in reversed(range(rank)) for _ in range(2)]
    overhang = [n * ceil_mode for i in reversed(range(rank)) for n in (0, min(steps[i], sizes[i] - pads[i]) - 1)]

    def means(values: Any, padded_with: float) -> Any:
        return getattr(F, call.name)(F.pad(F.pad(values, around, value=padded_with), overhang), sizes, steps)

    shares = divisor / math.prod(sizes) if divisor else means(torch.ones(1, 1, *x.shape[2:]), float(counts_padding))
    exact = means(x.float(), 0.0) / shares
    return exact if x.is_floating_point() else (exact * (1 + 1e-6)).to(x.dtype)


def windows_of(call: Call, rank: int, axis: int) -> Any:
    """The places of each window along one of the last axes. Where it has fewer than the others, it repeats one."""
    old, new = call.args[0].shape[axis], (call.result if torch.is_tensor(call.result) else call.result[0]).shape[axis]
    numbers = torch.arange(new)[:, None]
    if call.name.startswith("adaptive"):
        last = ((numbers + 1) * old + new - 1) // new - 1
        return torch.minimum(numbers * old // new + torch.arange(old // new + 2), last)
    _, sizes, steps, pads = pool_arguments(call)
    dilation = for_each_axis(call.named["dilation"], rank)[axis]
    wanted = numbers * steps[axis] - pads[axis] + torch.arange(sizes[axis]) * dilation
    first = torch.where(wanted >= 0, wanted, 2**30).amin(1, True).clamp(max=old - 1)
    return torch.where((wanted >= 0) & (wanted < old), wanted, first)


@rewrite(
    *(
        f"{kind}_pool{rank}d{end}"
        for kind, end in (("max", ""), ("max", "_with_indices"), ("adaptive_max", ""))
        for rank in (1, 2, 3)
    ),
    is_told=False,
)
def maximum_pool(call: Call, x: Any, *_: Any) -> Any:
    """The converter has no indices and no dilation, and with `ceil_mode` it may make a window too many."""
    rank = int(call.name.removesuffix("_with_indices")[-2])
    plain = None
    if (
        not call.name.startswith("adaptive")
        and x.is_floating_point()
        and set(for_each_axis(call.named["dilation"], rank)) == {1}
    ):
        sizes, steps, pads = pool_arguments(call)[1:]
        pool = functools.partial(getattr(F, f"max_pool{rank}d"), kernel_size=sizes, stride=steps)
        if x.dim() == rank + 1:
            plain = pool(x[None], padding=pads, ceil_mode=call.named["ceil_mode"])[0]
        elif call.named["ceil_mode"]:
            around = [n for i in reversed(range(rank)) for n in (pads[i], min(pads[i] + steps[i], sizes[i]) - 1)]
            plain = pool(F.pad(x, around, value=-math.inf))
        else:
            plain = call.emit(call.op, x, sizes, steps, pads) if torch.is_tensor(call.result) else pool(x, padding=pads)
        if torch.is_tensor(call.result):
            return plain
    values, chosen = x, list[Any]()
    for axis in range(-1, -rank - 1, -1):
        windows = windows_of(call, rank, axis)
        values, choice = values.index_select(axis, windows.reshape(-1)).unflatten(axis, windows.shape).max(axis)
        place = windows.reshape(-1)[places(windows.shape[0], axis, x.dim()) * windows.shape[1] + choice]
        chosen = [place * math.prod(x.shape[x.dim() + axis + 1 :]), *(each.gather(axis, place) for each in chosen)]
    return values if torch.is_tensor(call.result) else (values if plain is None else plain, sum(chosen))


def by_matrices(x: Any, sizes: Any, resize: Any) -> Any:
    """For a linear op that works axis by axis. What `resize` makes of the identity's rows is an axis's matrix."""
    for position, size in enumerate(sizes):
        axis = position - len(sizes)
        old = x.shape[axis]
        matrix = resize(torch.eye(old, dtype=torch.float64), position)
        if not (old == size and matrix.equal(torch.eye(old, dtype=torch.float64))):
            x = F.linear(x.movedim(axis, -1), matrix.T.to(x.dtype)).movedim(-1, axis)
    return x


@rewrite(
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
    is_told=False,
)
def adaptive_average(call: Call, x: Any, _: Any) -> Any:
    axes, shape = list(range(-int(call.name[-2]), 0)), call.result.shape
    if all(are_equal(shape[axis], 1) for axis in axes):
        return x.mean(axes, True)
    if len(axes) == 2 and is_fixed(*x.shape, *shape) and not any(x.shape[axis] % shape[axis] for axis in axes):
        return NotImplemented
    for axis in axes:
        old, new = x.shape[axis], shape[axis]
        numbers, wanted = torch.arange(new)[:, None], torch.arange(old)
        inside = ((wanted >= numbers * old // new) & (wanted * new < (numbers + 1) * old)).float()
        x = F.linear(x.movedim(axis, -1), inside / inside.sum(1, True)).movedim(-1, axis)
    return x


@rewrite(
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
)
def resampled(call: Call, x: Any, *_: Any) -> Any:
    """The converter ignores `antialias`, and is sure to be right only where the new sizes are multiples of the old."""
    old, new = x.shape[2:], call.result.shape[2:]
    if not is_fixed(*old, *new):
        return call.decomposed() if call.name.endswith("_aa") else NotImplemented
    factors = call.named.get("scale_factors") or [
        each for name, each in call.named.items() if name.startswith("scales")
    ]
    is_whole = all(b % a == 0 for a, b in zip(old, new, strict=True)) and all(
        float(each or 1).is_integer() for each in factors
    )
    is_known = call.name in ("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d")
    if is_known and x.is_floating_point() and (is_whole or (call.name == "upsample_bilinear2d" and not any(factors))):
        return NotImplemented

    def resize(rows: Any, position: int) -> Any:
        ones, scale = [1] * (len(new) - 1), factors[position] if factors else None
        corners = [call.named["align_corners"]] if "align_corners" in call.named else []
        given = rows.reshape(-1, 1, *ones, old[position]), [*ones, new[position]], *corners, *[None] * len(ones), scale
        return call.op.overloadpacket.default(*given).reshape(-1, new[position])

    if "nearest" not in call.name:
        return by_matrices(x.float(), new, resize).to(x.dtype) if max(old) <= 4096 else call.decomposed()
    for position, size in enumerate(old):
        sources = resize(torch.arange(size, dtype=torch.float64), position)
        x = x.index_select(position + 2, sources.reshape(-1).long())
    return x


@rewrite(
    "layer_norm", "batch_norm", "_native_batch_norm_legit_no_training", "instance_norm", "group_norm", is_told=False
)
def fused_norm(call: Call, x: Any, *_: Any) -> Any:
    """Core ML's own norms take a constant weight and bias. The converter ignores an instance norm's statistics."""
    named = call.named
    weight, bias, by_channel = named["weight"], named["bias"], [-1, *[1] * (x.dim() - 2)]
    if call.name == "instance_norm" and not named["use_input_stats"]:
        return F.batch_norm(x, named["running_mean"], named["running_var"], weight, bias, False, 0.0, named["eps"])
    if "batch_norm" in call.name:
        if named.get("training") or (weight is not None and bias is not None):
            return NotImplemented
        ones = torch.ones(x.shape[1])
        return call.again(weight=ones if weight is None else weight, bias=0 * ones if bias is None else bias)
    if call.name == "layer_norm":
        if is_constant(weight, bias, named["normalized_shape"]):
            return NotImplemented
        y, by_channel = F.layer_norm(x, x.shape[-len(named["normalized_shape"]) :], eps=named["eps"]), []
    else:
        if call.name == "instance_norm" and x.dim() <= 4 and is_constant(weight, bias):
            return NotImplemented
        grouped = x.reshape(x.shape[0], named.get("num_groups", x.shape[1]), -1, x.shape[-1] if x.dim() > 2 else 1)
        y = F.instance_norm(grouped, eps=named["eps"]).reshape(x.shape)
    y = y if weight is None else y * weight.reshape(by_channel or weight.shape)
    return y if bias is None else y + bias.reshape(by_channel or bias.shape)


@rewrite("prelu", "grid_sampler", "lstm", "rnn_tanh", "rnn_relu")
def beyond_the_fused_op(call: Call, x: Any, *_: Any) -> Any:
    """Core ML's op covers only the usual forms of these."""
    if call.name == "prelu":
        is_usual = x.dim() == 4 and is_constant(call.named["weight"])
    elif call.name == "grid_sampler":
        is_usual = x.dim() == 4 and call.named["interpolation_mode"] < 2
    else:
        states = call.named["hx"]
        is_usual = (
            are_equal(states[0].shape, states[1].shape) if call.name == "lstm" else not call.named["bidirectional"]
        )
    return NotImplemented if is_usual else call.decomposed()


@rewrite("recurrence", is_told=False)
def whole_recurrence(call: Call, kind: str, *args: Any) -> Any:
    return call.emit(getattr(aten, kind).input, *recurrent_arguments(kind, *args))


@rewrite("gru_cell", is_told=False)
def gated_step(call: Call, x: Any, state: Any, weight: Any, state_weight: Any, bias: Any, state_bias: Any) -> Any:
    """PyTorch's own writes into views."""
    given, kept = F.linear(x, weight, bias).chunk(3, -1), F.linear(state, state_weight, state_bias).chunk(3, -1)
    new = (given[2] + (given[0] + kept[0]).sigmoid() * kept[2]).tanh()
    return (state - new) * (given[1] + kept[1]).sigmoid() + new
