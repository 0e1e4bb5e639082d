"""Runs torch code op by op: without changing the caller's tensors, at fp64 if asked, and telling a listener."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from milrun import _native
from milrun.base.arrays import to_array
from milrun.base.failures import raise_lost_interrupt
from milrun.base.nests import leaves, map_leaves

_Memory: TypeAlias = "weakref.ref[torch.UntypedStorage]"


class Place(NamedTuple):
    """Where in the source an op runs."""

    module: str = ""
    file: str = ""
    line: int = 0
    name: str = ""
    """That of the graph's value, which the converter reuses."""


@dataclass(frozen=True)
class _Signature:
    name: str
    parameters: tuple[str, ...]
    written: frozenset[str]
    may_be_view: bool
    defaults: tuple[Any, ...] = ()

    def numbers_in(self, named: dict[str, Any]) -> list[float]:
        given: Iterable[Any] = map(named.get, self.parameters, self.defaults)
        return [float(each) for each in given if type(each) in (int, float)]


@cache
def _signature(op: Any) -> _Signature:
    schema = getattr(op, "_schema", None)
    if schema is None:  # A higher-order op, such as `cond`.
        return _Signature(op.name(), (), frozenset(), False)
    written = frozenset(each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write)
    is_view = not written and any(each.alias_info for each in schema.arguments)
    defaults = tuple(each.default_value for each in schema.arguments)
    return _Signature(schema.name, tuple(each.name for each in schema.arguments), written, is_view, defaults)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(value) if _is_dense(leaf)]


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def _memory_of(tensor: torch.Tensor) -> _Memory:
    """A key that does not keep the elements alive, and is never reused.

    torch's own `StorageWeakRef` has a `__del__`, in which Python would swallow a Ctrl-C.
    """
    return weakref.ref(tensor.untyped_storage())


def view_key(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for tensors that show the same elements in the same way."""
    return _memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class Tracer:
    """Tells a listener of each tensor. A view of what an op wrote to is announced anew when it is next read."""

    def __init__(self, listener: _native.Listener, weight_names: dict[Any, str], place: Callable[[], Place]) -> None:
        self._listener = listener
        self._weight_names = weight_names
        self._place = place
        self._ids: dict[Any, int] = {}
        self._last_writes: dict[_Memory, tuple[str, Place, int]] = {}

    def add_input(self, tensor: torch.Tensor) -> None:
        self._ids[view_key(tensor)] = self._listener.on_input(self._array(tensor))

    def add_output(self, seen: Any, value: Any) -> None:
        self._listener.on_output(self.id_of(seen, value) if _is_dense(seen) else -1)

    def id_of(self, seen: torch.Tensor, value: torch.Tensor) -> int:
        """`seen` is the tensor as the source holds it, and `value` has its present contents."""
        key = view_key(seen)
        if key not in self._ids:
            self._ids[key] = self._listener.on_weight(self._weight_names.get(key, ""), self._array(value))
        op, place, write_id = self._last_writes.get(_memory_of(value), ("", Place(), -1))
        if self._ids[key] < write_id:
            self._ids[key] = self._announce(op, place._replace(name=""), [write_id, self._ids[key]], value, [])
        return self._ids[key]

    def add_results(
        self, op: str, arguments: list[int], numbers: list[float], written: list[tuple[Any, Any]], results: list[Any]
    ) -> None:
        place = self._place()
        for seen, value in written:
            self._ids[view_key(seen)] = write_id = self._announce(op, place, arguments, value, numbers)
            self._last_writes[_memory_of(value)] = op, place, write_id
        for result in results:
            if view_key(result) not in self._ids:
                self._ids[view_key(result)] = self._announce(op, place, arguments, result, numbers)

    def _announce(self, op: str, place: Place, arguments: list[int], value: torch.Tensor, numbers: list[float]) -> int:
        return self._listener.on_result(
            op, place.module, place.file, place.line, arguments, place.name, self._array(value), numbers
        )

    @staticmethod
    def _array(tensor: torch.Tensor) -> np.ndarray:
        """A complex tensor is heard as pairs of reals."""
        return to_array(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor, "a tensor")


class Sandbox(TorchDispatchMode):
    """A write to a tensor that was not made in here goes to a copy of its memory, which later reads see.

    At fp64 each float is widened as it is used, so no wide copy of all the weights is ever held.
    """

    supports_higher_order_operators = True

    def __init__(self, at_fp64: bool, tracer: Tracer | None) -> None:
        super().__init__()
        self._at_fp64 = at_fp64
        self._tracer = tracer
        self._failure: BaseException | None = None
        self._own: set[_Memory] = set()
        self._copies: dict[_Memory, torch.Tensor] = {}
        self.training_op = ""
        """A norm that used its input's statistics, though it has learned its own."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds, to tell it to keep out."""
        return False

    def take_input(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` must be a copy that nothing else holds."""
        tensor = self._widened(tensor)
        self._own.add(_memory_of(tensor))
        if self._tracer:
            self._tracer.add_input(tensor)
        return tensor

    def take_outputs(self, result: Any) -> list[tuple[str, Any]]:
        outputs = []
        for key, leaf in leaves(result):
            outputs.append((key, self._value_of(leaf)))
            if self._tracer:
                self._tracer.add_output(leaf, self._current(leaf))
        return outputs

    def wrote_only_to(self, tensors: Iterable[torch.Tensor]) -> bool:
        return self._copies.keys() <= {_memory_of(tensor) for tensor in tensors}

    def has_written_to(self, tensor: torch.Tensor) -> bool:
        return _memory_of(tensor) in self._copies

    @contextmanager
    def running(self) -> Iterator[None]:
        # Below autograd, an op such as `linear` arrives whole, as the converter saw it, and not in its parts.
        try:
            with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView(), self:
                yield
        except RuntimeError as error:
            # TorchScript replaces whatever passes through it, even Ctrl-C, with an error that has no cause.
            if self._failure is not None and "TorchScript" in str(error):
                raise self._failure from None
            raise

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            raise_lost_interrupt()
            return self._run(op, args, kwargs or {})
        except BaseException as error:
            self._failure = error
            raise

    def _run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        signature = _signature(op)
        if signature.name == "milrun::mark":
            return op(*args)
        if signature.name == "aten::lift_fresh":
            op, signature = torch.ops.aten.clone.default, _Signature("aten::tensor", (), frozenset(), False)
        named = dict(zip(signature.parameters, args, strict=False)) | kwargs
        if self._at_fp64 and signature.name == "aten::view" and "dtype" in named:
            raise RuntimeError("the source reads the bits of a float")
        seen = _tensors_in([args, kwargs])
        ids = [self._tracer.id_of(tensor, self._current(tensor)) for tensor in seen] if self._tracer else []

        written = _tensors_in([named.get(name) for name in signature.parameters if name in signature.written])
        # The norms update their statistics without declaring it.
        if named.get("training") or named.get("use_input_stats"):
            written += _tensors_in([named.get("running_mean"), named.get("running_var")])
        if named.get("training") and named.get("running_mean") is not None:
            self.training_op = signature.name
        for tensor in written:
            self._protect(tensor)

        # A view of a weight stays narrow, so that a write through it can still be traced to its memory.
        keeps_memory = signature.may_be_view and bool(seen)
        # Widening the rows that are looked up is far cheaper than widening their table.
        convert = self._current if keeps_memory or signature.name == "aten::embedding" else self._value_of
        result = op(*map_leaves(convert, args), **map_leaves(convert, kwargs))
        viewed = [_memory_of(seen[0])] if keeps_memory else []
        result = map_leaves(lambda leaf: self._adopt(leaf, viewed), result)
        if self._tracer:
            targets = [(tensor, self._value_of(tensor)) for tensor in written]
            results = [] if signature.written else _tensors_in(result)
            self._tracer.add_results(signature.name, ids, signature.numbers_in(named), targets, results)
        return result

    def _protect(self, tensor: torch.Tensor) -> None:
        memory = _memory_of(tensor)
        if memory not in self._own and memory not in self._copies:
            whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
            self._copies[memory] = copy = self._widened(whole.clone())
            self._own.add(_memory_of(copy))

    def _adopt(self, result: Any, viewed: list[_Memory]) -> Any:
        if not _is_dense(result) or _memory_of(result) in viewed:
            return result
        result = self._widened(result)
        self._own.add(_memory_of(result))
        return result

    def _current(self, value: Any) -> Any:
        """A tensor with the writes that were kept from it. At fp64 a float dtype stands for fp64."""
        if self._at_fp64 and isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        if self._copies and _is_dense(value) and (copy := self._copies.get(_memory_of(value))) is not None:
            return copy.as_strided(value.shape, value.stride(), value.storage_offset())
        return value

    def _value_of(self, value: Any) -> Any:
        return self._widened(self._current(value))

    def _widened(self, value: Any) -> Any:
        if not self._at_fp64 or not isinstance(value, torch.Tensor):
            return value
        if value.is_complex():
            return value.to(torch.complex128)
        return value.double() if value.is_floating_point() else value
