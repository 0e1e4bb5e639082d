"""Judges and compresses pretrained models on data sets, and prints the figures of docs/real-models.md.

It needs transformers, timm and scikit-learn, and bench/ on PYTHONPATH. Converted models are kept, so a run that was
stopped goes on from there.
"""

import argparse
import functools
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coremltools as ct
import decoder_models
import numpy as np
import torch
import transformers
from PIL import Image
from real_models import FirstOutput

import milrun
from milrun.compression.schemes import apply, schemes_for

IOS18 = {"minimum_deployment_target": ct.target.iOS18}
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
CHATS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "Explain in two sentences why the sky is blue.",
    "Give me three ideas for a quick dinner.",
]
TEXT_TOKENS = 2049


def _measure(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    return work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def apart(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """Its result, and the peak memory in MB of a process that did nothing else."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_measure, (work, *arguments))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def command(*words: Any) -> None:
    subprocess.run([sys.executable, "-m", "milrun", *words], stdout=subprocess.DEVNULL, check=False)


def package(folder: Path, form: str, make_dense: Callable[[], Any]) -> Path:
    """`form` is fp16, or the name of a scheme of `milrun.compress`."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{form}.mlpackage"
    if form == "fp16" and not path.exists():
        make_dense().save(str(path))
    elif not path.exists():
        dense = ct.models.MLModel(str(package(folder, "fp16", make_dense)), skip_model_load=True)
        scheme = next(each for each in schemes_for(dense) if each.name == form)
        apply(dense, [ct.optimize.coreml.OptimizationConfig(scheme.config(is_convolved=False))]).save(str(path))
    return path


def converted(module: Any, example: Any, **arguments: Any) -> Any:
    conversion, seconds = timed(lambda: milrun.convert(module, example, **arguments))
    print(f"{conversion}\nconverted in {seconds:.0f} s", flush=True)
    assert conversion
    return conversion.model


def show_compression(dense: Path, data: list[Any], require: dict[str, float], source: Any = None) -> None:
    result, seconds = timed(lambda: milrun.compress(dense, data, require=require, source=source))
    print(result)
    for each in result.report.sizes:
        print(f"  {each['bytes'] / 1e6:6.1f} MB  {each['metric']} {each['value']:.4g}  {each['name']}")
    dense.with_name("compress.html").write_text(result.report.to_html())
    print(f"compressed to {result.size_bytes / 1e6:.1f} MB in {seconds:.0f} s", flush=True)


def sentiment(flags: argparse.Namespace, form: str) -> tuple[Any, Path, list[tuple[torch.Tensor, ...]]]:
    module = FirstOutput(transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT)).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    lines = flags.text.read_text().splitlines()[:500]
    samples = [(tokenizer(line, truncation=True, max_length=128, return_tensors="pt").input_ids,) for line in lines]
    inputs = [ct.TensorType("tokens", (1, ct.RangeDim(2, 128, 32)), np.int32)]
    path = package(flags.output / "distilbert", form, lambda: converted(module, samples[0], inputs=inputs, **IOS18))
    return module, path, samples


def sentences_row(flags: argparse.Namespace, form: str, count: int) -> str:
    module, path, samples = sentiment(flags, form)

    @torch.no_grad()
    def plain_loop() -> int:
        model = milrun.load(path)
        scores = ((*model.predict({"tokens": tokens}).values(), module(tokens)) for (tokens,) in samples[:count])
        return sum(int(ours.argmax()) != int(theirs.argmax()) for ours, theirs in scores)

    report, seconds = timed(lambda: milrun.parity(path, module, data=iter(samples[:count]), time_limit=0))
    changed, loop_seconds = timed(plain_loop)
    (metrics,) = report.metrics.values()
    assert len(metrics["changed"]) == changed
    print(report, file=sys.stderr)
    verdict = report.kind or report.verdict
    return f"| {form} | {count} | {verdict} | {changed} | {metrics['kl']:.2g} | {seconds:.1f} | {loop_seconds:.1f} |"


def sentences(flags: argparse.Namespace) -> None:
    apart(sentences_row, flags, "int4", 1)
    print("| Weights | Sentences | Verdict | Changed labels | KL | Seconds | A plain loop | Peak, MB |")
    for form, count in (("fp16", 50), ("fp16", 500), ("int4", 50), ("int4", 500)):
        print("{} {} |".format(*apart(sentences_row, flags, form, count)), flush=True)


def doors(flags: argparse.Namespace) -> None:
    """The same 200 sentences in one run, in reverse and in three shards must give one verdict and the same metrics."""
    module = FirstOutput(transformers.AutoModel.from_pretrained(EMBEDDING)).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(EMBEDDING)
    lines = flags.text.read_text().splitlines()[:200]
    samples = [tokenizer(line, truncation=True, max_length=128, return_tensors="pt").input_ids for line in lines]
    inputs = [ct.TensorType("tokens", (1, ct.RangeDim(2, 128, 32)), np.int32)]
    (folder := flags.output / "minilm" / "data").mkdir(parents=True, exist_ok=True)
    for number, tokens in enumerate(samples):
        np.save(folder / f"{number:03}.npy", tokens.numpy())
    torch.jit.trace(module, samples[0]).save(source := folder.with_name("source.pt"))

    def outcome(report: dict[str, Any]) -> tuple[Any, ...]:
        means = [each[metric] for each in report["metrics"].values() for metric in each["spread"]]
        return report["verdict"], report["kind"], report["samples"], means

    for form, floor in (("fp16", None), ("int8", 0.99), ("int4", 0.99)):
        path = package(folder.parent, form, lambda: converted(module, samples[0], inputs=inputs, **IOS18))
        judge = functools.partial(
            milrun.parity, path, source, require={"cosine": floor} if floor else None, time_limit=0
        )
        whole, seconds = timed(functools.partial(judge, data=folder))
        words = ["parity", path, "--torch", source, "--data", folder, *[f"--require=cosine={floor}"] * bool(floor)]
        shards = [folder.with_name(f"{index}.json") for index in range(3)]
        for index, report in enumerate(shards):
            command(*words, "--time-limit=0", f"--shard={index}/3", "--json", report)
        command("merge", *shards, "--json", merged := folder.with_name("merged.json"))
        others = [json.loads(merged.read_text()), vars(judge(data=samples[::-1]))]
        print(f"{form}, {seconds:.1f} s, {whole.trials} in full:", *map(outcome, [vars(whole), *others]), sep="\n  ")
        assert all(outcome(each) == outcome(vars(whole)) for each in others)


def resnet(flags: argparse.Namespace, form: str) -> tuple[Any, Path]:
    import timm

    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    picture = transform.transforms[1](Image.open(pictures(flags)[0]).convert("RGB").resize((256, 256)))
    return module, package(
        flags.output / "resnet18", form, lambda: converted(module, picture, preprocess=transform, **IOS18)
    )


def pictures(flags: argparse.Namespace) -> list[Path]:
    return sorted(file for file in flags.photos.iterdir() if file.suffix in (".jpg", ".png"))


def photos(flags: argparse.Namespace) -> None:
    module, dense = resnet(flags, "fp16")
    source = dense.with_name("source.pt")
    torch.jit.trace(module, torch.zeros(1, 3, 224, 224)).save(source)
    for form, against in (
        ("fp16", ("--torch", source)),
        ("int8", ("--torch", source)),
        ("int8", ("--reference", dense)),
    ):
        path = resnet(flags, form)[1]
        arguments = [path, *against, "--data", flags.photos.resolve(), "--html", path.with_suffix(".html")]
        start = time.perf_counter()
        subprocess.run([Path("build/milrun").resolve(), "parity", *arguments], cwd=path.parent, check=False)
        print(f"{time.perf_counter() - start:.1f} s", flush=True)


def smollm2(flags: argparse.Namespace, size: str, form: str) -> tuple[Any, Path, Any]:
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    decoder = decoder_models.smollm2(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    example = decoder_models.step_inputs(tokenizer("The capital of France is").input_ids, 0)
    arguments = decoder_models.conversion_arguments(decoder)
    path = package(flags.output / f"smollm2-{size}", form, lambda: converted(decoder, example, **arguments))
    return decoder.model, path, tokenizer


def text_row(flags: argparse.Namespace, size: str, form: str, **faults: Any) -> str:
    model, path, tokenizer = smollm2(flags, size, form)
    tokens = tokenizer(flags.text.read_text()[: 8 * TEXT_TOKENS]).input_ids[:TEXT_TOKENS]
    if faults:
        model = type(model).from_pretrained(model.name_or_path, **faults)
    report, seconds = timed(
        lambda: milrun.text_parity(path, model, tokens, window=128, require={"kl": 0.05}, time_limit=0)
    )
    print(report, file=sys.stderr)
    found = report.metrics["logits"]
    figures = f"{found['kl']:.2g} | {found['top1']:.1%} | {found['perplexity']:.2f} ({found['source_perplexity']:.2f})"
    return f"| {size} | {form} | {report.kind or report.verdict} | {figures} | {seconds:.0f} |"


def text(flags: argparse.Namespace) -> None:
    print("| Size | Weights | Verdict | KL | Top-1 | Perplexity (the source's) | Seconds | Peak, MB |")
    for size in flags.sizes:
        for form in ("fp16", "int8", "int4", "6-bit palette"):
            smollm2(flags, size, form)
            print("{} {} |".format(*apart(text_row, flags, size, form)), flush=True)
    print("With another rope_theta:", text_row(flags, "135M", "int4", rope_theta=10000.0))


def chats(flags: argparse.Namespace) -> None:
    model, path, tokenizer = smollm2(flags, "135M", "fp16")
    for chat in CHATS:
        tokens = tokenizer.apply_chat_template([{"role": "user", "content": chat}], add_generation_prompt=True)
        print(milrun.text_parity(path, model, tokens, require={"kl": 0.001}), flush=True)


def compress_sentiment(flags: argparse.Namespace) -> None:
    module, dense, samples = sentiment(flags, "fp16")
    show_compression(dense, samples[:400], {"kl": 0.005}, module)


def compress_resnet(flags: argparse.Namespace) -> None:
    module, dense = resnet(flags, "fp16")
    show_compression(dense, pictures(flags), {"kl": 0.05}, module)


def compress_smollm2(flags: argparse.Namespace) -> None:
    _, dense, tokenizer = smollm2(flags, "135M", "fp16")
    tokens = tokenizer(flags.text.read_text()[: 8 * TEXT_TOKENS]).input_ids[:TEXT_TOKENS]
    show_compression(dense, milrun.text_samples(dense, tokens, window=64, decode_steps=0), {"kl": 0.05})


def main() -> None:
    tasks = (sentences, doors, photos, text, chats, compress_sentiment, compress_resnet, compress_smollm2)
    by_name = {task.__name__: task for task in tasks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=by_name)
    parser.add_argument("--text", type=Path, required=True, help="a text with at least 500 lines, a sentence each")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of pictures")
    parser.add_argument("--sizes", nargs="+", default=["135M", "360M"], help="of SmolLM2")
    parser.add_argument("--output", type=Path, default=Path("build/real-data"), help="where models and pages are kept")
    flags = parser.parse_args()
    flags.output = flags.output.resolve()
    for name in flags.tasks:
        by_name[name](flags)


if __name__ == "__main__":
    main()
