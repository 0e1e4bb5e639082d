"""The compiled part. Arrays that go in must be aligned and C-contiguous. Failures raise `milrun.Error`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from milrun.judging.data import Sample
from milrun.judging.question import Question
from milrun.sources.source import Source

_Named = Sequence[tuple[str, np.ndarray]]
_Feature = tuple[
    str,
    Literal["array", "image", "scalar", "dictionary"],
    str,
    list[int] | None,
    list[tuple[int, int]],
    list[list[int]],
]

version: str
default_budget: float
repeatable_share: float

class State: ...
class SourceMemory: ...

class Report:
    def gravity(self) -> int:
        """That of its summary in `decide`'s order; 0 for a pass."""
    def failing_model(self) -> str:
        """Of an app; empty if its summary is not one model's."""
    def set_mistake(self, rule: str, facts: Mapping[str, str | int], /) -> None:
        """In place of all that was located."""
    def set_source_op(self, op: str, module: str, file: str, line: int, /) -> None: ...
    def add_hint(self, rule: str, facts: Mapping[str, str | int], /) -> None: ...
    def add_size(
        self, name: str, size: int, metric: str, value: float, is_uniform: bool, is_chosen: bool, /
    ) -> None: ...
    def set_repairs(self, sentences: Sequence[str], /) -> None: ...
    def render(self, model: str, source: str, /) -> tuple[str, str, str, str, list[dict[str, np.ndarray]]]:
        """The JSON, the text, the verbose text, the page and the inputs that were judged."""

class Model:
    def interface(self) -> tuple[list[str], list[_Feature], list[_Feature], list[_Feature]]:
        """The names of all functions, then the chosen one's inputs, outputs and states."""
    def predict(self, inputs: _Named, state: State | None, intermediates: Sequence[str] | None) -> dict[str, Any]:
        """`None` for `intermediates` asks for all of them."""
    def read_state(self, state: State, name: str, /) -> np.ndarray: ...
    def write_state(self, state: State, name: str, value: np.ndarray, /) -> None: ...
    def check(self, name: str, modules: dict[str, str], /) -> tuple[str, str, str]:
        """The JSON, the text and the page of `milrun check`."""
    def refusals(self) -> list[str]:
        """The messages of its `refused` findings."""
    def costs(self, source: Source | Model, samples: Sequence[Sample], /) -> str:
        """That field of the JSON report."""
    def sample_files(self, folder: str, /) -> list[os.PathLike[str]]: ...
    def parity(
        self,
        source: Source | Model | None,
        inputs: Sequence[_Named],
        question: Question,
        modules: dict[str, str],
    ) -> Report:
        """`modules` gives the source's submodule by the name of a MIL value."""

class Listener:
    """`SourceListener` of golden/sources/source.h."""

    def on_input(self, value: np.ndarray, /) -> int: ...
    def on_weight(self, name: str, value: np.ndarray, /) -> int: ...
    def on_result(
        self,
        op: str,
        module: str,
        file: str,
        line: int,
        arguments: Sequence[int],
        name: str,
        value: np.ndarray,
        numbers: Sequence[float],
        /,
    ) -> int: ...
    def on_output(self, value_id: int, /) -> None: ...

def load(
    path: str | os.PathLike[str],
    stage: str,
    is_stage_optional: bool,
    function: str,
    precision: str,
    kernels: str,
    threads: int,
    seed: int,
    limits: dict[str, int],
    /,
) -> Model:
    """Reads and checks a model. Planning waits for the first run."""

def app_report(
    outcomes: Sequence[Any], models: Sequence[tuple[str, Report]], question: Question, shown: str, /
) -> Report: ...
def error_share(actual: np.ndarray, expected: np.ndarray, /) -> float:
    """The largest error, as a share of its scale."""

def error_report(rule: str, facts: Mapping[str, str | int], /) -> Report: ...
def run_command_line(arguments: Sequence[bytes], /) -> int: ...

# golden/sources/torchscript_rules.h
def why_no_torchscript(path: str, cause: str, for_python: bool, /) -> str: ...
def cause_in(message: str, /) -> str: ...
def tells_of_no_memory(message: str, /) -> bool: ...
def traced_origin(stack: str, /) -> tuple[str, int]: ...
