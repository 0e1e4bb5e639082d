"""Times language models on milrun and llama.cpp, and prints the table as Markdown.

Both get the same weights, at the same width. A decode row is the mean of 128 steps from an empty cache, and a prefill
row is one step of 128 tokens. milrun is called through `predict`. All rows take turns, round by round, and each is
given its best. The converted models are kept, so only the first run pays for them.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
from decoder_models import StatefulDecoder, llama_shape, save_forms, smollm2, step_inputs

import milrun

BUILD = Path(__file__).resolve().parents[1] / "build"
TOKENS = list(range(1000, 1128))
MODELS = {"smollm2": functools.cache(smollm2), "llama": functools.cache(llama_shape)}
PEER_FORMS = {"fp16": "F16", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Row:
    model: str
    form: str
    is_prefill: bool = False

    @property
    def name(self) -> str:
        return f"{self.model}_{self.form}_{'prefill' if self.is_prefill else 'decode'}"


ROWS = [Row("smollm2", "fp16"), Row("smollm2", "int4")] + [
    Row("llama", form, is_prefill) for is_prefill in (False, True) for form in ("fp16", "int8", "int4", "palette4")
]


def write_gguf(decoder: StatefulDecoder, form: str, path: Path) -> None:
    """For timing only: it has no tokenizer, and its heads are not reordered for llama.cpp's rotation."""
    config = decoder.model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(decoder.context)
    writer.add_vocab_size(config.vocab_size)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in decoder.model.named_parameters():
        kind = gguf.GGMLQuantizationType[PEER_FORMS[form] if weight.ndim == 2 else "F32"]
        stored = gguf.quantize(weight.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare(rows: list[Row], folder: Path) -> None:
    for name, build in MODELS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        forms = {row.form for row in rows if row.model == name}
        if missing := [form for form in forms if not (folder / name / f"{form}.mlpackage").exists()]:
            save_forms(build(), missing, folder / name)
        for form in forms & PEER_FORMS.keys():
            if not (path := folder / name / f"{form}.gguf").exists():
                write_gguf(build(), form, path)


def require_agreement(row: Row, package: Path) -> None:
    """Steps must give what one prefill gives. The Llama shape at fp16 must also give PyTorch's logits."""
    # SmolLM2's norms overflow at fp16, which magnifies any change in the order of a sum.
    model, tokens = milrun.load(package, precision="fp32" if row.model == "smollm2" else "declared"), TOKENS[:12]
    state = model.make_state()
    got = np.hstack([model.predict(step_inputs([token], past), state)["logits"] for past, token in enumerate(tokens)])
    expected = [model.predict(step_inputs(tokens, 0), model.make_state())["logits"].astype(np.float32)]
    if row == Row("llama", "fp16"):
        with torch.no_grad():
            expected.append(MODELS[row.model]().model(torch.tensor([tokens])).logits.numpy())
    for logits in expected:
        if not np.abs(got - logits).max() <= 0.02 * np.abs(logits).max():
            sys.exit(f"error: {row.name} gives wrong logits")


def milrun_ms(row: Row, model: milrun.Model) -> float:
    steps = [step_inputs(TOKENS, 0)] if row.is_prefill else [step_inputs([t], past) for past, t in enumerate(TOKENS)]
    state = model.make_state()
    model.predict(step_inputs(TOKENS[:1], 0), state)  # The state's memory is there from the start in llama.cpp too.
    start = time.perf_counter()
    for step in steps:
        model.predict(step, state)
    return 1000 * (time.perf_counter() - start) / len(steps)


def llama_ms(row: Row, llama_bench: Path, path: Path, threads: int) -> float:
    prompt, generated = (len(TOKENS), 0) if row.is_prefill else (0, len(TOKENS))
    command = [llama_bench, "-m", path, "-p", prompt, "-n", generated, "-t", threads, "-r", 1, "-o", "json"]
    report = subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
    return json.loads(report)[0]["avg_ns"] / 1e6 / max(generated, 1)


def linear_ms(package: Path, threads: int) -> float:
    """What a step's `linear` ops take, by `milrun bench`."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, report = Path(scratch) / "step.npz", Path(scratch) / "bench.json"
        np.savez(inputs, allow_pickle=False, **step_inputs(TOKENS[:1], 0))
        command = [BUILD / "milrun", "bench", package, "--inputs", inputs, "--threads", threads, "--json", report]
        subprocess.run([*map(str, command), "--seconds", "0"], check=True, stdout=subprocess.DEVNULL)
        return sum(op["ms"] for op in json.loads(report.read_text())["ops"] if op["type"] == "linear")


def measure(
    rows: list[Row], folder: Path, llama_bench: Path, threads: int, rounds: int
) -> dict[tuple[Row, str], float]:
    load = functools.cache(functools.partial(milrun.load, threads=threads))
    timers: dict[tuple[Row, str], Callable[[], float]] = {}
    for row in rows:
        package = folder / row.model / f"{row.form}.mlpackage"
        require_agreement(row, package)
        timers[row, "milrun"] = functools.partial(milrun_ms, row, load(package))
        if row.form in PEER_FORMS:
            timers[row, "peer"] = functools.partial(llama_ms, row, llama_bench, package.with_suffix(".gguf"), threads)
        if row == Row("smollm2", "fp16"):
            timers[row, "linear"] = functools.partial(linear_ms, package, threads)
    times = [{key: timer() for key, timer in timers.items()} for _ in range(rounds)]
    return {key: min(turn[key] for turn in times) for key in timers}


def print_table(threads: int, rows: list[Row], ms: dict[tuple[Row, str], float]) -> None:
    print(f"| {threads} thread{'s' * (threads > 1)}, ms | milrun | llama.cpp | Ratio | milrun beside itself |")
    print("|---|--:|--:|--:|---|")
    for row in rows:
        own, peer = ms[row, "milrun"], ms.get((row, "peer"))
        cells = f"{peer:.1f} ({PEER_FORMS[row.form]}) | **{peer / own:.2f}**" if peer else "|"
        note = ""
        if linear := ms.get((row, "linear")):
            note = f"{own / linear:.2f} of its `linear` ops"
        elif row.form != "fp16" and (fp16 := ms.get((Row(row.model, "fp16", row.is_prefill), "milrun"))):
            note = f"{own / fp16:.2f} of fp16"
        print(f"| {row.name} | {own:.1f} | {cells} | {note} |")
    print(flush=True)


def main() -> None:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="llama.cpp's llama-bench, built for this processor")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--models", type=Path, default=BUILD / "decoders", help="where the converted models are kept")
    arguments = parser.parse_args()
    rows = [row for row in ROWS if row.name in arguments.only]
    with contextlib.redirect_stdout(sys.stderr):
        prepare(rows, arguments.models)
    for threads in arguments.threads:
        print_table(threads, rows, measure(rows, arguments.models, arguments.llama_bench, threads, arguments.rounds))


if __name__ == "__main__":
    main()
