"""Turns what users hold into arrays. torch and PIL are never imported here: whoever has their objects has done so."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from milrun.base.errors import Error
from milrun.base.failures import refusal

if TYPE_CHECKING:
    from milrun.running.model import Feature

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "F", "I")
_DEEP_MODES = ("I;16", "I;16B", "I;16L", "I;16N")


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a module that may not be installed."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def is_torch_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def _from_torch(tensor: Any) -> np.ndarray:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and str(tensor.dtype) not in ("torch.float16", "torch.float32", "torch.float64"):
        tensor = tensor.float()
    return tensor.numpy(force=True)


def to_array(value: Any, what: str) -> np.ndarray:
    """An aligned C-contiguous array, which shares the value's memory if that is one already."""
    try:
        if is_instance(value, "PIL.Image", "Image") and value.mode not in _PLAIN_MODES + _DEEP_MODES:
            value = value.convert("RGB")
        array = _from_torch(value) if is_torch_tensor(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} is not an array: {refusal(error)}") from error
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        found = f"it is a {type(value).__name__}" if array.dtype.kind in "OSU" else f"its dtype is {array.dtype}"
        raise Error(f"{what} must be an array of real numbers or bools, but {found}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _pixels(image: Any, feature: Feature, turn_upright: bool) -> np.ndarray:
    """As the command line reads the same file: see `scaled_to_8_bits` in runtime/session/pixels.h."""
    from PIL import ImageOps

    pixels = to_array(ImageOps.exif_transpose(image) if turn_upright else image, f"input '{feature.name}'")
    if image.mode not in _DEEP_MODES or feature.kind != "image":
        return pixels
    return (pixels / 257).astype(np.float32) if feature.dtype == "fp16" else np.rint(pixels / 257).astype(np.uint8)


def open_picture(path: str) -> np.ndarray | None:
    """Its upright pixels; nothing without Pillow."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return None
    try:
        with Image.open(path) as image:
            return to_array(ImageOps.exif_transpose(image), "the picture")
    except Exception as error:
        raise refusal(error) from error


def named_inputs(
    inputs: Mapping[str, Any], features: Iterable[Feature], *, turn_upright: bool = False
) -> list[tuple[str, np.ndarray]]:
    if not isinstance(inputs, Mapping):
        raise Error(f"the inputs must be a dictionary of arrays by name, not a {type(inputs).__name__}")
    pictures = {
        feature.name: _pixels(inputs[feature.name], feature, turn_upright)
        for feature in features
        if is_instance(inputs.get(feature.name), "PIL.Image", "Image")
    }
    return [(str(name), to_array(pictures.get(name, value), f"input '{name}'")) for name, value in inputs.items()]
