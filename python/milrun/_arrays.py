"""Turns what users hold into arrays. torch and PIL are never imported here: whoever has their objects has done so."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from milrun._errors import Error
from milrun._failures import refusal

if TYPE_CHECKING:
    from milrun._model import Feature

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

    # Before Pillow 10.3, a PNG file of 16 bits opens as `I`.
    is_deep = image.mode in _DEEP_MODES or (image.mode, image.format) == ("I", "PNG")
    pixels = to_array(ImageOps.exif_transpose(image) if turn_upright else image, f"input '{feature.name}'")
    if not is_deep or feature.kind != "image":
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


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Whatever is nested in `value` but None, in order, each with the key that directly holds it, if one does."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from leaves(item, name if isinstance(name, str) else "")
    elif is_dataclass(value):
        yield from leaves({field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, list | tuple) or is_instance(value, "transformers.cache_utils", "Cache"):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield key, value


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    """`value` with whatever is nested in its tuples, lists and dictionaries converted, in order."""
    if isinstance(value, dict):
        return {key: map_leaves(convert, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(convert, item) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return items if isinstance(value, list) else tuple(items)
    return convert(value)
