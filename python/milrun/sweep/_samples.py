"""Calls from the installed PyTorch's own samples: OpInfo for operators, and ModuleInfo for modules."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
import random
import re
import sys
import types
import unittest
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any
from unittest import mock

import torch

from milrun.sweep._call import Call, NoLiteralError, Operand, literal

MOST_ELEMENTS = 3000
MOST_SAMPLES = 300
# Where formulas change, round, cancel or overflow.
EDGES = [-90.0, -20.0, -3.0, -2.5, -1.0, -0.5, -0.01, 0.0, 0.01, 0.5, 1.0, 1.5, 2.0, 6.0, 20.0, 90.0]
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
    traits = [f"{name}={value!r}", *([f"{name} is given"] if value is not None else [])]
    return traits + [f"{name} is negative"] * any(type(item) in (int, float) and item < 0 for item in items)


def _traits(names: list[str], args: Any, kwargs: dict[str, Any]) -> tuple[str, ...]:
    names = names + [f"argument {i + 1}" for i in range(len(names), len(args))]
    named = [*zip(names, args, strict=False), *(item for item in kwargs.items() if item[0] not in _PLACEMENT)]
    return tuple(trait for name, value in named for trait in _traits_of(name, value))


def _parameter_names(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> list[str]:
    """Those of the first overload that takes the arguments, or of the Python function."""
    packet = getattr(torch.ops.aten, name, None) if not inspect.isfunction(function) and name[0] != "_" else None
    for overload in packet.overloads() if packet else ():
        schema = getattr(packet, overload)._schema
        try:
            torch._C._check_schema_allow_fake_script_object(schema, *args, **kwargs)
        except Exception:
            continue
        return ["input" if each.name == "self" else each.name for each in schema.arguments if not each.kwarg_only]
    if not inspect.isfunction(function):
        return ["input"]
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD and each.name != "self"]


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


def _edge_samples(info: Any, dtype: torch.dtype, kwargs: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """For an elementwise operator, whose own samples are all of moderate size."""
    arity = {"UnaryUfuncInfo": 1, "BinaryUfuncInfo": 2}.get(type(info).__name__)
    if arity is None or dtype == torch.bool:
        return
    for values in ([each for each in EDGES if abs(each) <= 6], EDGES):
        grids = [
            grid.flatten() for grid in torch.meshgrid([torch.tensor(values).to(dtype).unique()] * arity, indexing="ij")
        ]
        try:
            is_defined = info.op(*grids, **kwargs).isfinite()
        except Exception:  # Such as an integer division by 0.
            is_defined = grids[-1] > 0
        yield tuple(grid[is_defined] for grid in grids), kwargs
        for scalar in (-2, 0, 1, 0.5) if arity == 2 else ():
            yield (grids[0].unique(), scalar), kwargs


def _operator_samples(info: Any, dtype: torch.dtype) -> Iterator[tuple[Any, dict[str, Any]]]:
    kwargs: dict[str, Any] = {}
    for sample in itertools.islice(info.sample_inputs("cpu", dtype), MOST_SAMPLES):
        kwargs = sample.kwargs
        yield (sample.input, *sample.args), kwargs
    yield from _edge_samples(info, dtype, kwargs)


def _operator_calls(name: str, info: Any, dtype: torch.dtype, chance: random.Random) -> Iterator[Call]:
    spellings = _spellings(info)
    for args, kwargs in _operator_samples(info, dtype) if spellings else ():
        writer = _Writer()
        try:
            written = writer.arguments(args, kwargs)
        except NoLiteralError:
            continue
        spelling = chance.choice(spellings) if chance.random() < 0.2 else spellings[0]
        text = spelling.format(all=", ".join(written), first=written[0], rest=", ".join(written[1:]))
        if info.name.startswith("fft.") and not re.search("irfft|^fft.hfft|shift", info.name):
            text = f"torch.view_as_real({text})"  # Core ML gives no complex output.
        names = _parameter_names(_public_function(info.name), info.aten_name or info.name.split(".")[-1], args, kwargs)
        traits = _traits(names, args, kwargs) + ("in place",) * (".clone()" in spelling)
        yield Call(name, (f"return {text}",), writer.operands, traits=traits)


def _module_calls(name: str, info: Any) -> Iterator[Call]:
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
    for sample in itertools.islice(samples, MOST_SAMPLES):
        made, called = sample.constructor_input, sample.forward_input
        settings, writer = _Writer(), _Writer()
        try:
            layer = f"self.layer = torch.{name}({', '.join(settings.arguments(made.args, made.kwargs))})"
            text = f"return self.layer({', '.join(writer.arguments(called.args, called.kwargs))})"
        except NoLiteralError:
            continue
        if "Norm" in name:  # As made, its scales are 1 and its shifts 0, which would hide their being dropped.
            layer += (
                "\nfor tensor in self.layer.state_dict().values():\n    tensor.copy_(torch.rand(tensor.shape) + 0.5)"
            )
        traits = _traits(_parameter_names(info.module_cls.__init__, name, (), {}), made.args, made.kwargs)
        traits += _traits(_parameter_names(info.module_cls.forward, name, (), {}), called.args, called.kwargs)
        if not settings.operands:
            yield Call(name, (text,), writer.operands, layer=layer, traits=traits)


def sample_calls(name: str, chance: random.Random) -> list[Call]:
    """Ordered so that the first few differ as much as they can: each next one has the most traits not yet seen."""
    info = database()[name]
    if hasattr(info, "module_cls"):
        sources = [_module_calls(name, info)]
    else:
        dtypes = (dtype for dtype in (torch.float32, torch.int64, torch.bool) if info.supports_dtype(dtype, "cpu"))
        sources = [_operator_calls(name, info, dtype, chance) for dtype in dtypes]
    left: list[Call] = []
    for source in sources:
        try:
            left.extend(source)
        except Exception:  # Some samples need scipy or a GPU.
            continue
    chance.shuffle(left)
    seen: defaultdict[str, int] = defaultdict(int)
    ordered = []
    while left and len(ordered) < MOST_SAMPLES:
        novelty = [sum(0.5 ** seen[trait] for trait in call.traits) / (len(call.traits) + 1) for call in left]
        ordered.append(left.pop(novelty.index(max(novelty))))
        for trait in ordered[-1].traits:
            seen[trait] += 1
    return ordered
