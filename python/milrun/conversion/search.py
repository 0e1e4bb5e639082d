"""Converts a module, judges the result, and repairs the conversion until it passes."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from coremltools.converters import _converters_entry

from milrun.base.errors import Error
from milrun.base.progress import Progress
from milrun.conversion import refusals
from milrun.conversion.attempts import Attempt, Attempts
from milrun.conversion.recipe import Recipe
from milrun.conversion.repairs import LAST_RESORT, REPAIRS
from milrun.conversion.subject import Subject
from milrun.judging.data import items_in, size_of
from milrun.judging.report import Report

MOST_ATTEMPTS = 24
_USUAL_TIME_LIMIT = 300
"""Longer than a report's, since a fix that is cut short keeps more ops at fp32 for good."""
_PARAMETERS = tuple(inspect.signature(_converters_entry.convert).parameters)[1:]


@dataclass(frozen=True)
class Conversion:
    """From `convert`. It is true only for a pass, and prints as its report."""

    model: Any
    """The `MLModel` that passes or, if none does, the best. None if nothing would convert."""
    report: Report
    repairs: list[str]
    """A sentence for each, with its `rule` as an attribute."""
    script: str
    """Python that repeats the conversion with torch and coremltools alone, as `convert(module, example)`. It holds
    only the rewrites that this model needs. An argument that cannot be written as text becomes a further parameter."""

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        return repr(self.report)


def _rank(attempt: Attempt) -> tuple[int, int, float]:
    """Lower is better. Of two wrong functions the first stands, since the least was done to it."""
    refused = sum(rule in attempt.findings() for refusal in refusals.REFUSALS for rule in refusal.findings)
    error = max((float(output["error"] or 0) for output in attempt.report.outputs), default=0)
    return attempt.gravity, refused, 0 if attempt.report.kind in ("logic", "shape") else error


def _symptom(attempt: Attempt) -> tuple[Any, ...]:
    report = attempt.report
    return attempt.gravity, str(report.source_op), attempt.obstacle, report.op_selector, sorted(attempt.findings())


def _search(first: Recipe, attempts: Attempts) -> Attempt:
    """Each failure offers repairs. The next that is tried is one of the least grave failure that has any left."""
    tried: set[str] = set()

    def make(recipe: Recipe) -> Attempt:
        tried.add(recipe.text())
        attempts.progress.tell(f"conversion {len(tried)}. {recipe.repairs[-1] if recipe.repairs else ''}")
        return attempts.make(recipe)

    def offers_of(attempt: Attempt) -> tuple[Attempt, Iterator[Recipe]]:
        return attempt, (recipe for repair in REPAIRS for recipe in repair.recipes(attempt, attempts))

    best = make(first)
    offers = [offers_of(best)]
    while any(_rank(best)[:2]) and offers and len(tried) < MOST_ATTEMPTS:
        parent, offer = min(reversed(offers), key=lambda pair: pair[0].gravity)
        recipe = next(offer, None)
        if recipe is None:
            offers.remove((parent, offer))
        elif recipe.text() not in tried:
            attempt = make(recipe)
            best = min(best, attempt, key=_rank) if attempt.model is not None else best
            if _symptom(attempt) != _symptom(parent):
                offers.append(offers_of(attempt))
    for recipe in LAST_RESORT.recipes(best, attempts):
        if (attempt := make(recipe)).report:
            return attempt
    return best


def _free_folder(package_dir: Any) -> Path:
    folder = Path(package_dir)
    if folder.suffix != ".mlpackage" or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise Error(f"package_dir must end in .mlpackage and hold nothing yet, unlike {folder}")
    return folder


def convert(module: Any, example: Any, options: dict[str, Any], arguments: dict[str, Any]) -> Conversion:
    """`options` are those of `judge`, and `arguments` those of `ct.convert`."""
    if unknown := [name for name in arguments if name not in _PARAMETERS]:
        raise Error(f"neither convert nor ct.convert has the argument {unknown[0]!r}")
    package_dir = arguments.get("package_dir")
    folder = package_dir and _free_folder(package_dir)
    options = {**options, "time_limit": _USUAL_TIME_LIMIT if options["time_limit"] is None else options["time_limit"]}
    subject = Subject(module, example, arguments.get("inputs"))
    # Each attempt reads the data again, and a stream may give it only once.
    data = options["data"]
    is_listed = data is not None and not isinstance(data, str | os.PathLike)
    if is_listed and (isinstance(data, Iterator) or not size_of(data) or subject.is_nested):
        items = items_in(data)
        options = {**options, "data": list(map(subject.flat_sample, items) if subject.is_nested else items)}

    first = Recipe(
        {name: value for name, value in {**arguments, "inputs": subject.inputs}.items() if name != "package_dir"}
    )
    first = replace(first, frontend="script") if isinstance(module, torch.jit.ScriptModule) else first
    first = (
        first.told("inputs_in_order", "Listed the inputs in the order of forward.") if subject.is_reordered else first
    )
    with Progress() as progress:
        attempts = Attempts(subject, options, progress)
        progress.tell("capturing it")
        best = _search(attempts.foreseen(refusals.foreseen(first)), attempts)
    recipe = best.as_made()
    if folder and best.report:
        best.model.save(os.fspath(folder))
        recipe = replace(recipe, arguments={**recipe.arguments, "package_dir": package_dir})
    best.report._native.set_repairs(recipe.repairs)
    report = Report(best.report._native, best.report.model or "", best.report.source or "")
    return Conversion(best.model, report, list(recipe.repairs), recipe.script())
