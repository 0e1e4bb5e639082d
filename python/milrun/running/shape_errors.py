"""Core ML's own words for an input of the wrong shape, by which callers and their tests know that error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from milrun.running.model import Feature


def core_ml_words(features: Iterable[Feature], inputs: Mapping[str, Any]) -> Iterator[str]:
    for feature in features:
        shape = getattr(inputs.get(feature.name), "shape", None)
        if shape is None or feature.kind != "array":
            continue
        if feature.enumerated_shapes and tuple(shape) not in feature.enumerated_shapes:
            yield f"MultiArray Shape ({' x '.join(map(str, shape))}) was not in enumerated set of allowed shapes"
        if len(shape) == len(feature.size_ranges):
            for axis, (size, (lowest, highest)) in enumerate(zip(shape, feature.size_ranges, strict=True)):
                if size < lowest or 0 <= highest < size:
                    yield f"Size ({size}) of dimension ({axis}) is not in allowed range ({lowest}..{highest})"
