"""Attention as the one op that Core ML fuses, and masks that fp16 can hold."""

from __future__ import annotations

import math
from typing import Any

import torch

from milrun.lowering.forms import whole_numbers_of
from milrun.lowering.graph import Call, is_constant, maker_of, rewrite
from milrun.lowering.sizes import is_fixed

MASK = 2e4
"""Three of these still fit fp16."""
FLOOR = -0.75 * MASK
MOVES = (
    *(
        "view",
        "reshape",
        "_unsafe_view",
        "unsqueeze",
        "squeeze",
        "flatten",
        "unflatten",
        "permute",
        "transpose",
        "slice",
    ),
    *("select", "repeat", "index_select", "gather", "flip", "_to_copy"),
)


@rewrite("scaled_dot_product_attention", is_told=False)
def fused_attention(call: Call, query: Any, key: Any, value: Any, mask: Any, dropout: float, is_causal: bool) -> Any:
    """The converter fuses only the usual scale, drops `enable_gqa`, and leaves open a row that a bool mask hides."""
    if dropout:
        raise NotImplementedError("Core ML's attention has no dropout")
    if call.named.get("enable_gqa"):
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scale = call.named["scale"]
    if scale is not None and not (is_fixed(query.shape[-1]) and math.isclose(scale, query.shape[-1] ** -0.5)):
        query = query * (scale * query.shape[-1] ** 0.5)
    lengths, attends = [query.shape[-2], key.shape[-2]], None
    if is_causal:
        mask = torch.arange(lengths[0])[:, None] >= torch.arange(lengths[1])
    elif mask is not None and mask.dtype == torch.bool and not (is_constant(mask) and mask.any(-1).all()):
        attends = mask.any(-1, True)
        mask = mask | ~attends
    if mask is not None and is_constant(mask) and (mask.all() if mask.dtype == torch.bool else not mask.any()):
        mask = None

    batch, shape = list(call.result.shape[:-2]), call.result.shape
    merged = batch if 0 < len(batch) <= 3 else [math.prod(batch)]
    parts = [
        each.expand([*batch, *each.shape[-2:]]).reshape([*merged, *each.shape[-2:]]) for each in (query, key, value)
    ]
    if mask is not None:
        mask = mask.reshape([*[1] * (len(shape) - mask.dim()), *mask.shape])
        mask = mask.expand([*(mask.shape[:-2] if merged is batch else batch), *lengths])
        parts.append(mask if merged is batch else mask.reshape([*merged, *lengths]))
    call.result = call.like(query, [*merged, *shape[-2:]])
    result = call.emit(call.op, *parts).reshape(shape)
    return result if attends is None else result * attends


@rewrite("_safe_softmax", is_told=False)
def softmax_of_hidden_rows(call: Call, x: Any, dim: int, *_: Any) -> Any:
    return torch.where((x == -math.inf).all(dim, True), 0.0, x.softmax(dim))


def clamped_mask(value: Any, sign: int = -1) -> Any:
    """`value` with smaller masks, or itself if it holds none. A mask of that `sign`, or of any for 0, hides a score."""
    if value is None:
        return value
    if is_constant(value):
        numbers = value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.float64)
        if not numbers.is_floating_point():
            return value
        is_mask = numbers.isfinite() & ((numbers * sign if sign else numbers.abs()) > 65504)
        smaller = torch.where(is_mask, numbers.sign() * MASK, numbers)
        return value if not is_mask.any() else smaller if torch.is_tensor(value) else smaller.item()
    known = vars(value).setdefault("with_smaller_masks", {})
    if sign not in known:
        known[sign] = value if getattr(value, "made_by", None) is None else made_with_smaller_masks(value, sign)
    return known[sign]


def made_with_smaller_masks(value: Any, sign: int) -> Any:
    call = value.made_by
    signs = {
        **{name: {"self": sign} for name in MOVES},
        **{name: {"self": sign, "other": sign} for name in ("where", "add", "maximum", "minimum")},
        "sub": {"self": sign, "other": -sign},
        "neg": {"self": -sign},
        "constant_pad_nd": {"self": sign, "value": sign},
        "pad": {"self": sign, "value": sign},
        "slice_scatter": {"self": sign, "src": sign},
        "full": {"fill_value": sign},
        "cat": {"tensors": sign},
    }.get(call.name, {})
    if call.name == "mul":
        # A factor is a mask if it multiplies flags. Beside floats, only one that leaves no other use is.
        for name, other in (("self", "other"), ("other", "self")):
            factor, flags = call.named[name], call.named[other]
            if are_flags(flags) or (is_constant(factor) and call.as_tensor(factor).abs().max() >= 1e9):
                signs[name] = 0
    changes = {}
    for name, each in signs.items():
        old = call.named[name]
        is_offset = call.name in ("add", "sub") and is_constant(old) and call.as_tensor(old).numel() == 1
        new = (
            old
            if is_offset
            else [clamped_mask(part, each) for part in old]
            if name == "tensors"
            else clamped_mask(old, each)
        )
        if any(a is not b for a, b in zip(new, old, strict=True)) if name == "tensors" else new is not old:
            changes[name] = new
    return call.again(**changes) if changes else value


def are_flags(value: Any) -> bool:
    """Whether it is known to hold whole numbers."""
    if is_constant(value):
        return not (torch.as_tensor(value) % 1).any() and bool(torch.as_tensor(value).abs().max() <= 1)
    call = maker_of(value, "sub", "rsub", "add", "mul", *MOVES)
    if whole_numbers_of(value) is not None or call is None:
        return whole_numbers_of(value) is not None
    return all(map(are_flags, call.args[: 1 if call.name in MOVES else 2]))


@rewrite("softmax", "_softmax", "_safe_softmax", "scaled_dot_product_attention")
def small_masks(call: Call, x: Any, *more: Any) -> Any:
    """fp16 makes a mask such as -1e9 infinite. Only what this softmax reads is changed, and not what shares it."""
    is_fused = call.name == "scaled_dot_product_attention"
    scores = more[2] if is_fused else x
    if (not is_fused and maker_of(scores, "mul")) or (smaller := clamped_mask(scores)) is scores:
        return NotImplemented
    # The source's mask swallows the score that it is added to, so a row that is all masked comes out even.
    floored = smaller.clamp(min=FLOOR)
    if not is_fused:
        return call.again(self=floored)
    attends = floored.amax(-1, True) > FLOOR
    return call.again(query=x if is_constant(attends) and attends.all() else x * attends, attn_mask=floored)
