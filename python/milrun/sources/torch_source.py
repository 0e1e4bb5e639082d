"""torch models as sources: modules and functions, TorchScript, and exported programs."""

from __future__ import annotations

import copy
import threading
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.utils import _pytree

from milrun import _native
from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.nests import leaves, map_leaves
from milrun.base.turns import ONE_AT_A_TIME, silenced
from milrun.sources.source import Clues, Inputs, Outputs, Retrace, Slot, Source, call_with, copy_outputs, parameters_of
from milrun.sources.torch_mode import Place, Sandbox, Tracer, view_key
from milrun.sources.torch_places import GraphRunner, MarkedScript, eager_place, place_of_guard


def _slot_for(dtype: torch.dtype | None, rank: int | None) -> Slot:
    is_known = dtype is not None and dtype != torch.bfloat16
    return Slot(to_array(torch.empty(0, dtype=dtype), "an input").dtype if is_known else None, rank == 0)


def _tensors_as_arrays(arguments: Any) -> list[np.ndarray]:
    return [to_array(each, "an input").copy() for each in _pytree.tree_leaves(arguments) if torch.is_tensor(each)]


def _restore(tables: list[Any], copies: list[Any]) -> None:
    for table, saved in zip(tables, copies, strict=True):
        if not saved:
            table.clear()
        elif isinstance(saved, list):
            table[:] = saved
        else:
            for key in table.keys() - saved.keys():
                del table[key]
            for key, value in saved.items():
                if key not in table or table[key] is not value:
                    table[key] = value


def _restore_elements(tensor: torch.Tensor, saved: torch.Tensor, version: int) -> None:
    if tensor._version != version:
        tensor.copy_(saved)


def _undo_later(undo: ExitStack, root: torch.nn.Module) -> None:
    """Puts modules in evaluation mode, and sees to it that whatever they assign to themselves is taken back."""
    # Most tables are empty. An object for each would set off Python's full garbage collection every few samples.
    tables: list[Any] = []
    copies: list[Any] = []
    undo.callback(_restore, tables, copies)
    for module in root.modules():
        if isinstance(module, torch.jit.ScriptModule):
            for name, value in [*module.named_buffers(recurse=False), ("training", getattr(module, "training", None))]:
                if value is not None:
                    undo.callback(setattr, module, name, value)
            if module._c.hasattr("training"):
                module.training = False
            continue
        members = vars(module)
        for table in [members, *(value for value in members.values() if type(value) in (list, dict, OrderedDict))]:
            tables.append(table)
            copies.append(None if not table else dict(table) if isinstance(table, dict) else list(table))
        members["training"] = False


class _Flattened(torch.nn.Module):
    """Tracing takes no keywords, and gives only tuples of tensors."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *arguments: Any) -> tuple[Any, ...]:
        return tuple(value for _, value in leaves(call_with(self.module, self.names, arguments, self.module.forward)))


def _trace_copy(module: torch.nn.Module, names: list[str], arguments: Any) -> tuple[Any, str, int]:
    """The trace, and where tracing first warned of a constant. The copy shares the parameters."""
    copied = copy.deepcopy(module, {id(each): each for each in module.parameters()})
    with warnings.catch_warnings(record=True) as heard, torch.no_grad():
        warnings.simplefilter("always")
        traced = torch.jit.trace(_Flattened(copied, names), tuple(arguments), check_trace=False)
    for buffer, original in zip(copied.buffers(), module.buffers(), strict=False):
        if buffer.shape == original.shape:
            buffer.copy_(original)
    frozen = [each for each in heard if each.category is torch.jit.TracerWarning and "Python" in str(each.message)]
    return (traced, frozen[0].filename, frozen[0].lineno) if frozen else (traced, "", 0)


def _export_copy(
    module: Any, names: list[str], arguments: Any, others: dict[str, np.ndarray]
) -> tuple[Source, str, int]:
    """As `_trace_copy`. It is flexible where `others` have other sizes, and runs on whatever it gets."""
    shapes = torch.export.ShapesCollection()
    for (_, tensor), other in zip(leaves(arguments), others.values(), strict=True):
        sizes = enumerate(zip(np.shape(tensor), other.shape, strict=False))
        if axes := {axis: torch.export.Dim.AUTO for axis, (own, theirs) in sizes if own != theirs}:
            shapes[tensor] = axes
    program = torch.export.export(_Flattened(module, names), tuple(arguments), dynamic_shapes=shapes, strict=False)
    source = ExportedSource(program)
    source.checks_shapes = False
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    places = (place_of_guard(each) for each in torch._guards.detect_fake_mode(list(values)).shape_env.guards)
    return source, *next((place for place in places if place[0]), ("", 0))


class TorchSource(Source):
    """Every run is in a `Sandbox`, so it starts from the same state and leaves no trace in the model."""

    def __init__(self, root: Any, slots: Sequence[Any] | None) -> None:
        super().__init__(slots)
        self._roots: list[torch.nn.Module] = []
        self._module_names: dict[int, str] = {}
        self._weight_names: dict[Any, str] = {}
        self._dtypes_are_sure = False
        self._clues = Clues()
        self._writes_only_buffers = False
        """As a run in the sandbox has shown."""
        self._guess = 0
        """At 1, int32 inputs become int64. At 2, floats that are all 0 or 1 become bools as well."""
        if isinstance(root, torch.nn.Module):
            with ONE_AT_A_TIME:
                self._add_root(root)

    def _call(self, names: list[str], arguments: Sequence[Any], is_traced: bool) -> Any:
        raise NotImplementedError

    def _place(self) -> Place:
        raise NotImplementedError

    def run(self, inputs: Inputs) -> Outputs:
        """Core ML has no int64 or bool inputs. Where the source's are unknown, it gets those if it refuses the rest."""
        first_guess, refusals = self._guess, []
        for guess in range(first_guess, 1 if self._dtypes_are_sure else 3):
            self._guess = guess
            try:
                return self._run(inputs, False, None)
            except Exception as error:
                refusals.append((refusal(error), error))
        self._guess = first_guess
        raise refusals[0][0] from refusals[0][1]

    def run_again(self, inputs: Inputs) -> Outputs:
        """The sandbox costs as much as a small layer for each op. Here the buffers are copied and put back instead."""
        if not self._writes_only_buffers:
            return self.run(inputs)
        try:
            with ONE_AT_A_TIME, torch.no_grad(), ExitStack() as undo, self._as_converted(undo):
                for buffer in self._buffers().values():
                    undo.callback(_restore_elements, buffer, buffer.clone(), buffer._version)
                results = (self._call(list(step), self.deal(step, self._tensor_for), False) for step in inputs)
                return [copy_outputs(leaves(result)) for result in results]
        except Exception as error:
            raise refusal(error) from error

    def run_at_fp64(self, inputs: Inputs) -> Outputs | None:
        try:
            return self._run(inputs, True, None)
        except Exception as error:
            refusal(error)
            return None  # Some ops have no fp64 kernel. The verdict does without.

    def trace(self, inputs: Inputs, at_fp64: bool, listener: _native.Listener) -> bool:
        try:
            self._run(inputs, at_fp64, Tracer(listener, self._weight_names, self._place))
        except Exception as error:
            refusal(error)
            return False
        return True

    def clues(self) -> Clues:
        return self._clues

    def input_example(self, position: int) -> np.ndarray | None:
        """A module's floats get the dtype of its weights."""
        example = super().input_example(position)
        weights = (each.dtype for root in self._roots for each in root.parameters() if each.is_floating_point())
        is_half = not self._dtypes_are_sure and next(weights, None) == torch.float16
        return example.astype(np.float16) if example is not None and is_half and example.dtype.kind == "f" else example

    def weights(self) -> list[tuple[str, np.ndarray]]:
        tensors = chain.from_iterable(self._tensors_of(root) for root in self._roots)
        with ONE_AT_A_TIME:
            return [(name, to_array(tensor, name)) for name, tensor in tensors if tensor.is_floating_point()]

    @staticmethod
    def _tensors_of(root: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
        tensors = chain(root.named_parameters(), root.named_buffers())
        return (named for named in tensors if named[1].layout == torch.strided)

    def _add_root(self, root: torch.nn.Module) -> None:
        self._roots.append(root)
        self._module_names.update({id(module): name for name, module in root.named_modules()})
        self._weight_names.update({view_key(tensor): name for name, tensor in self._tensors_of(root)})

    def _tensor_for(self, array: np.ndarray, slot: Slot) -> torch.Tensor:
        tensor = torch.from_numpy(array.astype(array.dtype if slot.dtype is None else slot.dtype))
        if self._guess >= 1 and tensor.dtype == torch.int32:
            return tensor.long()
        if self._guess >= 2 and tensor.is_floating_point() and np.isin(array, (0, 1)).all():
            return tensor.bool()
        # The model's floats may be fp16 only because the converter was asked for that.
        if tensor.is_floating_point() and (slot.dtype is None or not self._dtypes_are_sure):
            weights = (each.dtype for root in self._roots for each in root.parameters() if each.is_floating_point())
            return tensor.to(next(weights, torch.float64 if slot.dtype == np.float64 else torch.float32))
        return tensor

    @contextmanager
    def _as_converted(self, undo: ExitStack) -> Iterator[None]:
        # Fused kernels would hide the ops that were converted, and attention's treats padding in its own way.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for root in self._roots:
            _undo_later(undo, root)
        with torch.jit.optimized_execution(False):
            yield

    def _buffers(self) -> dict[str, torch.Tensor]:
        named = chain.from_iterable(root.named_buffers() for root in self._roots)
        return {name: buffer for name, buffer in named if buffer.layout == torch.strided}

    def _attributes(self) -> dict[str, Any]:
        """Tensors, and tuples that begin with one, which modules keep beside their buffers, such as a hidden state."""
        return {
            f"{prefix}.{name}".lstrip("."): value
            for root in self._roots
            for prefix, module in root.named_modules()
            for name, value in vars(module).items()
            if isinstance(first := value[0] if type(value) is tuple and value else value, torch.Tensor)
            and first.layout == torch.strided
        }

    def _run(self, inputs: Inputs, at_fp64: bool, tracer: Tracer | None, in_training: Sequence[Any] = ()) -> Outputs:
        sandbox = Sandbox(at_fp64, tracer)
        outputs = []

        def take_input(array: np.ndarray, slot: Slot) -> torch.Tensor:
            """No model has bfloat16 inputs, so rounding to that is the source's own."""
            tensor = self._tensor_for(array, slot)
            return sandbox.take_input(torch.tensor(array) if at_fp64 and tensor.dtype == torch.bfloat16 else tensor)

        with ONE_AT_A_TIME, ExitStack() as undo, self._as_converted(undo):
            buffers, attributes = self._buffers(), self._attributes()
            for module in in_training:
                module.training = True
            for step in inputs:
                arguments = self.deal(step, take_input)
                with sandbox.running():
                    result = self._call(list(step), arguments, tracer is not None)
                outputs.append(copy_outputs(sandbox.take_outputs(result)))
            if not in_training:
                is_plain = not any(buffer.is_inference() for buffer in buffers.values()) and not sandbox.training_op
                self._writes_only_buffers = is_plain and sandbox.wrote_only_to(buffers.values())
                self._clues.training_op = sandbox.training_op
                self._clues.written_buffers = [
                    name
                    for name, now in self._buffers().items()
                    if name in buffers and (view_key(now) != view_key(buffers[name]) or sandbox.has_written_to(now))
                ] + [
                    name
                    for name, now in self._attributes().items()
                    if now is not attributes.get(name) or (torch.is_tensor(now) and sandbox.has_written_to(now))
                ]
        return outputs


class EagerSource(TorchSource):
    """An `nn.Module`, or a function of tensors, whose modules become known as it calls them."""

    def __init__(self, function: Callable[..., Any], slots: Sequence[Any] | None) -> None:
        super().__init__(getattr(function, "__self__", function), slots)
        self._function = function
        self._clues = Clues(parameters_of(getattr(function, "forward", function)), binds_by_name=True)

    def run_in_training_mode(self, inputs: Inputs) -> Outputs | None:
        layers = chain.from_iterable(root.modules() for root in self._roots)
        # Not instance norms: coremltools ignores their running statistics in either mode, so eval() would not help.
        norms = [
            layer
            for layer in layers
            if getattr(layer, "track_running_stats", False) and not isinstance(layer, _InstanceNorm)
        ]
        try:
            return self._run(inputs, False, None, norms) if norms else None
        except Exception as error:
            refusal(error)
            return None

    def run_as_traced_with(self, example: dict[str, np.ndarray], inputs: Inputs) -> Retrace | None:
        if not isinstance(self._function, torch.nn.Module):
            return None
        with silenced(), ExitStack() as undo, super()._as_converted(undo):
            arguments = self.deal(example, self._tensor_for)
            try:
                if hasattr(torch.jit, "trace"):
                    traced, file, line = _trace_copy(self._function, list(example), arguments)
                    source: Source = ScriptSource(traced, None)
                else:
                    source, file, line = _export_copy(self._function, list(example), arguments, inputs[0])
            except Exception as error:
                refusal(error)
                return None
            try:
                return source.run(inputs), file, line
            except Error as error:
                refusal(error)
                return None, file, line

    def _call(self, names: list[str], arguments: Sequence[Any], is_traced: bool) -> Any:
        function = self._function
        return call_with(function, names, arguments, getattr(function, "forward", function))

    def _place(self) -> Place:
        return eager_place(self._module_names)

    @contextmanager
    def _as_converted(self, undo: ExitStack) -> Iterator[None]:
        thread = threading.get_ident()

        def meet(module: torch.nn.Module, arguments: Any) -> None:
            if id(module) not in self._module_names and threading.get_ident() == thread:
                self._add_root(module)
                _undo_later(undo, module)

        with super()._as_converted(undo), torch.nn.modules.module.register_module_forward_pre_hook(meet):
            yield


class ScriptSource(TorchSource):
    def __init__(self, script: Any, slots: Sequence[Any] | None) -> None:
        super().__init__(script, slots)
        self._script = script
        self._marked: MarkedScript | None = None
        is_module = isinstance(script, torch.jit.ScriptModule)
        if is_module and not script._c._has_method("forward"):
            raise Error("the source has no forward method")
        self._clues.parameters = [each.name for each in getattr(script, "forward", script).schema.arguments[is_module:]]
        formals = [self._slots_for(value.type()) for value in script.graph.inputs()][is_module:]
        # Tracing records the dtypes and ranks that it saw.
        if formals and None not in _pytree.tree_leaves(formals):
            self.slots, self._dtypes_are_sure = formals, True

    def example_inputs(self) -> list[np.ndarray]:
        if not isinstance(self._script, torch.jit.ScriptModule):
            return []
        return _tensors_as_arrays(dict(self._script._c._retrieve_traced_inputs().items()).get("forward"))

    def _slots_for(self, formal: Any) -> Any:
        if formal.kind() == "TupleType":
            return tuple(self._slots_for(element) for element in formal.elements())
        is_known = formal.kind() == "TensorType" and formal.dtype() is not None
        return _slot_for(formal.dtype(), formal.dim()) if is_known else None

    def _call(self, names: list[str], arguments: Sequence[Any], is_traced: bool) -> Any:
        schema = getattr(self._script, "forward", self._script).schema
        formals = schema.arguments[isinstance(self._script, torch.jit.ScriptModule) :]
        numbers = {"IntType": int, "FloatType": float, "BoolType": bool}
        arguments = [
            *(numbers.get(each.type.kind(), lambda same: same)(given) for each, given in zip(formals, arguments)),  # noqa: B905
            *arguments[len(formals) :],
            *(each.default_value for each in formals[len(arguments) :] if each.has_default_value()),
        ]
        if not is_traced:
            return self._script(*arguments)
        self._marked = self._marked or MarkedScript(self._script)
        return self._marked(*arguments)

    def _place(self) -> Place:
        return self._marked.place() if self._marked else Place()


class ExportedSource(TorchSource):
    checks_shapes = True

    def __init__(self, program: Any) -> None:
        self._module = program.module()
        self._runner = GraphRunner(self._module)
        self._signature = program.call_spec
        self._examples = program.example_inputs
        placeholders = self._module.graph.find_nodes(op="placeholder")
        examples = [node.meta.get("val") for node in placeholders]
        super().__init__(self._module, map_leaves(self._slot_for_example, examples))
        self._dtypes_are_sure = True
        self._clues.parameters = [node.name for node in placeholders if torch.is_tensor(node.meta.get("val"))]

    def example_inputs(self) -> list[np.ndarray]:
        return _tensors_as_arrays(self._examples)

    @staticmethod
    def _slot_for_example(example: Any) -> Any:
        """An argument that is not a tensor was fixed by the export, and the model has no input for it."""
        return _slot_for(example.dtype, example.dim()) if isinstance(example, torch.Tensor) else example

    def _call(self, names: list[str], arguments: Sequence[Any], is_traced: bool) -> Any:
        if is_traced or not self.checks_shapes:
            return self._runner.run_flat(*arguments)
        positional, keywords = _pytree.tree_unflatten(arguments, self._signature.in_spec)
        return self._module(*positional, **keywords)

    def _place(self) -> Place:
        return self._runner.place


def torch_source(source: Any, slots: Sequence[Any] | None, wants_tensors: bool) -> Source | None:
    """None for a callable that need not be torch's."""
    if isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return ScriptSource(source, slots)
    if is_instance(source, "torch.export", "ExportedProgram"):
        return ExportedSource(source)
    if callable(source) and (wants_tensors or isinstance(getattr(source, "__self__", source), torch.nn.Module)):
        return EagerSource(source, slots)
    return None


def load_graph(path: str, for_python: bool = True) -> Any:
    """TorchScript or an exported program."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.partition("/")[2] for name in archive.namelist()]
        if "constants.pkl" in names and hasattr(torch.jit, "load"):
            return torch.jit.load(path, "cpu", _restore_shapes="traced_inputs.pkl" in names)
        if "constants.pkl" not in names:
            if "data.pkl" in names or not any("/" in name for name in names):
                raise Error("it holds no graph")
            return torch.export.load(path)
    except Exception as error:
        cause = str(refusal(error))
        if path.endswith(".pt2"):
            raise Error(f"{path} is no program from torch.export.save that this torch can load: {cause}") from error
        raise Error(f"{path}: {_native.why_no_torchscript(path, cause, for_python)}") from error
    raise Error(
        f"{path} is TorchScript, which torch {torch.__version__} cannot load. Save the module with "
        'torch.export.save(torch.export.export(module, example), "model.pt2") instead'
    )


def load_source(path: str, slots: Sequence[Any] | None, for_python: bool) -> Source:
    graph = load_graph(path, for_python)
    try:
        return ScriptSource(graph, slots) if isinstance(graph, torch.jit.ScriptModule) else ExportedSource(graph)
    except Exception as error:
        raise Error(f"{path} cannot be used: {refusal(error)}") from error
