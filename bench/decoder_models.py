"""Llama-style decoders as people ship them, and their conversion. Needs `transformers` 4.46.

The recipe is Apple's for on-device Llama: one key state and one value state for all layers, written by slice at a
position that follows from the mask's length, with a flexible number of tokens.
"""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.optimize import coreml as optimize
from torch import nn
from transformers import Cache, LlamaConfig, LlamaForCausalLM

CONTEXT = 512


class SlicedCache(Cache):
    """Keys and values as [layers, 1, heads, context, width]. A step fills the positions from `begin` to `end`."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, begin: int, end: int) -> None:
        super().__init__()
        self.keys, self.values, self.begin, self.end = keys, values, begin, end

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, _: object = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys[layer, :, :, self.begin : self.end, :] = key
        self.values[layer, :, :, self.begin : self.end, :] = value
        return self.keys[layer, :, :, : self.end, :], self.values[layer, :, :, : self.end, :]

    def get_seq_length(self, _: int = 0) -> int:
        return self.begin


class StatefulDecoder(nn.Module):
    """Gives the logits of each new token. `causal_mask` is [1, 1, new tokens, all tokens so far]."""

    def __init__(self, model: LlamaForCausalLM, context: int = CONTEXT) -> None:
        super().__init__()
        self.model = model
        self.context = context
        config = model.config
        shape = (config.num_hidden_layers, 1, config.num_key_value_heads, context, config.head_dim)
        self.register_buffer("key_cache", torch.zeros(shape))
        self.register_buffer("value_cache", torch.zeros(shape))

    def forward(self, input_ids: torch.Tensor, causal_mask: torch.Tensor) -> torch.Tensor:
        end = causal_mask.shape[-1]
        cache = SlicedCache(self.key_cache, self.value_cache, end - input_ids.shape[-1], end)
        return self.model(input_ids, attention_mask=causal_mask, past_key_values=cache, use_cache=True).logits


def smollm2(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> StatefulDecoder:
    model = LlamaForCausalLM.from_pretrained(name, torch_dtype=torch.float32)
    return StatefulDecoder(model).eval()


def llama_shape() -> StatefulDecoder:
    """8 layers, 1024 wide, with 123M seeded random weights."""
    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=4,
        tie_word_embeddings=True,
    )
    return StatefulDecoder(LlamaForCausalLM(config)).eval()


def step_inputs(tokens: list[int], past: int) -> dict[str, np.ndarray]:
    """The inputs of a step that has `past` tokens behind it."""
    mask = np.triu(np.full((1, 1, len(tokens), past + len(tokens)), -np.inf, np.float16), past + 1)
    return {"input_ids": np.array([tokens], np.int32), "causal_mask": mask}


def trace(decoder: StatefulDecoder) -> torch.jit.ScriptModule:
    with torch.no_grad():
        traced = torch.jit.trace(
            decoder, (torch.zeros(1, 2, dtype=torch.int32), torch.zeros(1, 1, 2, 5)), check_trace=False
        )
    decoder.key_cache.zero_()
    decoder.value_cache.zero_()
    return traced


def conversion_arguments(decoder: StatefulDecoder) -> dict[str, Any]:
    """Of `ct.convert`, at fp16."""
    tokens, end = (ct.RangeDim(1, decoder.context, default=1) for _ in range(2))
    cache = ct.TensorType(shape=decoder.key_cache.shape, dtype=np.float16)
    return {
        "inputs": [
            ct.TensorType("input_ids", (1, tokens), np.int32),
            ct.TensorType("causal_mask", (1, 1, tokens, end), np.float16),
        ],
        "outputs": [ct.TensorType("logits", dtype=np.float16)],
        "states": [ct.StateType(cache, name) for name in ("key_cache", "value_cache")],
        "minimum_deployment_target": ct.target.iOS18,
        "skip_model_load": True,
    }


def convert(decoder: StatefulDecoder) -> ct.models.MLModel:
    return ct.convert(trace(decoder), **conversion_arguments(decoder))


def compress(model: ct.models.MLModel, form: str) -> ct.models.MLModel:
    """`form` is int4 (in blocks of 32), int8 (by channel), palette4 (a table for 16 channels), or fp16 for none."""
    if form == "fp16":
        return model
    if form == "palette4":
        palette = optimize.OpPalettizerConfig("uniform", 4, granularity="per_grouped_channel", group_size=16)
        return optimize.palettize_weights(model, optimize.OptimizationConfig(palette))
    granularity = {"int4": "per_block", "int8": "per_channel"}[form]
    scaled = optimize.OpLinearQuantizerConfig("linear_symmetric", form, granularity, block_size=32)
    return optimize.linear_quantize_weights(model, optimize.OptimizationConfig(scaled))


def save_forms(decoder: StatefulDecoder, forms: list[str], folder: Path) -> None:
    """Writes FORM.mlpackage for each form."""
    model = convert(decoder)
    for form in forms:
        compress(model, form).save(str(folder / f"{form}.mlpackage"))
