"""A Core ML model in the place of a submodule: its answers to calls, and its own verdict on those."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from milrun.apps.calls import Answer, Call, tensors_of
from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.base.nests import leaves, map_leaves, paths
from milrun.judging.language import Decoding, text_parity
from milrun.judging.parity import parity
from milrun.judging.report import Report
from milrun.lowering.calling import is_value
from milrun.running.model import ModelLike, load


def pictures_in(item: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(item) if is_instance(leaf, "PIL.Image", "Image")]


class Part:
    def __init__(self, name: str, module: Any, model: ModelLike, threads: int | None) -> None:
        self.name, self.module, self.model = name, module, model
        self._loaded = load(model, threads=threads)
        self.images = [each.name for each in self._loaded.inputs if each.kind == "image"]
        self._is_decoder = bool(self._loaded.states) and is_instance(module, "transformers", "GenerationMixin")

    def answers(self) -> Answer:
        """For one run, from a fresh state."""
        state = self._loaded.make_state()
        if self._is_decoder:
            decoding = Decoding(self._loaded)
            return lambda call: {"logits": decoding.logits(self._tokens(call))[None]}

        def answer(call: Call) -> Mapping[str, np.ndarray]:
            given = zip(self._loaded.inputs, self._inputs(call), strict=True)
            outputs = self._loaded.predict(
                {each.name: x if each.kind == "image" else np.atleast_1d(to_array(x, each.name)) for each, x in given},
                state,
            )
            return dict(zip(self._paired(list(outputs), list(call.outputs), "output"), outputs.values(), strict=True))

        return answer

    def verdict(self, runs: Sequence[Sequence[Call]], options: Mapping[str, Any]) -> Report:
        """`runs` has its own calls in each."""
        calls = [call for run in runs for call in run]
        if self._is_decoder:
            texts = [self._tokens(run[-1]) for run in runs if run]
            reports = [text_parity(self.model, self.module, [*text, 0], **options) for text in texts]
            return max(reports, key=lambda report: report._native.gravity())
        data = [list(map(self._inputs, run)) for run in runs] if self._loaded.states else map(self._inputs, calls)
        return parity(self.model, self._source(calls[0]), data=list(data), **options)

    def _tokens(self, call: Call) -> list[int]:
        ids, mask = call.arguments.get("input_ids"), call.arguments.get("attention_mask")
        if ids is None or len(ids) != 1 or (mask is not None and not mask.all()):
            raise Error(f"the model of {self.name} has a cache, so it takes the token ids of one text, with no padding")
        return list(ids[0].tolist())

    def _paired(self, ours: list[str], theirs: list[str], what: str) -> list[str]:
        """By name if the model's are all among the submodule's, and otherwise by position."""
        if len(ours) > len(theirs):
            raise Error(
                f"the model of {self.name} has the {what}s {', '.join(ours)}, but its call has only {len(theirs)}"
            )
        return ours if set(ours) <= set(theirs) else theirs[: len(ours)]

    def _keys(self, call: Call) -> list[str]:
        return self._paired([each.name for each in self._loaded.inputs], list(call.values()), "input")

    def _inputs(self, call: Call) -> tuple[Any, ...]:
        """An image input gets the item's picture, as on a device, so the model's scale and bias are judged too."""
        inputs, values = [], call.values()
        for feature, key in zip(self._loaded.inputs, self._keys(call), strict=True):
            if feature.kind == "image" and len(pictures_in(call.item)) != 1:
                raise Error(f"the model of {self.name} takes an image, so each item must hold one PIL image")
            is_picture = feature.kind == "image"
            inputs.append(pictures_in(call.item)[0].resize(values[key].shape[:-3:-1], 2) if is_picture else values[key])
        return tuple(inputs)

    def _source(self, like: Call) -> Any:
        """The submodule as a function of the model's inputs."""
        keys, arguments = self._keys(like), like.arguments
        if isinstance(arguments, dict):
            parameters = inspect.signature(self.module.forward).parameters
            needed = {name for name, each in parameters.items() if each.default is each.empty} | set(keys)
            arguments = {name: x for name, x in arguments.items() if name in needed or not hasattr(x, "shape")}
        own = ["_".join(map(str, path)) for path, leaf in paths(arguments) if is_value(leaf)]
        outputs = self._paired([each.name for each in self._loaded.outputs], list(like.outputs), "output")

        def call(module: Any, *values: Any) -> tuple[Any, ...]:
            given, names = dict(zip(keys, values, strict=True)), iter(own)
            filled = map_leaves(lambda leaf: given.get(next(names), leaf) if is_value(leaf) else leaf, arguments)
            results = tensors_of(module(**filled) if isinstance(filled, dict) else module(*filled))
            return tuple(results[name] for name in outputs)

        return types.MethodType(call, self.module)
