"""Orders all mixtures of schemes from the smallest to the most exact."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from milrun.compression.schemes import Scheme
from milrun.compression.weights import Weight


class Option(NamedTuple):
    size_bytes: int
    loss: float
    scheme: Scheme | None
    """None leaves the weight as it is."""


def _gain(smaller: Option, larger: Option) -> float:
    return (smaller.loss - larger.loss) / (larger.size_bytes - smaller.size_bytes)


def _worthwhile(options: list[Option]) -> list[Option]:
    """The lower convex hull: each further byte gains less than the one before."""
    hull: list[Option] = []
    for option in sorted(options, key=lambda each: (each.size_bytes, each.loss)):
        if hull and option.loss >= hull[-1].loss:
            continue
        while len(hull) > 1 and _gain(hull[-1], option) >= _gain(hull[-2], hull[-1]):
            hull.pop()
        hull.append(option)
    return hull


class Ladder:
    """Each rung gives one weight its next option: the one that gains most for its bytes. Losses are taken to add up."""

    def __init__(self, options: Mapping[Weight, list[Option]]) -> None:
        hulls = {weight: _worthwhile(each) for weight, each in options.items()}
        self._first = {weight: hull[0] for weight, hull in hulls.items()}
        rungs = ((weight, smaller, larger) for weight, hull in hulls.items() for smaller, larger in pairwise(hull))
        self._rungs = sorted(rungs, key=lambda rung: -_gain(*rung[1:]))
        growth = (larger.size_bytes - smaller.size_bytes for _, smaller, larger in self._rungs)
        self.sizes = list(accumulate(growth, initial=sum(each.size_bytes for each in self._first.values())))
        """Of all those weights, by rung."""

    def choice(self, rung: int) -> dict[Weight, Scheme]:
        chosen = self._first | {weight: larger for weight, _, larger in self._rungs[:rung]}
        return {weight: option.scheme for weight, option in chosen.items() if option.scheme}

    def describe(self, rung: int) -> str:
        choice = self.choice(rung)
        counts = Counter(each.name for each in sorted(choice.values(), key=lambda each: each.bits))
        counts["uncompressed"] = len(self._first) - len(choice)
        return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "uncompressed"
