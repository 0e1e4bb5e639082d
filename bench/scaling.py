"""Measures peak memory, and how time grows with ten times the ops or the batch. Prints both tables as Markdown.

Run networks.py first: memory is measured on the networks that it converts.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from network_models import build
from networks import BUILD
from torch import nn

MEGABYTE = 1e6


def peak_megabytes(*words: object) -> float:
    command = ["/usr/bin/time", "--format=%M", BUILD / "milrun", *words]
    done = subprocess.run([str(word) for word in command], check=False, capture_output=True, text=True)
    if done.returncode not in (0, 1):  # Random weights may well fail at fp16, which makes for a fuller verdict.
        sys.exit(done.stderr)
    return int(done.stderr.split()[-1]) * 1024 / MEGABYTE


def live_megabytes(package: Path) -> float:
    """The largest set of values that the program, as it is written, keeps alive together. milrun holds fp16 as fp32."""
    function = ct.utils.load_spec(str(package)).mlProgram.functions["main"]
    ops = [op for op in function.block_specializations[function.opset].operations if op.type != "const"]
    last_read = {
        each.name: i for i, op in enumerate(ops) for argument in op.inputs.values() for each in argument.arguments
    }
    live: dict[str, int] = {}
    peak = 0
    for i, values in enumerate([function.inputs, *(op.outputs for op in ops)], start=-1):
        for value in values:
            live[value.name] = 4 * int(np.prod([axis.constant.size for axis in value.type.tensorType.dimensions]))
        peak = max(peak, sum(live.values()))
        live = {name: size for name, size in live.items() if last_read.get(name, len(ops)) > i}
    return peak / MEGABYTE


def print_memory(scratch: Path) -> None:
    tiny = BUILD.parent / "examples/linspace/fixed"
    libtorch = peak_megabytes("parity", tiny / "model.mlpackage", "--torch", tiny / "model.pt")
    print("| MB | Weights, packed | Live values | Allowed | One run | Two runs | Source | Verdict, beyond the source |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in ("resnet50", "mobilenet_v2", "unet", "vit_b16", "gpt2_prefill"):
        model, inputs = build(name)
        torch.jit.trace(model, inputs, check_trace=False).save(scratch / "source.pt")
        source = sum(each.numel() * 4 for each in model.state_dict().values()) / MEGABYTE
        for precision in ("fp32", "fp16"):
            package = BUILD / "networks" / name / f"{precision}.mlpackage"
            files = [package, "--inputs", package.parent / "inputs.npz"]
            packed = bench(scratch, *files)["packed_bytes"] / MEGABYTE
            live = live_megabytes(package)
            runs = [
                peak_megabytes("run", package, *files[1:] * count, "--output", scratch / "y.npz") for count in (1, 2)
            ]
            verdict = peak_megabytes("parity", *files, "--torch", scratch / "source.pt")
            sizes = " | ".join(f"{size:.0f}" for size in (packed, live, packed + 1.2 * live + 30, *runs, source))
            beyond = verdict - libtorch - source
            print(f"| {name}, {precision} | {sizes} | {beyond:.0f} ({beyond / source:.1f}x) |")
    print(f"\nThe verdict's figure leaves out the {libtorch:.0f} MB that one on a tiny model takes.\n")


def bench(scratch: Path, *words: object) -> dict[str, float]:
    peak_megabytes("bench", *words, "--threads", 1, "--seconds", 0.2, "--json", scratch / "bench.json")
    return json.loads((scratch / "bench.json").read_text())


class Layer(nn.Module):
    """Five ops. A deep stack of them does not amplify rounding, so its verdict is a pass."""

    def __init__(self) -> None:
        super().__init__()
        self.change = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.Tanh())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 0.1 * self.change(x)


def milliseconds(scratch: Path, layers: int, batch: int) -> list[float]:
    """To load and run once, to run warm, and to judge. The source is saved outputs, so the time is milrun's alone."""
    torch.manual_seed(0)
    model, x = nn.Sequential(*(Layer() for _ in range(layers))).eval(), torch.randn(batch, 64)
    package = scratch / "model.mlpackage"
    ct.convert(torch.jit.trace(model, x), inputs=[ct.TensorType("x", x.shape)]).save(str(package))
    np.savez(scratch / "inputs.npz", x=x.numpy())
    np.savez(scratch / "expected.npz", model(x).numpy())
    files = [package, "--inputs", scratch / "inputs.npz"]
    rounds = []
    for _ in range(5):
        times = bench(scratch, *files)
        start = time.perf_counter()
        peak_megabytes("parity", *files, "--expected", scratch / "expected.npz", "--threads", 1)
        rounds.append([times["load_ms"] + times["first_ms"], times["min_ms"], 1000 * (time.perf_counter() - start)])
    return [min(column) for column in zip(*rounds, strict=True)]


def print_growth(scratch: Path) -> None:
    print("| ms | Load and first run | Warm run | Verdict |\n|---|--:|--:|--:|")
    base = milliseconds(scratch, 30, 256)
    print(f"| 150 ops, batch 256 | {' | '.join(f'{ms:.1f}' for ms in base)} |")
    for title, layers, batch in [("Ten times the ops", 300, 256), ("Ten times the batch", 30, 2560)]:
        pairs = zip(milliseconds(scratch, layers, batch), base, strict=True)
        print(f"| {title} | {' | '.join(f'{ms:.1f} ({ms / usual:.1f}x)' for ms, usual in pairs)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        print_memory(Path(folder))
        print_growth(Path(folder))
