"""The repairs for what Core ML refuses to load or run. docs/rules.md lists the rules."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import coremltools as ct

from milrun.conversion.recipe import Recipe
from milrun.lowering import mil_rewrites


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


@dataclass(frozen=True)
class Refusal:
    rule: str
    findings: tuple[str, ...]
    sentence: str
    mil_rewrite: Callable[..., Any] | None = None
    """Of MIL ops."""
    reshape: Callable[[Any], Any] | None = None
    """Of an input's shape."""

    def change(self, recipe: Recipe) -> Iterator[tuple[str, dict[str, Any]]]:
        if any(each.rule == self.rule for each in recipe.repairs):
            return
        inputs = [copy.copy(each) for each in recipe.arguments["inputs"]]
        for each in inputs:
            each.shape = self.reshape(each.shape) if self.reshape else each.shape
        ops = (*recipe.mil_rewrites, self.mil_rewrite) if self.mil_rewrite else recipe.mil_rewrites
        yield self.sentence, {"mil_rewrites": ops, "arguments": {**recipe.arguments, "inputs": inputs}}


RANGES = Refusal(
    "ranges_for_listed_shapes",
    ("mixed_flexibility", "too_many_shapes", "several_enumerated_inputs", "unpaired_enumerations"),
    "Replaced the enumerated shapes, which Core ML refuses here, by ranges that hold them.",
    reshape=_as_ranges,
)
REFUSALS = (
    Refusal(
        "padding_by_axis",
        ("pad_on_leading_axis", "pad_too_wide"),
        "Padded one axis at a time, in the steps that Core ML allows.",
        mil_rewrites.pad_by_axis,
    ),
    Refusal(
        "matrices_for_vectors",
        ("rank_1_matmul",),
        "Made matrices of the vectors in matmul, which Core ML refuses.",
        mil_rewrites.matmul_of_matrices,
    ),
    Refusal(
        "integer_matmul",
        ("int32_linear",),
        "Wrote the int32 linear, which Core ML refuses, as a matmul.",
        mil_rewrites.integer_matmul,
    ),
    RANGES,
    Refusal(
        "ranges_from_one",
        ("range_from_zero",),
        "Started the ranges at 1, since Core ML cannot slice what may be empty.",
        reshape=_from_one,
    ),
)


def foreseen(recipe: Recipe) -> Recipe:
    """The converter raises at some enumerated shapes itself, so no model shows them."""
    shapes = (each.shape for each in recipe.arguments["inputs"])
    counts = [len(shape.shapes) for shape in shapes if isinstance(shape, ct.EnumeratedShapes)]
    is_too_old = (recipe.arguments.get("minimum_deployment_target") or 0) < ct.target.iOS18
    if len(counts) < 2 or (len(set(counts)) == 1 and not is_too_old):
        return recipe
    sentence, changes = next(RANGES.change(recipe))
    return replace(recipe, **changes).told(RANGES.rule, sentence)
