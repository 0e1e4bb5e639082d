"""Times whole networks on milrun, libtorch and ONNX Runtime, and prints the table as Markdown.

All three run the same weights on the same inputs, and must agree. They take turns, round by round, and each is given
its best warm run. libtorch is given the better of eager and frozen; ONNX Runtime has all optimizations on. The
converted networks are kept in build/networks, so only the first run pays for them.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnxruntime
import torch
from network_models import NETWORKS, build, convert

BUILD = Path(__file__).resolve().parents[1] / "build"
SECONDS_PER_TURN = 0.15

Run = Callable[[], np.ndarray]
Times = dict[str, float]


def best_ms(run: Run) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def milrun(command: str, folder: Path, precision: str, *flags: object) -> None:
    arguments = [
        BUILD / "milrun",
        command,
        folder / f"{precision}.mlpackage",
        "--inputs",
        folder / "inputs.npz",
        *flags,
    ]
    subprocess.run([str(argument) for argument in arguments], check=True, stdout=subprocess.DEVNULL)


def milrun_ms(folder: Path, precision: str, threads: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "bench.json"
        milrun("bench", folder, precision, "--threads", threads, "--seconds", SECONDS_PER_TURN, "--json", report)
        return json.loads(report.read_text())["min_ms"]


def milrun_output(folder: Path, precision: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        milrun("run", folder, precision, "--output", Path(scratch) / "outputs.npz")
        return np.load(Path(scratch) / "outputs.npz")["output"]


def onnx_runtime(folder: Path, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    # Its threads spin during a run, as by default, but not on into the next runtime's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    inputs = dict(np.load(folder / "inputs.npz"))
    return lambda: session.run(None, inputs)[0]


def require_agreement(who: str, got: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    error = np.abs(got - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        sys.exit(f"error: {who} differs from eager libtorch by {error:.2g} of the largest output")


def measure(name: str, thread_counts: list[int], rounds: int) -> dict[int, Times]:
    model, inputs = build(name)
    folder = BUILD / "networks" / name
    if not (folder / "inputs.npz").exists():
        with contextlib.redirect_stdout(sys.stderr):
            convert(model, inputs, folder)
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(model, inputs, check_trace=False))
    expected = model(*inputs).numpy()
    require_agreement(f"{name} on milrun", milrun_output(folder, "fp32"), expected, 1e-3)
    require_agreement(f"{name} at fp16 on milrun", milrun_output(folder, "fp16"), expected, 0.1)

    results = {}
    for threads in thread_counts:
        torch.set_num_threads(threads)
        peers: dict[str, Run] = {
            "eager": lambda: model(*inputs).numpy(),
            "frozen": lambda: frozen(*inputs).numpy(),
            "onnx": onnx_runtime(folder, threads),
        }
        for peer, run in peers.items():
            require_agreement(f"{name} on {peer}", run(), expected, 1e-3)
        times = defaultdict(list)
        for _ in range(rounds):
            for precision in ("fp32", "fp16"):
                times[precision].append(milrun_ms(folder, precision, threads))
            for peer, run in peers.items():
                times[peer].append(best_ms(run))
        results[threads] = {who: min(taken) for who, taken in times.items()}
    return results


def ratio(ms: Times) -> float:
    return min(ms["eager"], ms["frozen"], ms["onnx"]) / ms["fp32"]


def print_table(threads: int, networks: dict[str, Times]) -> None:
    print(f"| {threads} thread{'s' * (threads > 1)}, ms | milrun | libtorch | ONNX Runtime | Ratio | milrun at fp16 |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, ms in networks.items():
        cells = " | ".join(f"{each:.1f}" for each in (ms["fp32"], min(ms["eager"], ms["frozen"]), ms["onnx"]))
        print(f"| {name} | {cells} | **{ratio(ms):.2f}** | {ms['fp16'] / ms['fp32']:.2f} of fp32 |")
    print(f"| Geometric mean | | | | **{geometric_mean(map(ratio, networks.values())):.2f}** | |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    with torch.no_grad():
        results = {name: measure(name, arguments.threads, arguments.rounds) for name in arguments.only}
    for threads in arguments.threads:
        print_table(threads, {name: by_threads[threads] for name, by_threads in results.items()})


if __name__ == "__main__":
    main()
