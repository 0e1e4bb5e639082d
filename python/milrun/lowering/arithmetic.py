"""Elementwise ops, reductions and products that the converter lacks or gets wrong."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from milrun.lowering.forms import aten, places, whole_numbers_of
from milrun.lowering.graph import Call, is_constant, maker_of, rewrite
from milrun.lowering.sizes import at_most


@rewrite("add", "sub", "rsub")
def scaled_operand(call: Call, x: Any, y: Any, *_: Any) -> Any:
    """The converter drops `alpha`."""
    alpha = call.named["alpha"]
    if is_constant(alpha) and alpha == 1:
        return NotImplemented
    return x + y * alpha if call.name == "add" else x - y * alpha if call.name == "sub" else y - x * alpha


@rewrite("div", "true_divide", "floor_divide", "remainder", "fmod")
def rounded_division(call: Call, x: Any, y: Any) -> Any:
    """The converter divides integers as floats, and one of its passes drops the floor of a division by 1."""
    modes = {"fmod": "trunc", "remainder": "floor", "floor_divide": "floor"}
    if (mode := modes.get(call.name, call.named.get("rounding_mode"))) is None:
        return NotImplemented
    x, y = call.as_tensor(x), call.as_tensor(y)
    if call.result.is_floating_point():
        quotient = (x / y).trunc() if mode == "trunc" else (x / y).floor()
    elif mode == "trunc":
        quotient = x.abs() // y.abs() * x.sign() * y.sign()
    elif call.name == "floor_divide":
        dtype, call.result = call.result.dtype, call.like(torch.empty(0), call.result.shape)
        return call.emit(aten.floor_divide.default, x, y).to(dtype)
    else:
        quotient = x // y
    return (x - quotient * y if call.name in ("remainder", "fmod") else quotient).to(call.result.dtype)


@rewrite("trunc", "fix")
def toward_zero(call: Call, x: Any) -> Any:
    return x.abs().floor() * x.sign() if x.is_floating_point() else x


@rewrite("reciprocal")
def one_over(call: Call, x: Any) -> Any:
    """The converter adds 1e-4 to the operand."""
    return torch.ones((), dtype=x.dtype) / x


@rewrite("atan2")
def angle_of(call: Call, y: Any, x: Any) -> Any:
    sign = 1 - 2 * y.signbit().float()
    angle = torch.atan(y / (x + (x == 0).float())) + torch.pi * sign * (x < 0).float()
    return angle * (x != 0).float() + torch.pi / 2 * y.sign() * (x == 0).float()


@rewrite("clamp", "clamp_min", "clamp_max")
def clamped(call: Call, x: Any, *_: Any) -> Any:
    """Where the bounds cross, the converter lets the lower one win."""
    low, high = call.named.get("min"), call.named.get("max")
    if isinstance(low, float) and isinstance(high, float) and low < high:
        return NotImplemented
    x = x if low is None else torch.maximum(x, call.as_tensor(low).to(x.dtype))
    return x if high is None else torch.minimum(x, call.as_tensor(high).to(x.dtype))


@rewrite("isinf", "isfinite", "isposinf", "isneginf")
def infinite(call: Call, x: Any) -> Any:
    x = x.float()
    if call.name in ("isposinf", "isneginf"):
        return x == (math.inf if call.name == "isposinf" else -math.inf)
    return x.abs() == math.inf if call.name == "isinf" else x.abs() < math.inf


@rewrite("bitwise_and", "bitwise_or", "bitwise_xor", "add", "maximum", "minimum")
def bitwise(call: Call, x: Any, y: Any, *_: Any) -> Any:
    kind = {"add": "or", "maximum": "or", "minimum": "and"}.get(call.name) or call.name.removeprefix("bitwise_")
    x, y, logical = call.as_tensor(x), call.as_tensor(y), getattr(torch, f"logical_{kind}")
    if call.result.dtype == torch.bool:
        return logical(x, y)
    if not call.name.startswith("bitwise_"):
        return NotImplemented
    if kind == "and" and is_constant(y) and y.min() >= 0 and not (y & (y + 1)).any():
        return x % (y + 1)
    worths = 2 ** torch.arange(31)
    bits = logical(*(each.unsqueeze(-1) // worths % 2 for each in (x, y)))
    return ((bits * worths).sum(-1) - logical(x < 0, y < 0) * 2**30 - logical(x < 0, y < 0) * 2**30).to(
        call.result.dtype
    )


@rewrite("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__")
def shifted(call: Call, x: Any, y: Any) -> Any:
    factor = (2 ** torch.arange(31))[call.as_tensor(y).long()]
    return (x * factor if "left" in call.name or "lshift" in call.name else x // factor).to(call.result.dtype)


@rewrite("gelu")
def tanh_gelu(call: Call, x: Any) -> Any:
    """The converter drops `approximate`, but fuses this very form."""
    if call.named["approximate"] != "tanh":
        return NotImplemented
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3.0))))


@rewrite("softplus")
def softplus_to_threshold(call: Call, x: Any, beta: float, threshold: float) -> Any:
    """The converter ignores a `threshold`. The usual one changes nothing at fp32."""
    if threshold >= 20:
        return NotImplemented
    return torch.where(x * beta > threshold, x, torch.nn.functional.softplus(x, beta))


@rewrite("elu")
def scaled_elu(call: Call, x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    """The converter drops both scales, which `selu` and `celu` have."""
    if scale == input_scale == 1:
        return NotImplemented
    return torch.where(x > 0, x, torch.nn.functional.elu(x * input_scale, alpha)) * scale


FORMULAS: dict[str, Any] = {
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "acosh": lambda x: (x + (x * x - 1).sqrt()).log(),
    "erfc": lambda x: 1 - x.erf(),
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "fmax": lambda x, y: torch.where((x > y) | y.isnan(), x, y),
    "fmin": lambda x, y: torch.where((x < y) | y.isnan(), x, y),
    "signbit": lambda x: (x < 0) | (1 / (x * 0) < 0),
    "angle": lambda x: (x < 0) * math.pi,
    "_cdist_forward": lambda x, y, power, _: torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), power, -1),
    "bilinear": lambda x, y, weight, bias: (
        (torch.nn.functional.linear(y, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2]) * x.unsqueeze(-2)).sum(-1)
        + (0 if bias is None else bias)
    ),
}


@rewrite(*FORMULAS)
def by_formula(call: Call, *args: Any) -> Any:
    """Neither the converter nor PyTorch's decompositions have these."""
    return FORMULAS[call.name](*args).to(call.result.dtype)


@rewrite("log_sigmoid", "log_sigmoid_forward")
def log_of_sigmoid(call: Call, x: Any) -> Any:
    y = -torch.nn.functional.softplus(-x)
    return y if call.name == "log_sigmoid" else (y, y)


@rewrite("log_softmax", "_log_softmax")
def log_of_softmax(call: Call, x: Any, dim: int, *_: Any) -> Any:
    """The converter takes the logarithm of a softmax, in which small probabilities underflow."""
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


@rewrite("any", "all")
def quantified(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The converter casts to integers first, and takes negative ones for less than false."""
    flags = x.bool().float()
    if not x.dim() or dim == []:
        return x.bool()
    axes = list(range(x.dim())) if dim is None else dim
    return ((flags.amax if call.name == "any" else flags.amin)(axes, keepdim) != 0).to(call.result.dtype)


@rewrite("argmax", "argmin")
def place_among_all(call: Call, x: Any, dim: Any, _: bool) -> Any:
    """Without `dim`, the converter reduces only the last axis."""
    return NotImplemented if dim is not None else call.again(self=x.reshape(-1), dim=0).reshape(call.result.shape)


@rewrite("var", "std", "var_mean", "std_mean")
def spread(call: Call, x: Any, *_: Any) -> Any:
    """The converter drops the correction in some forms."""
    dim, keepdim = call.named.get("dim"), call.named.get("keepdim", False)
    correction = call.named.get("correction", call.named.get("unbiased"))
    axes = dim or list(range(x.dim()))
    count, mean = math.prod(x.shape[axis] for axis in axes), x.mean(axes, True)
    count = call.as_tensor(count).float()
    value = (x - mean).square().mean(axes, keepdim) * (
        count / (count - (1 if correction is None else float(correction))).relu()
    )
    value = value.sqrt() if call.name.startswith("std") else value
    return (value, mean.reshape(value.shape)) if call.name.endswith("mean") else value


def scan(combine: Any, dim: int, *values: Any) -> Any:
    """Combines each element with all before it, in steps that double."""
    size, distance = values[0].shape[dim], 1
    while distance < at_most(size):
        earlier = [each.index_select(dim, (torch.arange(size) - distance).clamp(min=0)) for each in values]
        is_far = places(size, dim, values[0].dim()) >= distance
        values = tuple(map(torch.where, [is_far] * len(values), combine(*earlier, *values), values))
        distance *= 2
    return values


@rewrite("cumprod", "logcumsumexp", "_logcumsumexp", "cummax", "cummin")
def running(call: Call, x: Any, dim: int) -> Any:
    """The converter goes by way of `exp`, which overflows."""
    if call.name in ("cummax", "cummin"):
        wins = operator.ge if call.name == "cummax" else operator.le
        indices = places(x.shape[dim], dim, max(x.dim(), 1)).expand(x.shape)
        return (
            scan(lambda a, i, b, j: (b.where(wins(b, a), a), j.where(wins(b, a), i)), dim, x, indices)
            if x.dim()
            else (x, indices)
        )
    if call.name == "cumprod":
        return scan(lambda a, b: [a * b], dim, x)[0] if x.dim() else x
    return scan(lambda a, b: [torch.stack([a, b]).logsumexp(0)], dim, x)[0] if x.dim() else x


@rewrite("prod")
def product(call: Call, x: Any, dim: Any = None, *_: Any) -> Any:
    x, dim = (x.reshape(-1), 0) if dim is None or not x.dim() else (x, dim)
    return x.cumprod(dim).select(dim, -1).reshape(call.result.shape)


@rewrite("linspace")
def evenly_spaced(call: Call, start: Any, end: Any, steps: Any) -> Any:
    """The converter's length may depend on rounding."""
    dtype = call.result.dtype
    start, end = (call.as_tensor(each).to(dtype) for each in (start, end))
    return (torch.arange(steps) / call.as_tensor(steps - 1).clamp(min=1) * (end - start) + start).to(dtype)


@rewrite("histc")
def histogram(call: Call, x: Any, bins: int, low: Any, high: Any) -> Any:
    if low == high:
        return NotImplemented
    edges = torch.arange(bins + 1, dtype=torch.float64) * (high - low) / bins + low
    whole = whole_numbers_of(x)
    # Whole numbers are compared as such, since fp16 could round an edge onto one.
    x, edges = (x, edges.float()) if whole is None else (whole.long(), edges.ceil().long())
    x = x.reshape(-1, 1)
    below = torch.cat(
        [x < edges[:-1], x <= (edges[-1:] if whole is None else torch.tensor([math.floor(high)]))], 1
    ).sum(0)
    return (below[1:] - below[:-1]).to(call.result.dtype)


@rewrite("addmm", "baddbmm")
def product_plus(call: Call, bias: Any, x: Any, y: Any) -> Any:
    alpha, beta = call.named["alpha"], call.named["beta"]
    if call.name == "addmm" and alpha == beta == 1 and is_constant(bias, y) and bias.shape == y.shape[1:]:
        return NotImplemented
    product = x @ y if alpha == 1 else x @ y * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rewrite("matmul", "mv", "dot", "vdot")
def product_of_vectors(call: Call, x: Any, y: Any) -> Any:
    """Core ML refuses a vector, and the converter infers a wrong shape for one."""
    if min(x.dim(), y.dim()) > 1:
        return NotImplemented
    return ((x if x.dim() > 1 else x[None]) @ (y if y.dim() > 1 else y[:, None])).reshape(call.result.shape)


@rewrite("_grouped_mm", "grouped_mm_fallback")
def product_by_group(call: Call, x: Any, weights: Any, ends: Any = None, *_: Any) -> Any:
    """For a mixture of experts. Every expert takes every row, so that no shape depends on values."""
    if (x.dim(), weights.dim()) != (2, 3) or ends is None:
        return NotImplemented
    rows, (groups, _, width) = x.shape[0], weights.shape
    group = (torch.arange(rows)[:, None] >= ends).sum(1).clamp(max=groups - 1)
    every = torch.nn.functional.linear(x, weights.transpose(1, 2).flatten(0, 1)).reshape(rows, groups, width)
    return every.gather(1, group.reshape(rows, 1, 1).expand(rows, 1, width)).reshape(rows, width)


@rewrite(
    *("cosine_similarity", "cross", "linalg_cross", "einsum", "im2col", "col2im", "narrow", "one_hot", "outer"),
    *("meshgrid", "pixel_unshuffle", "repeat_interleave", "affine_grid_generator", "rms_norm", "tile", "frac", "glu"),
    *("broadcast_tensors", "expand_as", "reshape_as", "type_as", "hstack", "trace", "mse_loss", "_weight_norm"),
    *(
        "t",
        "t_copy",
        "norm",
        "linalg_norm",
        "linalg_matrix_norm",
        "__and__",
        "__or__",
        "__xor__",
        "nll_loss",
        "nll_loss_nd",
        "fft_irfft",
        "fft_irfftn",
    ),
    is_told=False,
)
def better_decomposed(call: Call, *_: Any) -> Any:
    """The converter has these, but only in some of their forms."""
    return call.decomposed()


@rewrite("sqrt")
def root_of_square(call: Call, x: Any) -> Any:
    """A pass that cannot be left out makes `x` of it."""
    power = maker_of(x, "pow", "square")
    exponent = power and power.named.get("exponent", 2)
    is_square = power and is_constant(exponent) and bool((call.as_tensor(exponent) == 2).all())
    return power.args[0].abs().expand(x.shape) if is_square else NotImplemented


@rewrite("matmul", "mm", "batch_norm", "_native_batch_norm_legit_no_training")
def kept_from_fusing(call: Call, x: Any, *others: Any) -> Any:
    """These passes fuse what is not the same afterwards."""
    if call.name in ("matmul", "mm") and is_constant(x):
        call.leave_out("common::fuse_matmul_weight_bias")
    transposed = maker_of(x, "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
    if "batch_norm" in call.name and transposed and transposed.named["groups"] > 1:
        call.leave_out("common::fuse_conv_batchnorm")
    return NotImplemented
