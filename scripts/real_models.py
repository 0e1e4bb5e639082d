"""Converts pretrained models at fp32 and fp16, judges each against PyTorch, and prints a table of verdicts.

It needs transformers, timm and scikit-learn. Results are kept by model, so a run that was stopped goes on from there.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
import transformers
from PIL import Image

import milrun

SENTENCES = [
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife.",
    "Call me Ishmael.",
]
PROMPT = "It is a truth universally acknowledged, that"
CONTEXT = 64
DECODED_TOKENS = 30


@dataclass
class Subject:
    module: torch.nn.Module
    steps: list[tuple[torch.Tensor, ...]]
    """The first is also what the module is traced with."""
    inputs: list[Any]
    states: list[Any] = field(default_factory=list)
    further_check: Callable[[Any], str | None] = lambda converted: None
    """Says what is wrong, if anything is."""


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs, return_dict=False)[0]


class CachedDecoder(torch.nn.Module):
    """GPT-2's own layers, with the keys and values of earlier tokens in buffers that Core ML turns into state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.heads = model, model.config.n_head
        shape = (model.config.n_layer, self.heads, CONTEXT, model.config.n_embd // self.heads)
        self.register_buffer("keys", torch.zeros(shape))
        self.register_buffer("values", torch.zeros(shape))

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """`mask` is added to the scores of the new tokens against all so far, so its shape tells their positions."""
        body, end = self.model.transformer, mask.shape[1]
        begin = end - tokens.shape[0]
        x = body.wte(tokens) + body.wpe.weight[begin:end]
        for i, block in enumerate(body.h):
            parts = block.attn.c_attn(block.ln_1(x)).chunk(3, dim=-1)
            query, key, value = (part.reshape(-1, self.heads, self.keys.shape[-1]).transpose(0, 1) for part in parts)
            self.keys[i, :, begin:end] = key
            self.values[i, :, begin:end] = value
            keys, values = self.keys[i, :, :end], self.values[i, :, :end]
            attended = torch.nn.functional.scaled_dot_product_attention(query, keys, values, mask)
            x = x + block.attn.c_proj(attended.transpose(0, 1).flatten(1))
            x = x + block.mlp(block.ln_2(x))
        return self.model.lm_head(body.ln_f(x[-1:]))


def photograph() -> Image.Image:
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("china.jpg"))


def fixed(module: torch.nn.Module, x: torch.Tensor) -> Subject:
    return Subject(module, [(x,)], [ct.TensorType("x", x.shape, np.float32)])


def resnet(name: str, flags: argparse.Namespace) -> Subject:
    import timm

    model = timm.create_model(name.removeprefix("timm/"), pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return fixed(model, prepare(photograph())[None])


def vision_transformer(name: str, flags: argparse.Namespace) -> Subject:
    pixels = transformers.ViTImageProcessor.from_pretrained(name)(photograph(), return_tensors="pt").pixel_values
    return fixed(FirstOutput(transformers.ViTForImageClassification.from_pretrained(name)), pixels)


def speech_encoder(name: str, flags: argparse.Namespace) -> Subject:
    from scipy import io, signal

    rate, samples = io.wavfile.read(flags.speech)
    speech = signal.resample_poly(samples / 32768, 16000, rate)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(speech, sampling_rate=16000, return_tensors="pt").input_features
    return fixed(FirstOutput(transformers.WhisperModel.from_pretrained(name).encoder), features)


def text_encoder(model: torch.nn.Module, batches: list[Any], length: Any) -> Subject:
    inputs = [ct.TensorType(name, (1, length), np.int32) for name in ("tokens", "mask")]
    return Subject(FirstOutput(model), [(batch.input_ids, batch.attention_mask) for batch in batches], inputs)


def sentence_encoder(name: str, flags: argparse.Namespace) -> Subject:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [tokenizer(text, padding=True, pad_to_multiple_of=8, return_tensors="pt") for text in SENTENCES]
    return text_encoder(transformers.AutoModel.from_pretrained(name), batches, ct.RangeDim(1, 256, 32))


def t5_encoder(name: str, flags: argparse.Namespace) -> Subject:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = f"translate English to German: {SENTENCES[0]}"
    batch = tokenizer(text, padding="max_length", max_length=48, return_tensors="pt")
    return text_encoder(transformers.T5EncoderModel.from_pretrained(name), [batch], 48)


def language_model(name: str, flags: argparse.Namespace) -> Subject:
    model = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    lengths = {"min_new_tokens": DECODED_TOKENS, "max_new_tokens": DECODED_TOKENS}
    expected = model.generate(prompt, do_sample=False, **lengths)[0, prompt.shape[1] :].tolist()

    def step(tokens: list[int], earlier: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(tokens), torch.full((len(tokens), earlier + len(tokens)), -1e4).triu(earlier + 1)

    def decode(converted: Any) -> str | None:
        decoder, tokens, earlier = milrun.load(converted, threads=flags.threads), prompt[0].tolist(), 0
        state = decoder.make_state()
        for count, wanted in enumerate(expected):
            new, mask = step(tokens[earlier:], earlier)
            (scores,) = decoder.predict({"tokens": new, "mask": mask}, state).values()
            earlier = len(tokens)
            tokens.append(int(scores.argmax()))
            if tokens[-1] != wanted:
                exact = model(torch.tensor([tokens[:-1]])).logits[0, -1, [wanted, tokens[-1]]].tolist()
                return f"after {count} tokens it decodes {tokens[-1]} for {wanted}; PyTorch scores them {exact[::-1]}"
        return None

    decoder = CachedDecoder(model)
    new, so_far = ct.RangeDim(1, CONTEXT), ct.RangeDim(1, CONTEXT)
    inputs = [ct.TensorType("tokens", (new,), np.int32), ct.TensorType("mask", (new, so_far), np.float32)]
    states = [
        ct.StateType(ct.TensorType(shape=decoder.keys.shape, dtype=np.float16), each) for each in ("keys", "values")
    ]
    steps = [step(prompt[0].tolist(), 0), step(expected[:1], prompt.shape[1])]
    return Subject(decoder, steps, inputs, states, decode)


MODELS = {
    "timm/resnet50.a1_in1k": resnet,
    "google/vit-base-patch16-224": vision_transformer,
    "sentence-transformers/all-MiniLM-L6-v2": sentence_encoder,
    "distilbert/distilgpt2": language_model,
    "openai/whisper-tiny": speech_encoder,
    "google-t5/t5-small": t5_encoder,
}
COMPRESSED = "sentence-transformers/all-MiniLM-L6-v2"


def convert(subject: Subject, traced: Any, variant: str) -> Any:
    precision = ct.precision.FLOAT32 if variant == "fp32" else ct.precision.FLOAT16
    options = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": precision}
    converted = ct.convert(traced, inputs=subject.inputs, states=subject.states or None, **options)
    if variant != "int4":
        return converted
    compression = ct.optimize.coreml
    int4 = compression.OpLinearQuantizerConfig(dtype="int4", granularity="per_block", block_size=32)
    return compression.linear_quantize_weights(converted, compression.OptimizationConfig(int4))


def trace(subject: Subject) -> Any:
    with torch.no_grad():
        traced = torch.jit.trace(subject.module.eval(), subject.steps[0], check_trace=False)
        for state in subject.states:
            subject.module.get_buffer(state.name).zero_()
    return traced


def repaired(subject: Subject) -> str | None:
    """What one call of `milrun.convert` does to make it pass."""
    arguments: dict[str, Any] = {"inputs": subject.inputs, "states": subject.states or None}
    conversion = milrun.convert(subject.module, subject.steps, minimum_deployment_target=ct.target.iOS18, **arguments)
    print(conversion, file=sys.stderr, flush=True)
    return " ".join(conversion.repairs) if conversion else None


def judge(name: str, variant: str, subject: Subject, flags: argparse.Namespace) -> dict[str, Any]:
    traced = trace(subject)
    start = time.perf_counter()
    converted = convert(subject, traced, variant)
    converted_at = time.perf_counter()
    report = milrun.parity(converted, subject.module, subject.steps, threads=flags.threads, time_limit=0)
    judged_at = time.perf_counter()
    seconds = {"convert_seconds": converted_at - start, "verdict_seconds": judged_at - converted_at}
    if report.hints:
        report = milrun.parity(converted, subject.module, subject.steps, threads=flags.threads)
        seconds["explained_seconds"] = time.perf_counter() - judged_at
    print(f"{name} at {variant}\n{report}", file=sys.stderr, flush=True)
    if flags.keep:
        converted.save(str(flags.output / f"{Path(name).name}-{variant}.mlpackage"))
    facts = {"problem": subject.further_check(converted), "report": json.loads(report.to_json())}
    return {"model": name, "variant": variant, "repaired": report.op_selector and repaired(subject), **seconds, **facts}


def table_row(result: dict[str, Any]) -> str:
    report = result["report"]
    verdict = " ".join(filter(None, (report["verdict"], report["kind"], result["repaired"] and "(repaired)")))
    error = max((float(output["error"] or 0) for output in report["outputs"]), default=float("nan"))
    times = (
        f"{result[key]:.1f}" if key in result else ""
        for key in ("convert_seconds", "verdict_seconds", "explained_seconds")
    )
    return "| " + " | ".join((result["model"], result["variant"], verdict, f"{error:.1e}", *times)) + " |"


def is_as_it_should_be(result: dict[str, Any]) -> bool:
    report = result["report"]
    if result["problem"]:
        print(f"{result['model']} at {result['variant']}: {result['problem']}", file=sys.stderr)
    if result["variant"] == "fp32":
        return report["verdict"] == "pass" and not result["problem"]
    return report["verdict"] == "pass" or report["kind"] == "compression" or bool(result["repaired"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the models to judge (default: all)")
    parser.add_argument("--output", type=Path, default=Path("build/real-models"), help="where results are kept")
    parser.add_argument("--keep", action="store_true", help="save the converted models there too")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="default: every core")
    speech = "/usr/share/sounds/alsa/Front_Center.wav"
    parser.add_argument("--speech", default=speech, help="a mono 16-bit WAV file (default: one of alsa-utils)")
    flags = parser.parse_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(flags.threads)

    results = []
    for name, prepare in MODELS.items():
        if flags.only and not any(part in name for part in flags.only):
            continue
        subject = None
        for variant in ("fp32", "fp16", "int4") if name == COMPRESSED else ("fp32", "fp16"):
            file = flags.output / f"{Path(name).name}-{variant}.json"
            if not file.exists():
                subject = subject or prepare(name, flags)
                file.write_text(json.dumps(judge(name, variant, subject, flags), indent=1))
            results.append(json.loads(file.read_text()))
    print(
        "| Model | Precision | Verdict | Error | Conversion, s | Verdict, s | With its cause, s |\n" + "|---" * 7 + "|"
    )
    print("\n".join(map(table_row, results)))
    return 0 if results and all([is_as_it_should_be(result) for result in results]) else 1


if __name__ == "__main__":
    sys.exit(main())
