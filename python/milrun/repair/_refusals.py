"""The remedies for what Core ML refuses to load or run. docs/device.md lists the rules."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import coremltools as ct

from milrun._report import Report
from milrun.repair import _mends
from milrun.repair._recipe import Recipe


def _as_ranges(shape: Any) -> Any:
    """They take in every listed shape."""
    if not isinstance(shape, ct.EnumeratedShapes):
        return shape
    by_axis = zip(*(each.shape for each in shape.shapes), strict=True)
    return ct.Shape(
        [
            ct.RangeDim(min(sizes), max(sizes), default=usual) if len(set(sizes)) > 1 else sizes[0]
            for sizes, usual in zip(by_axis, shape.default, strict=True)
        ]
    )


def _from_one(shape: Any) -> Any:
    if not isinstance(shape, ct.Shape):
        return shape
    # A copy keeps its symbol, so inputs that share a size still do.
    sizes, usual = [copy.copy(size) for size in shape.shape], list(shape.default)
    for axis, size in enumerate(sizes):
        if isinstance(size, ct.RangeDim) and size.lower_bound == 0:
            size.lower_bound, size.default, usual[axis] = 1, max(size.default, 1), max(usual[axis], 1)
    return ct.Shape(sizes, default=usual)


Remedy = tuple[Callable[..., Any], str]

_PADDING = (_mends.pad_by_axis, "Padded one axis at a time, in the steps that Core ML allows.")
_OF_OPS: dict[str, Remedy] = {
    "pad_on_leading_axis": _PADDING,
    "pad_too_wide": _PADDING,
    "rank_1_matmul": (_mends.matmul_of_matrices, "Made matrices of the vectors in matmul, which Core ML refuses."),
    "int32_linear": (_mends.integer_matmul, "Wrote the int32 linear, which Core ML refuses, as a matmul."),
}
_RANGES = (_as_ranges, "Replaced the enumerated shapes, which Core ML refuses here, by ranges that hold them.")
_OF_SHAPES: dict[str, Remedy] = {
    "mixed_flexibility": _RANGES,
    "too_many_shapes": _RANGES,
    "several_enumerated_inputs": _RANGES,
    "unpaired_enumerations": _RANGES,
    "range_from_zero": (_from_one, "Started the ranges at 1, since Core ML cannot slice what may be empty."),
}


def refusals(report: Report) -> tuple[str, ...]:
    """The rules that the model breaks, of those that have a remedy."""
    broken = {each["rule"] for each in [*report.findings, *report.warnings] if "ignored" not in each["facts"]}
    return tuple(rule for rule in (*_OF_OPS, *_OF_SHAPES) if rule in broken)


def _foreseen(recipe: Recipe) -> tuple[str, ...]:
    """The converter raises at these itself, so no model shows them."""
    shapes = (each.shape for each in recipe.arguments["inputs"])
    counts = [len(shape.shapes) for shape in shapes if isinstance(shape, ct.EnumeratedShapes)]
    if len(counts) > 1 and (recipe.arguments.get("minimum_deployment_target") or 0) < ct.target.iOS18:
        return ("several_enumerated_inputs",)
    return ("unpaired_enumerations",) if len(set(counts)) > 1 else ()


def without_refusals(recipe: Recipe, report: Report) -> Iterator[Recipe]:
    """One recipe that mends them all, if there is any left to mend."""
    mended = recipe
    for rule in (*refusals(report), *_foreseen(recipe)):
        remedy, repair = _OF_OPS.get(rule) or _OF_SHAPES[rule]
        if repair in mended.repairs:
            continue
        mended = replace(mended, repairs=(*mended.repairs, repair))
        if rule in _OF_OPS:
            mended = replace(mended, mends=(*mended.mends, remedy))
            continue
        inputs = [copy.copy(each) for each in mended.arguments["inputs"]]
        for each in inputs:
            each.shape = remedy(each.shape)
        mended = replace(mended, arguments={**mended.arguments, "inputs": inputs})
    if mended is not recipe:
        yield mended
