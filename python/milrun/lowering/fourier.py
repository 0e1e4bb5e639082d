"""Complex numbers as pairs of reals, and Fourier transforms as products with their bases."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._pytree import tree_map

from milrun.lowering.forms import RESHAPES, SAME_VALUES
from milrun.lowering.graph import Call, is_constant, rewrite, tensors_in

F = torch.nn.functional
PART_BY_PART = (
    *RESHAPES,
    *SAME_VALUES,
    *("permute", "transpose", "t", "expand", "repeat", "slice", "select", "split", "split_with_sizes", "unbind", "cat"),
    *("stack", "flip", "roll", "index", "index_select", "gather", "where", "copy", "slice_scatter", "select_scatter"),
    *("add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "pad", "constant_pad_nd", "resolve_conj", "resolve_neg"),
)


def parts_of(z: Any) -> tuple[Any, Any]:
    if hasattr(z, "parts"):
        return z.parts
    if torch.is_tensor(z) and not z.is_complex():
        return z, torch.zeros_like(z)
    if torch.is_tensor(z) and not is_constant(z):
        raise NotImplementedError("Core ML has no complex inputs")
    return (z.resolve_conj().real, z.resolve_conj().imag) if torch.is_tensor(z) else (z.real, z.imag)


def complex_result(call: Call, z: Any, w: Any = None) -> Any:
    """Its parts, or the real result."""
    name = call.name
    if name in ("complex", "polar", "view_as_complex"):
        return (
            z.unbind(-1)
            if w is None
            else torch.broadcast_tensors(*((z, w) if name == "complex" else (z * w.cos(), z * w.sin())))
        )
    if name in PART_BY_PART:
        operands = [key for key in ("self", "other", "tensors", "src", "value") if call.named.get(key) is not None]
        halves = (lambda each: parts_of(each)[0], lambda each: parts_of(each)[1])
        return [call.again(**{key: tree_map(half, call.named[key]) for key in operands}) for half in halves]
    a, b = parts_of(z)
    if name in ("mul", "div", "matmul", "mm", "bmm"):
        c, d = parts_of(w)
        times = torch.mul if name in ("mul", "div") else torch.matmul
        if not (w.is_complex() if torch.is_tensor(w) else isinstance(w, complex)):
            return (a / c, b / c) if name == "div" else (times(a, c), times(b, c))
        c, d = (c / (c * c + d * d), -d / (c * c + d * d)) if name == "div" else (c, d)
        return times(a, c) - times(b, d), times(a, d) + times(b, c)
    simple = {
        "real": lambda: a,
        "imag": lambda: b,
        "view_as_real": lambda: torch.stack([a, b], -1),
        "abs": lambda: (a * a + b * b).sqrt(),
        "angle": lambda: torch.atan2(b, a),
        "exp": lambda: (a.exp() * b.cos(), a.exp() * b.sin()),
        "_to_copy": lambda: (a.float(), b.float()) if call.result.is_complex() else a.to(call.result.dtype),
        **dict.fromkeys(["conj", "_conj", "conj_physical", "_conj_physical"], lambda: (a, -b)),
    }
    return simple[name]() if name in simple else NotImplemented


@rewrite()
def as_pairs_of_reals(call: Call, *args: Any) -> Any:
    if not any(each.is_complex() for each in tensors_in([args, call.result])) or not tensors_in(args):
        return NotImplemented
    result = complex_result(call, *args[:2])
    if result is NotImplemented or not tensors_in(call.result)[0].is_complex():
        return result
    for z, *parts in zip(tensors_in(call.result), *map(tensors_in, result), strict=True):
        z.parts = tuple(each.float().expand(z.shape) for each in parts)
    return call.result


def fourier_basis(size: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The cosines and the sines."""
    turns = (torch.arange(rows)[:, None] * torch.arange(columns) % size).double() / size
    return (turns * 2 * math.pi).cos().float(), (turns * 2 * math.pi).sin().float()


def doubled_bins(size: Any, bins: Any) -> Any:
    """Half a spectrum stands for the other half too, but for its ends."""
    return torch.where(torch.arange(bins) * 2 % size == 0, 1.0, 2.0)


@rewrite("_fft_r2c", "_fft_c2c", "_fft_c2r")
def fourier_transform(call: Call, x: Any, dims: Any, normalization: int, last: Any) -> Any:
    a, b = parts_of(x)
    is_real, sign = not x.is_complex(), 1 if call.name == "_fft_r2c" or (call.name == "_fft_c2c" and last) else -1
    for dim in dims if call.name == "_fft_c2r" else dims[::-1]:
        old, new = a.shape[dim], call.result.shape[dim]
        size = new if call.name == "_fft_c2r" else old
        scale = call.as_tensor(size) ** (-normalization / 2)
        scale = scale * doubled_bins(size, old) if call.name == "_fft_c2r" and dim == dims[-1] else scale
        cos, sin = (each * scale for each in fourier_basis(size, new, old))
        a, b = a.movedim(dim, -1), b.movedim(dim, -1)
        real, imaginary = F.linear(a, cos), F.linear(a, -sign * sin)
        if not is_real:
            real, imaginary = real + F.linear(b, sign * sin), imaginary + F.linear(b, cos)
        a, b, is_real = real.movedim(-1, dim), imaginary.movedim(-1, dim), False
    return a if call.name == "_fft_c2r" else torch.complex(a, b)


@rewrite("stft", "istft")
def short_time_transform(call: Call, x: Any, size: int, hop: Any, width: Any, window: Any, *_: Any) -> Any:
    """A convolution with the windowed basis. Its inverse is a transposed one, over the summed squares of the window."""
    hop, window = hop or size // 4, torch.ones(width or size) if window is None else window
    before = (size - window.shape[0]) // 2
    window = F.pad(window.float(), [before, size - window.shape[0] - before])
    bins = x.shape[-2] if call.name == "istft" else call.result.shape[x.dim() - 1]
    if (call.result if call.name == "istft" else x).is_complex():
        return NotImplemented
    cos, sin = fourier_basis(size, bins, size)
    basis = (torch.cat([cos, -sin]) * window)[:, None] * (size**-0.5 if call.named["normalized"] else 1.0)
    if call.name == "stft":
        signal = x.reshape(-1, 1, x.shape[-1])
        signal = F.pad(signal, [size // 2] * 2, call.named["pad_mode"]) if call.named.get("center") else signal
        spectrum = F.conv1d(signal, basis, stride=hop)
        z = torch.complex(spectrum[:, :bins], spectrum[:, bins:]).reshape([*x.shape[:-1], bins, spectrum.shape[-1]])
        return z if call.result.is_complex() else torch.view_as_real(z)
    weights = (doubled_bins(size, bins) if bins < size else torch.ones(bins)).repeat(2)[:, None, None]
    spectrum = torch.cat(parts_of(x), -2).reshape(-1, 2 * bins, x.shape[-1])
    summed = F.conv_transpose1d(spectrum, basis * weights / (1 if call.named["normalized"] else size), stride=hop)
    envelope = F.conv_transpose1d(torch.ones(1, 1, x.shape[-1]), window.square()[None, None], stride=hop)
    start, length = size // 2 if call.named["center"] else 0, call.result.shape[-1]
    signal = summed[..., start : start + length] / envelope[..., start : start + length]
    return F.pad(signal, [0, length - signal.shape[-1]]).reshape(call.result.shape)
