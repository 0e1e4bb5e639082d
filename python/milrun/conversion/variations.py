"""Samples that are made from the example, so that a pass covers more than that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import coremltools as ct
import numpy as np

from milrun.base.arrays import is_instance, to_array

Step = tuple[Any, ...]


def _is_padding_mask(name: str, values: np.ndarray) -> bool:
    return "mask" in name and values.ndim == 2 and bool(np.isin(values, (0, 1)).all())


def _padded(mask: np.ndarray) -> np.ndarray:
    """Each row is shorter than the one before it."""
    rows, length = mask.shape
    kept = np.maximum(2 * length // 3 - np.arange(rows) % max(length // 3, 1), 1)
    return (np.arange(length) < kept[:, None]).astype(mask.dtype)


def _other_values(values: np.ndarray, is_picture: bool, random: np.random.Generator) -> np.ndarray:
    """They keep what the example's promise: a photo stays one, and a token stays in its table."""
    if not values.size or values.dtype.kind == "b":
        return values
    moved = np.roll(values, max(values.shape) // 3, np.argmax(values.shape)) if values.ndim else values
    if values.dtype.kind != "f" and not is_picture and len(np.unique(values)) > 2:
        return random.integers(values.min(), values.max(), values.shape, values.dtype, endpoint=True)
    if values.dtype.kind != "f" or is_picture or not np.isfinite(values).all():
        return moved
    if values.min() == values.max():
        return (values + random.random(values.shape) / 2).astype(values.dtype)
    return moved if (values == values.round()).all() else moved * values.dtype.type(0.75)


def varied(steps: Sequence[Step], inputs: Sequence[Any], has_data: bool) -> Iterator[tuple[str, list[Step]]]:
    """With other values, unless the data has those, and with the ends of its masks padded."""
    random, changes = np.random.default_rng(0), dict[str, None]()

    def vary(value: Any, described: Any) -> Any:
        if is_instance(value, "PIL.Image", "Image") and not has_data:
            changes["other values"] = None
            return value.rotate(180)
        values = to_array(value, f"input '{described.name}'")
        if _is_padding_mask(described.name, values):
            changes["a padded mask"] = None
            return _padded(values)
        if has_data or "mask" in described.name:
            return value
        changes["other values"] = None
        return _other_values(values, isinstance(described, ct.ImageType), random)

    others = [tuple(map(vary, step, inputs)) for step in steps]
    if changes:
        yield f"the example with {' and '.join(changes)}", others


def at_shapes(step: Step, shapes: Sequence[Sequence[int]]) -> Step:
    """The example, repeated or cut."""

    def fitted(value: Any, shape: Sequence[int]) -> Any:
        if is_instance(value, "PIL.Image", "Image"):
            return value.resize((shape[-1], shape[-2]))
        values = to_array(value, "an input")
        for axis, size in enumerate(shape if len(shape) == values.ndim else ()):
            values = values.take(np.arange(size), axis, mode="wrap")
        return values

    return tuple(map(fitted, step, shapes))
