"""Inputs and data sets in the forms that users hold them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from milrun._arrays import is_torch_tensor, leaves, map_leaves, named_inputs, to_array
from milrun._errors import Error
from milrun._failures import printable, refusal
from milrun._model import Model
from milrun._source import Slot

_MOST_FAILURES_IN_A_ROW = 100


@dataclass
class Sample:
    """`DataSample` of golden/experiment/data_set.h."""

    name: str
    steps: list[list[tuple[str, np.ndarray]]] = field(default_factory=list)
    file: str | None = None
    problem: str = ""
    next_tokens: list[list[int]] = field(default_factory=list)


def steps_in(inputs: Any) -> list[Any]:
    if inputs is None:
        return []
    is_series = isinstance(inputs, list) and inputs and all(isinstance(step, Mapping | tuple) for step in inputs)
    return inputs if is_series else [inputs]


def by_name(step: Any, model: Model) -> Mapping[str, Any]:
    if isinstance(step, Mapping):
        return step
    values = [value for _, value in leaves(step)]
    names = [feature.name for feature in model.inputs]
    if len(values) > len(names):
        raise Error(f"{len(values)} inputs were given, but the model takes {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=False))


def as_arguments(step: Any, model: Model) -> Sequence[Any] | None:
    """A step as the source would be called with it; nothing if it leaves an optional input out."""
    if isinstance(step, Mapping):
        step = [step.get(feature.name) for feature in model.inputs]
        step = [value if not isinstance(value, list | tuple) else to_array(value, "an input") for value in step]
    arguments = step if isinstance(step, list | tuple) else [step]
    if len(list(leaves(arguments))) != len(model.inputs):
        return None
    # The source gets a picture preprocessed, so the dtype of its pixels says nothing.
    features = iter(model.inputs)
    return map_leaves(
        lambda value: Slot() if value is not None and next(features).kind == "image" else value, arguments
    )


def _without_labels(step: Any, model: Model) -> Any:
    """A loader gives labels after the inputs, or under keys of their own."""
    names = [feature.name for feature in model.inputs]
    if isinstance(step, Mapping):
        return {name: step[name] for name in names} if all(name in step for name in names) else step
    if not isinstance(step, list | tuple):
        return step
    if step and isinstance(step[0], Mapping) and all(name in step[0] for name in names):
        return _without_labels(step[0], model)
    while len(step) > 1 and len(list(leaves(step[:-1]))) >= len(names):
        step = step[:-1]
    return tuple(step)


class Samples:
    """Reads an iterable once. A sample that cannot be read comes with its problem."""

    def __init__(self, data: Any, model: Model) -> None:
        is_one = isinstance(data, Mapping | np.ndarray | bytes) or is_torch_tensor(data)
        if is_one or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
            raise Error(f"data must be a folder or an iterable of samples, not a {type(data).__name__}")
        try:
            self.size = len(data) if isinstance(data, Sized) else 0
        except TypeError:  # A loader over a stream.
            self.size = 0
        self.example: Sequence[Any] | None = None
        """The arguments of the first sample that could be read."""
        self._model = model
        self._items = iter(data)
        self._count = self._failures = 0
        self._ahead: list[Sample] = []
        while len(self._ahead) < _MOST_FAILURES_IN_A_ROW and (sample := self._read()):
            self._ahead.append(sample)
            if not sample.problem:
                break

    def next(self) -> Sample | None:
        return self._ahead.pop(0) if self._ahead else self._read()

    def _read(self) -> Sample | None:
        name = f"sample {self._count}"
        self._count += 1
        try:
            item = next(self._items)
        except StopIteration:
            return None
        except Exception as error:
            self._failures += 1
            # A generator that has raised gives nothing more, which must not pass for its end.
            if inspect.isgenerator(self._items) or self._failures == _MOST_FAILURES_IN_A_ROW:
                raise Error(f"the data raises at {name}: {refusal(error)}") from error
            return Sample(name, problem=str(refusal(error)))
        self._failures = 0
        if isinstance(item, str | os.PathLike):
            return Sample(printable(os.fsdecode(item)), file=os.fsdecode(item))
        name = printable(os.fsdecode(getattr(item, "filename", None) or name))
        try:
            return self._sample_of(item, name)
        except Exception as error:
            return Sample(name, problem=str(refusal(error)))

    def _sample_of(self, item: Any, name: str) -> Sample:
        if isinstance(item, Sample):
            steps, sample = [dict(step) for step in item.steps[:1]], item
        else:
            steps = [_without_labels(step, self._model) for step in steps_in(item)]
            named = (by_name(step, self._model) for step in steps)
            sample = Sample(name, [named_inputs(step, self._model.inputs, turn_upright=True) for step in named])
        if self.example is None and steps:
            self.example = as_arguments(steps[0], self._model)
        return sample
