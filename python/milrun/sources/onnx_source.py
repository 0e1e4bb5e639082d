"""An .onnx file as the source, through ONNX Runtime. With the `onnx` package it also shows its weights and values."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

import numpy as np

from milrun import _native
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.sources.source import Inputs, Outputs, Source, copy_outputs


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


class OnnxSource(Source):
    def __init__(self, path: str) -> None:
        super().__init__(None)
        if importlib.util.find_spec("onnxruntime") is None:
            raise Error(f"running {path} needs ONNX Runtime: pip install onnxruntime")
        self._path = path
        try:
            self._session = self._start(path)
        except Exception as error:
            raise Error(f"ONNX Runtime cannot load {path}: {refusal(error)}") from error
        self._formals = self._session.get_inputs()

    def _start(self, model: str | bytes) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Its threads would otherwise keep the cores busy while the model runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    @staticmethod
    def _dtype_of(formal: Any) -> np.dtype:
        name = formal.type.removeprefix("tensor(").removesuffix(")")
        return np.dtype({"float": "float32", "double": "float64"}.get(name, name))

    def _feed(self, step: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if len(step) != len(self._formals):
            raise Error(f"the source takes {len(self._formals)} inputs, but the model has {len(step)}")
        names = [formal.name for formal in self._formals]
        arrays = [step[name] for name in names] if set(names) == set(step) else step.values()
        return {
            formal.name: (array.reshape(()) if formal.shape == [] and array.size == 1 else array).astype(
                self._dtype_of(formal)
            )
            for formal, array in zip(self._formals, arrays, strict=True)
        }

    def run(self, inputs: Inputs) -> Outputs:
        names = [output.name for output in self._session.get_outputs()]
        try:
            return [copy_outputs(zip(names, self._session.run(None, self._feed(step)), strict=True)) for step in inputs]
        except Exception as error:
            raise refusal(error) from error

    def input_example(self, position: int) -> np.ndarray | None:
        return np.zeros(1, self._dtype_of(self._formals[position])) if position < len(self._formals) else None

    def _load(self) -> tuple[Any, dict[str, np.ndarray]]:
        import onnx

        model = onnx.load(self._path)
        stored = ((each.name, onnx.numpy_helper.to_array(each)) for each in model.graph.initializer)
        return model, {name: np.require(array, requirements=["C", "A"]) for name, array in stored if _is_numeric(array)}

    def weights(self) -> list[tuple[str, np.ndarray]]:
        stored = self._load()[1] if importlib.util.find_spec("onnx") else {}
        return [(name, array) for name, array in stored.items() if array.dtype.kind == "f"]

    def trace(self, inputs: Inputs, at_fp64: bool, listener: _native.Listener) -> bool:
        if at_fp64 or importlib.util.find_spec("onnx") is None:
            return False
        model, stored = self._load()
        outputs = [output.name for output in model.graph.output]
        for name in (name for node in model.graph.node for name in node.output if name and name not in outputs):
            model.graph.output.add().name = name
        try:
            session = self._start(model.SerializeToString())
        except Exception as error:
            refusal(error)
            return False
        ids = {name: listener.on_weight(name, array) for name, array in stored.items()}
        for feed in map(self._feed, inputs):
            ids.update({name: listener.on_input(array) for name, array in feed.items()})
            values = dict(zip((each.name for each in model.graph.output), session.run(None, feed), strict=True))
            for node in model.graph.node:
                # PyTorch's exporter names a node after its module, as in /encoder/layers.0/Add.
                module = os.path.dirname(node.name).strip("/").replace("/", ".")
                arguments = [ids[name] for name in node.input if name in ids]
                numbers = [each.f for each in node.attribute if each.type == each.FLOAT]
                for name in (name for name in node.output if _is_numeric(values.get(name))):
                    ids[name] = listener.on_result(
                        f"onnx::{node.op_type}", module, "", 0, arguments, name, values[name], numbers
                    )
            for name in outputs:
                listener.on_output(ids.get(name, -1))
        return True
