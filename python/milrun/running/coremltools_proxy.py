"""Stands in for the part of coremltools that only a Mac has."""

from __future__ import annotations

import time
import warnings
from typing import Any, NoReturn

import numpy as np

from milrun.base.arrays import named_inputs
from milrun.base.errors import Error
from milrun.running.model import Model, State, load
from milrun.running.shape_errors import core_ml_words

MACOS_VERSION = (26, 0)
"""The first that runs every opset which milrun does."""


class NotAnMLProgramError(Error):
    """The model is of one of Core ML's other kinds, such as a `neuralNetwork`."""


def _as_core_ml_returns(value: Any) -> Any:
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value


def _with_overflow(model: Model, inputs: dict[str, Any]) -> dict[str, Any]:
    """Core ML makes an infinity of what fp16 cannot hold, where milrun's own `predict` refuses it."""
    inputs = dict(inputs)
    for name in (feature.name for feature in model.inputs if feature.dtype == "fp16" and feature.name in inputs):
        [(_, given)] = named_inputs({name: inputs[name]}, model.inputs)
        beyond = given[np.isfinite(given) & (np.abs(given, dtype=np.float64) >= 65520)]
        if beyond.size:
            warnings.warn(
                f"input '{name}' holds {beyond[0]:g}, which becomes inf at fp16", RuntimeWarning, stacklevel=5
            )
            with np.errstate(over="ignore"):
                inputs[name] = given.astype(np.float16)
    return inputs


def _warn_of_dtypes(model: Model, inputs: dict[str, Any]) -> None:
    """Apple's binding makes an `MLMultiArray` of these dtypes alone. coremltools has widened fp16 by now."""
    for name in (feature.name for feature in model.inputs if feature.kind == "array"):
        given = inputs.get(name)
        if isinstance(given, np.ndarray) and given.dtype.name not in ("float16", "float32", "float64", "int8", "int32"):
            wanted = "int32" if given.dtype.kind in "iu" else "float32"
            message = f"input '{name}' is {given.dtype}, which a Mac refuses as not convertible. Cast it to {wanted}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)


def _has_program(spec: Any) -> bool:
    kind = spec.WhichOneof("Type") or ""
    if not kind.startswith("pipeline"):
        return kind in ("mlProgram", "nonMaximumSuppression")
    pipeline = spec.pipeline if kind == "pipeline" else getattr(spec, kind).pipeline
    return all(_has_program(stage) for stage in pipeline.models)


class StateProxy(State):
    def read_state(self, name: str) -> np.ndarray:
        return _as_core_ml_returns(super().read_state(name))


class ModelProxy:
    """What coremltools expects of `libcoremlpython._MLModelProxy`, under its names."""

    predictions = 0
    """Those that were begun in this process."""

    def __init__(self, path: str, compute_units: str, function: str, hints: dict[str, str], asset: None) -> None:
        # The file is read now, since it may be temporary. Planning waits for the first prediction, and so does raising:
        # a script that only converts must work as it did. A Mac warns here too.
        self._arguments = path, compute_units, function, hints, asset
        self._predict_nanoseconds: int | None = None
        start = time.perf_counter_ns()
        self._loaded: Model | Error
        try:
            self._loaded = load(path, function=function)
        except Error as error:
            self._loaded = NotAnMLProgramError(error) if self._is_other_kind(path) else error
        self._load_nanoseconds = time.perf_counter_ns() - start
        for problem in self._problems():
            warnings.warn(problem, RuntimeWarning, stacklevel=4)

    def _problems(self) -> list[str]:
        if isinstance(self._loaded, Model):
            return self._loaded._native.refusals()
        if isinstance(self._loaded, NotAnMLProgramError):
            return []  # A Mac runs those.
        return [f"the model does not load, so predict() will fail: {self._loaded}"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @staticmethod
    def _is_other_kind(path: str) -> bool:
        from coremltools.models.utils import load_spec

        try:
            return not _has_program(load_spec(path))
        except Exception:
            return False

    @property
    def _model(self) -> Model:
        if isinstance(self._loaded, Error):
            raise self._loaded
        return self._loaded

    @staticmethod
    def maximum_supported_specification_version() -> int:
        return 2**31 - 1  # coremltools would drop a newer model in silence; milrun says what it cannot read.

    def predict(self, inputs: dict[str, Any], state: State | None) -> dict[str, Any]:
        ModelProxy.predictions += 1
        model = self._model
        if state is None and model.states:
            raise Error("the model has state: pass the result of make_state() to predict")
        _warn_of_dtypes(model, inputs)
        start = time.perf_counter_ns()
        try:
            outputs = model.predict(_with_overflow(model, inputs), state)
        except Error as error:
            # Callers know a failed prediction by these words, with which Core ML begins.
            causes = "; ".join([str(error), *core_ml_words(model.inputs, inputs)])
            raise Error(f"Unable to compute the prediction using ML Program: {causes}") from None
        self._predict_nanoseconds = time.perf_counter_ns() - start
        for name in (feature.name for feature in model.outputs if feature.kind == "image"):
            from PIL import Image

            image = Image.fromarray(outputs[name])
            outputs[name] = image.convert("RGBA") if image.mode == "RGB" else image
        return {name: _as_core_ml_returns(value) for name, value in outputs.items()}

    def batchPredict(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self.predict(inputs, None) for inputs in batch]

    def newState(self) -> State:
        return StateProxy(self._model._native)

    def get_load_duration_in_nano_seconds(self) -> int:
        return self._load_nanoseconds

    def get_last_predict_duration_in_nano_seconds(self) -> int | None:
        return self._predict_nanoseconds

    def get_compiled_model_path(self) -> NoReturn:
        raise Error("only Apple's compiler makes an .mlmodelc; milrun runs the package as it is")


def patch_coremltools() -> None:
    """Makes each `MLModel` and `CompiledMLModel` that is made afterwards run on milrun.

    That covers `predict`, batches, `make_state` and `function_name`. Results have Core ML's types, so fp16 comes back
    as float32 and an image as a PIL image. An input beyond fp16 becomes an infinity, with a warning. What a Mac refuses
    gives a `RuntimeWarning`: a model that breaks a rule of `check`, a package that does not load, and a dtype that
    Apple's binding does not take, such as int64. Compute units and optimization hints are ignored. `neuralnetwork`
    models, `compile_model`, `get_compiled_model_path` and compute plans still need a Mac. To all code outside those two
    classes this is no Mac.

    `pytest --milrun` applies the patch before any test is collected, in each worker of pytest-xdist too, and says how
    many tests reached `predict`. There `ct.utils._is_macos()` and `_macos_version()` answer macOS 26, since tests ask
    before they compare. coremltools' own suites, which need scipy, then run on the `mlprogram` backend unless
    `PYMIL_TEST_TARGETS` says otherwise, and those that predict with a `neuralnetwork` are skipped.
    """
    try:
        from coremltools.models import _compiled_model, model
    except ImportError as error:
        raise Error(f"coremltools could not be imported: {error}") from error
    for module in (model, _compiled_model):
        module._MLModelProxy = ModelProxy
        module._macos_version = lambda: MACOS_VERSION
    model._is_macos = lambda: True
