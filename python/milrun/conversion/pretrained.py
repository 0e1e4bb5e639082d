"""Opens a model of transformers or timm, or a .pt2 file, and makes its example from what it says of itself."""

from __future__ import annotations

import importlib.util
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from PIL import Image

from milrun.base.errors import Error
from milrun.conversion.decoders import most_positions
from milrun.sources.torch_source import load_graph

LARGEST_BATCH = 64
USUAL_CONTEXT = 512
LONGEST_SOUND_SECONDS = 30
_SAMPLES = 4
_SENTENCES = (
    "How long does bread keep in the freezer?",
    "Wrapped well, a loaf keeps for about three months, though it tastes best in the first few weeks.",
    "The 7:42 to Leeds was cancelled again, so we walked along the canal and talked about nothing much.",
    "Yes!",
    "Her second novel, set in a fishing town in 1931, follows two sisters who inherit a boat and a great deal of debt.",
)


@dataclass
class Pretrained:
    module: Any
    inputs: list[Any] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=lambda: [{} for _ in range(_SAMPLES)])
    """The first is the example."""
    preprocess: Callable[[Any], Any] | None = None
    text: list[int] | None = None
    """Token ids, if it is a causal language model."""

    def add(self, described: Any, values: list[Any]) -> None:
        self.inputs.append(described)
        for sample, value in zip(self.samples, values, strict=True):
            sample[described.name] = value


def _picture(width: int, height: int, seed: int) -> Image.Image:
    """Detail at every scale, and more of the coarse, as in a photo."""
    random, layers = np.random.default_rng(seed), []
    for side in (2, 4, 8, 16, 32, 64):
        coarse = Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8))
        layers.append((np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC)) - 127.5) / side**0.5)
    return Image.fromarray((127.5 + np.sum(layers, 0)).clip(0, 255).astype(np.uint8))


def _sound(rate: int, seed: int) -> np.ndarray:
    """Two seconds of a voice's harmonics, whose pitch, loudness and colour change as in syllables."""
    random, time = np.random.default_rng(seed), np.arange(2 * rate) / rate

    def wandering(low: float, high: float) -> np.ndarray:
        return np.interp(time, np.linspace(0, 2, 17), random.uniform(low, high, 17))

    pitch, formants = wandering(100, 180), (wandering(300, 800), wandering(900, 2400))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    voice = sum(np.sin(n * phase) / (1 + ((n * pitch - each) / 100) ** 2) for n in range(1, 25) for each in formants)
    return (0.1 * voice * wandering(-0.3, 1).clip(0) + 0.003 * random.normal(size=len(time))).astype(np.float32)


def _add_picture(found: Pretrained, name: str, transform: Callable[[Any], Any]) -> None:
    black, white = (np.asarray(transform(Image.new("RGB", (640, 480), (each,) * 3))) for each in (0, 255))
    if black.ndim != 3 or len(black) != 3:
        raise Error(f"its processor makes a picture into the shape {list(black.shape)}. Use milrun.convert from Python")
    _, height, width = black.shape
    bias, peak = (each[:, height // 2, width // 2].astype(np.float64) for each in (black, white))
    scales = (peak - bias) / 255
    # coremltools multiplies by the scale as an array, so one of shape [3, 1, 1] gives each colour its own.
    scale = scales[0] if np.allclose(scales, scales[0], atol=0) else scales.reshape(3, 1, 1).tolist()
    described = ct.ImageType(name, (1, 3, height, width), scale=scale, bias=bias.tolist())
    found.add(described, [_picture(width, height, seed) for seed in range(_SAMPLES)])
    found.preprocess = transform


def _add_text(found: Pretrained, tokenizer: Any, takes: Any, longest: int, batch: Any) -> None:
    first, second, *others = _SENTENCES
    long = " ".join(_SENTENCES * 2)
    texts: list[Any] = [[second], [[first, second]], [long], others]
    if tokenizer.pad_token is None or not isinstance(batch, ct.RangeDim):
        texts[-1] = others[:1]
    samples = [
        tokenizer(each, padding=len(each) > 1, truncation=True, max_length=longest, return_tensors="pt")
        for each in texts
    ]
    length = ct.RangeDim(1, longest, samples[0]["input_ids"].shape[1])
    for name in (name for name in takes if name in samples[0]):
        found.add(ct.TensorType(name, (batch, length), np.int32), [each[name] for each in samples])


def _add_sound(found: Pretrained, extractor: Any, name: str) -> None:
    rate = extractor.sampling_rate
    values = [extractor(_sound(rate, seed), sampling_rate=rate, return_tensors="pt")[name] for seed in range(_SAMPLES)]
    shortest, longest = (
        extractor(np.ones(count, np.float32), sampling_rate=rate, return_tensors="pt")[name].shape
        for count in (rate // 10, rate * LONGEST_SOUND_SECONDS)
    )
    sizes = zip(shortest, longest, values[0].shape, strict=True)
    shape = [usual if low == high else ct.RangeDim(low, high, usual) for low, high, usual in sizes]
    found.add(ct.TensorType(name, shape, np.float32), values)


def _of_transformers(name: str, context: int | None, trusts_code: bool) -> Pretrained:
    import transformers

    options = {"trust_remote_code": trusts_code}
    stated = transformers.PretrainedConfig.get_config_dict(name)[0]
    if not trusts_code and "auto_map" in stated and stated.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Error("it comes with Python code of its own. Read that, and then add --trust-remote-code")
    config = transformers.AutoConfig.from_pretrained(name, **options)
    config.use_cache = False
    own = getattr(transformers, (config.architectures or [""])[0], None)
    is_remote = trusts_code and hasattr(config, "auto_map")
    is_remote_decoder = is_remote and "AutoModelForCausalLM" in config.auto_map
    automatic = transformers.AutoModelForCausalLM if is_remote_decoder else transformers.AutoModel
    model = (automatic if is_remote or own is None else own).from_pretrained(name, config=config, **options)
    found, main = Pretrained(model.float().eval()), model.main_input_name
    takes = inspect.signature(model.forward).parameters
    has_both = main == "input_ids" and "pixel_values" in takes and hasattr(config, "vision_config")
    batch: Any = 1  # Pictures and sounds go one at a time.
    longest = min(context or USUAL_CONTEXT, most_positions(config) or 2**31 - 1)
    if main == "input_ids":
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        longest = min(longest, tokenizer.model_max_length)
        # Below the length, so that the verdict tries the longest text, and not also the largest batch of those.
        batch = 1 if has_both or longest < 8 else ct.RangeDim(1, min(LARGEST_BATCH, longest // 2), 1)
        _add_text(found, tokenizer, takes, longest, batch)
        if is_remote_decoder or type(model) is transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None):
            found.text = tokenizer(" ".join(_SENTENCES))["input_ids"]
    if main == "pixel_values" or has_both:
        processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
        _add_picture(found, "pixel_values", lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0])
    if main in ("input_values", "input_features"):
        _add_sound(found, transformers.AutoFeatureExtractor.from_pretrained(name, **options), main)
    if not found.inputs:
        raise Error(f"it takes {main}, of which no example is known. Use milrun.convert from Python")
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        start = config.decoder_start_token_id or model.generation_config.decoder_start_token_id or 0
        usual = min(4, longest)
        rows = (len(first) if torch.is_tensor(first := each[main]) else 1 for each in found.samples)
        ids = [torch.tensor([[start, *range(10, 9 + usual)]] * count) for count in rows]
        found.add(ct.TensorType("decoder_input_ids", (batch, ct.RangeDim(1, longest, usual)), np.int32), ids)
    return found


def _of_timm(name: str) -> Pretrained:
    import timm

    found = Pretrained(timm.create_model(name, pretrained=True).eval())
    _add_picture(found, "image", timm.data.create_transform(**timm.data.resolve_model_data_config(found.module)))
    return found


def _timm_name(name: str) -> str | None:
    """What timm calls the model, if it is one of timm's."""
    if Path(name).is_dir():
        config, prefix = Path(name) / "config.json", "local-dir:"
    elif "/" not in name and importlib.util.find_spec("timm") and importlib.import_module("timm").is_model(name):
        return name
    else:
        from huggingface_hub import hf_hub_download

        config, prefix = Path(hf_hub_download(name, "config.json")), "hf-hub:"
    return prefix + name if "pretrained_cfg" in json.loads(config.read_bytes()) else None


def open_pretrained(name: str, context: int | None, trusts_code: bool) -> Pretrained:
    """A program from a .pt2 file has its own example and shapes."""
    if Path(name).is_file() or name.endswith((".pt", ".pt2")):
        program = load_graph(name, for_python=False)
        if not isinstance(program, torch.export.ExportedProgram):
            raise Error("it is TorchScript, which has no example. Save the module with torch.export.save instead")
        return Pretrained(program, samples=[])
    timm_name = _timm_name(name)
    return _of_timm(timm_name) if timm_name else _of_transformers(name, context, trusts_code)
