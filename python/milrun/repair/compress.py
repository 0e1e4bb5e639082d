"""Finds the smallest mixture of weight formats that keeps a model good enough."""

from __future__ import annotations

import bisect
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
from coremltools.optimize import coreml as optimize

from milrun._data import Sample, Samples
from milrun._errors import Error
from milrun._failures import refusal
from milrun._model import is_mlmodel, load
from milrun._parity import judge, names_of, native_source
from milrun._progress import Progress
from milrun._question import Question, requirements_in
from milrun._report import Report
from milrun._turns import quietly
from milrun.repair._ladder import Ladder, Option
from milrun.repair._schemes import Scheme, apply, mixed_configs, schemes_for, uniform_configs

_MOST_COST_SAMPLES = 32
# Each round compresses the model for real. They end once the sizes that pass and fail are within this share.
_MOST_ROUNDS = 5
_NEAR_SHARE = 0.02
_MOST_FINAL_TRIES = 3


@dataclass(frozen=True)
class Compressed:
    model: Any
    report: Report
    """On the samples that the search did not use. It fails if no mixture will do."""
    config: list[Any]
    """In turn, each goes to `linear_quantize_weights` or `palettize_weights`, by what it holds."""
    size_bytes: int

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        return repr(self.report)


@dataclass(frozen=True, eq=False)
class _Candidate:
    name: str
    model: Any
    configs: list[Any]
    size_bytes: int
    metric: str
    value: float
    meets: bool
    """On the search's samples, with room for the others."""
    is_uniform: bool
    rung: int = -1


def _size_of(model: Any) -> int:
    return sum(file.stat().st_size for file in Path(model.package_path).rglob("*") if file.is_file())


def _has_room(outcome: dict[str, Any], metrics: dict[str, Any]) -> bool:
    """The mean of as many other samples lies within about the same interval. That of top-1 is too wide to use."""
    interval = metrics[outcome["output"]]["spread"][outcome["metric"]]["interval"]
    if not outcome["met"] or interval is None or outcome["metric"] == "top1":
        return bool(outcome["met"])
    low, high, limit = map(float, (*interval, outcome["limit"]))
    return high <= limit if outcome["is_ceiling"] else low >= limit


class _Search:
    def __init__(self, dense: Any, source: Any, data: Any, require: Any, max_bytes: float, progress: Progress) -> None:
        self._dense, self._source, self._require, self._max_bytes = dense, source, require, max_bytes
        self._progress = progress
        if isinstance(data, str | os.PathLike):
            data = sorted(file for file in Path(data).rglob("*") if file.is_file() and not file.name.startswith("."))
        reader = Samples(data, load(dense))
        samples = list(iter(reader.next, None))
        readable = [sample for sample in samples if not sample.problem]
        if len(readable) < 2:
            problem = next((f" {each.name}: {each.problem}" for each in samples if each.problem), "")
            raise Error(
                f"compress needs at least two samples: half for the search, and half to judge its result.{problem}"
            )
        self._example = reader.example
        self._searched: list[Sample] = readable[::2]
        self._unseen: list[Sample] = readable[1::2] + [sample for sample in samples if sample.problem]
        self.tried: list[_Candidate] = []

    def _candidate(self, name: str, configs: list[Any], is_uniform: bool, rung: int = -1) -> _Candidate:
        self._progress.tell(f"compressing: {name}")
        try:
            with quietly():
                model = apply(self._dense, configs)
        except Exception as error:
            raise Error(f"coremltools cannot compress it ({name}): {refusal(error)}") from error
        self._progress.tell(f"measuring: {name}")
        loaded = load(model)
        question = Question(requirements=list(requirements_in(self._require)), data=Samples(self._searched, loaded))
        found = json.loads(loaded._native.measure(native_source(self._source, self._example, None, {}), question))
        meets = found["data"]["over_budget"] == 0 and all(
            _has_room(each, found["metrics"]) for each in found["requirements"]
        )
        if not found["metrics"]:
            raise Error("compress needs an output of floats to measure")
        lead = (
            found["requirements"][0]
            if found["requirements"]
            else {"metric": "psnr", "output": next(iter(found["metrics"]))}
        )
        value = float(found["metrics"][lead["output"]][lead["metric"]])
        self.tried.append(
            _Candidate(name, model, configs, _size_of(model), lead["metric"], value, meets, is_uniform, rung)
        )
        return self.tried[-1]

    def _uniform_candidates(self, wants_smallest: bool) -> dict[Scheme, _Candidate]:
        """Fewer than four bits are tried only while the next size up is good enough, or too large."""
        found: dict[Scheme, _Candidate] = {}
        for scheme in reversed(schemes_for(self._dense)):
            last = list(found.values())[-1:]
            if scheme.bits < 4 and not ((wants_smallest and last[0].meets) or last[0].size_bytes > self._max_bytes):
                break
            found[scheme] = self._candidate(scheme.name, uniform_configs(scheme), True)
        return found

    def _ladder(self, uniform: dict[Scheme, _Candidate]) -> Ladder:
        with quietly():
            weights = optimize.get_weights_metadata(self._dense)
        options = {name: [Option(each.val.nbytes, 0, None)] for name, each in weights.items()}
        reference = load(self._dense)._native
        samples = self._searched[:_MOST_COST_SAMPLES]
        by_scores = all(each.metric in ("kl", "top1", "perplexity") for each in uniform.values())
        for scheme, candidate in uniform.items():
            self._progress.tell(f"measuring what each weight costs as {scheme.name}")
            for cost in json.loads(load(candidate.model)._native.costs(reference, samples)):
                loss = float(cost["kl"]) if by_scores and cost["kl"] is not None else float(cost["error"]) ** 2
                if cost["weight"] in options and math.isfinite(loss):
                    options[cost["weight"]].append(Option(cost["bytes"], loss, scheme))
        return Ladder(options)

    def _mixed(self, ladder: Ladder, rung: int) -> _Candidate:
        known = next((each for each in self.tried if each.rung == rung), None)
        return known or self._candidate(ladder.describe(rung), mixed_configs(ladder.choice(rung)), False, rung)

    def _smallest_that_meets(self, ladder: Ladder, rest_bytes: int) -> None:
        ceiling = min((each.size_bytes for each in self.tried if each.meets), default=math.inf)
        low, high = -1, bisect.bisect_left(ladder.sizes, min(ceiling, self._max_bytes) - rest_bytes)
        for _ in range(_MOST_ROUNDS):
            below, above = (ladder.sizes[min(max(rung, 0), len(ladder.sizes) - 1)] for rung in (low, high))
            if high - low <= 1 or (low >= 0 and above - below <= _NEAR_SHARE * (above + rest_bytes)):
                return
            middle = min(max(bisect.bisect_left(ladder.sizes, (below + above) / 2), low + 1), high - 1)
            low, high = (low, middle) if self._mixed(ladder, middle).meets else (middle, high)

    def _best_that_fits(self, ladder: Ladder, rest_bytes: int) -> _Candidate:
        while True:
            rung = max(bisect.bisect_right(ladder.sizes, self._max_bytes - rest_bytes) - 1, 0)
            candidate = self._mixed(ladder, rung)
            if candidate.size_bytes <= self._max_bytes or rung == 0:
                return candidate
            rest_bytes = candidate.size_bytes - ladder.sizes[rung]

    def _fault_before_compression(self) -> Report | None:
        """No choice of formats mends it, and the search would take minutes to find that out."""
        if self._source is self._dense:
            return None
        judged = judge(self._dense, self._source, None, {"data": self._searched[:1]})
        report = Report(judged, *names_of(self._dense, self._source))
        return report if report.kind in ("logic", "shape", "preprocessing") else None

    def run(self, wants_smallest: bool) -> Compressed:
        if (fault := self._fault_before_compression()) is not None:
            return Compressed(self._dense, fault, [], _size_of(self._dense))
        uniform = self._uniform_candidates(wants_smallest)
        ladder = self._ladder(uniform)
        rest_bytes = _size_of(self._dense) - ladder.sizes[-1]
        if wants_smallest:
            self._smallest_that_meets(ladder, rest_bytes)
        good = sorted(
            (each for each in self.tried if wants_smallest and each.meets and each.size_bytes <= self._max_bytes),
            key=lambda each: each.size_bytes,
        )
        finalists = [*good[: _MOST_FINAL_TRIES - 1], *good[_MOST_FINAL_TRIES - 1 :][-1:]]
        for candidate in finalists:
            if result := self._judged(candidate):
                return result
        if math.isinf(self._max_bytes):
            return self._judged(self._mixed(ladder, len(ladder.sizes) - 1))
        best = self._best_that_fits(ladder, rest_bytes)
        return self._judged(
            best if best.size_bytes <= self._max_bytes else min(self.tried, key=lambda each: each.size_bytes)
        )

    def _judged(self, chosen: _Candidate) -> Compressed:
        self._progress.clear()
        judged = judge(
            chosen.model, self._source, None, {"data": self._unseen, "require": self._require, "time_limit": 0}
        )
        for each in sorted(self.tried, key=lambda each: each.size_bytes):
            judged.add_size(each.name, each.size_bytes, each.metric, each.value, each.is_uniform, each is chosen)
        if chosen.size_bytes > self._max_bytes:
            judged.fail_by_compression(
                "too_large", {"bytes": str(chosen.size_bytes), "max_bytes": str(self._max_bytes)}
            )
        report = Report(judged, *names_of(chosen.model, self._source))
        if report.partial:
            raise KeyboardInterrupt
        return Compressed(chosen.model, report, chosen.configs, chosen.size_bytes)


def compress(model: Any, data: Any, require: Any, max_bytes: int | None, source: Any) -> Compressed:
    if max_bytes is not None and not (isinstance(max_bytes, int | float) and max_bytes > 0):
        raise Error(f"max_bytes must be a number above 0, not {max_bytes!r}")
    load(model)
    dense = model if is_mlmodel(model) else ct.models.MLModel(os.fspath(model), skip_model_load=True)
    blocks = (
        block
        for function in dense.get_spec().mlProgram.functions.values()
        for block in function.block_specializations.values()
    )
    if any(op.type.startswith("constexpr_") for block in blocks for op in block.operations):
        raise Error("the model has compressed weights already; give the one that it was made from")
    wants_smallest = bool(require) or max_bytes is None
    # With only a size to meet, any loss will do, but no fault.
    limits = require if wants_smallest else {"psnr": -math.inf}
    with Progress() as progress:
        return _Search(dense, dense if source is None else source, data, limits, max_bytes or math.inf, progress).run(
            wants_smallest
        )
