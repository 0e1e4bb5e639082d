"""Writes the arguments of `ct.convert` as Python."""

from __future__ import annotations

import enum
import math
import os
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil.mil import types


class NoSpellingError(Exception):
    """A value, such as a function, cannot be written into a script."""


class Speller:
    def __init__(self) -> None:
        self.sizes: dict[str, str] = {}
        """A statement for each flexible size, by its variable. Inputs that share one must share the object."""
        self._variables: dict[Any, str] = {}

    def spell(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            holders = ("target", "precision", "colorlayout", "ComputeUnit")
            holder = next((name for name in holders if getattr(ct, name) is type(value)), None)
            if holder is None:
                raise NoSpellingError
            return f"ct.{holder}.{value.name}"
        if isinstance(value, np.generic):
            return self.spell(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items()) + "}"
        if isinstance(value, np.ndarray):
            return f"np.array({self.spell(value.tolist())}, np.{value.dtype.type.__name__})"
        return self._spell_own(value)

    def _call(self, name: str, /, **arguments: Any) -> str:
        given = (
            f"{key}={value if key in ('dtype', 'shape') else self.spell(value)}"
            for key, value in arguments.items()
            if value is not None
        )
        return f"ct.{name}({', '.join(given)})"

    def _spell_own(self, value: Any) -> str:
        if isinstance(value, ct.RangeDim):
            variable = self._variables.setdefault(value.symbol, f"size_{len(self._variables)}")
            self.sizes[variable] = (
                f"{variable} = ct.RangeDim({value.lower_bound}, {value.upper_bound}, default={value.default})"
            )
            return variable
        if isinstance(value, ct.StateType):
            return self._call("StateType", wrapped_type=value.wrapped_type, name=value.name)
        if isinstance(value, ct.ImageType):
            preprocessing = {"scale": value.scale, "bias": value.bias, "color_layout": value.color_layout}
            more = {"channel_first": value.channel_first, "grayscale_use_uint8": value.grayscale_use_uint8 or None}
            return self._call("ImageType", name=value.name, shape=self._shape(value.shape), **preprocessing, **more)
        if isinstance(value, ct.TensorType):
            dtype = (
                None
                if value.dtype is None
                else f"np.{np.dtype(types.nptype_from_builtin(value.dtype)).name.replace('bool', 'bool_')}"
            )
            return self._call(
                "TensorType",
                name=value.name,
                shape=self._shape(value.shape),
                dtype=dtype,
                default_value=value.default_value,
            )
        if isinstance(value, ct.ClassifierConfig):
            return self._call("ClassifierConfig", **vars(value))
        raise NoSpellingError

    def _shape(self, shape: Any) -> str | None:
        if isinstance(shape, ct.EnumeratedShapes):
            shapes = self.spell([each.shape for each in shape.shapes])
            return f"ct.EnumeratedShapes({shapes}, default={self.spell(shape.default)})"
        if shape is None:
            return None
        usual = [size.default if isinstance(size, ct.RangeDim) else size for size in shape.shape]
        sizes = self.spell(shape.shape)
        return sizes if list(shape.default) == usual else f"ct.Shape({sizes}, default={self.spell(shape.default)})"
