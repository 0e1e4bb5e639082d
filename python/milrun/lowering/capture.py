"""Makes a graph of a module, by export or, where that fails and torch still can, by tracing."""

from __future__ import annotations

import contextlib
import copy
import dis
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Any
from unittest import mock

import coremltools as ct
import numpy as np
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, PendingUnbackedSymbolNotFound

from milrun.base.nests import map_leaves
from milrun.lowering.calling import arguments_of, call_flat, is_value, named_outputs, values_in
from milrun.lowering.recurrence import WholeRecurrences
from milrun.lowering.sizes import are_equal

MOST_PATHS = 8


def copy_of(module: Any, shares_weights: bool = True) -> Any:
    """In evaluation mode, and with fp32 for bfloat16, which Core ML lacks. That loses nothing."""
    # A weight that a hook computes, as weight_norm's, refuses to be copied.
    held = (value for part in module.modules() for value in vars(part).values() if torch.is_tensor(value))
    copies = {id(value): value.detach().clone() for value in held}
    for weight in module.parameters():
        if shares_weights and type(weight) is torch.nn.Parameter:
            copies[id(weight)] = torch.nn.Parameter(weight.detach(), requires_grad=False)
    copied = copy.deepcopy(module, dict(copies)).eval()
    for tensor in (*copied.parameters(), *copied.buffers(), *copies.values()):
        if tensor.dtype == torch.bfloat16:
            tensor.data = tensor.data.float()
    return copied


def sizes_allowed(described: Any) -> list[Any]:
    """For each axis of an input: its size, its `RangeDim`, or the tuple of its sizes in the enumerated shapes."""
    shape = described.shape
    if not isinstance(shape, ct.EnumeratedShapes):
        return list(shape.shape) if shape else []
    by_axis = zip(*(each.shape for each in shape.shapes), strict=False)
    return [sizes if len(set(sizes)) > 1 else sizes[0] for sizes in by_axis]


def flexible_axes(described: Any) -> dict[int, tuple[Any, int]]:
    """For each, what it shares with the axes that always have the same size, and its largest size."""
    axes: dict[int, Any] = {}
    for axis, size in enumerate(sizes_allowed(described)):
        if isinstance(size, tuple):
            axes[axis] = size, max(size)
        elif isinstance(size, ct.RangeDim) and size.lower_bound != size.upper_bound:
            axes[axis] = size.symbol, size.upper_bound if size.upper_bound > 0 else 2**31 - 1
    return axes


def flexible_sizes(inputs: Sequence[Any]) -> list[tuple[int, list[tuple[int, int]]]]:
    """For each, its largest value, and the inputs and axes that have it."""
    places: dict[Any, list[tuple[int, int]]] = {}
    for position, each in enumerate(inputs):
        for axis, size in flexible_axes(each).items():
            places.setdefault(size, []).append((position, axis))
    return [(largest, each) for (_, largest), each in places.items()]


def example_tensors(module: Any, arguments: Any, inputs: Sequence[Any]) -> list[Any]:
    weights = (each.dtype for each in module.parameters() if each.is_floating_point())
    floats = next(weights, torch.float32)
    tensors = []
    for value, described in zip(values_in(arguments), inputs, strict=True):
        if isinstance(described, ct.ImageType):
            value = torch.rand(*described.shape.default, generator=torch.Generator().manual_seed(0))
        tensor = value.detach().clone() if torch.is_tensor(value) else torch.from_numpy(np.array(value))
        tensor = tensor.to(floats) if tensor.is_floating_point() else tensor
        # Export takes a size of 1 for a constant.
        for axis, (_, largest) in flexible_axes(described).items():
            tensor = tensor.index_select(
                axis, torch.arange(min(max(tensor.shape[axis], 2), largest)) % tensor.shape[axis]
            )
        tensors.append(tensor.contiguous())
    return tensors


class Branches(torch.overrides.TorchFunctionMode):
    """Answers the questions that Python asks of tensors' values: as `answers` says, and then with False."""

    def __init__(self, answers: list[bool]) -> None:
        self.answers, self.conditions = answers, list[Any]()
        self.last_asker: Any = None

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "narrow" and len(arguments) == 4 and torch.is_tensor(arguments[2]):  # It would ask for the sign.
            x, dim, start, length = arguments
            return x.index_select(dim, torch.arange(length) + start % x.shape[dim])
        if name == "__contains__":
            condition = (arguments[0] == arguments[1]).any()
        elif name == "equal" and arguments[0].shape == arguments[1].shape:
            condition = (arguments[0] == arguments[1]).all()
        elif name == "allclose":
            condition = torch.isclose(*arguments, **(options or {})).all()
        elif name in ("__bool__", "is_nonzero") or (name == "item" and arguments[0].dtype == torch.bool):
            condition = arguments[0].reshape(()).bool()
        else:
            return function(*arguments, **(options or {}))
        return self.answer(condition)

    def answer(self, condition: Any) -> bool:
        if len(self.answers) == len(self.conditions):
            self.answers.append(False)
        answer = self.answers[len(self.conditions)]
        self.conditions.append(condition if answer else ~condition)
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
        self.last_asker = next(frame for frame in callers if not is_in_torch(frame.f_code.co_filename))
        return answer

    def is_refusal(self, error: Any) -> bool:
        """Whether the function that asked last then raised this itself. Any other error may be export's alone."""
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        is_stated = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        return is_stated and last.tb_frame is self.last_asker and not isinstance(error, NotImplementedError)

    @contextlib.contextmanager
    def also_of_numbers(self) -> Any:
        """Such as `x.max().item() > 0`."""
        decide = torch.SymBool.__bool__

        def decide_or_answer(question: Any) -> bool:
            try:
                return decide(question)
            except GuardOnDataDependentSymNode:
                if is_in_torch(sys._getframe(1).f_code.co_filename):
                    raise
                return self.answer(torch.scalar_tensor(question, dtype=torch.bool))

        with self, mock.patch.object(torch.SymBool, "__bool__", decide_or_answer):
            yield


def is_in_torch(file: str) -> bool:
    return file.startswith(os.path.dirname(torch.__file__) + os.sep)


def number_as_tensor(number: Any) -> Any:
    is_whole = isinstance(number, int | torch.SymInt | torch.SymBool)
    return torch.scalar_tensor(number, dtype=torch.int64 if is_whole else torch.float32)


class Flat(torch.nn.Module):
    """Takes a tuple of tensors, and gives a dictionary of them."""

    def __init__(self, module: Any, arguments: Any) -> None:
        super().__init__()
        self.root_ = module
        self.arguments = map_leaves(lambda leaf: 0 if is_value(leaf) else leaf, arguments)
        self.flexible_sizes: list[Any] = []
        self.follows_branches = False

    def forward(self, tensors: Any) -> dict[str, Any]:
        for largest, ((first, first_axis), *others) in self.flexible_sizes:
            torch._check(tensors[first].shape[first_axis] <= max(largest, 3))  # A bound of 2 would leave one size.
            for other, axis in others:
                torch._check(tensors[first].shape[first_axis] == tensors[other].shape[axis])
        recurs = self.flexible_sizes and any(isinstance(part, torch.nn.RNNBase) for part in self.root_.modules())
        with WholeRecurrences() if recurs else contextlib.nullcontext():
            return self.every_path(tensors) if self.follows_branches else self.once(tensors)

    def once(self, tensors: Any) -> dict[str, Any]:
        """What the module keeps in plain attributes is forgotten, since no graph can hold that."""
        members = [(table, dict(table)) for part in self.root_.modules() for table in (vars(part), part._buffers)]
        buffers = dict(self.root_.named_buffers())
        try:
            results = call_flat(self.root_, self.arguments, [each.clone() for each in tensors])
            # Export sees a buffer change only if it is written in place.
            assigned = [(buffers.get(name), new) for name, new in self.root_.named_buffers()]
            writes = [
                (old, new.clone())
                for old, new in assigned
                if old is not None and old is not new and are_equal(old.shape, new.shape)
            ]
            results = {
                name: each.clone() if writes and torch.is_tensor(each) else each for name, each in results.items()
            }
            for old, new in writes:
                old.copy_(new)
        finally:
            for table, saved in members:
                table.clear()
                table.update(saved)
        return {name: each if torch.is_tensor(each) else number_as_tensor(each) for name, each in results.items()}

    def every_path(self, tensors: Any) -> dict[str, Any]:
        """Runs each way that the module's branches on values can go, and chooses among the results in the graph."""
        answers: list[bool] = []
        merged: dict[str, Any] = {}
        versions = [(id(each), each._version) for each in self.root_.buffers()]
        running = torch.fx.experimental.proxy_tensor.get_proxy_mode().tracer.module_stack
        depth = len(running)
        for _ in range(MOST_PATHS):
            while True:
                branches = Branches(answers)
                try:
                    with branches.also_of_numbers():
                        results = self.once(tensors)
                    break
                except Exception as error:
                    # The module's own refusal of some inputs needs no path.
                    if not branches.is_refusal(error):
                        raise
                    while len(running) > depth:  # An exception leaves them there.
                        running.popitem()
                    if not next_path(answers):
                        if merged:
                            return merged
                        raise
            if merged and [each.shape for each in merged.values()] != [each.shape for each in results.values()]:
                break
            if merged and versions != [(id(each), each._version) for each in self.root_.buffers()]:
                break
            taken = torch.stack(branches.conditions).all() if merged else None
            merged = {name: each.where(taken, merged[name]) if merged else each for name, each in results.items()}
            if not next_path(answers):
                return merged
        raise NotImplementedError("its branches are too many, or differ in their shapes or their state")


def next_path(answers: list[bool]) -> bool:
    while answers and answers[-1]:
        answers.pop()
    if answers:
        answers[-1] = True
    return bool(answers)


@contextlib.contextmanager
def plain_layers() -> Any:
    """No fused attention, which treats padding in its own way, and no moving of weights, which export cannot follow."""
    was_fused, apply = torch.backends.mha.get_fastpath_enabled(), torch.nn.Module._apply
    torch.backends.mha.set_fastpath_enabled(False)
    thread = threading.get_ident()
    torch.nn.Module._apply = lambda it, *a, **k: it if threading.get_ident() == thread else apply(it, *a, **k)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)
        torch.nn.Module._apply = apply


def flattened(module: Any, example: Any, inputs: Sequence[Any], shares_weights: bool) -> tuple[Any, tuple[Any, ...]]:
    module = copy_of(module, shares_weights)
    arguments = arguments_of(module, example, [each.name for each in inputs])
    return Flat(module, arguments), tuple(example_tensors(module, arguments, inputs))


def exported(module: Any, example: Any, inputs: Sequence[Any]) -> Any:
    """With no writes in place. An `ExportedProgram` keeps the shapes that it has."""
    if isinstance(module, torch.export.ExportedProgram):
        return module.run_decompositions({})
    flat, tensors = flattened(module, example, inputs, shares_weights=True)
    flat.flexible_sizes = flexible_sizes(inputs)
    axes = tuple(dict.fromkeys(flexible_axes(each), torch.export.Dim.AUTO) for each in inputs)
    shapes = (axes,) if flat.flexible_sizes else None
    with plain_layers():
        try:
            program = torch.export.export(flat, (tensors,), dynamic_shapes=shapes, strict=False)
        except (GuardOnDataDependentSymNode, DataDependentOutputException, PendingUnbackedSymbolNotFound) as error:
            flat.follows_branches = True
            try:
                program = torch.export.export(flat, (tensors,), dynamic_shapes=shapes, strict=False)
            except NotImplementedError:
                raise error from None
        return program.run_decompositions({})


def output_names(program: Any) -> list[str]:
    """In the order of the graph's outputs."""
    spec = program.call_spec.out_spec
    named = named_outputs(torch.utils._pytree.tree_unflatten(range(spec.num_leaves), spec))
    return sorted(named, key=named.__getitem__)


def traced(module: Any, example: Any, inputs: Sequence[Any]) -> tuple[Any, list[str]]:
    """The trace, and the names of its outputs."""
    flat, tensors = flattened(module, example, inputs, shares_weights=False)
    names: list[str] = []

    class Traced(torch.nn.Module):
        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            results = call_flat(flat.root_, flat.arguments, tensors)
            names[:] = results
            return tuple(results.values())

    # The buffers keep their names, by which states are declared.
    root = Traced()
    root._modules, root._parameters, root._buffers = flat.root_._modules, flat.root_._parameters, flat.root_._buffers
    with plain_layers():
        return torch.jit.trace(root, tensors, strict=False, check_trace=False), names


def named_as(names: Sequence[str], outputs: Sequence[Any] | None, inputs: Sequence[Any]) -> Any:
    """`outputs` for the converter, which goes by position. One that has a name of the module's goes to that place."""
    if outputs is not None and len(outputs) != len(names):
        return outputs
    given = [ct.TensorType(each) if isinstance(each, str) else each for each in copy.deepcopy(outputs or [])]
    by_name = {each.name: each for each in given if each.name in names}
    others = (each for each in given if each.name not in by_name)
    ordered = [by_name.get(name) or next(others, ct.TensorType()) for name in names]
    for name, each in zip(names, ordered, strict=True):
        each.name = each.name or (f"{name}_output" if any(name == other.name for other in inputs) else name)
    return ordered


def without_passes(pipeline: Any, passes: Sequence[str]) -> Any:
    """A copy, since the converter edits the pipeline that it gets."""
    pipeline = copy.deepcopy(pipeline or ct.PassPipeline.DEFAULT)
    pipeline.remove_passes(list(passes))
    return pipeline
