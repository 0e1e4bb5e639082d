"""Other ways to write the ops that coremltools gets wrong, and that PyTorch's own decompositions do not mend.

Each takes the name of its ATen op and then that op's arguments, and gives `NotImplemented` for a call that needs no
change. Its text goes into the script of a conversion, so it may use only torch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

Rewrite = Callable[..., Any]
REWRITES: dict[str, Rewrite] = {}


def _rewrites(*names: str) -> Callable[[Rewrite], Rewrite]:
    def register(function: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(names, function))
        return function

    return register


@_rewrites("linspace")
def own_linspace(_: str, start: Any, end: Any, steps: int, *, dtype: Any = None, **__: Any) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        start, end = (each.int() if torch.is_tensor(each) else int(each) for each in (start, end))
    values = torch.arange(steps, dtype=torch.float32) / max(steps - 1, 1) * (end - start) + start
    return values.to(dtype or torch.float32)


@_rewrites("sum", "cumsum", "cumprod")
def own_reduction(name: str, x: Any, *arguments: Any, dtype: Any = None, **options: Any) -> Any:
    return (
        NotImplemented if dtype is None else getattr(torch, name)(x.to(dtype).float(), *arguments, **options).to(dtype)
    )


@_rewrites("full", "full_like", "new_full", "scalar_tensor")
def own_fill(name: str, *arguments: Any, **options: Any) -> Any:
    *others, value = arguments
    dtype = options.get("dtype") or getattr(arguments[0], "dtype", torch.float32)
    if dtype.is_floating_point or not isinstance(value, int | float):
        return NotImplemented
    stored = int(bool(value) if dtype == torch.bool else value)
    return NotImplemented if stored == value else getattr(torch.ops.aten, name)(*others, stored, **options)


@_rewrites("argmax", "argmin")
def own_argmax(name: str, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is not None:
        return NotImplemented
    place = getattr(torch, name)(x.reshape(-1), 0)
    return place.reshape([1] * x.dim()) if keepdim else place


@_rewrites("atan2")
def own_atan2(_: str, y: Any, x: Any) -> Any:
    y, x = y.float(), x.float()
    sign = 1 - 2 * (y < 0).float()
    angle = torch.atan(y / (x + (x == 0).float())) + torch.pi * sign * (x < 0).float()
    return angle * (x != 0).float() + torch.pi / 2 * y.sign() * (x == 0).float()


@_rewrites("clamp")
def own_clamp(_: str, x: Any, min: Any = None, max: Any = None) -> Any:
    return (
        torch.minimum(torch.maximum(x, min), max) if torch.is_tensor(min) and torch.is_tensor(max) else NotImplemented
    )


@_rewrites("reciprocal")
def own_reciprocal(_: str, x: Any) -> Any:
    return torch.ones_like(x.float()) / x.float()


@_rewrites("logcumsumexp")
def own_logcumsumexp(_: str, x: Any, dim: int) -> Any:
    places = torch.arange(x.shape[dim])
    later = (places > places.unsqueeze(1)).float() * -3e38
    return (x.transpose(dim, -1).unsqueeze(-2) + later).logsumexp(-1).transpose(dim, -1)


@_rewrites("narrow")
def own_narrow(_: str, x: Any, dim: int, start: Any, length: int) -> Any:
    return x.index_select(dim, torch.arange(length) + (start + x.shape[dim]) % x.shape[dim])


@_rewrites("diagonal", "diagonal_copy")
def own_diagonal(_: str, x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    axes = [dim1 % x.dim(), dim2 % x.dim()]
    x = x.permute([axis for axis in range(x.dim()) if axis not in axes] + axes)[
        ..., max(-offset, 0) :, max(offset, 0) :
    ]
    x = x[..., : x.shape[-1], :]
    return x.flatten(-2).index_select(-1, torch.arange(x.shape[-2]) * (x.shape[-1] + 1))


@_rewrites("pad", "constant_pad_nd")
def own_pad(name: str, x: Any, pad: Any, *more: Any, **options: Any) -> Any:
    if x.is_floating_point():
        return NotImplemented
    stored = bool if x.dtype == torch.bool else int
    *mode, value = (
        float(stored(each)) if isinstance(each, int | float) else each for each in (*more, options.pop("value", None))
    )
    options |= {} if value is None else {"value": value}
    return getattr(torch.ops.aten, name)(x.float(), pad, *mode, **options).to(x.dtype)


@_rewrites("instance_norm")
def own_instance_norm(
    _: str,
    x: Any,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *__: Any,
) -> Any:
    if use_input_stats:
        return NotImplemented
    return torch.nn.functional.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)


@_rewrites("avg_pool1d", "avg_pool2d", "avg_pool3d")
def own_avg_pool(
    name: str,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    if x.is_floating_point() and not ceil_mode:
        return NotImplemented
    rank, pad = int(name[-2]), torch.nn.functional.pad
    given = (kernel_size, stride or kernel_size, padding)
    sizes, steps, pads = (([each] if isinstance(each, int) else list(each)) * rank for each in given)
    around = [pads[i] for i in reversed(range(rank)) for _ in range(2)]
    overhang = [n * ceil_mode for i in reversed(range(rank)) for n in (0, min(steps[i], sizes[i] - pads[i]) - 1)]

    def means(values: Any, padded_with: float) -> Any:
        padded = pad(pad(values, around, value=padded_with), overhang)
        return getattr(torch.nn.functional, name)(padded, sizes[:rank], steps[:rank])

    exact = means(x.float(), 0.0) / means(torch.ones_like(x.float()), float(count_include_pad))
    return exact if x.is_floating_point() else (exact * (1 + 1e-6)).to(x.dtype)


@_rewrites("max_pool1d", "max_pool2d", "max_pool3d")
def own_max_pool(
    name: str,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if return_indices or not ceil_mode or dilation not in (1, [1] * int(name[-2]), (1,) * int(name[-2])):
        return NotImplemented
    rank = int(name[-2])
    given = (kernel_size, stride or kernel_size, padding)
    sizes, steps, pads = (([each] if isinstance(each, int) else list(each)) * rank for each in given)
    around = [n for i in reversed(range(rank)) for n in (pads[i], min(pads[i] + steps[i], sizes[i]) - 1)]
    padded = torch.nn.functional.pad(x.float(), around, value=-torch.inf)
    return getattr(torch.nn.functional, name)(padded, sizes[:rank], steps[:rank]).to(x.dtype)


@_rewrites("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def own_conv_transpose(
    name: str,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    rank = int(name[-2])
    pads, extras = (
        (([each] if isinstance(each, int) else list(each)) * rank)[:rank] for each in (padding, output_padding)
    )
    if not any(extras):
        return NotImplemented
    y = getattr(torch, name)(x, weight, None, stride, 0, 0, groups, dilation)
    y = torch.nn.functional.pad(y, [n for extra in reversed(extras) for n in (0, extra)])
    y = y[(..., *(slice(pad, -pad or None) for pad in pads))]
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@_rewrites("_upsample_bilinear2d_aa")
def own_antialiased_resize(_: str, x: Any, size: Any, align_corners: bool, *factors: Any) -> Any:
    factors = tuple(factors[0] if factors and isinstance(factors[0], list) else [*factors, None, None])[:2]

    def weights(old: int, new: int, factor: float | None) -> Any:
        scale = (old - 1) / max(new - 1, 1) if align_corners else 1 / factor if factor else old / new
        distances = torch.arange(old) + 0.5 - scale * (torch.arange(new).unsqueeze(1) + 0.5)
        shares = (1 - distances.abs() / max(scale, 1.0)).relu()
        return shares / shares.sum(1, keepdim=True)

    size = size or [int(old * factor) for old, factor in zip(x.shape[2:], factors, strict=True)]
    rows, columns = map(weights, x.shape[2:], size, factors)
    return torch.nn.functional.linear(torch.nn.functional.linear(x, columns).transpose(2, 3), rows).transpose(2, 3)


@_rewrites("tensor_split")
def own_tensor_split(_: str, x: Any, sections: Any, dim: int = 0) -> Any:
    size = x.shape[dim]
    if torch.is_tensor(sections):
        return NotImplemented
    if isinstance(sections, int):
        sections = [i * (size // sections) + torch.sym_min(i, size % sections) for i in range(1, sections)]
    return [torch.ops.aten.slice(x, dim, *ends) for ends in zip([0, *sections], [*sections, size], strict=True)]


@_rewrites("index_put")
def own_index_put(_: str, x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    if len(indices) != 1 or indices[0].dtype != torch.bool:
        return NotImplemented
    mask, rest = indices[0], x.shape[indices[0].dim() :]
    if values.dim() > len(rest) and values.shape[0] != 1:
        turns = (mask.flatten().float().cumsum(0) - 1).clamp(min=0).long()
        values = values.float().index_select(0, turns).reshape(*mask.shape, *values.shape[1:])
    values = values.float() + (x.float() if accumulate else torch.zeros_like(x, dtype=torch.float32))
    return torch.where(mask.reshape(*mask.shape, *[1] * len(rest)).expand_as(x), values, x.float()).to(x.dtype)
