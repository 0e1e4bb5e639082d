"""Computes flexible sizes in the graph, from the expressions that export has for them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SIZE_FUNCTIONS: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Not": torch.logical_not,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "GreaterThan": operator.ge,
    "StrictLessThan": operator.lt,
    "StrictGreaterThan": operator.gt,
    "Abs": torch.abs,
    "OpaqueUnaryFn_sqrt": torch.sqrt,
    "OpaqueUnaryFn_log": torch.log,
    "OpaqueUnaryFn_log2": torch.log2,
    "Identity": lambda x: x,
    "ToFloat": lambda x: x.float(),
    "TruncToInt": lambda x: x.long(),
    "TruncToFloat": torch.trunc,
    "RoundToInt": lambda x: x.round().long(),
    **dict.fromkeys(["floor", "FloorToInt"], lambda x: x.floor().long()),
    **dict.fromkeys(["ceiling", "CeilToInt"], lambda x: x.ceil().long()),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
}


def is_fixed(*sizes: Any) -> bool:
    return not any(isinstance(size, SYMBOLIC) and size.node.expr.free_symbols for size in sizes)


def at_most(size: Any) -> int:
    """The largest that a size can be."""
    bound = size if is_fixed(size) else size.node.shape_env.bound_sympy(size.node.expr).upper
    return 2**31 - 1 if bound >= 2**31 else int(bound)


def are_equal(first: Any, second: Any) -> bool:
    """Whether two sizes, or two shapes, are known to be equal. Asking this assumes nothing."""
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    first, second = (each.node.expr if isinstance(each, SYMBOLIC) else each for each in (first, second))
    return bool(first == second)


def computed(expression: Any, known: dict[Any, Any]) -> Any:
    """A tensor of rank 0. `known` has one for each size that can be read off a tensor."""
    if not expression.free_symbols:
        kind = bool if expression.is_Boolean else int if expression.is_integer else float
        return torch.tensor(kind(expression))
    known_now = {each.node.expr: tensor for each, tensor in known.values()}
    if expression in known_now:
        return known_now[expression]
    if expression.is_Symbol:  # An input's size is a multiple of it, plus some.
        whole = next(each for each in known_now if each.free_symbols == {expression})
        return (known_now[whole] - int(whole.subs(expression, 0))) // int(whole.coeff(expression))
    function = SIZE_FUNCTIONS[type(expression).__name__]
    parts = [computed(each, known) for each in expression.args]
    value = function(parts[0]) if len(parts) == 1 else functools.reduce(function, parts)
    return value.round().long() if expression.is_integer and value.is_floating_point() else value
