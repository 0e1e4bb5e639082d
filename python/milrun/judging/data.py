"""Inputs and data sets in the forms that users hold them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from milrun.base.arrays import is_torch_tensor, named_inputs, to_array
from milrun.base.errors import Error
from milrun.base.failures import printable, refusal
from milrun.base.nests import leaves, map_leaves
from milrun.running.model import Model
from milrun.sources.source import Slot

_MOST_FAILURES_IN_A_ROW = 100


@dataclass
class Sample:
    """That of golden/experiment/samples.h."""

    name: str
    steps: list[list[tuple[str, np.ndarray]]] = field(default_factory=list)
    file: str | None = None
    problem: str = ""
    ends_early: bool = False
    """It stands for all that the data did not give."""
    next_tokens: list[list[int]] = field(default_factory=list)
    arguments: Sequence[Any] | None = None
    """Its first step as the source would be called with it."""


def steps_in(inputs: Any) -> list[Any]:
    if inputs is None:
        return []
    is_series = isinstance(inputs, list) and inputs and all(isinstance(step, Mapping | tuple) for step in inputs)
    return inputs if is_series else [inputs]


def _by_name(step: Any, model: Model) -> Mapping[str, Any]:
    if isinstance(step, Mapping):
        return step
    values = [value for _, value in leaves(step)]
    names = [feature.name for feature in model.inputs]
    if len(values) > len(names):
        raise Error(f"{len(values)} inputs were given, but the model takes {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=False))


def _as_arguments(step: Any, model: Model) -> Sequence[Any] | None:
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
        return {name: step[name] for name in names if name in step}
    if not isinstance(step, list | tuple):
        return step
    if step and isinstance(step[0], Mapping) and all(name in step[0] for name in names):
        return _without_labels(step[0], model)
    while len(step) > 1 and len(list(leaves(step[:-1]))) >= len(names):
        step = step[:-1]
    return tuple(step)


def size_of(data: Any) -> int | None:
    is_one = isinstance(data, Mapping | np.ndarray | bytes) or is_torch_tensor(data)
    if is_one or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise Error(f"data must be a folder or an iterable of samples, not a {type(data).__name__}")
    try:
        return len(data)
    except TypeError:  # A stream, or a loader over one.
        return None


def _own_copy(value: Any) -> Any:
    """A loader may fill the same memory with its next sample."""
    return value.clone() if is_torch_tensor(value) else value.copy() if isinstance(value, np.ndarray) else value


def items_in(data: Any, copies: bool = True) -> Iterator[Any]:
    """Each item of an iterable or a `Dataset` or, where getting it raises, a `Sample` with that problem."""
    size = size_of(data)
    by_index = size is not None and not isinstance(data, Iterable)
    try:
        items = map(data.__getitem__, range(size or 0)) if by_index else iter(data)
    except Exception as error:
        raise Error(f"the data cannot be opened: {refusal(error)}") from error
    problems: list[str] = []
    for count in itertools.count():
        if size is None and len(problems) == _MOST_FAILURES_IN_A_ROW:
            break
        try:
            item, problems = map_leaves(_own_copy, next(items)) if copies else next(items), []
        except StopIteration:
            break
        except Exception as error:
            problems.append(str(refusal(error)))
            item = Sample(f"sample {count}", problem=problems[-1])
        yield item
        if problems and size is not None and count >= size:
            return
    # An iterator that has raised mostly gives nothing more, which must not pass for its end.
    if count < size if size is not None else problems:
        promised = "" if size is None else f" of {size}"
        cause = f", after {problems[-1]}" if problems else ""
        yield Sample("the rest", problem=f"it stops at sample {count}{promised}{cause}", ends_early=True)


class Samples:
    """Reads a folder or an iterable once. A sample that cannot be read comes with its problem."""

    def __init__(self, data: Any, model: Model) -> None:
        if isinstance(data, str | os.PathLike):
            folder = os.fsdecode(data)
            files = map(os.fspath, model._native.sample_files(folder))
            data = [Sample(printable(os.path.relpath(file, folder)), file=file) for file in files]
        self.size = size_of(data) or 0
        samples = (_sample_of(item, f"sample {count}", model) for count, item in enumerate(items_in(data)))
        ahead = []
        for sample in samples:
            ahead.append(sample)
            if not sample.problem:
                break
        self.example = ahead[-1].arguments if ahead else None
        """The arguments of the first sample that could be read."""
        self._samples = itertools.chain(ahead, samples)

    def next(self) -> Sample | None:
        return next(self._samples, None)


def _sample_of(item: Any, name: str, model: Model) -> Sample:
    if isinstance(item, Sample):
        return item
    if isinstance(item, str | os.PathLike):
        return Sample(printable(os.fsdecode(item)), file=os.fsdecode(item))
    name = printable(os.fsdecode(getattr(item, "filename", None) or name))
    try:
        return sample_of([_without_labels(step, model) for step in steps_in(item)], name, model)
    except Exception as error:
        return Sample(name, problem=str(refusal(error)))


def sample_of(steps: list[Any], name: str, model: Model) -> Sample:
    arrays = [named_inputs(_by_name(step, model), model.inputs, turn_upright=True) for step in steps]
    return Sample(name, arrays, arguments=_as_arguments(steps[0], model) if steps else None)
