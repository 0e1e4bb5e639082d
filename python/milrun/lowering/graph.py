"""The one pass that writes an exported graph again, in ops that the converter has and gets right.

Each op is folded if its arguments are constant, or else goes to the first rewrite that takes it, to the converter, or
to PyTorch's decomposition. A rewrite is plain PyTorch, and the ops that it calls go the same way.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.frontend.torch.utils import sanitize_op_kind
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from milrun.lowering.sizes import SYMBOLIC, are_equal, at_most, computed, is_fixed

HIGHEST_RANK = 5
INT16_PASS = "common::add_int16_cast"
NO_PART_OF_THE_VALUE = ("device", "layout", "memory_format", "pin_memory", "non_blocking")


def rewrite(*ops: str, is_told: bool = True) -> Callable[[Any], Any]:
    """Marks a function of a `Call` and its op's positional arguments. With no `ops`, it sees every op.

    It gives `NotImplemented` for a call that needs no change. One that only tidies a call is not told of as a repair.
    """

    def mark(function: Any) -> Any:
        function.ops, function.is_told = ops, is_told
        return function

    return mark


def tensors_in(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if torch.is_tensor(each)]


def is_constant(*values: Any) -> bool:
    return not any(isinstance(each, FakeTensor) or not is_fixed(each) for each in tree_leaves(values))


def kind_of(dtype: Any) -> Any:
    """Core ML computes in bools, one type of integer, and floats, whose width the converter chooses."""
    if dtype == torch.bool or dtype.is_complex:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int64


def maker_of(tensor: Any, *ops: str) -> Any:
    """The call that gave a tensor, if it is one of those ops."""
    call = getattr(tensor, "made_by", None)
    return call if call is not None and call.name in ops else None


class Call:
    """An op with all its arguments. `result` has the shapes and dtypes that it gives."""

    def __init__(self, lowering: Any, op: Any, args: Any, kwargs: Any) -> None:
        self.lowering, self.op, self.name = lowering, op, op.overloadpacket.__name__
        formals = op._schema.arguments
        named = {each.name: each.default_value for each in formals} | dict(zip([*(f.name for f in formals)], args))  # noqa: B905
        self.named = tree_map(lambda each: settled(lowering.current(each)), named | kwargs)
        self.args = [self.named[each.name] for each in formals if not each.kwarg_only]
        keywords = (each for each in formals if each.kwarg_only)
        self.kwargs = {
            each.name: self.named[each.name]
            for each in keywords
            if not each.has_default_value()
            or (each.name not in NO_PART_OF_THE_VALUE and self.named[each.name] != each.default_value)
        }
        self.result: Any = None

    def shortest_args(self) -> list[Any]:
        """Without the defaults at their end, as export and the dispatcher give them."""
        formals, args = self.op._schema.arguments, list(self.args)
        while (
            args and formals[len(args) - 1].has_default_value() and not tensors_in(args[-1]) and is_constant(args[-1])
        ):
            if args[-1] != formals[len(args) - 1].default_value:
                break
            args.pop()
        return args

    def again(self, /, **changes: Any) -> Any:
        """The same op with other arguments."""
        names = [each.name for each in self.op._schema.arguments if not each.kwarg_only]
        args = [changes.get(name, value) for name, value in zip(names, self.args, strict=True)]
        return self.lowering.run(self.op, args, self.kwargs | {k: v for k, v in changes.items() if k not in names})

    def as_tensor(self, number: Any) -> Any:
        if isinstance(number, SYMBOLIC):
            return computed(number.node.expr, self.lowering.sizes)
        return number if torch.is_tensor(number) else torch.tensor(number)

    def same_as(self, x: Any) -> Any:
        """For a result that Core ML cannot tell from `x`."""
        if x.dtype == self.result.dtype or is_constant(x):
            return x if x.dtype == self.result.dtype else x.to(self.result.dtype)
        vars(self.result).update({key: value for key, value in vars(x).items() if key in ("node", "made_by", "stored")})
        return self.result

    def like(self, x: Any, shape: Any = None) -> Any:
        """A new `result`, for a rewrite that emits another op than its own."""
        with torch.utils._python_dispatch._disable_current_modes(), self.lowering.fake_mode:
            return torch.empty(x.shape if shape is None else shape, dtype=x.dtype)

    def leave_out(self, converter_pass: str) -> None:
        self.lowering.unsafe_passes.append(converter_pass)

    def decomposed(self) -> Any:
        return self.lowering.decompose(self)

    def emit(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """Hands the converter this for the result."""
        return self.lowering.emit(self, op, args, kwargs)


def settled(value: Any) -> Any:
    if isinstance(value, SYMBOLIC) and is_fixed(value):
        return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)](value.node.expr)
    return value


def converter_takes(call: Call) -> bool:
    """It drops most keywords in silence."""
    tensors = tensors_in([call.args, call.result])
    if sanitize_op_kind(call.op.name()) not in _TORCH_OPS_REGISTRY.name_to_func_mapping:
        return False
    is_plain = not any(each.is_complex() or each.dim() > HIGHEST_RANK for each in tensors)
    return is_plain and (
        not call.kwargs or call.op.namespace != "aten" or torch.Tag.nondeterministic_seeded in call.op.tags
    )


def decomposed(call: Call) -> Any:
    """By PyTorch itself."""
    op = call.op
    with enable_python_dispatcher():
        result = op.decompose(*call.shortest_args(), **call.kwargs)
    if result is NotImplemented and op in torch._decomp.decomposition_table:
        return torch._decomp.decomposition_table[op](*call.shortest_args(), **call.kwargs)
    return result


class Lowering(TorchDispatchMode):
    """A constant is a real tensor. Any other is a fake one, whose `node` gives it in the new graph."""

    def __init__(self, fake_mode: Any, rewrites: Sequence[Any], distrusted: Sequence[str]) -> None:
        super().__init__()
        self.fake_mode, self.rewrites, self.distrusted = fake_mode, rewrites, distrusted
        self.graph = torch.fx.Graph()
        self.sizes: dict[Any, Any] = {}
        self.constants: dict[int, tuple[Any, Any]] = {}
        self.constant_names: dict[int, str] = {}
        self.origin: Any = None
        """The node of the exported graph that is being lowered."""
        self.changes: list[tuple[Any, str, Any]] = []
        """Each is a rewrite or `decomposed`, the op that it took, and the origin."""
        self.unsafe_passes: list[str] = []
        self._emitted: dict[Any, Any] = {}
        self._begun: list[Any] = []
        self._written: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "prim":
            return op(*args, **(kwargs or {}))
        with self:
            if op.namespace == "prims":  # PyTorch's decompositions may end in these, which know their ATen ops.
                return op.impl_aten(*args, **(kwargs or {}))
            return self.run(op, args, kwargs or {})

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A rewrite need not keep the strides that a view depends on.
        is_view = op in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        op = torch.ops.aten.reshape.default if is_view else op
        call = Call(self, op, args, kwargs)
        is_random = torch.Tag.nondeterministic_seeded in op.tags and not call.name.endswith(("attention", "dropout"))
        # The converter makes compressed weights of what other libraries' ops dequantize.
        is_folded = is_constant(call.named) and not is_random and "quantize" not in call.name
        if op._schema.is_mutable:
            return self._write_in_place(call, args[0])
        with torch.utils._python_dispatch._disable_current_modes():
            if is_folded:
                return op(*call.shortest_args(), **call.kwargs)
            with self.fake_mode, enable_python_dispatcher():
                call.result = op(*call.shortest_args(), **call.kwargs)
            if torch.is_tensor(call.result) and any(call.result is each for each in tensors_in(call.args)):
                return call.result
        if not tensors_in(call.result):
            if call.name in ("item", "_local_scalar_dense"):
                self.sizes[str(call.result)] = call.result, call.args[0].reshape(())
            return call.result
        if torch.is_tensor(call.result) and is_fixed(*call.result.shape) and call.result.numel() == 0:
            return torch.empty(call.result.shape, dtype=call.result.dtype)
        return self._lower(call)

    def _lower(self, call: Call) -> Any:
        if call.name in self.distrusted and call.op not in self._begun:
            result = self.decompose(call)
            if result is not NotImplemented:
                self.changes.append((decomposed, call.name, self.origin))
                return result
        for each in (each for each in self.rewrites if not each.ops or call.name in each.ops):
            count = len(self.unsafe_passes)
            result = each(call, *call.args)
            if result is not NotImplemented:
                self.changes.append((each, call.name, self.origin))
                return result
            self.changes += [(each, "", self.origin)] * (len(self.unsafe_passes) > count)
        if converter_takes(call):
            # It knows the defaults of only some ops, and takes a whole number for an integer.
            is_float = torch.is_tensor(call.result) and call.result.is_floating_point()
            pairs = zip(call.args, call.op._schema.arguments, strict=False)
            args = [float(a) if is_float and type(a) is int and str(f.type) == "number" else a for a, f in pairs]
            return self.emit(call, call.op, args, call.kwargs)
        result = self.decompose(call)
        if result is NotImplemented:
            ranks = {each.dim() for each in tensors_in([call.args, call.result]) if each.dim() > HIGHEST_RANK}
            raise NotImplementedError(
                f"the converter lacks {call.op.name()}{f' at rank {max(ranks)}' if ranks else ''}, "
                "and no way is known to write it in other ops"
            )
        if not call.op._can_decompose():  # Else it is only another spelling of other ops.
            self.changes.append((decomposed, call.name, self.origin))
        return result

    def decompose(self, call: Call) -> Any:
        if self._begun.count(call.op) > 1:
            return NotImplemented
        self._begun.append(call.op)
        try:
            return tree_map(self.current, decomposed(call))
        finally:
            self._begun.pop()

    def _write_in_place(self, call: Call, x: Any) -> Any:
        """As decompositions do to their own results. From then on `x` stands for the new value."""
        name = call.name.replace("__i", "__") if call.name.startswith("__i") else call.name.removesuffix("_")
        plain = getattr(torch.ops.aten, name, None) if name != call.name else None
        is_part = is_constant(x) and x.untyped_storage().nbytes() > x.nbytes
        if plain is None or is_part or maker_of(x, "slice", "select", "reshape", "permute", "transpose"):
            raise NotImplementedError(f"{call.op.name()} writes to memory that other tensors share")
        self._written[id(x)] = x, plain(*call.shortest_args(), **call.kwargs).to(x.dtype)
        return x

    def current(self, value: Any) -> Any:
        return self._written.get(id(value), (None, value))[1]

    def node_of(self, value: Any, keeps_integers: bool = False) -> Any:
        if isinstance(value, SYMBOLIC):
            value = computed(value.node.expr, self.sizes)
        if isinstance(value, FakeTensor):
            if not hasattr(value, "node"):
                raise NotImplementedError(f"Core ML has no {value.dtype} tensor of rank {value.dim()}")
            return value.node
        if not torch.is_tensor(value):
            return kind_of(value) if isinstance(value, torch.dtype) and not keeps_integers else value
        if id(value) not in self.constants:
            node = self.graph.placeholder(f"constant_{len(self.constants)}")
            is_kept = keeps_integers and not value.is_floating_point()
            with torch.utils._python_dispatch._disable_current_modes():
                # A copy, since the converter may edit weights.
                own = value.detach().to(value.dtype if is_kept else kind_of(value.dtype), copy=True).contiguous()
                node.meta = {"val": self.fake_mode.from_tensor(own, static_shapes=True), "constant": own}
            node.meta["name"] = self.constant_names.get(id(value)) or f"{self.origin.name}_constant"
            self.constants[id(value)] = value, node
        return self.constants[id(value)][1]

    def emit(self, call: Call, op: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map(lambda each: self.node_of(each, op.namespace != "aten"), (tuple(args), kwargs))
        key = op, repr((args, kwargs)), torch.Tag.nondeterministic_seeded in op.tags and len(self._emitted)
        node = self._emitted.get(key) or self._emitted.setdefault(key, self._add(op, args, kwargs, call.result))
        if torch.is_tensor(call.result):
            call.result.node, call.result.made_by = node, call
        for position, part in enumerate(call.result if isinstance(call.result, list | tuple) else ()):
            if torch.is_tensor(part):
                key = operator.getitem, node, position
                part.node = self._emitted.get(key) or self._add(operator.getitem, (node, position), {}, part)
                self._emitted[key], part.made_by = part.node, call
        for tensor in tensors_in(call.result):
            self.learn_sizes(tensor)
        return call.result

    def _add(self, op: Any, args: Any, kwargs: Any, value: Any) -> Any:
        node = self.graph.call_function(op, args, kwargs)
        node.meta = {"val": value, "origin": self.origin}
        return node

    def learn_sizes(self, tensor: Any, is_input: bool = False) -> None:
        for axis, size in enumerate(tensor.shape):
            is_new = not is_fixed(size) and (is_input or size.node.expr.is_Symbol)
            if is_new and not any(are_equal(size, each) for each, _ in self.sizes.values()):
                with torch.utils._python_dispatch._disable_current_modes(), self.fake_mode:
                    value = torch.empty((), dtype=torch.int64)
                value.node = self._add(torch.ops.aten.sym_size.int, (tensor.node, axis), {}, size)
                self.sizes[str(size)] = size, value
                self.unsafe_passes += [INT16_PASS] * (at_most(size) >= 2**15)  # It casts shapes too.

    @contextlib.contextmanager
    def running(self) -> Any:
        # Below autograd, an op such as `linear` arrives whole.
        was_allowed, self.fake_mode.allow_non_fake_inputs = self.fake_mode.allow_non_fake_inputs, True
        try:
            with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView(), self:
                yield
        finally:
            self.fake_mode.allow_non_fake_inputs = was_allowed
