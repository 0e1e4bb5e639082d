"""Runs build/milrun_bench once and prints, as Markdown, how each tuned kernel compares with libtorch and the machine.

A time is the least CPU time of several short repetitions, which are shuffled so that both sides meet the same noise.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import geometric_mean
from typing import Any

BENCH = Path(__file__).resolve().parents[1] / "build" / "milrun_bench"
POINTWISE_FAMILIES = ("elementwise", "softmax", "norm", "reduction")

Runs = dict[str, dict[str, Any]]


def fastest_runs(pattern: str, repetitions: int) -> tuple[Runs, str]:
    """Each benchmark's fastest repetition by name, and the SIMD target."""
    flags = {
        "filter": f"^limit/|{pattern}",
        "format": "json",
        "min_time": "0.01s",
        "repetitions": repetitions,
        "enable_random_interleaving": "true",
    }
    command = [str(BENCH), *(f"--benchmark_{flag}={value}" for flag, value in flags.items())]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    runs = [run for run in report["benchmarks"] if run["run_type"] == "iteration"]
    runs.sort(key=lambda run: run["family_index"])
    fastest: Runs = {}
    for run in runs:
        fastest[run["name"]] = min(fastest.get(run["name"], run), run, key=lambda each: each["cpu_time"])
    return fastest, report["context"]["simd_target"]


def rate(run: dict[str, Any], counter: str) -> float:
    """In billions a second."""
    return run[counter] / run["cpu_time"]


def share_of_limit(runs: Runs, row: str) -> str:
    run = runs.get(f"{row}/large/milrun")
    if run is None:
        return ""
    if run["multiply_adds"] > 0:
        return f"{rate(run, 'multiply_adds') / rate(runs['limit/multiply_add'], 'multiply_adds'):.0%} of peak"
    limit = "fill" if row.endswith(("linspace", "range_1d")) else "copy"
    return f"{rate(run, 'bytes') / rate(runs[f'limit/{limit}'], 'bytes'):.0%} of {limit}"


def print_table(runs: Runs) -> dict[str, float]:
    """Returns the ratios by `family/row/size`."""
    ratios = {}
    print("| Kernel | Small, µs | libtorch | Ratio | Large, µs | libtorch | Ratio | Large, against the machine |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    for row in dict.fromkeys(name.rsplit("/", 2)[0] for name in runs if not name.startswith("limit/")):
        cells = [row.split("/")[1]]
        for case in (f"{row}/small", f"{row}/large"):
            if f"{case}/milrun" not in runs:
                cells += ["", "", ""]
                continue
            mine, theirs = (runs[f"{case}/{side}"]["cpu_time"] / 1000 for side in ("milrun", "libtorch"))
            ratios[case] = theirs / mine
            cells += [f"{time:,.{2 if time < 100 else 0}f}" for time in (mine, theirs)] + [f"**{theirs / mine:.2f}**"]
        print(f"| {' | '.join(cells)} | {share_of_limit(runs, row)} |")
    return ratios


def print_summary(runs: Runs, ratios: dict[str, float], target: str) -> None:
    kernels = {case: ratio for case, ratio in ratios.items() if not case.startswith("dispatch/")}
    pointwise = {case: ratio for case, ratio in kernels.items() if case.startswith(POINTWISE_FAMILIES)}
    print("\n| Summary | |\n|---|---|")
    for title, chosen in [
        ("All kernels, both sizes", kernels),
        ("All kernels, large", {case: ratio for case, ratio in kernels.items() if case.endswith("large")}),
        (
            "Elementwise, softmax, norms and reductions, large",
            {c: r for c, r in pointwise.items() if c.endswith("large")},
        ),
    ]:
        if chosen:
            worst = min(chosen, key=chosen.__getitem__)
            mean = geometric_mean(chosen.values())
            print(f"| {title} | geometric mean {mean:.2f}; lowest {chosen[worst]:.2f} ({worst.split('/', 1)[1]}) |")
    peak = 2 * rate(runs["limit/multiply_add"], "multiply_adds")
    copy, fill, read = (rate(runs[f"limit/{name}"], "bytes") for name in ("copy", "fill", "read_memory"))
    print(
        f"| One core, {target} | peak {peak:.0f} GFLOP/s; on 4 MiB, copy {copy:.0f} and fill {fill:.0f} GB/s; ", end=""
    )
    print(f"reading main memory {read:.0f} GB/s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".", help="only the kernels that match this regular expression")
    parser.add_argument("--repetitions", type=int, default=25)
    arguments = parser.parse_args()
    runs, target = fastest_runs(arguments.pattern, arguments.repetitions)
    print_summary(runs, print_table(runs), target)


if __name__ == "__main__":
    main()
