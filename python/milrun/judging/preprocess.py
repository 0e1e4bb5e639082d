"""Probes a user's transform with pictures of one flat colour, which no resizing or cropping changes, and holds what
those show to each picture that is judged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from milrun.base.arrays import to_array
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.nests import leaves
from milrun.running.model import Feature, Model

Preprocess: TypeAlias = Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]]

# Of the span from black to white. Transforms round to bytes, and clip where their resizing overshoots.
_MOST_MISFIT = 0.01
_GREYS = [0, 51, 102, 153, 204, 255]
_COLOURS = [*itertools.product((0, 255), repeat=3), (128, 128, 128), (64, 192, 16), (200, 32, 100), (24, 90, 220)]


class Probe(NamedTuple):
    name: str
    colours: np.ndarray
    channels: np.ndarray
    """What the transform made of each colour."""
    channels_last: bool


def _transforms(preprocess: Preprocess, model: Model) -> Mapping[str, Callable[[Any], Any]]:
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
    return by_name


def _planes(name: str, transform: Callable[[Any], Any], pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """What the transform makes of them, as [C, H, W], and whether it gave the channels last."""
    from PIL import Image

    what = f"the preprocessing of '{name}'"
    try:
        results = [value for _, value in leaves(transform(Image.fromarray(pixels)))]
    except Exception as error:
        raise Error(f"{what} raises on a PIL image: {refusal(error)}") from error
    if not results:
        raise Error(f"{what} returns nothing")
    # A processor of transformers adds masks and sizes after the pixels.
    tensor = to_array(results[0], f"the result of {what}").astype(np.float64)
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor[None] if tensor.ndim == 2 else tensor
    if tensor.ndim != 3 or min(tensor.shape[0], tensor.shape[2]) > 4:
        raise Error(f"{what} must give one picture with its channels first or last, not shape {list(tensor.shape)}")
    channels_last = tensor.shape[0] not in (1, 3) and tensor.shape[2] <= 4
    return np.moveaxis(tensor, 2, 0) if channels_last else tensor, channels_last


def _probe(feature: Feature, transform: Callable[[Any], Any]) -> Probe:
    _, depth, height, width = feature.shape or (1, 3, 224, 224)
    colours = np.array(_COLOURS if depth == 3 else _GREYS, np.uint8)
    results = [_planes(feature.name, transform, np.full((height, width, *each.shape), each)) for each in colours]
    # The middle is not padding.
    middle = np.array([planes[:, planes.shape[1] // 2, planes.shape[2] // 2] for planes, _ in results])
    return Probe(feature.name, colours.reshape(len(colours), -1).astype(np.float64), middle, results[0][1])


class Preprocessing:
    def __init__(self, preprocess: Preprocess, model: Model) -> None:
        self._transforms = _transforms(preprocess, model)
        self.probes = [
            _probe(each, self._transforms[each.name]) for each in model.inputs if each.name in self._transforms
        ]

    def check(self, name: str, pixels: np.ndarray) -> None:
        """Refuses a picture of which the transform makes more than its colours' scale and bias, and a resizing."""

        def made(picture: np.ndarray) -> np.ndarray:
            return _planes(name, self._transforms[name], np.ascontiguousarray(picture, np.uint8))[0]

        whole = made(pixels)
        # Resizing and cropping are linear, so half the contrast gives half the result. Autocontrast is not.
        others = [2 * made(pixels // 2 + 64) - made(np.full_like(pixels, 128))]
        larger = np.concatenate([pixels, pixels[:1]])
        if whole.shape[1:] == pixels.shape[:2] and made(larger).shape[1:] == larger.shape[:2]:
            # It does not resize, so it may neither move a pixel nor look at its neighbours.
            order = np.random.default_rng(0).permutation(whole[0].size)
            shuffled = made(pixels.reshape(len(order), -1)[order].reshape(pixels.shape))
            others.append(shuffled.reshape(len(whole), -1)[:, np.argsort(order)].reshape(whole.shape))
        span = next(np.ptp(each.channels, axis=0).max() for each in self.probes if each.name == name)
        if not all(each.shape == whole.shape and np.abs(each - whole).mean() <= _MOST_MISFIT * span for each in others):
            raise Error(
                f"the preprocessing of '{name}' does more to this picture than a scale and a bias for each channel, "
                "which is all that an ImageType can do. Move the rest into the model, and give what is left"
            )
