"""Driving a language model, and judging it on a text, through its cache as an app would run it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.judging.data import Sample
from milrun.judging.parity import parity
from milrun.judging.report import Report
from milrun.running.model import Feature, Model, ModelLike, load

_USUAL_WINDOW = 256
_USUAL_DECODE_STEPS = 2


def _sizes(feature: Feature, axis: int) -> tuple[int, int]:
    """The lowest and the highest."""
    lowest, highest = feature.size_ranges[axis] if feature.size_ranges else ((feature.shape or (1,))[axis],) * 2
    return lowest, highest if highest >= 0 else 2**31


class _Signature:
    """Which of a model's inputs is what, by their names."""

    def __init__(self, model: Model) -> None:
        self.inputs = model.inputs
        self.roles = [self._role_of(feature) for feature in model.inputs]
        if self.roles.count("tokens") != 1:
            names = ", ".join(each.name for each in self.inputs)
            raise Error(f"one of the inputs must hold the token ids; the model takes: {names}")
        self.has_state = bool(model.states)
        self.fewest, self.most = _sizes(self.inputs[self.roles.index("tokens")], -1)
        masks = [
            _sizes(feature, -1)[1] for feature, role in zip(self.inputs, self.roles, strict=True) if role == "mask"
        ]
        # Without a mask, the longest axis but the last of a cache is its context.
        cached = [max(state.shape[:-1]) for state in model.states if state.shape and len(state.shape) > 1]
        self.context = min(masks or cached or [_USUAL_WINDOW]) if self.has_state else self.most

    @staticmethod
    def _role_of(feature: Feature) -> str:
        name = feature.name.lower()
        if "mask" in name:
            return "mask"
        if "pos" in name:
            return "positions"
        if not feature.dtype.startswith("int") or "type" in name:
            raise Error(
                f"input '{feature.name}' is not token ids, a mask or positions. Make the steps yourself, for parity"
            )
        return "tokens"

    def step(self, tokens: np.ndarray, past: int) -> list[tuple[str, np.ndarray]]:
        positions = np.arange(past, past + len(tokens))
        return [
            (each.name, self._input(each, role, tokens, positions))
            for each, role in zip(self.inputs, self.roles, strict=True)
        ]

    @staticmethod
    def _input(feature: Feature, role: str, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        lowest, highest = _sizes(feature, -1)
        rank = len(feature.shape or (1,))
        if role != "mask":
            # A lone position is that of the first token.
            values = tokens if role == "tokens" else positions[:highest]
            return np.array(values, np.int64, ndmin=rank)
        keys = np.arange(max(lowest, positions[-1] + 1))
        is_additive = feature.dtype.startswith("fp") and (
            rank > 2 or _sizes(feature, 0)[1] > 1 or "causal" in feature.name.lower()
        )
        if not is_additive and rank <= 2:
            return np.array(keys <= positions[-1], np.int64, ndmin=rank)
        is_seen = keys <= positions[:, None]
        return (
            np.array(np.where(is_seen, 0, -np.inf), np.float32, ndmin=rank)
            if is_additive
            else np.array(is_seen, np.int64, ndmin=rank)
        )

    def bounds(self, length: int, decode_steps: int) -> list[int]:
        """Where the steps of one window begin and end."""
        if not self.has_state or self.fewest > 1:
            return (
                [*range(0, length - self.most + 1, self.most), length // self.most * self.most]
                if self.fewest == self.most
                else [0, min(length, self.most)]
            )
        prefill = max(length - decode_steps, 1)
        return [*range(0, prefill, self.most), *range(prefill, length + 1)]


def _windows(signature: _Signature, tokens: np.ndarray, window: int, decode_steps: int) -> Iterator[Sample]:
    start = 0
    while len(tokens) - 1 - start >= signature.fewest:
        bounds = signature.bounds(min(window, len(tokens) - 1 - start), decode_steps)
        text = tokens[start:]
        steps = [signature.step(text[begin:end], begin) for begin, end in pairwise(bounds)]
        following = [text[begin + 1 : end + 1].tolist() for begin, end in pairwise(bounds)]
        first = [array for _, array in steps[0]]
        yield Sample(f"tokens {start} to {start + bounds[-1]}", steps, next_tokens=following, arguments=first)
        start += bounds[-1]


def _stepwise(language_model: Any, signature: _Signature, gives_all_logits: bool) -> Any:
    """A model of transformers as a source with the Core ML model's inputs."""
    import torch

    class Stepwise(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.past, self.length = language_model, None, 0

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            tokens = inputs[signature.roles.index("tokens")]
            meant = signature.step(tokens.reshape(-1).numpy(), self.length)
            if not all(np.array_equal(given, array) for given, (_, array) in zip(inputs, meant, strict=True)):
                raise Error("this source makes its own mask and positions, so it takes no others")
            self.length += tokens.numel() * signature.has_state
            result = self.model(tokens.long().reshape(1, -1), past_key_values=self.past, use_cache=True)
            self.past = result.past_key_values if signature.has_state else None
            return result.logits if gives_all_logits else result.logits[:, -1:]

    return Stepwise()


class Decoding:
    """Drives a model through a text that grows, on a state if it has one."""

    def __init__(self, model: Model) -> None:
        self._model, self._signature = model, _Signature(model)
        self._output = next((each for each in model.outputs if "logit" in each.name.lower()), model.outputs[0]).name
        self._seen: list[int] = []
        self._state = model.make_state()
        self.context = self._signature.context
        if self._signature.fewest > 1:
            raise Error("decoding needs a model that takes any number of tokens")

    def logits(self, tokens: list[int]) -> np.ndarray:
        """By row, of at least the last token."""
        if not self._signature.has_state or tokens[:-1][: len(self._seen)] != self._seen:
            self._seen, self._state = [], self._model.make_state()
        rows = []
        while new := tokens[len(self._seen) :][: self._signature.most]:
            scores = self._model.predict(dict(self._signature.step(np.array(new), len(self._seen))), self._state)
            rows.append(scores[self._output].reshape(-1, scores[self._output].shape[-1]))
            self._seen += new
        return np.concatenate(rows)


def tokens_after(model: Model, token_ids: Sequence[int]) -> Iterator[int]:
    """By greedy decoding, until the model's context is full."""
    decoding, ids = Decoding(model), to_array(token_ids, "the token ids")
    if ids.ndim != 1 or not len(ids) or ids.dtype.kind not in "iu":
        raise Error("the token ids must be a flat list of one or more whole numbers")
    tokens = ids.tolist()
    while len(tokens) <= decoding.context:
        last = decoding.logits(tokens)[-1]
        if ids.min() < 0 or ids.max() >= len(last):
            raise Error(
                f"the model's token ids go from 0 to {len(last) - 1}, and these from {ids.min()} to {ids.max()}"
            )
        if np.isnan(last).any():
            raise Error(f"after {len(tokens)} tokens the model's scores are NaN. text_parity tells why")
        tokens.append(int(last.argmax()))
        yield tokens[-1]


def generate(model: ModelLike | Model, token_ids: Sequence[int], max_new_tokens: int) -> list[int]:
    """The ids that follow a flat list of them, by greedy decoding on a fresh state. No token ends it early.

    It drives any model whose inputs `text_samples` can tell.
    """
    loaded = model if isinstance(model, Model) else load(model)
    if not isinstance(max_new_tokens, int) or max_new_tokens < 0:
        raise Error(f"max_new_tokens must be a whole number of 0 or more, not {max_new_tokens!r}")
    if len(token_ids) + max_new_tokens - 1 > (context := _Signature(loaded).context):
        raise Error(
            f"{len(token_ids)} tokens and {max_new_tokens} new ones do not fit the model's context of {context}"
        )
    return list(islice(tokens_after(loaded, token_ids), max_new_tokens))


def text_samples(
    model: ModelLike,
    tokens: Sequence[int],
    *,
    window: int | None = None,
    decode_steps: int = _USUAL_DECODE_STEPS,
    function: str | None = None,
) -> list[Sample]:
    """Cuts a text into windows, for `data`. Each is a prefill and then `decode_steps` single tokens on one state.

    The model's inputs are told by their names: one with `mask`, additive or of ones and zeros; one with `pos`; and the
    token ids. `window` is at most the model's context, and by default at most 256.
    """
    signature = _Signature(load(model, function=function))
    ids = to_array(tokens, "the tokens").reshape(-1)
    window = min(_USUAL_WINDOW, signature.context) if window is None else window
    if signature.fewest == signature.most and not signature.has_state:
        window = signature.most
    if ids.dtype.kind not in "iu" or len(ids) <= signature.fewest:
        raise Error(f"the tokens must be whole numbers, and at least {signature.fewest + 1}")
    if not signature.fewest <= window <= signature.context or decode_steps < 0:
        raise Error(f"window must be from {signature.fewest} to {signature.context}, and decode_steps 0 or more")
    return list(_windows(signature, ids, window, decode_steps))


def text_parity(
    model: ModelLike,
    source: Any,
    tokens: Sequence[int],
    *,
    window: int | None = None,
    decode_steps: int = _USUAL_DECODE_STEPS,
    **options: Any,
) -> Report:
    """`parity` on `text_samples`. Its metrics gain `perplexity`, `source_perplexity` and `by_position`.

    `source` takes the model's inputs, or is a causal language model of transformers.
    """
    function = options.get("function")
    samples = text_samples(model, tokens, window=window, decode_steps=decode_steps, function=function)
    if is_instance(source, "transformers", "PreTrainedModel"):
        loaded = load(model, function=function)
        logits = next(iter(loaded.predict(dict(samples[0].steps[0])).values()))
        stepwise = _stepwise(source, _Signature(loaded), logits.size > logits.shape[-1])
        stepwise.register_forward_hook(lambda _, __, result: result.reshape(*logits.shape[:-2], -1, logits.shape[-1]))
        source = stepwise
    return parity(model, source, data=samples, **options)
