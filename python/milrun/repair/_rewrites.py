"""Other ways to write the ops that coremltools gets wrong, and that PyTorch's own decompositions do not mend.

Each has the name and the arguments of its ATen op, and gives `NotImplemented` for a call that needs no change. Its text
goes into the script of a conversion, so it may use only torch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

REWRITES: dict[str, Callable[..., Any]] = {}


def _rewrites(function: Callable[..., Any]) -> Callable[..., Any]:
    REWRITES[function.__name__.removeprefix("own_")] = function
    return function


@_rewrites
def own_linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **_: Any) -> Any:
    shares = torch.arange(steps, dtype=torch.float32) / max(steps - 1, 1)
    return (shares * (end - start) + start).to(dtype or torch.float32)


@_rewrites
def own_tensor_split(x: Any, sections: Any, dim: int = 0) -> Any:
    size = x.shape[dim]
    if torch.is_tensor(sections):
        return NotImplemented
    if isinstance(sections, int):
        sections = [i * (size // sections) + torch.sym_min(i, size % sections) for i in range(1, sections)]
    return [
        torch.ops.aten.slice(x, dim, begin, end) for begin, end in zip([0, *sections], [*sections, size], strict=True)
    ]


@_rewrites
def own_index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    if len(indices) != 1 or indices[0].dtype != torch.bool:
        return NotImplemented
    mask, rest = indices[0], x.shape[indices[0].dim() :]
    if values.dim() > len(rest) and values.shape[0] != 1:
        turns = (mask.flatten().float().cumsum(0) - 1).clamp(min=0).long()
        values = values.float().index_select(0, turns).reshape(*mask.shape, *values.shape[1:])
    values = values.float() + (x.float() if accumulate else torch.zeros_like(x, dtype=torch.float32))
    return torch.where(mask.reshape(*mask.shape, *[1] * len(rest)).expand_as(x), values, x.float()).to(x.dtype)
