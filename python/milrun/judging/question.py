"""What the native verdict is asked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from milrun import _native
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.judging.data import Sample, Samples
from milrun.judging.preprocess import Probe

Metric: TypeAlias = Callable[[np.ndarray, np.ndarray], "float | None"]
Require: TypeAlias = Mapping[str, Any]

_OWN_FIELDS = (
    "psnr",
    "cosine",
    "top1",
    "kl",
    "perplexity",
    "source_perplexity",
    "spread",
    "rows",
    "changed",
    "by_position",
)


class Requirement(NamedTuple):
    output: str
    metric: str
    limit: float
    is_ceiling: bool | None
    """None for whichever suits the metric."""


@dataclass(frozen=True)
class Question:
    budget: float | None = None
    tolerance: tuple[float, float] | None = None
    """atol and rtol."""
    requirements: Sequence[Requirement] = ()
    ignore: Sequence[str] = ()
    strict: bool = False
    explain: bool = False
    time_limit: float | None = None
    probes: Sequence[Probe] = ()
    check_picture: Callable[[str, np.ndarray], None] | None = None
    data: Samples | None = None
    fit: str = "crop"
    only_given: bool = False
    """For a caller whose ranges are made up: the shapes and the state that the model declares are not tried."""
    only_measures: bool = False
    """For a search: one run of each side, which can show a failure and never a pass."""
    known: Sequence[tuple[str, dict[str, str]]] = ()
    """Findings of the caller's own, each a rule and its facts."""
    variations: Sequence[Sample] = ()
    """Made from the user's inputs. They are judged as those are, if the source takes them."""
    originals: Sequence[tuple[str, np.ndarray]] = ()
    """The constants as the converter had them before it rounded them."""
    source_memory: _native.SourceMemory | None = None
    metrics: Sequence[tuple[str, Callable[[str, np.ndarray, np.ndarray], float | None]]] = ()
    labels: Sequence[str] = ()
    show: Callable[[str], None] | None = None


def amount(name: str, value: Any, may_be_infinite: bool = False) -> float | None:
    if value is not None and not (
        isinstance(value, Real) and float(value) >= 0 and (may_be_infinite or math.isfinite(value))
    ):
        raise Error(f"{name} must be a number of 0 or more, not {value!r}")
    return None if value is None else float(value)


def names_in(rules: Sequence[str] | None) -> list[str]:
    return [rules] if isinstance(rules, str) else list(map(str, rules or ()))


def requirements_in(require: Require | None, output: str = "") -> Iterator[Requirement]:
    if require is not None and not isinstance(require, Mapping):
        raise Error(f'require must be a dictionary such as {{"top1": 0.98}}, not a {type(require).__name__}')
    for name, limit in (require or {}).items():
        if isinstance(limit, Mapping) and not output:
            yield from requirements_in(limit, str(name))
            continue
        is_range = isinstance(limit, tuple) and len(limit) == 2
        for bound, is_ceiling in zip(limit, (False, True), strict=True) if is_range else [(limit, None)]:
            if bound is None and is_range:
                continue
            if not isinstance(bound, Real) or math.isnan(bound):
                raise Error(f"the limit of {name} must be a number or a pair (lowest, highest), not {limit!r}")
            yield Requirement(output, str(name), float(bound), is_ceiling)


def own_metrics(metrics: Mapping[str, Metric] | None) -> list[tuple[str, Any]]:
    def guarded(name: str, metric: Metric) -> Callable[[str, np.ndarray, np.ndarray], float | None]:
        if name in _OWN_FIELDS or name.startswith("each_") or not callable(metric):
            raise Error(f"metric '{name}' must be a function, with a name that milrun does not use")

        def measure(output: str, actual: np.ndarray, expected: np.ndarray) -> float | None:
            try:
                value = metric(actual.astype(np.float64), expected.astype(np.float64))
                return None if value is None else float(value)
            except Exception as error:
                raise Error(f"metric '{name}' fails on output '{output}': {refusal(error)}") from error

        return measure

    return [(str(name), guarded(name, metric)) for name, metric in (metrics or {}).items()]


def labels_of(source: Any) -> list[str]:
    """Those that a model of transformers knows its classes by."""
    source = getattr(source, "__self__", source)
    modules = source.modules() if callable(getattr(source, "modules", None)) else ()
    tables = (getattr(getattr(module, "config", None), "id2label", None) for module in modules)
    table: dict[int, str] = next(filter(None, tables), {})
    return [] if table.get(0) == "LABEL_0" else [str(table[key]) for key in sorted(table)]
