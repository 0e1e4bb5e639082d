"""The remedies that a failed conversion points to, the smallest first."""

from __future__ import annotations

import copy
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil.mil import types

from milrun._report import Report
from milrun.repair import _steps
from milrun.repair._recipe import Frontend, Recipe
from milrun.repair._refusals import without_refusals
from milrun.repair._rewrites import REWRITES


@dataclass(frozen=True)
class Attempt:
    recipe: Recipe
    model: Any
    """None if capturing or converting raised."""
    report: Report
    raised_at: str | None = None
    """The torch op that the converter was at."""

    def facts(self, rule: str) -> dict[str, Any] | None:
        found = (each["facts"] for each in [*self.report.findings, *self.report.warnings] if each["rule"] == rule)
        return next(found, None)

    def has_fragile_range(self) -> bool:
        """The length of a range whose step is computed depends on rounding, so it may be right only by luck."""
        ranges = self.model._mil_program.find_ops(op_type="range_1d")
        return any(op.step.val is None and op.step.dtype != types.int32 for op in ranges)

    def may_have_infinite_mask(self) -> bool:
        find = self.model._mil_program.find_ops
        if not find(op_type="softmax") and not find(op_type="scaled_dot_product_attention"):
            return False
        values = (np.asarray(op.val.val) for op in find(op_type="const"))
        return any(each.dtype == np.float16 and np.isinf(each).any() for each in values)

    def ops_at_fault(self) -> list[str]:
        names = [self.raised_at] if self.raised_at else []
        names += [self.report.source_op["name"]] if self.report.source_op else []
        names += (self.facts("fused_source_ops") or {}).get("source_ops", [])
        # A program that cannot run has no source op, but the converter names its ops after the source's.
        if self.report._rule == "cannot_run_at_shape":
            names += [re.sub(r"(_\d+)?(_cast_fp16)?$", "", self.report.findings[0]["op"])]
        names += re.findall(r"'([a-z_]+?)(?:_\d+)?(?:_cast_fp16)?' \(function", self.report.summary)
        # The converter infers a wrong shape for a vector times a batch of matrices, and the program does not load.
        names += re.findall(r"(matmul) '\w+' \(function.* is declared", self.report.summary)
        plain = (name.removeprefix("aten::").split(".")[0] for name in names)
        functional = (name if name.endswith("__") else name.removesuffix("_") for name in plain)
        return [name for name in dict.fromkeys(functional) if hasattr(torch.ops.aten, name)]


class Clues(Protocol):
    """What costs further runs or conversions to find."""

    def blamed_pass(self, attempt: Attempt) -> str | None: ...
    def functions_called(self) -> dict[str, bool]:
        """Whether each was ever called on constants alone, so that the converter computes its result itself."""


def op_being_converted(error: Exception) -> str | None:
    frames = [
        frame for frame, _ in traceback.walk_tb(error.__traceback__) if "frontend/torch" in frame.f_code.co_filename
    ]
    kinds = [getattr(frame.f_locals.get("node"), "kind", None) for frame in frames]
    named = re.search(r"fx node \S+, kind (\w+)", str(error))
    return named[1] if named else next((kind for kind in kinds if isinstance(kind, str)), None)


def _with(recipe: Recipe, repair: str, **changes: Any) -> Recipe:
    return replace(recipe, repairs=(*recipe.repairs, repair), **changes)


def _with_arguments(recipe: Recipe, repair: str, **arguments: Any) -> Recipe:
    return _with(recipe, repair, arguments={**recipe.arguments, **arguments})


def _edges(attempt: Attempt) -> Iterator[Recipe]:
    recipe, inputs = attempt.recipe, attempt.recipe.arguments["inputs"]
    facts = attempt.facts("wrong_preprocessing") or attempt.facts("coarse_preprocessing")
    if facts and "right_scale" in facts:
        scales, biases = ([float(f"{each:.7g}") for each in facts[name]] for name in ("right_scales", "right_biases"))
        position = [each.name for each in attempt.model.get_spec().description.input].index(facts["input"])
        image = copy.copy(inputs[position])
        # coremltools multiplies by the scale as an array, so one of shape [3, 1, 1] gives each colour its own.
        image.scale = scales[0] if np.allclose(scales, scales[0], atol=0) else [[[each]] for each in scales]
        image.bias = biases if len(biases) > 1 else biases[0]
        image.color_layout = getattr(ct.colorlayout, facts["right_color_layout"] + "_FLOAT16" * facts["is_fp16"])
        repair = f"Gave image '{facts['input']}' the source's scale, bias and colour order."
        yield _with_arguments(recipe, repair, inputs=[*inputs[:position], image, *inputs[position + 1 :]])
    if (facts := attempt.facts("misnamed_inputs")) and set(facts["inputs"]) == set(facts["parameters"]):
        ordered = sorted(inputs, key=lambda each: facts["parameters"].index(each.name))
        yield _with_arguments(recipe, "Listed the inputs in the order of forward.", inputs=ordered)


def _is_fp16(recipe: Recipe) -> bool:
    return recipe.arguments.get("compute_precision") != ct.precision.FLOAT32


def _with_fp32_outputs(recipe: Recipe, model: Any) -> Recipe:
    described = model.get_spec().description.output
    is_fp16 = (each.type.multiArrayType.dataType == each.type.multiArrayType.FLOAT16 for each in described)
    pairs = zip(recipe.arguments["outputs"], is_fp16, strict=True)
    outputs = [ct.TensorType(each.name, dtype=np.float32) if widens else each for each, widens in pairs]
    return _with_arguments(recipe, "Made the outputs fp32, since fp16 cannot hold them.", outputs=outputs)


def _with_fp32_inputs(recipe: Recipe, model: Any, names: list[str]) -> Recipe:
    pairs = zip(recipe.arguments["inputs"], model.get_spec().description.input, strict=True)
    inputs = [ct.TensorType(each.name, each.shape, np.float32) if fed.name in names else each for each, fed in pairs]
    return _with_arguments(
        recipe, f"Made the input {', '.join(names)} fp32, since fp16 rounds it too much.", inputs=inputs
    )


def _precision(attempt: Attempt) -> Iterator[Recipe]:
    recipe, report = attempt.recipe, attempt.report
    may_clamp = recipe.frontend.endswith("trace") and not recipe.clamps_masks
    # A cure would keep all that an infinite mask reaches at fp32, even if another op is the culprit.
    if may_clamp and (attempt.facts("infinite_constant") or (report.op_selector and attempt.may_have_infinite_mask())):
        yield _with(recipe, "Clamped the mask constants that fp16 cannot hold to 2e4.", clamps_masks=True)
    if report.op_selector:
        (cure,) = (each["message"] for each in report.findings if each["rule"] == "keep_at_fp32")
        count, share, which = re.search(r"keeping (.*) at fp32 is enough, (.*):\n(.*)", cure).groups()  # type: ignore[union-attr]
        condition = report.op_selector.partition("lambda op: ")[2].removesuffix(")")
        repair = f"Kept {count} at fp32, {share}: {which}."
        cured = _with(recipe, repair, selectors=(*recipe.selectors, condition))
        if rounded := attempt.facts("needs_fp32_inputs"):
            cured = _with_fp32_inputs(cured, attempt.model, rounded["inputs"])
        yield (
            _with_fp32_outputs(cured, attempt.model)
            if attempt.facts("needs_fp32_outputs") is not None and "outputs" in recipe.arguments
            else cured
        )
    if (attempt.facts("wrong_scalar") or {}).get("is_unstorable") and _is_fp16(recipe):
        repair = f"Kept every {report.culprit_type} at fp32, since fp16 cannot hold its constant."
        yield _with(recipe, repair, selectors=(*recipe.selectors, f"op.op_type != {report.culprit_type!r}"))


def _through_export(recipe: Recipe) -> list[Frontend]:
    """Tracing an exported program would freeze its sizes, and lose its state. Only a traced graph can be clamped."""
    may_trace = not any(recipe.flexible_axes()) and not recipe.arguments.get("states")
    frontends: list[Frontend] = ["export, then trace"] if may_trace else []
    frontends += [] if recipe.clamps_masks else ["export"]
    return sorted(frontends, key=lambda frontend: frontend != recipe.frontend)


def _other_frontends(recipe: Recipe) -> Iterator[Recipe]:
    words = {
        "trace": "torch.jit.trace",
        "export": "torch.export",
        "export, then trace": "torch.export, and traced that",
    }
    is_exported = bool(recipe.decomposed or recipe.rewritten)
    frontends: list[Frontend] = [*sorted(_through_export(recipe)), "trace"]
    for frontend in frontends:
        if frontend != recipe.frontend and not (frontend == "trace" and is_exported):
            yield _with(recipe, f"Captured it with {words[frontend]}.", frontend=frontend)


def _decomposed(recipe: Recipe, name: str) -> Iterator[Recipe]:
    if name not in (*recipe.rewritten, *recipe.decomposed) and _steps.decomposition(name):
        repair = f"Replaced aten::{name} by PyTorch's own decomposition."
        for frontend in _through_export(recipe):
            yield _with(recipe, repair, frontend=frontend, decomposed=(*recipe.decomposed, name))


def _rewritten(recipe: Recipe, name: str, clues: Clues) -> Iterator[Recipe]:
    if name in REWRITES and name not in recipe.rewritten:
        # Tracing sees only the functions that the module itself calls.
        same: list[Frontend] = ["trace"] if recipe.frontend == "trace" and name in clues.functions_called() else []
        others = tuple(each for each in recipe.decomposed if each != name)
        for frontend in [*same, *_through_export(recipe)]:
            repair = f"Wrote aten::{name} in other ops."
            yield _with(recipe, repair, frontend=frontend, rewritten=(*recipe.rewritten, name), decomposed=others)


def remedies(attempt: Attempt, clues: Clues) -> Iterator[Recipe]:
    recipe, report = attempt.recipe, attempt.report
    yield from without_refusals(recipe, report)
    if attempt.model is not None and attempt.has_fragile_range() and "linspace" in clues.functions_called():
        yield from _rewritten(recipe, "linspace", clues)
    yield from _edges(attempt)
    yield from _precision(attempt)
    # No other way to write an op makes up for rounded weights.
    is_in_the_weights = report.kind == "precision" and attempt.facts("constants_need_fp32") is not None
    is_unjudged = report._rule == "cannot_tell"
    if report or report.kind in ("preprocessing", "refused", "warning") or is_in_the_weights or is_unjudged:
        return
    suspects = attempt.ops_at_fault()
    if report.kind in ("logic", "shape") or report.verdict == "error":
        if report.mistake == "frozen_by_tracing" and recipe.frontend == "trace" and not recipe.clamps_masks:
            repair = "Captured it with torch.jit.script, which keeps its loops and branches."
            yield _with(recipe, repair, frontend="script")
        if attempt.model is not None and not report.mistake and (name := clues.blamed_pass(attempt)):
            yield _with(recipe, f"Left out the pass {name}.", left_out=(*recipe.left_out, name))
        yield from _other_frontends(recipe)
        # An op that the converter folded into a constant leaves no culprit.
        if attempt.model is not None and not report.mistake and not suspects:
            suspects = [
                name
                for name, is_folded in clues.functions_called().items()
                if name in REWRITES or (is_folded and hasattr(torch.ops.aten, name))
            ]
    for name in suspects:
        yield from _decomposed(recipe, name)
        yield from _rewritten(recipe, name, clues)


def last_resort(attempt: Attempt) -> Recipe | None:
    recipe = attempt.recipe
    is_unjudged = attempt.report._rule == "cannot_tell"
    if not _is_fp16(recipe) or not (is_unjudged or attempt.report.kind in ("logic", "overflow", "precision")):
        return None
    if rounded := attempt.facts("rounded_input"):
        recipe = _with_fp32_inputs(recipe, attempt.model, rounded["inputs"])
    repair = "Converted all of it at fp32. That doubles the size of its weights, and keeps it off the Neural Engine."
    kept = tuple(each for each in recipe.repairs if not each.startswith("Kept "))
    return _with_arguments(replace(recipe, selectors=(), repairs=kept), repair, compute_precision=ct.precision.FLOAT32)
