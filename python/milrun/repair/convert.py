"""Converts a module, judges the result, and mends the conversion until it passes."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import coremltools as ct
import numpy as np
import torch
from torch.utils.weak import WeakTensorKeyDictionary

from milrun import _blame, _native
from milrun._arrays import is_instance, leaves, to_array
from milrun._data import items_in, size_of, steps_in
from milrun._errors import Error
from milrun._failures import refusal
from milrun._parity import judge, names_of
from milrun._progress import Progress
from milrun._report import Report
from milrun._source import parameters_of
from milrun._turns import quietly
from milrun.repair._recipe import Recipe
from milrun.repair._refusals import refusals
from milrun.repair._remedies import Attempt, last_resort, op_being_converted, remedies
from milrun.repair._steps import copy_of

MOST_ATTEMPTS = 24
_GRAVITY = {"warning": 1, "refused": 2, "precision": 3, "overflow": 4, "preprocessing": 5, "logic": 6, "shape": 7}


@dataclass(frozen=True)
class Conversion:
    model: Any
    """The `MLModel` that passes or, if none does, the best. None if nothing would convert."""
    report: Report
    repairs: list[str]
    script: str
    """Python that repeats the conversion with torch and coremltools alone."""

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        outcome = [] if self.report else ["No remedy makes it pass. This is the best that was found."]
        confirmed = "repaired, as this conversion confirms" if self.report else "tried"
        return "\n".join([*outcome, repr(self.report), *(f"  {confirmed}: {repair}" for repair in self.repairs)])


def _is_picture(value: Any) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def _described_inputs(module: Any, step: Any) -> list[Any]:
    """For a user who gives no `inputs`. They are named as the example's keys are, or as the module's parameters."""
    parameters = parameters_of(getattr(module, "forward", None))
    if isinstance(step, Mapping):
        order = sorted(step, key=parameters.index) if set(step) <= set(parameters) else list(step)
        named = [(name, step[name]) for name in order]
    else:
        values = [value for _, value in leaves(step)]
        names = parameters if len(parameters) >= len(values) else [f"input_{i}" for i in range(len(values))]
        named = list(zip(names, values, strict=False))

    def described(name: str, value: Any) -> Any:
        if _is_picture(value):
            layout = ct.colorlayout.GRAYSCALE if value.mode == "L" else ct.colorlayout.RGB
            return ct.ImageType(
                name, (1, 1 if value.mode == "L" else 3, value.height, value.width), color_layout=layout
            )
        array = to_array(value, f"input '{name}'")
        return ct.TensorType(
            name, array.shape or (1,), {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int32)
        )

    return [described(name, value) for name, value in named]


def _example_tensors(step: Any, inputs: list[Any]) -> tuple[torch.Tensor, ...]:
    if isinstance(step, Mapping):
        names = [getattr(each, "name", None) for each in inputs]
        step = [step[name] for name in names] if set(names) <= set(step) else list(step.values())
    values = [value for _, value in leaves(step)]
    if len(values) != len(inputs):
        raise Error(f"the example has {len(values)} inputs, but `inputs` describes {len(inputs)}")

    def tensor(value: Any, described: Any) -> torch.Tensor:
        if isinstance(described, ct.ImageType):
            return torch.rand(*described.shape.default, generator=torch.Generator().manual_seed(0))
        if torch.is_tensor(value):
            return value.detach()
        array = torch.from_numpy(to_array(value, "the example").copy())
        return array.float() if array.is_floating_point() else array

    return tuple(map(tensor, values, inputs))


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for _, each in leaves(value) if torch.is_tensor(each)]


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        self.names: dict[str, bool] = {}
        self._from_inputs = WeakTensorKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        is_folded = not any(each in self._from_inputs for each in _tensors_in([arguments, options]))
        self.names[name] = self.names.get(name, False) or is_folded
        result = function(*arguments, **(options or {}))
        if not is_folded:
            self._from_inputs.update(dict.fromkeys(_tensors_in(result)))
        return result


class _Search:
    """Each failure offers remedies. The next that is tried is one of the least grave failure that has any left."""

    def __init__(self, module: Any, example: Any, first: Recipe, options: dict[str, Any], progress: Progress) -> None:
        self._first = first
        self._module, self._example, self._options, self._progress = module, example, options, progress
        self._tried: set[str] = set()
        self._called: dict[str, bool] | None = None

    def run(self) -> Attempt:
        best = self._attempt(self._first)
        offers = [(best, remedies(self._with_names(best), self))]
        while _gravity(best) > 0 and offers and len(self._tried) < MOST_ATTEMPTS and not _is_hopeless(best):
            parent, offer = min(reversed(offers), key=lambda pair: _gravity(pair[0]))
            recipe = next(offer, None)
            if recipe is None:
                offers.remove((parent, offer))
            elif replace(recipe, repairs=()).script() not in self._tried:
                attempt = self._attempt(recipe)
                best = min(best, attempt, key=_rank)
                if _symptom(attempt) != _symptom(parent) and (attempt.model is not None or attempt.raised_at):
                    offers.append((attempt, remedies(self._with_names(attempt), self)))
        if (
            not best.report
            and (recipe := last_resort(self._with_names(best)))
            and (attempt := self._attempt(recipe)).report
        ):
            return attempt
        return best

    def _convert(self, recipe: Recipe) -> Any:
        with quietly():
            return recipe.run(self._module, _example_tensors(steps_in(self._example)[0], recipe.arguments["inputs"]))

    def _judge(self, model: Any, source: Any, inputs: Any, **changes: Any) -> Report:
        return Report(judge(model, source, inputs, {**self._options, **changes}), *names_of(model, source))

    def _attempt(self, recipe: Recipe) -> Attempt:
        self._tried.add(replace(recipe, repairs=()).script())
        self._progress.tell(f"conversion {len(self._tried)}. {recipe.repairs[-1] if recipe.repairs else ''}")
        try:
            model = self._convert(recipe)
        except Exception as error:
            failure = _native.error_report("refused", {"message": f"it does not convert: {refusal(error)}"})
            return Attempt(
                recipe, None, Report(failure, "", names_of(None, self._module)[1]), op_being_converted(error)
            )
        self._progress.clear()
        return Attempt(recipe, model, self._judge(model, self._module, self._example))

    def functions_called(self) -> dict[str, bool]:
        if self._called is None:
            example = _example_tensors(steps_in(self._example)[0], self._first.arguments["inputs"])
            inputs = [each.clone() for each in example]
            recorder = _Recorder(inputs)
            with contextlib.suppress(Exception), torch.no_grad():
                module = copy_of(self._module)
                with recorder:
                    module(*inputs)
            self._called = recorder.names
        return self._called

    @staticmethod
    def _with_names(attempt: Attempt) -> Attempt:
        """The converter names what the user does not after the graph's values, which a remedy changes."""
        arguments = dict(attempt.recipe.arguments)
        if attempt.model is None or "classifier_config" in arguments:
            return attempt
        description = attempt.model.get_spec().description
        for side, features in (("inputs", description.input), ("outputs", description.output)):
            given = arguments.get(side) or [ct.TensorType() for _ in features]
            if len(given) == len(features):
                arguments[side] = [copy.copy(each) for each in given]
                for each, feature in zip(arguments[side], features, strict=True):
                    # An output that is an input unchanged has its name, which a remedy cannot keep.
                    is_input = side == "outputs" and any(feature.name == other.name for other in description.input)
                    each.name = None if is_input else feature.name
        return replace(attempt, recipe=replace(attempt.recipe, arguments=arguments))

    def blamed_pass(self, attempt: Attempt) -> str | None:
        if attempt.report.verdict != "fail":
            return None
        self._progress.tell("looking for the converter's pass at fault")

        def judged(model: Any, graph: Any = self._module) -> Report:
            inputs = self._example if self._options["data"] is None else attempt.report.inputs
            return self._judge(model, graph, inputs, **_blame.options(self._options["ignore"]))

        found = _blame.find(lambda: self._convert(attempt.recipe), judged, attempt.report)
        # Without the pass that casts, all would be at fp32.
        return found.stage if found.pipeline is not None and found.stage != "common::add_fp16_cast" else None


def _gravity(attempt: Attempt) -> int:
    """A pass that overflows on the way, or whose shapes rest on rounding, will not hold on other inputs."""
    if attempt.report:
        return int(bool(attempt.report.op_selector or attempt.has_fragile_range()))
    return _GRAVITY.get(str(attempt.report.kind), 8 if attempt.model is not None else 9)


def _rank(attempt: Attempt) -> tuple[int, int, float]:
    error = max((float(output["error"] or 0) for output in attempt.report.outputs), default=0)
    return _gravity(attempt), len(refusals(attempt.report)), error


def _symptom(attempt: Attempt) -> tuple[Any, ...]:
    report = attempt.report
    return _gravity(attempt), str(report.source_op), attempt.raised_at, report.op_selector, refusals(report)


def _is_hopeless(attempt: Attempt) -> bool:
    """No conversion mends what is wrong with the source, the data or the machine."""
    rule = attempt.report._rule
    if attempt.report.partial:
        raise KeyboardInterrupt
    return attempt.report.verdict == "error" and rule not in ("refused", "cannot_tell")


def convert(module: Any, example: Any, options: dict[str, Any], arguments: dict[str, Any]) -> Conversion:
    """`options` are those of `judge`, and `arguments` those of `ct.convert`."""
    is_exported = is_instance(module, "torch.export", "ExportedProgram")
    if not is_exported and not isinstance(module, torch.nn.Module):
        raise Error(f"the module must be an nn.Module or an ExportedProgram, not a {type(module).__name__}")
    if example is None:
        raise Error("convert needs an example to capture the module with")
    step = steps_in(example)[0]
    inputs = list(arguments.get("inputs") or _described_inputs(module.module() if is_exported else module, step))
    _example_tensors(step, inputs)
    # Each attempt reads the data again, and a stream may give it only once.
    data = options["data"]
    if isinstance(data, Iterator) or not (data is None or isinstance(data, str | os.PathLike) or size_of(data)):
        options = {**options, "data": list(items_in(data))}
    first = Recipe({**arguments, "inputs": inputs}, "export" if is_exported else "trace")
    with Progress() as progress:
        best = _Search(module, example, first, options, progress).run()
    return Conversion(best.model, best.report, list(best.recipe.repairs), best.recipe.script())
