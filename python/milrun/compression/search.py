"""Finds the smallest mixture of weight formats that keeps a model good enough."""

from __future__ import annotations

import bisect
import json
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import coremltools as ct

from milrun import _native
from milrun.base.errors import Error, LimitError
from milrun.base.failures import refusal
from milrun.base.progress import Progress
from milrun.base.turns import quietly
from milrun.compression.ladder import Ladder, Option
from milrun.compression.schemes import Scheme, apply, configs_for, discard, remembering, schemes_for
from milrun.compression.weights import Weight, weights_of
from milrun.judging.data import Sample, Samples
from milrun.judging.parity import judge, names_of
from milrun.judging.report import Report
from milrun.running.model import is_mlmodel, load

_MOST_COST_SAMPLES = 32
_OF_SCORES = ("kl", "top1", "perplexity")
# Each round compresses the model for real. They end once the sizes that pass and fail are within this share.
_MOST_ROUNDS = 5
_NEAR_SHARE = 0.02
# A weight that costs nothing on a first step may on later ones. With this loss it is upgraded last, and not never.
_LEAST_LOSS = 1e-12


@dataclass(frozen=True)
class Compressed:
    """From `compress`. It is true only for a pass, and prints as its report."""

    model: Any
    report: Report
    """On all samples. It fails if no mixture will do."""
    config: list[Any]
    """Each `OptimizationConfig` goes in turn to `linear_quantize_weights` or `palettize_weights`, by what it holds."""
    size_bytes: int

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        return repr(self.report)


@dataclass(eq=False)
class _Candidate:
    name: str
    model: Any
    choice: dict[Weight, Scheme]
    is_uniform: bool
    size_bytes: int
    outcomes: list[dict[str, Any]] = field(default_factory=list)
    """Of each requirement, on each half of the samples that it was measured on. So are the two that follow."""
    meets: bool = True
    has_room: bool = True

    def worst(self, metric: str) -> tuple[float, float]:
        """By how much its worst outcome falls short of the limit, and that outcome's value."""
        pairs = (
            ((float(each["value"]) - float(each["limit"])) * (1 if each["is_ceiling"] else -1), float(each["value"]))
            for each in self.outcomes
            if each["metric"] == metric
        )
        return max(
            ((math.inf if math.isnan(gap) else gap, value) for gap, value in pairs), default=(math.inf, math.nan)
        )


def _size_of(model: Any) -> int:
    return sum(file.stat().st_size for file in Path(model.package_path).rglob("*") if file.is_file())


def _has_room(outcome: dict[str, Any], metrics: dict[str, Any]) -> bool:
    """The mean of as many other samples lies within about the same interval. That of top-1 is too wide to use."""
    interval = metrics[outcome["output"]]["spread"].get(outcome["metric"], {}).get("interval")
    if interval is None or outcome["metric"] == "top1":
        return True
    low, high, limit = map(float, (*interval, outcome["limit"]))
    return high <= limit if outcome["is_ceiling"] else low >= limit


@contextmanager
def _in_coremltools(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"coremltools cannot {what}: {refusal(error)}") from error


class _Search:
    def __init__(self, dense: Any, source: Any, max_bytes: float, options: dict[str, Any], progress: Progress) -> None:
        self._dense, self._source, self._max_bytes, self._progress = dense, source, max_bytes, progress
        self._wants_smallest = bool(options["require"]) or math.isinf(max_bytes)
        # With only a size to meet, any loss will do, but no fault.
        options = {**options, "time_limit": options["time_limit"] or 0}
        self._options = options if self._wants_smallest else {**options, "require": {"psnr": -math.inf}}
        self._running = {"threads": options["threads"]}
        self._tried: list[_Candidate] = []
        self._compressed: dict[Any, Any] = {}
        self._measuring: dict[str, Any] = {"source_memory": _native.SourceMemory(), "only_measures": True}
        self._searched: list[Sample] = []
        self._unseen: list[Sample] = []

    def _judge(
        self, model: Any, samples: list[Sample], sizes: Sequence[tuple[Any, ...]] = (), **changes: Any
    ) -> Report:
        judged = judge(model, self._source, None, {**self._options, "data": samples, **changes})
        for size in sizes:
            judged.add_size(*size)
        report = Report(judged, *names_of(model, self._source))
        if report.partial:
            raise KeyboardInterrupt
        return report

    def _meets_on(self, samples: list[Sample], candidate: _Candidate) -> bool:
        """The candidate keeps what is found."""
        self._progress.tell(f"measuring: {candidate.name}")
        report = self._judge(candidate.model, samples, **self._measuring)
        if report._rule == "limit_reached":
            raise LimitError(report.summary)
        outcomes, metrics = report.requirements, report.metrics
        candidate.meets &= report.verdict != "fail"
        candidate.has_room &= candidate.meets and all(_has_room(each, metrics) for each in outcomes)
        if not (outcomes and self._wants_smallest):  # Candidates are then ranked by their worst output.
            psnrs = (each["psnr"] for each in metrics.values() if each["psnr"] is not None)
            outcomes = [
                {"metric": "psnr", "value": each, "limit": 0, "is_ceiling": False, "met": True} for each in psnrs
            ]
        candidate.outcomes += outcomes
        if not candidate.outcomes:
            raise Error("compress needs an output of floats to measure")
        return candidate.meets

    def _candidate(self, name: str, choice: dict[Weight, Scheme], is_uniform: bool) -> _Candidate:
        self._progress.tell(f"compressing: {name}")
        with _in_coremltools(f"compress it ({name})"), remembering(self._compressed):
            model = apply(self._dense, configs_for(choice))
            self._tried.append(_Candidate(name, model, choice, is_uniform, _size_of(model)))
        self._meets_on(self._searched, self._tried[-1])
        return self._tried[-1]

    def _uniform_candidates(self, weights: list[Weight]) -> dict[Scheme, _Candidate]:
        """Fewer than four bits are tried only while the next size up is good enough, or too large."""
        found: dict[Scheme, _Candidate] = {}
        for scheme in reversed(schemes_for(self._dense)):
            last = self._tried[-1:]
            if not weights or (scheme.bits < 4 and self._fits(*last) and not (self._wants_smallest and last[0].meets)):
                break
            found[scheme] = self._candidate(scheme.name, dict.fromkeys(weights, scheme), True)
        return found

    def _ladder(self) -> Ladder:
        with _in_coremltools("read its weights"):
            weights = weights_of(self._dense)
        uniform = self._uniform_candidates(weights)
        reference = load(self._dense, **self._running)._native
        samples = self._searched[:_MOST_COST_SAMPLES]
        by_scores = all(each["metric"] in _OF_SCORES for candidate in self._tried for each in candidate.outcomes)
        named = {name: weight for weight in weights for name in weight.value_names}
        costs: defaultdict[Weight, dict[Scheme, tuple[int, float]]] = defaultdict(dict)
        for scheme, candidate in uniform.items():
            self._progress.tell(f"measuring what each weight costs as {scheme.name}")
            for cost in json.loads(load(candidate.model, **self._running)._native.costs(reference, samples)):
                loss = float(cost["kl"]) if by_scores and cost["kl"] is not None else float(cost["error"]) ** 2
                if weight := named.get(cost["weight"]):
                    size, tied_loss = costs[weight].get(scheme, (0, 0))
                    costs[weight][scheme] = size + cost["bytes"], tied_loss + loss
        options = {}
        for weight in weights:
            # One that has no cost, as in the body of a loop, is taken to pass on its own noise.
            guessed = {scheme: (weight.elements * scheme.bits // 8, 4.0**-scheme.bits) for scheme in uniform}
            options[weight] = [Option(weight.size_bytes, 0, None)] + [
                Option(size, loss + _LEAST_LOSS / scheme.bits, scheme)
                for scheme, (size, loss) in (costs[weight] or guessed).items()
                if math.isfinite(loss)
            ]
        return Ladder(options)

    def _mixed(self, ladder: Ladder, rung: int) -> _Candidate:
        choice = ladder.choice(rung)
        known = next((each for each in self._tried if each.choice == choice), None)
        return known or self._candidate(ladder.describe(rung), choice, False)

    def _fits(self, candidate: _Candidate) -> bool:
        return candidate.size_bytes <= self._max_bytes

    def _try_smaller_ones(self, ladder: Ladder, rest_bytes: int) -> None:
        ceiling = min((each.size_bytes for each in self._tried if each.has_room), default=math.inf)
        low, high = -1, bisect.bisect_left(ladder.sizes, min(ceiling, self._max_bytes) - rest_bytes)
        for _ in range(_MOST_ROUNDS):
            below, above = (ladder.sizes[min(max(rung, 0), len(ladder.sizes) - 1)] for rung in (low, high))
            if high - low <= 1 or (low >= 0 and above - below <= _NEAR_SHARE * (above + rest_bytes)):
                return
            middle = min(max(bisect.bisect_left(ladder.sizes, (below + above) / 2), low + 1), high - 1)
            low, high = (low, middle) if self._mixed(ladder, middle).has_room else (middle, high)

    def _try_largest_that_fits(self, ladder: Ladder, rest_bytes: int) -> None:
        while True:
            rung = max(bisect.bisect_right(ladder.sizes, self._max_bytes - rest_bytes) - 1, 0)
            candidate = self._mixed(ladder, rung)
            if self._fits(candidate) or rung == 0:
                return
            rest_bytes = candidate.size_bytes - ladder.sizes[rung]

    def _lead_metric(self) -> str:
        """Of several that are required, the one that is missed most, since that explains the choice."""
        outcomes = [each for candidate in self._tried for each in candidate.outcomes]
        missed = [each for each in outcomes if not each["met"]]
        return str(statistics.mode(each["metric"] for each in missed or outcomes))

    def _finalists(self) -> Iterator[_Candidate]:
        """In the order of preference, from all that were tried. The last stands if none passes."""
        ladder = self._ladder()
        rest_bytes = _size_of(self._dense) - ladder.sizes[-1]
        if self._wants_smallest:
            self._try_smaller_ones(ladder, rest_bytes)
            for each in sorted(filter(self._fits, self._tried), key=lambda each: each.size_bytes):
                if each.meets and self._meets_on(self._unseen, each):
                    yield each
        self._try_largest_that_fits(ladder, rest_bytes)
        metric = self._lead_metric()
        yield min(
            self._tried,
            key=lambda each: (
                max(each.size_bytes, self._max_bytes),
                self._wants_smallest and not each.meets,
                each.worst(metric)[0],
                each.size_bytes,
            ),
        )

    def _judged(self, chosen: _Candidate, samples: list[Sample]) -> Compressed:
        self._progress.clear()
        metric = self._lead_metric()
        sizes = [
            (each.name, each.size_bytes, metric, each.worst(metric)[1], each.is_uniform, each is chosen)
            for each in sorted(self._tried, key=lambda each: each.size_bytes)
        ]
        too_large = ("too_large", {"bytes": str(chosen.size_bytes), "max_bytes": str(self._max_bytes)})
        report = self._judge(chosen.model, samples, sizes, known=[] if self._fits(chosen) else [too_large])
        return Compressed(chosen.model, report, configs_for(chosen.choice), chosen.size_bytes)

    def run(self, data: Any) -> Compressed:
        samples = list(iter(Samples(data, load(self._dense)).next, None))
        # No choice of formats fixes most faults, and the search would take minutes to find that out.
        dense = self._judge(self._dense, samples, **self._measuring | {"only_measures": self._source is self._dense})
        rule = dense._rule
        if rule == "refused" and not dense.samples:
            raise Error(dense.summary)
        if not (dense or rule == "only_measured" or dense.kind in ("precision", "warning")):
            return Compressed(self._dense, dense, [], _size_of(self._dense))
        unread = {each["sample"] for each in (dense.data or {})["problems"]}
        readable = [each for each in samples if not each.problem and each.name not in unread]
        if dense.samples < 2:
            raise Error("compress needs at least two samples: half for the search, and half to check its result")
        self._searched, self._unseen = readable[::2], readable[1::2] or readable
        kept = None
        try:
            for finalist in self._finalists():
                if result := self._judged(finalist, samples):
                    break
            kept = result.model
            return result
        finally:
            for each in self._tried:
                discard(each.model, self._dense, kept)


def compress(model: Any, data: Any, max_bytes: int | None, source: Any, options: dict[str, Any]) -> Compressed:
    """`options` are those of `judge`."""
    if max_bytes is not None and not (isinstance(max_bytes, int | float) and max_bytes > 0):
        raise Error(f"max_bytes must be a number above 0, not {max_bytes!r}")
    load(model)
    dense = model if is_mlmodel(model) else ct.models.MLModel(os.fspath(model), skip_model_load=True)
    with Progress() as progress:
        return _Search(dense, dense if source is None else source, max_bytes or math.inf, options, progress).run(data)
