"""Converts a causal language model with its cache as state."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from itertools import pairwise
from typing import Any

import coremltools as ct
import numpy as np
import torch

from milrun import _native
from milrun.base.arrays import is_instance, to_array
from milrun.base.errors import Error
from milrun.base.turns import silenced
from milrun.conversion.excerpts import text_of
from milrun.conversion.obstacles import Obstacle, obstacle_in
from milrun.conversion.search import Conversion, convert
from milrun.judging.data import items_in
from milrun.judging.report import Report
from milrun.lowering.capture import copy_of, plain_layers
from milrun.lowering.decoding import Decoder, decoder_step

_SHORT_PROMPT = 6
_SINGLE_STEPS = 2
_MOST_CACHE_ERROR = 1e-4
"""Both caches are at fp32, so they differ only by the order of sums."""
_NAME_FOR_SWIFT = "co.huggingface.exporters.name"


def most_positions(config: Any) -> int | None:
    limits = (
        getattr(config.get_text_config(), name, None) for name in ("max_position_embeddings", "max_target_positions")
    )
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


def _steps(tokens: Any, prefill: int | None = None) -> list[Any]:
    """A prefill in two parts, and then single tokens."""
    last = max(len(tokens) - _SINGLE_STEPS, 1)
    bounds = sorted({0, prefill or last, last, *range(last, len(tokens) + 1)})
    return [decoder_step(tokens[begin:end], begin) for begin, end in pairwise(bounds)]


def _require_same_logits(decoder: Decoder, tokens: Any) -> None:
    """The verdict holds the package to `decoder`, so this holds that to the model with no cache at all."""
    with torch.no_grad(), plain_layers():
        whole = decoder.model(
            input_ids=tokens[None], attention_mask=torch.ones_like(tokens)[None], use_cache=False
        ).logits
        stepwise = torch.cat(
            [decoder(*step)["logits"] for step in _steps(tokens, min(_SHORT_PROMPT, len(tokens) // 2))], 1
        )
        decoder.forget()
    if not torch.allclose(
        stepwise, whole, rtol=0, atol=_MOST_CACHE_ERROR * float(whole.nan_to_num(0, 0, 0).abs().max())
    ):
        raise NotImplementedError("with a cache of keys and values it gives other logits than on the whole text")


def _samples(data: Any, context: int) -> Any:
    """Flat lists of token ids become steps, in windows."""
    for item in items_in(data):
        ids = None
        with contextlib.suppress(Error):
            ids = to_array(item, "the tokens")
        if ids is None or ids.dtype.kind not in "iu" or ids.squeeze().ndim != 1:
            yield item
        else:
            tokens = torch.tensor(ids).flatten()
            yield from map(_steps, tokens.split(context))


def _stopped(obstacle: Obstacle, model: Any) -> Conversion:
    judged = _native.error_report("not_converted", obstacle.facts())
    return Conversion(None, Report(judged, "", type(model).__name__), [], "")


def convert_decoder(model: Any, context: int, options: dict[str, Any], arguments: dict[str, Any]) -> Conversion:
    if not is_instance(model, "transformers", "PreTrainedModel") or model.config.is_encoder_decoder:
        raise Error(f"convert_decoder takes a causal language model of transformers, not a {type(model).__name__}")
    if not isinstance(context, int) or context < 4:
        raise Error(f"context must be a whole number of 4 or more, not {context!r}")
    if fixed := sorted({"inputs", "states"} & set(arguments)):
        raise Error(f"convert_decoder makes the model's {fixed[0]} itself")
    arguments = {"minimum_deployment_target": ct.target.iOS18, **arguments}
    if (arguments["minimum_deployment_target"] or ct.target.iOS15) < ct.target.iOS18:
        raise Error("a cache as state needs the target iOS18 or a later one")
    context = min(context, most_positions(model.config) or context)
    try:
        with silenced():
            decoder = Decoder(copy_of(model).float(), context).eval()
            draw = torch.Generator().manual_seed(0)
            tokens = torch.randint(model.get_input_embeddings().weight.shape[0], (context,), generator=draw)
            _require_same_logits(decoder, tokens)
    except Exception as error:
        return _stopped(obstacle_in(error, "Capture", None), model)

    new, end = ct.RangeDim(1, context, 1), ct.RangeDim(1, context, 1)
    inputs = [ct.TensorType("inputIds", (1, new), np.int32), ct.TensorType("causalMask", (1, 1, new, end), np.float16)]
    # Export would take a first step's two lengths for one.
    prompt = min(_SHORT_PROMPT, context - 2)
    example = [decoder_step(tokens[2 : prompt + 2], 2)]
    data = options["data"]
    if not isinstance(data, str | os.PathLike):
        data = [*_samples(data or [], context), _steps(tokens)]
    result = convert(decoder, example, {**options, "data": data}, {**arguments, "inputs": inputs})
    if result.model is not None and model.name_or_path and not os.path.exists(model.name_or_path):
        result.model.user_defined_metadata[_NAME_FOR_SWIFT] = model.name_or_path
    imports, definitions = text_of((each.__module__, each.__name__) for each in (Decoder, decoder_step))
    wrapped = f"module, example = Decoder(module, {context}), decoder_step([1] * {prompt}, 2)"
    start = f'if "module" in globals():\n    {wrapped}\n'
    head, _, rest = result.script.partition("\n\n\n")
    head = "\n".join(dict.fromkeys([*head.splitlines(), *imports])) + "\n"
    return replace(result, script="\n\n".join([head, *definitions, start, rest]))
