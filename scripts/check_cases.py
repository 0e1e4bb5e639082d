"""Checks on the shared cases that `milrun test` does not make. Usage: check_cases.py FOLDER_OF_UNPACKED_CASES"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

MILRUN = Path(__file__).resolve().parents[1] / "build/milrun"
MOST_REDUCED_OPS = 10
LOWEST_LOCATING_RATE = 0.9

# What was checked, and whether it held.
Outcomes = Iterator[tuple[str, bool]]


def milrun(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([MILRUN, *map(str, words)], capture_output=True, text=True, check=False)


def labelled(root: Path, key: str) -> list[tuple[Path, dict[str, Any]]]:
    cases = [(file.parent, json.loads(file.read_text())) for file in sorted(root.rglob("case.json"))]
    found = [(folder, labels) for folder, labels in cases if labels.get(key)]
    if not found:
        sys.exit(f"error: no case under {root} has a '{key}'")
    return found


def outputs(model: Path, scratch: Path, *flags: str) -> list[np.ndarray]:
    archive = scratch / "outputs.npz"
    milrun("run", model, "--inputs", model.parent / "inputs.npz", "--output", archive, *flags).check_returncode()
    with np.load(archive) as arrays:
        return list(arrays.values())


def device_outputs(root: Path, scratch: Path) -> Outcomes:
    for folder, labels in labelled(root / "seeds", "device_output"):
        (ours,) = outputs(folder / "model.mlpackage", scratch, "--precision", "fp32")
        yield f"{folder} gives what a Mac printed", np.array_equal(ours, np.array(labels["device_output"], np.float32))


def dense_twins(root: Path, scratch: Path) -> Outcomes:
    for dense in sorted((root / "models").rglob("dense.mlpackage")):
        pairs = zip(outputs(dense, scratch), outputs(dense.with_stem("model"), scratch), strict=True)
        yield f"{dense.parent} equals its dense twin", all(np.array_equal(a, b) for a, b in pairs)


def locating_rates(root: Path, scratch: Path) -> Outcomes:
    milrun("test", root / "zoo", "--json", scratch / "zoo.json")
    results = json.loads((scratch / "zoo.json").read_text())["cases"]
    for label in ("culprit", "module"):
        answers = [result[f"{label}_right"] for result in results if result[f"{label}_right"] is not None]
        yield f"{label} is right in {sum(answers)} of {len(answers)}", np.mean(answers) >= LOWEST_LOCATING_RATE


def reductions(root: Path, scratch: Path) -> Outcomes:
    """Of the bugs that are buried in a network."""
    for number, (folder, labels) in enumerate(labelled(root / "zoo", "module")):
        reduced = scratch / f"reduced-{number}"
        files = [folder / "model.mlpackage", "--torch", folder / "model.pt", "--inputs", folder / "inputs.npz"]
        milrun("reduce", *files, "--output", reduced).check_returncode()
        ops = int(milrun("inspect", reduced / "model.mlpackage").stdout.split("\n// ops: ")[1].split(",")[0])
        same_kind = json.loads((reduced / "case.json").read_text())["kind"] == labels["kind"]
        fails_alike = same_kind and milrun("test", reduced).returncode == 0
        yield f"{folder} reduces to {ops} ops that fail the same way", fails_alike and ops <= MOST_REDUCED_OPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    root = parser.parse_args().cases
    held = []
    with tempfile.TemporaryDirectory() as scratch:
        for check in (device_outputs, dense_twins, locating_rates, reductions):
            for claim, holds in check(root, Path(scratch)):
                print("ok    " if holds else "FAILED", claim, flush=True)
                held.append(holds)
    print(f"{sum(held)} passed, {len(held) - sum(held)} failed")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
