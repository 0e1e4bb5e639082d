"""Metrics of an app's results. Each gets the model's first, and gives nothing where it does not apply."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.base.nests import children, leaves


def _library(name: str, metric: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Error(f"{metric} needs a package: pip install {name.partition('.')[0]}") from error


def texts_in(result: Any) -> list[str]:
    return [leaf for _, leaf in leaves(result) if isinstance(leaf, str)]


def detections_in(result: Any) -> list[Mapping[str, Any]]:
    """As torchvision and transformers give them: for each picture, `boxes` by their corners, `scores` and `labels`."""
    if isinstance(result, Mapping) and {"boxes", "scores"} <= set(result):
        return [result]
    return [found for _, each in children(result) or () for found in detections_in(each)]


def as_picture(leaf: Any) -> np.ndarray | None:
    """In 0..1, with its colours last."""
    if not is_instance(leaf, "PIL.Image", "Image") and np.ndim(leaf) < 2:
        return None
    levels = to_array(leaf, "a picture")
    levels = levels / 255 if levels.dtype == np.uint8 else levels.astype(np.float64)
    is_planar = levels.ndim > 2 and levels.shape[-3] in (1, 3) and levels.shape[-1] > 4
    return np.moveaxis(levels, -3, -1) if is_planar else levels


def word_error_rate(actual: Any, expected: Any) -> float | None:
    """The metric `wer`, of all the strings in a result. A limit on it is a ceiling. It needs jiwer."""
    ours, theirs = (" ".join(texts_in(each)) for each in (actual, expected))
    if not texts_in(expected):
        return None
    return float(_library("jiwer", "wer").wer(theirs, ours)) if theirs.strip() else float(len(ours.split()))


def matched_boxes(actual: Any, expected: Any, score: float = 0.5, overlap: float = 0.9) -> float | None:
    """The metric `boxes`, of dictionaries of `boxes`, `scores` and `labels`. It needs torchvision and scipy.

    It is the share of either side's boxes above `score` that the other has too, with the same label, that `overlap` and
    a score within 0.1. That score may be below `score`, so the threshold itself makes no difference of two near scores.
    """
    import torch

    ops, optimize = _library("torchvision.ops", "boxes"), _library("scipy.optimize", "boxes")
    matched = wanted = 0
    for both in zip(detections_in(actual), detections_in(expected), strict=True):
        boxes = [torch.as_tensor(each["boxes"]).double().reshape(-1, 4) for each in both]
        scores = [np.asarray(each["scores"], np.float64) for each in both]
        labels = [np.asarray(each.get("labels", np.zeros(len(each["scores"])))) for each in both]
        fits = (ops.box_iou(*boxes).numpy() >= overlap) & (labels[0][:, None] == labels[1])
        fits &= np.abs(scores[0][:, None] - scores[1]) <= 1 - overlap
        counts = [~(each < score) for each in scores]
        gains = fits * (counts[0][:, None].astype(int) + counts[1])
        matched += gains[optimize.linear_sum_assignment(gains, maximize=True)].sum()
        wanted += sum(each.sum() for each in counts)
    return float(matched / wanted) if wanted else None


def picture_psnr(actual: Any, expected: Any) -> float | None:
    """The metric `psnr` of an app: in dB, for pictures of 8 bits or in 0..1."""
    ours, theirs = (
        [p for _, leaf in leaves(each) if (p := as_picture(leaf)) is not None] for each in (actual, expected)
    )
    if not theirs:
        return None
    if [each.shape for each in ours] != [each.shape for each in theirs]:
        return -math.inf
    error = np.mean([np.mean((a - b) ** 2) for a, b in zip(ours, theirs, strict=True)])
    return float(-10 * np.log10(error)) if error else math.inf


PROVIDED = {"wer": word_error_rate, "boxes": matched_boxes, "psnr": picture_psnr}
