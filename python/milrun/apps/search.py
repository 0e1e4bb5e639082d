"""Converts each submodule of an app from the calls that it gets, and repairs the one that spoils the whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import coremltools as ct
import numpy as np

from milrun.apps.calls import Call
from milrun.apps.parts import Part
from milrun.apps.verdict import AppReport, Trial
from milrun.base.arrays import to_array
from milrun.base.errors import Error
from milrun.conversion.decoders import most_positions
from milrun.conversion.pretrained import USUAL_CONTEXT
from milrun.conversion.search import Conversion, convert
from milrun.judging.report import Report
from milrun.lowering.calling import FixedFloat, FixedInt


@dataclass(frozen=True)
class AppConversion:
    """From `convert_app`. It is true only for a pass, and prints as its report."""

    models: dict[str, Any]
    """Each `MLModel`, by name. None for one that would not convert."""
    report: Report
    conversions: dict[str, Conversion]
    """Each with its repairs and its script."""

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        return repr(self.report)


def _with_settings_fixed(calls: Sequence[Call]) -> None:
    """A Python number that is the same in every call is a setting, and no input."""
    for name, first in list(calls[0].arguments.items()) if isinstance(calls[0].arguments, dict) else ():
        if type(first) in (int, float) and all(call.arguments.get(name) == first for call in calls):
            for call in calls:
                call.arguments[name] = (FixedInt if type(first) is int else FixedFloat)(first)


def _inputs_for(name: str, module: Any, runs: Sequence[Sequence[Call]], example: Call) -> list[Any]:
    """An axis is flexible as far as the calls vary it. One that grows from call to call may grow on."""
    values = [call.values() for run in runs for call in run]
    if any(
        [(key, np.ndim(x)) for key, x in each.items()] != [(key, np.ndim(x)) for key, x in values[0].items()]
        for each in values
    ):
        raise Error(f"the app calls {name} with other arguments at times, and a model has one set of inputs")
    config = getattr(module, "config", None)
    longest = most_positions(config) if hasattr(config, "get_text_config") else None
    ranges: dict[tuple[int, ...], Any] = {}
    inputs = []
    for key, value in example.values().items():
        shape = list(np.shape(value))
        for axis, usual in enumerate(shape):
            sizes = tuple(each[key].shape[axis] for each in values)
            grows = any(
                len(run) > 1 and run[-1].values()[key].shape[axis] == run[-2].values()[key].shape[axis] + 1
                for run in runs
            )
            lowest, highest = (
                (1, max(*sizes, min(longest or USUAL_CONTEXT, USUAL_CONTEXT))) if grows else (min(sizes), max(sizes))
            )
            shape[axis] = ranges.setdefault(sizes, ct.RangeDim(lowest, highest, usual)) if lowest < highest else usual
        dtype = {"f": np.float32, "b": np.bool_}.get(to_array(value, key).dtype.kind, np.int32)
        inputs.append(ct.TensorType(key if key[0].isalpha() else f"input_{key}", shape or [1], dtype))
    return inputs


def convert_app(
    run: Any, submodules: Mapping[str, Any], data: Any, options: dict[str, Any], arguments: dict[str, Any]
) -> AppConversion:
    if fixed := [name for name in ("inputs", "outputs", "states", "package_dir") if name in arguments] + [
        "preprocess"
    ] * bool(options["preprocess"]):
        raise Error(f"convert_app takes no {fixed[0]}, which would hold for all its models")
    trial = Trial(run, submodules, data, options)
    # Where the whole fails, the model at fault is held to the usual budget, and then kept at fp32.
    stages: list[tuple[bool, dict[str, Any]]] = [(False, {}), (False, {"compute_precision": ct.precision.FLOAT32})]
    stages = [(True, {})] * bool(options["require"]) + stages
    stages_left = {name: iter(stages) for name in submodules}

    def convert_one(name: str, is_lenient: bool, more: dict[str, Any]) -> Conversion:
        runs = [each for each in trial.calls_of(submodules[name]) if each]
        calls = [call for each in runs for call in each]
        _with_settings_fixed(calls)
        own = {**options, "data": [tuple(call.values().values()) for call in calls], "require": None, "metrics": None}
        own |= trial.asked_of(submodules[name]) if is_lenient else {}
        inputs = _inputs_for(name, submodules[name], runs, runs[0][-1])
        return convert(submodules[name], runs[0][-1].arguments, own, {**arguments, **more, "inputs": inputs})

    conversions = {name: convert_one(name, *next(stages_left[name])) for name in submodules}
    while True:
        models = {name: each.model for name, each in conversions.items()}
        verdicts = {name: each.report for name, each in conversions.items()}
        parts = [Part(name, submodules[name], model, options["threads"]) for name, model in models.items() if model]
        repairs = [f"{name}: {each}" for name, made in conversions.items() for each in made.repairs]
        report: AppReport = trial.judge(parts, verdicts, repairs)
        cause = report.app["cause"]
        stage = next(stages_left[cause], None) if cause and report.kind == "precision" and conversions[cause] else None
        if stage is None:
            return AppConversion(models, report, conversions)
        conversions[cause] = convert_one(cause, *stage)
