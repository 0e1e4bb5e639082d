"""Chooses the kind of source for whatever the user gives. torch is imported only if that needs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from milrun import _native
from milrun.base.arrays import is_torch_tensor
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.nests import leaves, map_leaves
from milrun.sources.onnx_source import OnnxSource
from milrun.sources.source import ArraySource, Clues, Inputs, Outputs, Slot, Source


class ArrayOrTensorSource(Source):
    """A function that may want either: it gets numpy arrays, and torch tensors if it refuses those."""

    def __init__(self, function: Callable[..., Any], slots: Sequence[Any] | None) -> None:
        from milrun.sources.torch_source import EagerSource

        super().__init__(slots)
        self._candidates: list[Source] = [ArraySource(function, slots), EagerSource(function, slots)]

    def run(self, inputs: Inputs) -> Outputs:
        refusals = []
        for candidate in self._candidates:
            try:
                outputs = candidate.run(inputs)
            except Error as error:
                refusals.append(refusal(error))
            else:
                self._candidates = [candidate]
                return outputs
        raise refusals[0] if len(refusals) == 1 else Error("as arrays: {}; as tensors: {}".format(*refusals))

    def run_again(self, inputs: Inputs) -> Outputs:
        return self._candidates[0].run_again(inputs) if len(self._candidates) == 1 else self.run(inputs)

    def run_at_fp64(self, inputs: Inputs) -> Outputs | None:
        return self._candidates[0].run_at_fp64(inputs)

    def trace(self, inputs: Inputs, at_fp64: bool, listener: _native.Listener) -> bool:
        return self._candidates[0].trace(inputs, at_fp64, listener)

    def clues(self) -> Clues:
        return self._candidates[0].clues()

    def weights(self) -> list[tuple[str, np.ndarray]]:
        return self._candidates[0].weights()


def open_source_file(path: str | os.PathLike[str], slots: Sequence[Any] | None, for_python: bool = True) -> Source:
    if not os.path.isfile(path):
        raise Error(f"there is no source file {os.fspath(path)}")
    if os.fspath(path).endswith(".onnx"):
        return OnnxSource(os.fspath(path))
    try:
        from milrun.sources.torch_source import load_source
    except ImportError as error:
        raise Error(f"reading {os.fspath(path)} needs torch, which could not be imported: {error}") from error
    return load_source(os.fspath(path), slots, for_python)


def open_for_command_line(path: str) -> Source:
    return open_source_file(path, None, for_python=False)


def open_source(source: Any, example: Sequence[Any] | None) -> Source:
    """`example` holds arguments as the user gave them, whose dtypes, ranks and nesting the source gets too."""
    slots = None if example is None else map_leaves(Slot.like, example)
    if isinstance(source, str | os.PathLike):
        return open_source_file(source, slots)
    if "torch" in sys.modules:
        from milrun.sources.torch_source import torch_source

        wants_tensors = any(is_torch_tensor(value) for _, value in leaves(example))
        try:
            if known := torch_source(source, slots, wants_tensors):
                return known
        except Exception as error:
            raise Error(f"the source cannot be used: {refusal(error)}") from error
    if not callable(source):
        raise Error(
            "the source must be an nn.Module, TorchScript, an ExportedProgram, an MLModel, the path of one of those "
            f"or of an .onnx file, or a function, not a {type(source).__name__}"
        )
    return (ArrayOrTensorSource if "torch" in sys.modules else ArraySource)(source, slots)
