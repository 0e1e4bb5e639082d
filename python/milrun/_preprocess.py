"""Probes a user's transform with pictures of one flat colour, which no resizing or cropping changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from milrun._arrays import leaves, to_array
from milrun._errors import Error
from milrun._failures import refusal
from milrun._model import Feature, Model

Preprocess: TypeAlias = Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]]

_GREYS = [0, 51, 102, 153, 204, 255]
_COLOURS = [*itertools.product((0, 255), repeat=3), (128, 128, 128), (64, 192, 16), (200, 32, 100), (24, 90, 220)]


class Probe(NamedTuple):
    name: str
    colours: np.ndarray
    channels: np.ndarray
    """What the transform made of each colour."""
    channels_last: bool


def probes_of(preprocess: Preprocess | None, model: Model) -> list[Probe]:
    if preprocess is None:
        return []
    images = {feature.name: feature for feature in model.inputs if feature.kind == "image"}
    if not images:
        raise Error(
            "preprocess is for image inputs, and the model has none. Give it the transform's result as an input"
        )
    by_name = preprocess if isinstance(preprocess, Mapping) else dict.fromkeys(images, preprocess)
    for name, transform in by_name.items():
        if name not in images:
            raise Error(f"preprocess names '{name}', but the model's image inputs are: {', '.join(images)}")
        if not callable(transform):
            raise Error(f"preprocess must be a function of a PIL image, not a {type(transform).__name__}")
    return [_probe(images[name], transform) for name, transform in by_name.items()]


def _probe(feature: Feature, transform: Callable[[Any], Any]) -> Probe:
    from PIL import Image

    _, depth, height, width = feature.shape or (1, 3, 224, 224)
    colours = _COLOURS if depth == 3 else [(grey,) for grey in _GREYS]
    what = f"the preprocessing of '{feature.name}'"
    pictures = (Image.new("RGB" if depth == 3 else "L", (width, height), colour) for colour in colours)
    try:
        results = [[value for _, value in leaves(transform(picture))] for picture in pictures]
    except Exception as error:
        raise Error(f"{what} raises on a PIL image: {refusal(error)}") from error
    if not results[0]:
        raise Error(f"{what} returns nothing")
    # A processor of transformers adds masks and sizes after the pixels.
    tensors = np.stack([to_array(result[0], f"the result of {what}") for result in results]).astype(np.float64)
    if tensors.ndim == 5 and tensors.shape[1] == 1:
        tensors = tensors[:, 0]
    if tensors.ndim == 3:
        tensors = tensors[:, None]
    if tensors.ndim != 4 or min(tensors.shape[1], tensors.shape[3]) > 4:
        raise Error(
            f"{what} must give one picture with its channels first or last, not shape {list(tensors.shape[1:])}"
        )
    channels_last = tensors.shape[1] not in (1, 3) and tensors.shape[3] <= 4
    planes = np.moveaxis(tensors, 3, 1) if channels_last else tensors
    # The middle is not padding.
    middle = planes[:, :, planes.shape[2] // 2, planes.shape[3] // 2]
    return Probe(feature.name, np.array(colours, np.float64), np.ascontiguousarray(middle), channels_last)
