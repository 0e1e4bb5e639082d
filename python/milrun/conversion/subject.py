"""What `convert` was given: the module and its example, as Core ML's inputs and as the source of the verdict."""

from __future__ import annotations

import copy
import inspect
import types
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import coremltools as ct
import numpy as np
import torch

from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.base.nests import paths
from milrun.judging.data import steps_in
from milrun.lowering.calling import arguments_of, call_flat, is_value, values_in
from milrun.lowering.capture import copy_of
from milrun.lowering.sizes import is_fixed

_LARGEST_SIZE = 2**31 - 1


def _with_arrays(step: Any) -> Any:
    """A tokenizer gives lists of numbers unless it is asked for tensors."""

    def is_numbers(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(leaf, Real) for _, leaf in paths(value))

    if not isinstance(step, Mapping):
        return step
    return {key: np.array(value) if is_numbers(value) else value for key, value in step.items()}


def _described(name: str, value: Any, given: Any) -> Any:
    """`given` is the user's own description, or None. What it leaves open follows from the example."""
    if isinstance(given, ct.ImageType | ct.TensorType) and given.shape is not None:
        shape = given.shape
    elif is_instance(value, "PIL.Image", "Image"):
        shape = ct.Shape((1, 1 if value.mode == "L" else 3, value.height, value.width))
    else:
        shape = ct.Shape(tuple(np.shape(value)) or (1,))
    if given is None and is_instance(value, "PIL.Image", "Image"):
        return ct.ImageType(
            name, shape, color_layout=getattr(ct.colorlayout, "GRAYSCALE" if value.mode == "L" else "RGB")
        )
    if isinstance(given, ct.ImageType):
        described = copy.copy(given)
        described.name, described.shape = given.name or name, shape
        return described
    dtype = {"f": np.float32, "b": np.bool_}.get(to_array(value, f"input '{name}'").dtype.kind, np.int32)
    if not isinstance(given, ct.TensorType):
        return ct.TensorType(name, shape, dtype)
    stated = given.dtype or (None if dtype == np.float32 else dtype)
    return ct.TensorType(given.name or name, shape, stated, given.default_value)


def _shape_in(program: Any, example: Any, tensor: Any, ranges: dict[Any, Any]) -> Any:
    sizes = []
    for size, usual in zip(tensor.shape, np.shape(example), strict=False):
        if not is_fixed(size) and size.node.expr not in ranges:
            bounds = program.range_constraints.get(size.node.expr) or size.node.shape_env.bound_sympy(size.node.expr)
            highest = _LARGEST_SIZE if bounds.upper > _LARGEST_SIZE else int(bounds.upper)
            lowest = max(min(int(bounds.lower), usual), 1)
            ranges[size.node.expr] = ct.RangeDim(lowest, highest, min(usual, highest))
        sizes.append(int(size) if is_fixed(size) else ranges[size.node.expr])
    return ct.Shape(sizes or [1])


def inputs_of(program: Any) -> list[Any]:
    """The placeholders of an exported program that take the user's tensors."""
    names = program.graph_signature.user_inputs
    placeholders = program.graph.find_nodes(op="placeholder")
    return [node for node in placeholders if node.name in names and torch.is_tensor(node.meta.get("val"))]


class Subject:
    def __init__(self, module: Any, example: Any, inputs: Sequence[Any] | None) -> None:
        self.module, self.is_exported = module, isinstance(module, torch.export.ExportedProgram)
        if not self.is_exported and not isinstance(module, torch.nn.Module):
            raise Error(f"the module must be an nn.Module or an ExportedProgram, not a {type(module).__name__}")
        if example is None and self.is_exported and module.example_inputs:
            example = tuple(
                each for each in torch.utils._pytree.tree_leaves(module.example_inputs) if torch.is_tensor(each)
            )
        if example is None:
            raise Error("convert needs an example to capture the module with")
        steps = [_with_arrays(step) for step in steps_in(example)]
        self.example = steps[0]
        given = [each for _, each in paths(inputs or [])]
        self.is_reordered = self._put_in_order(given)
        self._names = [getattr(each, "name", None) for each in given]
        self.steps = [self.flat(step) for step in steps]
        """The example as the model takes it."""
        if given and len(given) != len(self.steps[0]):
            raise Error(f"the example has {len(self.steps[0])} inputs, but `inputs` describes {len(given)}")
        self.source: Any = module
        """It takes the model's inputs by position."""
        if self.is_exported:
            self.inputs = self._inputs_of_program(given)
            return
        arguments = arguments_of(module, self.example, self._names)
        described = zip(self._own_names(arguments), self.steps[0], given or [None] * len(self.steps[0]), strict=True)
        self.inputs = [_described(*each) for each in described]
        if not isinstance(module, torch.jit.ScriptModule):
            # bfloat16's own rounding is far coarser than the model's.
            is_coarse = any(each.dtype == torch.bfloat16 for each in module.parameters())
            owner = copy_of(module) if is_coarse else module
            self.source = types.MethodType(lambda owner, *values: call_flat(owner, arguments, values), owner)

    def flat(self, step: Any) -> tuple[Any, ...]:
        if not self.is_exported:
            return tuple(values_in(arguments_of(self.module, step, self._names)))
        for names in (self._names, [node.name for node in inputs_of(self.module)]):
            if isinstance(step, Mapping) and names and set(names) <= set(step):
                return tuple(step[name] for name in names)
        values = values_in(step)
        return tuple(
            values
            if len(values) == len(inputs_of(self.module))
            else (each for each in values if np.ndim(each) or torch.is_tensor(each))
        )

    @property
    def is_nested(self) -> bool:
        """Whether samples like the example need `flat_sample`."""
        held = self.example.values() if isinstance(self.example, Mapping) else (each for _, each in paths(self.example))
        return not all(map(is_value, held))

    def flat_sample(self, item: Any) -> Any:
        if isinstance(item, Mapping) and isinstance(self.example, Mapping) and set(self.example) <= set(item):
            return self.flat(_with_arrays({key: item[key] for key in self.example}))
        return tuple(values_in(item)) if isinstance(item, tuple) else item

    def _parameters(self) -> list[inspect.Parameter]:
        try:
            return list(inspect.signature(self.module.forward).parameters.values())
        except (AttributeError, ValueError):
            return []

    def _put_in_order(self, given: list[Any]) -> bool:
        """An example by position is in the order of `forward`, so inputs with its parameters' names must be too."""
        names, first = [getattr(each, "name", None) for each in given], [each.name for each in self._parameters()]
        if isinstance(self.example, Mapping) or set(names) != set(first[: len(names)]) or names == first[: len(names)]:
            return False
        given.sort(key=lambda each: first.index(each.name))
        return True

    def _own_names(self, arguments: Any) -> list[str]:
        by_position = [each.name for each in self._parameters() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        by_position += [f"input_{position}" for position in range(len(by_position), len(arguments))]
        named = arguments if isinstance(arguments, dict) else dict(zip(by_position, arguments, strict=False))
        return ["_".join(map(str, path)) for path, leaf in paths(named) if is_value(leaf)]

    def _inputs_of_program(self, given: list[Any]) -> list[Any]:
        nodes, values, ranges = inputs_of(self.module), self.steps[0], dict[Any, Any]()
        if len(nodes) != len(values):
            raise Error(f"the example has {len(values)} inputs, but the program takes {len(nodes)}")
        inputs = []
        for node, value, each in zip(nodes, values, given or [None] * len(nodes), strict=True):
            inputs.append(_described(node.name, value, each))
            if getattr(each, "shape", None) is None and not isinstance(inputs[-1], ct.ImageType):
                inputs[-1].shape = _shape_in(self.module, value, node.meta["val"], ranges)
        return inputs
