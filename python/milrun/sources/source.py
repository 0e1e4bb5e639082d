"""The models that a conversion is compared with, behind the interface of golden/sources/source.h."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from milrun import _native
from milrun.base.arrays import is_instance, is_torch_tensor, to_array
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.nests import leaves, map_leaves

Inputs: TypeAlias = list[dict[str, np.ndarray]]
"""By step, in the model's order and dtypes. They must not be written to."""
Outputs: TypeAlias = list[list[tuple[str, np.ndarray]]]
"""By step, in the source's order. Only those from a dictionary have names."""
Retrace: TypeAlias = tuple[Outputs | None, str, int]
"""What a trace gave, unless it raised, and the file and line at which tracing took a value for a constant."""


@dataclass
class Clues:
    """`SourceClues`."""

    parameters: list[str] = field(default_factory=list)
    binds_by_name: bool = False
    training_op: str = ""
    written_buffers: list[str] = field(default_factory=list)


class Slot:
    """Where one of the model's inputs goes among the source's arguments, and what the source wants there."""

    def __init__(self, dtype: np.dtype | None = None, is_scalar: bool = False, number: type | None = None) -> None:
        self.dtype = dtype
        self.is_scalar = is_scalar
        self.number = number
        """For a Python number in place of an array."""

    @staticmethod
    def like(example: Any) -> Slot | None:
        if example is None or isinstance(example, Slot):
            return example
        if is_instance(example, "PIL.Image", "Image"):
            return Slot()
        array = to_array(example, "an input")
        # numpy makes fp64 unless told otherwise, so only a tensor means it.
        dtype = None if array.dtype == np.float64 and not is_torch_tensor(example) else array.dtype
        return Slot(dtype, array.ndim == 0, type(example) if type(example) in (bool, int, float) else None)


class Source:
    """Calls a function with the model's inputs. `run` raises `Error` where the function refuses them."""

    def __init__(self, slots: Sequence[Any] | None) -> None:
        self.slots = slots
        """The arguments, nested as the source takes them, with a `Slot` for each input. None if they are unknown."""

    def run(self, inputs: Inputs) -> Outputs:
        raise NotImplementedError

    def run_again(self, inputs: Inputs) -> Outputs:
        return self.run(inputs)

    def run_at_fp64(self, inputs: Inputs) -> Outputs | None:
        return None

    def trace(self, inputs: Inputs, at_fp64: bool, listener: _native.Listener) -> bool:
        return False

    def clues(self) -> Clues:
        return Clues()

    def run_in_training_mode(self, inputs: Inputs) -> Outputs | None:
        return None

    def run_as_traced_with(self, example: dict[str, np.ndarray], inputs: Inputs) -> Retrace | None:
        return None

    def weights(self) -> list[tuple[str, np.ndarray]]:
        return []

    def example_inputs(self) -> list[np.ndarray]:
        """Those that the source was traced or exported with."""
        return []

    def input_example(self, position: int) -> np.ndarray | None:
        """An array of the dtype that the source wants for an input, if that is known."""
        slots = slots_in(self.slots)
        dtype = slots[position].dtype if position < len(slots) else None
        return None if dtype is None else np.zeros(1, dtype)

    def deal(self, step: dict[str, np.ndarray], convert: Callable[[np.ndarray, Slot], Any]) -> Any:
        """Fills the slots with the step's arrays, each converted."""
        slots = [Slot() for _ in step] if self.slots is None else self.slots
        wanted = len(slots_in(slots))
        if wanted != len(step):
            raise Error(f"the source takes {wanted} inputs, but the model has {len(step)}")
        arrays = iter(step.values())

        def fill(slot: Any) -> Any:
            if not isinstance(slot, Slot):
                return slot
            array = next(arrays)
            if slot.number is not None:
                return slot.number(array.item())
            return convert(array.reshape(()) if slot.is_scalar and array.size == 1 else array, slot)

        return map_leaves(fill, slots)


def slots_in(arguments: Any) -> list[Slot]:
    return [slot for _, slot in leaves(arguments) if isinstance(slot, Slot)]


def parameters_of(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def call_with(function: Callable[..., Any], names: Sequence[str], arguments: Sequence[Any], signature_of: Any) -> Any:
    """Calls by keyword where each of the model's inputs is named after a parameter, and otherwise by position."""
    if len(names) == len(arguments) and set(names) <= set(parameters_of(signature_of)):
        return function(**dict(zip(names, arguments, strict=True)))
    return function(*arguments)


def copy_outputs(outputs: Iterable[tuple[str, Any]]) -> list[tuple[str, np.ndarray]]:
    """An output may be a buffer that the next step writes to."""
    return [(key, to_array(value, "an output of the source").copy()) for key, value in outputs]


class ArraySource(Source):
    """A function of numpy arrays, such as a TensorFlow or JAX model."""

    def __init__(self, function: Callable[..., Any], slots: Sequence[Any] | None) -> None:
        super().__init__(slots)
        self._function = function

    def run(self, inputs: Inputs) -> Outputs:
        try:
            return self._run(inputs, None)
        except Exception as error:
            raise refusal(error) from error

    def run_at_fp64(self, inputs: Inputs) -> Outputs | None:
        try:
            # Several steps suggest a state, which nothing here could reset.
            return self._run(inputs, np.float64) if len(inputs) == 1 else None
        except Exception as error:
            refusal(error)
            return None

    def clues(self) -> Clues:
        return Clues(parameters_of(self._function), binds_by_name=True)

    def _run(self, inputs: Inputs, floats: type | None) -> Outputs:
        def convert(array: np.ndarray, slot: Slot) -> np.ndarray:
            usual = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype
            dtype = usual if slot.dtype is None else slot.dtype
            return array.astype(floats if floats and dtype.kind == "f" else dtype)

        function = self._function
        results = (call_with(function, list(step), self.deal(step, convert), function) for step in inputs)
        return [copy_outputs(leaves(result)) for result in results]
