"""Loading a model and running it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

import numpy as np

from milrun import _native
from milrun.base.arrays import is_instance, named_inputs, to_array
from milrun.base.errors import Error

if TYPE_CHECKING:
    from coremltools.models import MLModel
    from typing_extensions import Unpack

Precision: TypeAlias = Literal["declared", "fp32", "fp64", "ane"]
Kernels: TypeAlias = Literal["tuned", "reference"]
ModelLike: TypeAlias = "str | os.PathLike[str] | MLModel"


class Limits(TypedDict, total=False):
    """The command line's flags of the same names, with sizes in bytes."""

    max_memory: int | None
    max_tensor_size: int | None
    max_unpacked_size: int | None
    max_nesting: int | None
    max_loop_iterations: int | None


def _checked_limits(limits: Mapping[str, Any]) -> dict[str, int]:
    for name, value in limits.items():
        if name not in Limits.__annotations__:
            raise TypeError(f"got an unexpected keyword argument '{name}'")
        if value is not None and not (isinstance(value, int) and 0 <= value < 2 ** (31 if "nesting" in name else 63)):
            raise Error(f"{name} must be a whole number of 0 or more, not {value!r}")
    return {name: value for name, value in limits.items() if value is not None}


@dataclass(frozen=True)
class Feature:
    """One input, output or state, as the model describes it."""

    name: str
    kind: Literal["array", "image", "scalar", "dictionary"]
    dtype: str
    """In MIL's spelling, such as `fp16`."""
    shape: tuple[int, ...] | None
    """The default shape, if the model gives one."""
    size_ranges: tuple[tuple[int, int], ...] = ()
    """For an input with ranges: the lowest and highest size of each axis, with -1 for no limit."""
    enumerated_shapes: tuple[tuple[int, ...], ...] = ()


class IfPipeline(str):
    """A `stage` for which a model that is no pipeline may stand."""


class State:
    """What a model remembers between predictions. It starts as zeros. Get one from `Model.make_state`."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._contents = _native.State()

    def read_state(self, name: str) -> np.ndarray:
        """A copy of one state's contents."""
        return self._model.read_state(self._contents, str(name))

    def write_state(self, name: str, value: Any) -> None:
        self._model.write_state(self._contents, str(name), to_array(value, f"the value for state '{name}'"))


class Model:
    """One function of a Core ML model, ready to run from any number of threads. Get one from `load`."""

    functions: tuple[str, ...]
    """The names of all the functions in the file."""
    inputs: tuple[Feature, ...]
    outputs: tuple[Feature, ...]
    states: tuple[Feature, ...]

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._own_state = State(native)
        functions, inputs, outputs, states = native.interface()
        self.functions = tuple(functions)
        self.inputs, self.outputs, self.states = (
            tuple(
                Feature(
                    name, kind, dtype, None if shape is None else tuple(shape), tuple(ranges), tuple(map(tuple, shapes))
                )
                for name, kind, dtype, shape, ranges, shapes in rows
            )
            for rows in (inputs, outputs, states)
        )

    def make_state(self) -> State:
        return State(self._native)

    def predict(
        self, inputs: Mapping[str, Any], state: State | None = None, *, intermediates: bool | Iterable[str] = False
    ) -> dict[str, Any]:
        """Runs the model on arrays, torch tensors, lists or PIL images, and returns its outputs by name.

        Without `state`, a stateful model uses one of its own, which lasts as long as it does. `intermediates` names MIL
        values to return after the outputs; `True` asks for the result of every op.

        A contiguous array of the model's dtype is read in place. Outputs are yours to change, and have their declared
        dtype or that of `precision`. An image comes back as pixels, `[H, W, 3]` in RGB order or `[H, W]`; a classifier
        gives its label and a dictionary of scores.

        It releases the GIL, and answers Ctrl-C between ops. Threads that share a state take turns, and a forked child
        may go on using a model. A prediction that fails leaves the state as it was.
        """
        if state is not None and not isinstance(state, State):
            raise Error(f"the state must come from make_state(), but it is a {type(state).__name__}")
        if isinstance(intermediates, str):
            intermediates = [intermediates]
        wanted = None if intermediates is True else [str(name) for name in intermediates or ()]
        outputs = self._native.predict(named_inputs(inputs, self.inputs), (state or self._own_state)._contents, wanted)
        for feature in self.outputs:
            if feature.kind == "scalar":
                label = outputs[feature.name]
                outputs[feature.name] = label.item() if isinstance(label, np.ndarray) else label[0]
        return outputs

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(feature.name for feature in side) for side in (self.inputs, self.outputs))
        return f"<milrun.Model ({inputs}) -> ({outputs})>"


def is_mlmodel(model: object) -> bool:
    return is_instance(model, "coremltools.models", "MLModel")


def load(
    model: ModelLike,
    *,
    function: str | None = None,
    stage: int | str | None = None,
    precision: Precision = "declared",
    kernels: Kernels = "tuned",
    threads: int | None = None,
    seed: int = 0,
    **limits: Unpack[Limits],
) -> Model:
    """Reads and checks a model, given as a path or as coremltools' `MLModel`.

    `function` chooses among those of a multifunction model, and `stage` among those of a pipeline, by its number from 0
    or its name. At the `declared` precision each result is rounded to its dtype; `fp32` and `fp64` hold all floats at
    that width; `ane` estimates the Neural Engine's arithmetic. `threads` defaults to every core. `seed` feeds random
    ops. `limits` hold for the loading and for each run of the result.
    """
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise Error(f"threads must be a whole number from 1 to 1024, not {threads!r}")
    if not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise Error(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    given = _checked_limits(limits)
    part = "" if stage is None else str(stage), isinstance(stage, IfPipeline)

    def load_path(path: str | os.PathLike[str], default_function: str | None = None) -> Model:
        name = str(function or default_function or "")
        return Model(_native.load(path, *part, name, str(precision), str(kernels), threads or 0, seed, given))

    if isinstance(model, str | os.PathLike):
        return load_path(model)
    if not is_mlmodel(model):
        raise Error(f"the model must be a path or a coremltools MLModel, not a {type(model).__name__}")
    if model.is_package:
        return load_path(model.package_path, model.function_name)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := os.path.join(folder, "model.mlmodel"))
        return load_path(path, model.function_name)
