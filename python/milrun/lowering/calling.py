"""Calls a module as its user does, from the flat list of tensors that Core ML's inputs are."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from milrun.base.nests import map_leaves, paths


class FixedInt(int):
    """An argument that is a setting, and no input."""


class FixedFloat(float):
    pass


def is_value(leaf: Any) -> bool:
    """Whether it becomes an input or an output. A flag or a string is fixed by the conversion."""
    is_number = isinstance(leaf, numbers.Real | torch.SymInt | torch.SymFloat | torch.SymBool) and not isinstance(
        leaf, bool | FixedInt | FixedFloat
    )
    return is_number or hasattr(leaf, "__array__") or hasattr(leaf, "__array_interface__")


def values_in(nest: Any) -> list[Any]:
    return [leaf for _, leaf in paths(nest) if is_value(leaf)]


def arguments_of(module: Any, example: Any, names: Sequence[str | None]) -> Any:
    """A tuple for a call by position, or a dictionary for one by keyword. Its values are in the order of `names`."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    parameters = [] if is_script else list(inspect.signature(module.forward).parameters.values())
    keywords = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    if not isinstance(example, Mapping):
        example = tuple(example) if isinstance(example, tuple | list) else (example,)
        is_named = len(names) == len(example) and set(names) <= set(keywords) and all(map(is_value, example))
        return dict(zip(names, example, strict=True)) if is_named else example
    first = list(names) if names and set(names) <= set(example) else [key for key in keywords if key in example]
    example = {**{key: example[key] for key in first}, **example}
    needed = [each.name for each in parameters if each.name in keywords and each.default is each.empty]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    if set(needed) <= set(example) and (takes_any or set(example) <= set(keywords)):
        return example
    return (example,) if len(needed) == 1 and len(keywords) < len(example) else tuple(example.values())


def call_flat(module: Any, arguments: Any, values: Sequence[Any]) -> dict[str, Any]:
    """With `values` in the places of those in `arguments`. The results are named after the keys that lead to them."""
    remaining = iter(values)
    filled = map_leaves(lambda leaf: next(remaining) if is_value(leaf) else leaf, arguments)
    return named_outputs(module(**filled) if isinstance(filled, dict) else module(*filled))


def output_name(path: Sequence[Any]) -> str:
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def named_outputs(result: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in paths(result):
        name = output_name(path)
        while name in named:
            name += "_"
        if is_value(leaf) or isinstance(leaf, bool):
            named[name] = leaf
    return named


def own_path(path: str) -> str:
    """That of a submodule or a weight, without what the capture puts before it."""
    return path.removeprefix("root_").removeprefix(".") if path.partition(".")[0] == "root_" else path


def module_of(node: Any) -> str:
    """The path of the submodule that an exported node comes from."""
    stack = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return own_path(stack[-1]) if stack else ""
