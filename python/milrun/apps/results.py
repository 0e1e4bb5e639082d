"""Compares two runs of an app: their results, and where their calls part."""

from __future__ import annotations

import difflib
import numbers
import re
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from milrun import _native
from milrun.apps.calls import Call, Run
from milrun.apps.metrics import as_picture, detections_in, texts_in
from milrun.apps.parts import pictures_in
from milrun.base.arrays import is_instance, to_array
from milrun.base.nests import leaves, paths

_LONGEST_SIDE_SHOWN = 256
_LOWEST_SCORE_SHOWN = 0.5


@dataclass
class Difference:
    compared: int = 0
    error: float = 0
    """The largest of its floats, as a share of their scale."""
    change: str = ""
    """The first in its text, its whole numbers or its form."""


def _numbers(leaf: Any) -> np.ndarray | None:
    """A picture's levels count as floats."""
    if is_instance(leaf, "PIL.Image", "Image") or str(getattr(leaf, "dtype", "")).endswith("uint8"):
        return to_array(leaf, "a result").astype(np.float32)
    is_array = hasattr(leaf, "__array__") and not (
        isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "OSU"
    )
    return to_array(leaf, "a result") if is_array or isinstance(leaf, numbers.Real) else None


def difference(actual: Any, expected: Any) -> Difference:
    ours, theirs = dict(paths(actual)), dict(paths(expected))
    found = Difference(change="" if ours.keys() == theirs.keys() else f"it has {len(ours)} parts, not {len(theirs)}")
    for path in [path for path in theirs if path in ours]:
        place, got, want = "".join(f"[{key!r}]" for key in path) or "it", _numbers(ours[path]), _numbers(theirs[path])
        found.compared += 1 if want is None else want.size
        if got is None or want is None:
            shown = (textwrap.shorten(repr(each[path]), 100) for each in (ours, theirs))
            change = "" if np.array_equal(ours[path], theirs[path]) else "{} is {}, not {}".format(place, *shown)
        elif got.shape != want.shape:
            change = f"{place} has the shape {list(got.shape)}, not {list(want.shape)}"
        elif want.dtype.kind != "f":
            change = f"{place} has {count} of {want.size} numbers changed" if (count := (got != want).sum()) else ""
        else:
            found.error, change = max(found.error, _native.error_share(got, want)), ""
        found.change = found.change or change
    return found


def _has_other_choices(ours: Call, theirs: Call) -> bool:
    return ours.module is not theirs.module or bool(difference(ours.values(), theirs.values()).change)


def _is_within(budget: float, ours: Call, theirs: Call) -> bool:
    """Decisions go by differences, so the scale of these floats is at most their spread."""
    for name, own in theirs.outputs.items():
        got, want = to_array(ours.outputs[name], name), to_array(own, name)
        if want.dtype.kind != "f" or np.isnan(got).all():  # The model does not give it.
            continue
        finite = want[np.isfinite(want)]
        share = min(np.ptp(finite) / np.abs(finite).max(), 1) if finite.size > 4 and np.ptp(finite) else 1
        if not _native.error_share(got, want) <= budget * share:
            return False
    return True


def parting(actual: Run, expected: Run, budget: float) -> tuple[int, bool]:
    """The first call that differs, or their number; and whether that is by a choice among floats that were right."""
    for position, both in enumerate(zip(actual.calls, expected.calls, strict=False)):
        if _has_other_choices(*both):
            return position, True
        if not _is_within(budget, *both):
            return position, False
    count = min(len(actual.calls), len(expected.calls))
    return count, len(actual.calls) != len(expected.calls) or bool(difference(actual.result, expected.result).change)


def _marked(ours: str, theirs: str) -> list[Any]:
    """For each side, its pieces, each with whether the other lacks it."""
    words = [re.split(r"(\s+)", text) for text in (ours, theirs)]
    edits = difflib.SequenceMatcher(None, words[0], words[1], autojunk=False).get_opcodes()
    return [
        {"text": [["".join(words[0][start:end]), kind != "equal"] for kind, start, end, _, _ in edits]},
        {"text": [["".join(words[1][start:end]), kind != "equal"] for kind, _, _, start, end in edits]},
    ]


def _shown(picture: np.ndarray) -> dict[str, Any]:
    picture = picture[(0,) * (picture.ndim - 3)] if picture.ndim > 2 else picture[..., None]
    step = -(-max(picture.shape[:2]) // _LONGEST_SIDE_SHOWN)
    levels = np.nan_to_num(picture[::step, ::step, :3]).clip(0, 1) * 255
    return {
        "height": len(levels),
        "width": levels.shape[1],
        "levels": levels.round().astype(int).ravel().tolist(),
        "step": step,
    }


def _boxes(found: Any, background: list[Any]) -> dict[str, Any]:
    labels = found.get("labels", [""] * len(found["scores"]))
    rows = zip(
        np.asarray(found["boxes"]).tolist(),
        np.asarray(found["scores"]).tolist(),
        np.asarray(labels).tolist(),
        strict=True,
    )
    boxes = [
        [*box, f"{label} {score:.2f}"]
        for box, score, label in rows
        if score >= _LOWEST_SCORE_SHOWN and np.isfinite(box).all()
    ]
    return {"boxes": boxes, "picture": _shown(np.asarray(background[0].convert("RGB")) / 255) if background else None}


def sides(item: Any, actual: Any, expected: Any) -> list[Any]:
    """What the page shows of two results. Empty if they are neither texts, boxes nor pictures."""
    if detections_in(expected) and detections_in(actual):
        return [_boxes(detections_in(each)[0], pictures_in(item)) for each in (actual, expected)]
    if texts_in(expected):
        return _marked("\n".join(texts_in(actual)), "\n".join(texts_in(expected)))
    pictures = [[p for _, leaf in leaves(each) if (p := as_picture(leaf)) is not None] for each in (actual, expected)]
    are_pictures = all(
        each and each[0].size and each[0].ndim > 2 and each[0].shape[-1] in (1, 3, 4) for each in pictures
    )
    return [{"picture": _shown(each[0])} for each in pictures] if are_pictures else []
