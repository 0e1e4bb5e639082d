"""Recurrent layers over a flexible length. Export would unroll them, and so freeze it."""

from __future__ import annotations

from typing import Any

import torch

RECURRENT_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def recurrent_arguments(kind: str, x: Any, states: Any, weights: Any, flags: Any) -> tuple[Any, ...]:
    has_biases, layers, is_bidirectional, is_batch_first = flags
    given = states if kind == "lstm" else states[0]
    return x, given, weights, bool(has_biases), layers, 0.0, False, bool(is_bidirectional), bool(is_batch_first)


def recurrence_op() -> Any:
    """An op into which export does not look. It is defined once in a process."""

    def run(kind: str, x: Any, states: Any, weights: Any, flags: Any) -> Any:
        return list(getattr(torch, kind)(*recurrent_arguments(kind, x, states, weights, flags)))

    def shapes(_: str, x: Any, states: Any, __: Any, flags: Any) -> Any:
        return [x.new_empty(*x.shape[:2], states[0].shape[2] * (1 + flags[2])), *map(torch.empty_like, states)]

    if not hasattr(torch.ops.for_core_ml, "recurrence"):
        name = "for_core_ml::recurrence"
        torch.library.define(name, "(str kind, Tensor x, Tensor[] states, Tensor[] weights, int[] flags) -> Tensor[]")
        torch.library.impl(name, "CPU", run)
        torch.library.register_fake(name, shapes)
    return torch.ops.for_core_ml.recurrence


class WholeRecurrences(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        kind = getattr(function, "__name__", "")
        # A packed sequence has its sizes second, and its weights fourth.
        if kind not in RECURRENT_KINDS or len(arguments) != 9 or not isinstance(arguments[3], bool):
            return function(*arguments, **(options or {}))
        x, states, weights, has_biases, layers, _, _, *directions = arguments
        flags = [int(each) for each in (has_biases, layers, *directions)]
        return tuple(recurrence_op()(kind, x, list(states) if kind == "lstm" else [states], list(weights), flags))
