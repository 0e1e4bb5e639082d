"""Runs the user's function, and records or answers the calls that it makes of some submodules."""

from __future__ import annotations

import copy
import functools
import inspect
import random
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import torch

from milrun.base.arrays import is_instance
from milrun.base.errors import Error
from milrun.base.nests import children, paths
from milrun.lowering.calling import is_value, output_name

_BY_TOKEN = (
    "input_ids",
    "decoder_input_ids",
    "inputs_embeds",
    "decoder_inputs_embeds",
    "position_ids",
    "token_type_ids",
)
_ONLY_FOR_A_CACHE = ("cache_position", "logits_to_keep", "num_logits_to_keep")


@dataclass
class Call:
    module: Any
    arguments: Any
    """By name, or a tuple. A call that went on from a cache has all its tokens here, and no cache."""
    outputs: dict[str, Any]
    """The tensors that the app got."""
    item: Any

    def values(self) -> dict[str, Any]:
        return {"_".join(map(str, path)): leaf for path, leaf in paths(self.arguments) if is_value(leaf)}


Answer: TypeAlias = Callable[[Call], Mapping[str, np.ndarray]]
"""Gets the submodule's own call, and gives some of its outputs."""


@dataclass
class Run:
    result: Any
    calls: list[Call]


def _is_cache(value: Any) -> bool:
    return is_instance(value, "transformers.cache_utils", "Cache")


def _with_tensors(value: Any, convert: Callable[[str, Any], Any], path: tuple[Any, ...] = ()) -> Any:
    """Each container keeps its type, and a cache its tensors."""
    if torch.is_tensor(value):
        return convert(output_name(path), value)
    if _is_cache(value) or (inner := children(value)) is None:
        return value
    items = {key: _with_tensors(item, convert, (*path, key)) for key, item in inner}
    if isinstance(value, Mapping):
        copied: Any = copy.copy(value)
        for key, item in items.items():
            copied[key] = item
        return copied
    if isinstance(value, list | tuple):
        return type(value)(*items.values()) if hasattr(value, "_fields") else type(value)(items.values())
    return replace(value, **items)


def tensors_of(result: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    _with_tensors(result, found.setdefault)
    return found


def _by_name(forward: Any, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    parameters = inspect.signature(forward).parameters
    names = [name for name, each in parameters.items() if each.kind in kinds]
    if positional and any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters.values()):
        if named:
            raise Error("a submodule that takes *args must be called by position alone")
        return tuple(positional)
    given = {**dict(zip(names, positional, strict=False)), **named}
    ordered = {**{name: given[name] for name in names if name in given}, **given}
    return {**ordered, **({"use_cache": False} if "use_cache" in parameters or "use_cache" in given else {})}


class _Histories:
    """The tokens behind each cache of transformers. They stand in for it, since a model's inputs are tensors."""

    def __init__(self) -> None:
        self._tokens: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def whole(self, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        cache = next(filter(_is_cache, arguments.values()), None)
        past = 0 if cache is None else int(cache.get_seq_length())
        earlier = self._tokens.get(cache, {}) if past else {}
        if past > max((each.shape[1] for each in earlier.values()), default=0):
            raise Error("a submodule got a cache that its own calls have not filled")
        kept = {name: each for name, each in arguments.items() if name not in _ONLY_FOR_A_CACHE and not _is_cache(each)}
        return kept | {name: torch.cat([each[:, :past], kept[name]], 1) for name, each in earlier.items()}

    def note(self, cache: Any, arguments: Any) -> None:
        if cache not in self._tokens:
            for method in ("reorder_cache", "batch_select_indices"):
                setattr(cache, method, functools.partial(self._select, weakref.ref(cache), method))
        self._tokens[cache] = {name: arguments[name] for name in _BY_TOKEN if torch.is_tensor(arguments.get(name))}

    def _select(self, reference: Any, method: str, rows: Any) -> None:
        getattr(type(cache := reference()), method)(cache, rows)
        self._tokens[cache] = {
            name: each[rows] if len(each) > 1 else each for name, each in self._tokens[cache].items()
        }


def _fitted(given: np.ndarray | None, own: Any) -> Any:
    """An output that the model lacks is spoilt, so that the app cannot pass on PyTorch's."""
    if given is None:
        return torch.full_like(own, torch.nan if own.is_floating_point() else 0)
    tensor = torch.from_numpy(given).to(own.dtype)
    if tensor.dim() == own.dim() > 1 and tensor.shape[1] > own.shape[1] > 0:  # The tokens before a cache's end.
        tensor = tensor[:, -own.shape[1] :]
    return tensor.reshape(own.shape) if own.dim() == 0 and tensor.numel() == 1 else tensor


def reachable_from(run: Any) -> Iterator[tuple[str, Any]]:
    """What the function names, and the attributes of that, such as the parts of a pipeline."""
    found: dict[str, Any] = {"self": getattr(run, "__self__", run)}
    with suppress(TypeError, ValueError):
        seen = inspect.getclosurevars(run)
        found = {**seen.globals, **seen.nonlocals, **found}
    for name, value in found.items():
        yield name, value
        if not inspect.ismodule(value) and not isinstance(value, torch.nn.Module):
            yield from ((f"{name}.{key}", each) for key, each in getattr(value, "__dict__", {}).items())


class App:
    def __init__(self, run: Callable[[Any], Any], submodules: Sequence[Any]) -> None:
        if not callable(run) or not submodules or not all(isinstance(each, torch.nn.Module) for each in submodules):
            raise Error("an app is a function of one item, and one or more of the nn.Modules that it calls")
        self.function, self._submodules = run, submodules

    def random_state(self) -> Callable[[], None]:
        """Gives the function that goes back to now."""
        own = (each for _, each in reachable_from(self.function) if isinstance(each, torch.Generator))
        generators = [(each, each.get_state()) for each in (torch.default_generator, *own)]
        of_numpy, of_python = np.random.get_state(), random.getstate()

        def restore() -> None:
            np.random.set_state(of_numpy)
            random.setstate(of_python)
            for generator, state in generators:
                generator.set_state(state)

        return restore

    def run(self, item: Any, answers: Mapping[Any, Answer]) -> Run:
        """Neither the item nor a submodule's buffers are left changed."""
        calls: list[Call] = []
        with ExitStack() as undo, torch.no_grad():
            within: list[Any] = []
            for module in self._submodules:
                undo.enter_context(self._intercepted(module, answers.get(module), item, calls, within))
            copied = item
            with suppress(TypeError, RuntimeError):
                copied = copy.deepcopy(item)
            return Run(self.function(copied), calls)

    @staticmethod
    @contextmanager
    def _intercepted(module: Any, answer: Answer | None, item: Any, calls: list[Call], within: list[Any]) -> Any:
        forward, histories = module.forward, _Histories()

        @functools.wraps(forward)
        def intercept(*positional: Any, **named: Any) -> Any:
            if within:
                return forward(*positional, **named)
            given = _by_name(forward, positional, named)
            arguments = _with_tensors(histories.whole(given), lambda _, tensor: tensor.detach().clone())
            # The submodule always runs. That fills its cache, and shows how its result is nested.
            within.append(module)
            try:
                result = forward(*positional, **named)
            finally:
                within.clear()
            for _, each in [*(children(given) or ()), *(children(result) or ())] if isinstance(given, dict) else ():
                if _is_cache(each):
                    histories.note(each, arguments)
            if answer is not None:
                answered = answer(Call(module, arguments, tensors_of(result), item))
                result = _with_tensors(result, lambda name, own: _fitted(answered.get(name), own))
            calls.append(
                Call(module, arguments, {name: each.clone() for name, each in tensors_of(result).items()}, item)
            )
            return result

        buffers = [(each, each.clone()) for each in module.buffers() if not each.is_inference()]
        try:
            with mock.patch.object(module, "forward", intercept):
                yield
        finally:
            for buffer, saved in buffers:
                buffer.copy_(saved)
