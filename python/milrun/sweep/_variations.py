"""Arguments that PyTorch's samples seldom give, and so converters seldom meet."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# Where formulas change, round, cancel or overflow.
EDGES = [-90.0, -20.0, -3.0, -2.5, -1.0, -0.5, -0.01, 0.0, 0.01, 0.5, 1.0, 1.5, 2.0, 6.0, 20.0, 90.0]
_DTYPES = [torch.float32, torch.int32, torch.int64, torch.bool]
_BY_TYPE: dict[str, list[Any]] = {
    "bool": [True, False],
    "int": [-2, -1, 0, 1, 2, 3],
    "float": [0.25, 1.0, 3.0],
    "number": [-2, 0, 0.5, 3],
    "List[int]": [[0], [-1], [2], [0, 1]],
}
_NOT_VARIED = ("device", "layout", "pin_memory", "requires_grad", "out", "memory_format", "generator", "sparse_grad")


class Parameter(NamedTuple):
    name: str
    choices: list[Any]
    """Values to give it, if it is optional and of a plain type."""
    is_positional: bool = True


def _choices(name: str, type_name: str) -> list[Any]:
    plain = type_name.removeprefix("Optional[")[:-1] if type_name.startswith("Optional[") else type_name
    return [] if name in _NOT_VARIED else _DTYPES if name == "dtype" else _BY_TYPE.get(plain, [])


def parameters_of(function: Any, aten_name: str, arguments: Arguments) -> list[Parameter]:
    """Those of a Python function, or of the first ATen overload that takes the arguments."""
    if inspect.isfunction(function):
        listed = inspect.signature(function).parameters.values()
        return [
            Parameter(each.name, _choices(each.name, type(each.default).__name__), each.kind != each.KEYWORD_ONLY)
            for each in listed
            if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
    packet = getattr(torch.ops.aten, aten_name, None) if not aten_name.startswith("__") else None
    for overload in packet.overloads() if packet else ():
        schema = getattr(packet, overload)._schema
        try:
            torch._C._check_schema_allow_fake_script_object(schema, *arguments[0], **arguments[1])
        except Exception:
            continue
        return [
            Parameter(
                "input" if each.name == "self" else each.name,
                _choices(each.name, str(each.type)) * each.has_default_value(),
                not each.kwarg_only,
            )
            for each in schema.arguments
        ]
    return [Parameter("input", [])]


def _another(value: Any, rank: int, chance: random.Random) -> Any:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel() > 0:
        others = [value.to(chance.choice(_DTYPES)), value * chance.choice([0.01, 30]), value.flatten()[0].item()]
        if value.is_floating_point():
            others += [(value * 2).round() / 2, -value.abs(), value * (torch.rand(value.shape) < 0.4)]
        elif value.dtype != torch.bool:
            others += [-value, value - 1]
        return chance.choice(others)
    if type(value) in (list, tuple) and value:
        position = chance.randrange(len(value))
        return type(value)([*value[:position], _another(value[position], rank, chance), *value[position + 1 :]])
    if type(value) is int:
        return chance.choice([value - rank, value + 1, -value, 0, -1, 1, value + 0.5])
    if type(value) is float:
        return chance.choice([-value, 0.0, 1.0, 2.5])
    return not value if type(value) is bool else value


def vary(arguments: Arguments, parameters: list[Parameter], chance: random.Random) -> Arguments:
    """Gives one optional argument that was left out, leaves one out, or changes one."""
    args, kwargs = list(arguments[0]), dict(arguments[1])
    unused = [each for each in parameters[len(args) :] if each.choices and each.name not in kwargs]
    rank = args[0].dim() if args and isinstance(args[0], torch.Tensor) else 2
    way = chance.random()
    if unused and way < 0.45:
        parameter = chance.choice(unused)
        kwargs[parameter.name] = chance.choice(parameter.choices)
    elif way > 0.9 and (kwargs or len(args) > 1):
        kwargs.pop(chance.choice(list(kwargs))) if kwargs else args.pop()
    elif args or kwargs:
        place = chance.choice([*range(len(args)), *kwargs])
        holder: Any = args if isinstance(place, int) else kwargs
        holder[place] = _another(holder[place], rank, chance)
    return tuple(args), kwargs


def edge_samples(info: Any, dtype: torch.dtype, kwargs: dict[str, Any]) -> Iterator[Arguments]:
    """For an elementwise operator, whose own samples are all of moderate size."""
    arity = {"UnaryUfuncInfo": 1, "BinaryUfuncInfo": 2}.get(type(info).__name__)
    if arity is None or dtype == torch.bool:
        return
    for values in ([each for each in EDGES if abs(each) <= 6], EDGES):
        line = torch.tensor(values).to(dtype).unique()
        grids = [grid.flatten() for grid in torch.meshgrid([line] * arity, indexing="ij")]
        try:
            is_defined = info.op(*grids, **kwargs).isfinite()
        except Exception:  # Such as an integer division by 0.
            is_defined = grids[-1] > 0
        yield tuple(grid[is_defined] for grid in grids), kwargs
        for scalar in (-2, 0, 1, 0.5) if arity == 2 else ():
            yield (line, scalar), kwargs
