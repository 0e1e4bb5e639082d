"""A causal language model of transformers with its cache in buffers, under the names of Apple's recipe."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch


def cache_of(past: Any, end: Any, update: Callable[[Any, Any, int], Any], **options: Any) -> Any:
    """It has every earlier key, so a sliding window is left to the model's own mask."""
    members = {
        "update": lambda _, keys, values, layer_idx, *more, **named: update(keys, values, layer_idx),
        "get_seq_length": lambda *more, **named: past,
        "get_usable_length": lambda *more, **named: past,
        "get_mask_sizes": lambda *more, **named: (end, 0),
        "__bool__": lambda _: True,
    }
    return type("CacheInBuffers", (importlib.import_module("transformers").DynamicCache,), members)(**options)


class Decoder(torch.nn.Module):
    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        self.model, takes = model, inspect.signature(model.forward).parameters
        self.takes_positions = "cache_position" in takes
        self.cache_name = next((name for name in ("cache", "cache_params") if name in takes), "past_key_values")
        self.slots: dict[int, int] = {}
        self.recurrences: list[tuple[int, str, int]] = []
        """Of layers that keep no keys: the layer, the kind of its state, and which of that kind."""
        sizes, tokens = [], torch.ones(1, 2, dtype=torch.int64)

        def measure(keys: Any, values: Any, layer: int) -> Any:
            self.slots.setdefault(layer, len(self.slots))
            sizes.append([keys.shape, values.shape])
            return keys, values

        with torch.no_grad():
            own = next(
                (each for each in model(input_ids=tokens, use_cache=True).values() if hasattr(each, "layers")), None
            )
            for position, layer in enumerate(getattr(own, "layers", ())):
                for kind in ("conv", "recurrent"):
                    for index, state in getattr(layer, f"{kind}_states", {}).items():
                        if state is not None:
                            self.recurrences.append((position, kind, index))
                            self.register_buffer(f"{kind}State_{position}_{index}", torch.zeros(state.shape))
            self.logits(tokens, tokens, measure)
        if not (sizes or self.recurrences) or any(len(shape) != 4 or shape[2] != 2 for both in sizes for shape in both):
            raise NotImplementedError("it does not keep a key and a value for each token in the cache that it is given")
        for name, shapes in zip(("keyCache", "valueCache"), zip(*sizes, strict=True), strict=False):
            heads, width = (max(shape[axis] for shape in shapes) for axis in (1, 3))
            self.register_buffer(name, torch.zeros(len(self.slots), 1, heads, context, width))
        self.forget()

    def forget(self) -> None:
        for state in self.buffers(recurse=False):
            state.zero_()

    def logits(self, tokens: Any, is_seen: Any, update: Callable[[Any, Any, int], Any]) -> Any:
        end = is_seen.shape[1]
        past = end - tokens.shape[1]
        cache = cache_of(past, end, update, **({"config": self.model.config} if self.recurrences else {}))
        # To go on from a state of zeros is to start.
        for position, kind, index in self.recurrences:
            layer, state = cache.layers[position], self.get_buffer(f"{kind}State_{position}_{index}")
            getattr(layer, f"{kind}_states")[index] = state
            getattr(layer, f"is_{kind}_states_initialized")[index] = layer.has_previous_state[index] = True
            layer.conv_kernel_size[index] = state.shape[-1] if kind == "conv" else layer.conv_kernel_size[index]
        more = {self.cache_name: cache, **({"cache_position": torch.arange(past, end)} if self.takes_positions else {})}
        return self.model(
            input_ids=tokens, attention_mask=is_seen if self.slots else is_seen[:, past:], use_cache=True, **more
        ).logits

    def forward(self, inputIds: Any, causalMask: Any) -> dict[str, Any]:
        """The mask's length tells the position. Its last row tells which earlier tokens are padding."""
        end = causalMask.shape[3]
        past = end - inputIds.shape[1]
        torch._check(past >= 0)

        def kept(cache: Any, new: Any, layer: int) -> Any:
            rows = cache[self.slots[layer], :, : new.shape[1], :, : new.shape[3]]
            rows[:, :, past:end] = new
            return rows[:, :, :end].to(new.dtype)

        def update(keys: Any, values: Any, layer: int) -> Any:
            return kept(self.keyCache, keys, layer), kept(self.valueCache, values, layer)

        is_seen = (causalMask[0, :, -1] > -1000) | (torch.arange(end) == end - 1)
        return {"logits": self.logits(inputIds.long(), is_seen.long(), update)}


def decoder_step(tokens: Any, past: int) -> tuple[Any, Any]:
    mask = torch.full((len(tokens), past + len(tokens)), -torch.inf).triu(past + 1)
    return torch.as_tensor(tokens)[None], mask[None, None]
