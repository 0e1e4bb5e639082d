"""What export assumed of the flexible sizes, and the declared shapes at which that does not hold."""

from __future__ import annotations

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import coremltools as ct
import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from milrun.conversion.subject import inputs_of
from milrun.lowering.capture import flexible_axes, sizes_allowed
from milrun.lowering.sizes import is_fixed
from milrun.sources.torch_places import is_plumbing, place_of_guard

Shapes = tuple[tuple[int, ...], ...]
_EVERY_SIZE_UP_TO = 1024
_LONGEST_TRIED = 2**16
"""For a range with no end."""


@dataclass(frozen=True)
class Assumption:
    condition: Any
    file: str = ""
    line: int = 0


@contextlib.contextmanager
def branches_heard(heard: list[Assumption]) -> Iterator[None]:
    """Hears where the module makes a Python value of a size. Export keeps no record if it follows from size > 1."""

    def hearing(kind: type, method: str) -> Any:
        decide = getattr(kind, method)

        def hear(question: Any) -> Any:
            asked, caller = question.node._expr, sys._getframe(1)
            answer = decide(question)
            if not is_plumbing(caller.f_code.co_filename):
                held = sympy.Eq(asked, answer) if kind is torch.SymInt else asked if answer else sympy.Not(asked)
                heard.append(Assumption(held, caller.f_code.co_filename, caller.f_lineno))
            return answer

        return mock.patch.object(kind, method, hear)

    with hearing(torch.SymBool, "__bool__"), hearing(torch.SymInt, "__int__"), hearing(torch.SymInt, "__index__"):
        yield


def _sizes_in(size: Any) -> list[int]:
    highest = size.upper_bound if 0 < size.upper_bound < 2**31 - 1 else _LONGEST_TRIED
    marks = (2**power + step for power in range(10, 31) for step in (-1, 0, 1))
    sizes = {*range(size.lower_bound, size.lower_bound + _EVERY_SIZE_UP_TO), *marks, highest}
    return sorted(each for each in sizes if max(size.lower_bound, 1) <= each <= highest)


def _declared_shapes(inputs: Sequence[Any]) -> list[Shapes]:
    """Each flexible size runs through its range, alone and with those of the same range. The smallest come first."""
    allowed, usual = [sizes_allowed(each) for each in inputs], [tuple(each.shape.default) for each in inputs]

    def with_sizes(moves: Any, size_of: Any) -> Shapes:
        pairs = (zip(*each, strict=True) for each in zip(allowed, usual, strict=True))
        return tuple(tuple(size_of(each) if moves(each) else size for each, size in pair) for pair in pairs)

    ranges = [each for sizes in allowed for each in sizes if isinstance(each, ct.RangeDim)]
    found = set()
    for own in {each.symbol: each for each in ranges}.values():
        alike = [each for each in ranges if (each.lower_bound, each.upper_bound) == (own.lower_bound, own.upper_bound)]
        for symbols in ({own.symbol}, {each.symbol for each in alike}):
            found |= {
                with_sizes(lambda each: getattr(each, "symbol", None) in symbols, lambda _: size)  # noqa: B023
                for size in _sizes_in(own)
            }
    for index in range(max((len(each) for sizes in allowed for each in sizes if isinstance(each, tuple)), default=0)):
        found.add(with_sizes(lambda each: isinstance(each, tuple), lambda each: each[min(index, len(each) - 1)]))  # noqa: B023
    return sorted(found, key=lambda shapes: (sum(map(math.prod, shapes)), shapes))


class Assumptions:
    def __init__(self, program: Any, branches: Sequence[Assumption], inputs: Sequence[Any]) -> None:
        """`branches` are the module's own, which come first since they say most."""
        self._inputs, self._shapes = inputs, _declared_shapes(inputs)
        self._places: dict[Any, tuple[int, int]] = {}
        """The input and the axis of each symbol."""
        self._frozen: list[Assumption] = []
        tensors = [node.meta["val"] for node in inputs_of(program)]
        shape_env = tensors[0].fake_mode.shape_env if tensors and self._shapes else None
        for symbol, sources in shape_env.var_to_sources.items() if shape_env else ():
            with contextlib.suppress(AttributeError):  # It also knows the symbols that became constants.
                if sources[0].base.base.local_name == "tensors":
                    self._places[symbol] = sources[0].base.index, sources[0].idx
        stated = []
        for position, (tensor, described) in enumerate(zip(tensors, inputs, strict=True)):
            for axis, size in enumerate(tensor.shape):
                own = sympy.Symbol(f"size_{position}_{axis}", integer=True)
                self._places[own] = position, axis
                if is_fixed(size):
                    self._frozen += [Assumption(sympy.Eq(own, int(size)))] * (axis in flexible_axes(described))
                    continue
                if size.node.expr.is_Symbol:
                    self._places.setdefault(size.node.expr, (position, axis))
                bounds = program.range_constraints.get(size.node.expr)
                stated += [Assumption(own >= bounds.lower)] if bounds else []
                stated += [Assumption(own <= bounds.upper)] if bounds and bounds.upper < 2**31 else []
        guards = [Assumption(each.expr, *place_of_guard(each)) for each in (shape_env.guards if shape_env else ())]
        guards.sort(key=lambda each: not each.file)
        self._tests: dict[Any, tuple[Assumption, Any]] = {}
        for each in [*branches, *guards, *stated, *self._frozen]:
            symbols = each.condition.free_symbols
            if symbols and symbols <= self._places.keys() and each.condition not in self._tests:
                code = PythonPrinter().doprint(each.condition)
                names = {str(symbol): "shapes[{}][{}]".format(*self._places[symbol]) for symbol in symbols}
                code = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code)  # noqa: B023
                self._tests[each.condition] = each, eval(f"lambda shapes: {code}", {"math": math, "torch": torch})

    def _breaks(self, shapes: Shapes, condition: Any) -> bool:
        try:
            return not self._tests[condition][1](shapes)
        except (ArithmeticError, ValueError):
            return True

    def counterexamples(self) -> list[Shapes]:
        """For each assumption, the smallest shapes that break it, and larger ones: a limit may not bite at first."""
        chosen: list[Shapes] = []
        for condition in self._tests:
            broken = [shapes for shapes in self._shapes if self._breaks(shapes, condition)]
            if broken and sum(self._breaks(shapes, condition) for shapes in chosen) < min(len(broken), 2):
                near = [each for each in broken if sum(map(math.prod, each)) <= 2 * sum(map(math.prod, broken[0]))]
                chosen += [each for each in dict.fromkeys((near[0], near[-1])) if each not in chosen]
        return chosen

    def frozen_size(self) -> dict[str, str | int] | None:
        """The facts of a flexible size of which export made a constant."""
        broken = (shapes for each in self._frozen for shapes in self._shapes if self._breaks(shapes, each.condition))
        shapes = next(broken, None)
        return self.broken_at(shapes, sympy.Eq) if shapes else None

    def broken_at(self, shapes: Shapes, kind: type = object) -> dict[str, str | int] | None:
        """The facts of the first assumption of that `kind` that these shapes break."""
        broken = (each for each, _ in self._tests.values() if self._breaks(shapes, each.condition))
        assumption = next((each for each in broken if isinstance(each.condition, kind)), None)
        if assumption is None:
            return None
        places = {symbol: self._places[symbol] for symbol in assumption.condition.free_symbols}
        names = {str(symbol): f"{self._inputs[at].name}.shape[{axis}]" for symbol, (at, axis) in places.items()}
        code = PythonPrinter().doprint(assumption.condition)
        return {
            "assumption": re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code),
            "counterexample": " and ".join(
                sorted({f"{names[str(s)]} == {shapes[at][axis]}" for s, (at, axis) in places.items()})
            ),
            "file": assumption.file,
            "line": assumption.line,
        }
