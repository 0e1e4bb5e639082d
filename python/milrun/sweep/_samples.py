"""Calls from the installed PyTorch's own samples: OpInfo for operators, and ModuleInfo for modules."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import math
import random
import re
import sys
import types
import unittest
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any
from unittest import mock

import torch

from milrun.sweep._call import NoLiteralError, Operand, TorchCall, literal
from milrun.sweep._variations import Arguments, Parameter, edge_samples, parameters_of, vary

MOST_ELEMENTS = 3000
MOST_SAMPLES = 300
# They do not check that, so a varied sample would be undefined.
_NEED_SORTED_INPUT = ("bucketize", "searchsorted")
_PLACEMENT = ("device", "layout", "pin_memory", "requires_grad")


@cache
def database() -> dict[str, Any]:
    """Each OpInfo and ModuleInfo by its full name, such as `div.floor_rounding` or `nn.Linear`."""
    # torch's test helpers subclass expecttest's TestCase, which the samples never use, and parse the command line.
    if importlib.util.find_spec("expecttest") is None:
        stand_in = sys.modules["expecttest"] = types.ModuleType("expecttest")
        vars(stand_in).update(TestCase=unittest.TestCase, ACCEPT=False)
    with mock.patch.object(sys, "argv", sys.argv[:1]):
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db
    operators = {".".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}
    return operators | {info.name: info for info in module_db}


class _Writer:
    """Writes arguments, with each tensor as an operand."""

    def __init__(self) -> None:
        self.operands: dict[str, Operand] = {}
        self._elements = 0

    def text(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            self._elements += value.numel()
            if self._elements > MOST_ELEMENTS or len(self.operands) == 12 or value.dim() > 5:
                raise NoLiteralError
            name = "abcdefghijkl"[len(self.operands)]
            self.operands[name] = Operand.of(_shortened(value.detach()))
            return f"${name}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.text, value))}{',' * (len(value) == 1)})"
        return literal(value).replace("$", "$$")

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> list[str]:
        named = ((name, value) for name, value in kwargs.items() if name not in _PLACEMENT)
        return [*map(self.text, args), *(f"{name}={self.text(value)}" for name, value in named)]


def _shortened(tensor: torch.Tensor) -> torch.Tensor:
    """Two decimals read well in a script. What they would make 0 or 1 may have been kept from there on purpose."""
    if tensor.layout != torch.strided or not tensor.is_floating_point():
        return tensor
    short = tensor.double().round(decimals=2).to(tensor.dtype)
    return torch.where((short == 0) | (short.abs() == 1), tensor, short)


def _family(dtype: torch.dtype) -> str:
    return "float" if dtype.is_floating_point else "bool" if dtype == torch.bool else "integer"


def _traits_of(name: str, value: Any) -> list[str]:
    if isinstance(value, torch.Tensor):
        return [f"{name} is {_family(value.dtype)}", f"{name} has rank {value.dim()}"]
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, torch.Tensor) for item in items):
        return sorted({f"{name} is {_family(item.dtype)}" for item in items if isinstance(item, torch.Tensor)})
    traits = [
        *([f"{name}={value!r}"] if value is not None else []),
        *([f"{name} is given"] if value is not None else [f"no {name}"]),
    ]
    return traits + [f"{name} is negative"] * any(type(item) in (int, float) and item < 0 for item in items)


def _traits(parameters: list[Parameter], args: Any, kwargs: dict[str, Any]) -> tuple[str, ...]:
    names = [each.name for each in parameters if each.is_positional]
    names += [f"argument {i + 1}" for i in range(len(names), len(args))]
    named = {**dict(zip(names, args, strict=False)), **kwargs}
    absent = [f"no {each.name}" for each in parameters if each.choices and each.name not in named]
    return (
        *(trait for name in named if name not in _PLACEMENT for trait in _traits_of(name, named[name])),
        *absent,
    )


def _public_function(name: str) -> Any:
    found: Any = torch
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if callable(found) else None


def _spellings(info: Any) -> list[str]:
    """Ways to write the operator, of which `{first}` is the first argument and `{rest}` the others."""
    names = [name for name in (info.name, *(alias.name for alias in info.aliases)) if _public_function(name)]
    spellings = [f"torch.{name}({{all}})" for name in names]
    member = getattr(torch.Tensor, info.name, None)
    if member is not None and not spellings:
        spellings.append(f"{{first}}.{info.name}" + ("({rest})" if callable(member) else ""))
    if spellings and hasattr(torch.Tensor, f"{info.name}_"):
        spellings.append(f"{{first}}.clone().{info.name}_({{rest}})")
    return spellings


def _in_public_order(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A sample starts with a tensor, even where the function does not, as with `einsum`."""
    try:
        function(*args, **kwargs)
    except Exception:
        return (args[1], args[0], *args[2:]) if function and len(args) > 1 else args
    return args


def _operator_samples(info: Any, dtype: torch.dtype) -> Iterator[Arguments]:
    is_wrapped = getattr(info.op, "__name__", "") == "<lambda>"
    kwargs: dict[str, Any] = {}
    for sample in itertools.islice(info.sample_inputs("cpu", dtype), MOST_SAMPLES):
        args, kwargs = (sample.input, *sample.args), sample.kwargs
        yield _in_public_order(_public_function(info.name), args, kwargs) if is_wrapped else args, kwargs
    yield from edge_samples(info, dtype, kwargs)


def _with_variations(
    arguments: Arguments, parameters: list[Parameter], count: int, chance: random.Random
) -> Iterator[Arguments]:
    yield arguments
    for _ in range(count):
        yield vary(arguments, parameters, chance)


def _operator_calls(name: str, info: Any, dtype: torch.dtype, chance: random.Random) -> Iterator[TorchCall]:
    spellings = _spellings(info)
    samples = list(_operator_samples(info, dtype)) if spellings else []
    function, aten_name = _public_function(info.name), info.aten_name or info.name.split(".")[-1]
    for sample in samples:
        parameters = parameters_of(function, aten_name, sample)
        variations = 0 if info.name in _NEED_SORTED_INPUT else 1 + 40 // len(samples)
        for args, kwargs in _with_variations(sample, parameters, variations, chance):
            writer = _Writer()
            try:
                written = writer.arguments(args, kwargs)
            except NoLiteralError:
                continue
            spelling = chance.choice(spellings) if chance.random() < 0.15 else spellings[0]
            text = spelling.format(all=", ".join(written), first=written[0], rest=", ".join(written[1:]))
            if info.name.startswith("fft.") and not re.search("irfft|^fft.hfft|shift", info.name):
                text = f"torch.view_as_real({text})"  # Core ML gives no complex output.
            traits = _traits(parameters, args, kwargs) + ("in place",) * (".clone()" in spelling)
            yield TorchCall(name, (f"return {text}",), writer.operands, traits=traits)


def _module_calls(name: str, info: Any, chance: random.Random) -> Iterator[TorchCall]:
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
    parameters = [each for each in parameters_of(info.module_cls.__init__, "", ((), {})) if each.name != "dtype"]
    for sample in samples[:MOST_SAMPLES]:
        made, called = sample.constructor_input, sample.forward_input
        for args, kwargs in _with_variations((made.args, made.kwargs), parameters, 1 + 30 // len(samples), chance):
            settings, writer = _Writer(), _Writer()
            try:
                layer = f"self.layer = torch.{name}({', '.join(settings.arguments(args, kwargs))})"
                text = f"return self.layer({', '.join(writer.arguments(called.args, called.kwargs))})"
            except NoLiteralError:
                continue
            if "Norm" in name:  # As made, its scales are 1 and its shifts 0, which would hide their being dropped.
                layer += (
                    "\nfor value in self.layer.state_dict().values():\n    value.copy_(torch.rand(value.shape) + 0.5)"
                )
            traits = _traits(parameters, args, kwargs)
            traits += _traits(parameters_of(info.module_cls.forward, "", ((), {})), called.args, called.kwargs)
            if not settings.operands:
                yield TorchCall(name, (text,), writer.operands, layer=layer, traits=traits)


def call_pools(name: str, chance: random.Random) -> list[list[TorchCall]]:
    """An operator's calls on floats, on integers and on bools, or a module's."""
    info = database()[name]
    if hasattr(info, "module_cls"):
        sources = [_module_calls(name, info, chance)]
    else:
        dtypes = (dtype for dtype in (torch.float32, torch.int64, torch.bool) if info.supports_dtype(dtype, "cpu"))
        sources = [_operator_calls(name, info, dtype, chance) for dtype in dtypes]
    pools: list[list[TorchCall]] = []
    for source in sources:
        with contextlib.suppress(Exception):  # Some samples need scipy or a GPU.
            pools.append([])
            pools[-1].extend(source)
        chance.shuffle(pools[-1])
    return pools


def plainest(pool: list[TorchCall]) -> TorchCall:
    """The call with the least to it, on operands that are large enough to show a fault."""

    def plainness(call: TorchCall) -> tuple[bool, int, int]:
        sizes = [math.prod(each.shape) for each in call.operands.values()]
        return max(sizes, default=0) < 3, len(call.layer + "".join(call.lines)), -min([*sizes, 20])

    return min(pool, key=plainness)


def varied_calls(pools: list[list[TorchCall]]) -> Iterator[TorchCall]:
    """So that the first few differ as much as they can, each next one has the most traits that were seldom seen."""
    seen: Counter[str] = Counter()
    # Floats come three times as often as integers, and those twice as often as bools.
    for turn in itertools.cycle([0, 0, 1, 0, 0, 2, 0, 0, 1]):
        pool = pools[turn] if turn < len(pools) and pools[turn] else next(filter(None, pools), None)
        if pool is None:
            return
        novelty = [sum(0.5 ** seen[trait] for trait in call.traits) for call in pool[:100]]
        call = pool.pop(novelty.index(max(novelty)))
        seen.update(call.traits)
        yield call


def canonical_name(aten_name: str) -> str:
    """The same for an op's aliases and its form that works in place."""
    name = aten_name.removeprefix("aten::").strip("_")
    aliased = (
        info.name for info in database().values() if name in (each.name for each in getattr(info, "aliases", ()))
    )
    return next(aliased, name).split(".")[-1]
