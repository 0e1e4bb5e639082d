"""Runs a seeded sample of coremltools' own tests under `pytest --milrun`, and counts those that reached `predict`.

    PYTHONPATH=build/python .env/bin/python scripts/coremltools_suite.py ops --count 5000

They need scipy. Each result is appended to a file as it comes, so a run that was stopped goes on where it left off.
"""

import argparse
import gc
import json
import os
import random
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pytest

SUITES = {
    "ops": "coremltools.converters.mil.mil.ops.tests",
    "torch": "coremltools.converters.mil.frontend.torch.test.test_torch_ops",
}


def read_results(file: Path) -> dict[str, dict[str, Any]]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {result["test"]: result for result in map(json.loads, lines)}


class Sample:
    """A pytest plugin. Tests run in shuffled order, so any first part of the sample is a sample too."""

    def __init__(self, count: int, seed: int, file: Path, repeat_failures: bool) -> None:
        self._count, self._seed, self._file = count, seed, file
        results = read_results(file).items()
        self._done = {name for name, result in results if not (repeat_failures and result["outcome"] == "failed")}

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # A test's own id may hold an object's address, so it is known by its function and its number there.
        numbers: Counter[str] = Counter()
        for item in items:
            function = f"{item.path.parent.name}/{item.path.name}::{item.nodeid.split('[')[0].split('::', 1)[1]}"
            item.user_properties.append(("sample", f"{function}#{numbers[function]}"))
            numbers[function] += 1
        print(f"\nsampling {min(self._count, len(items))} of {len(items)} tests")
        random.Random(self._seed).shuffle(items)
        items[:] = [item for item in items[: self._count] if dict(item.user_properties)["sample"] not in self._done]
        gc.freeze()  # Each conversion collects garbage, and would search all the collected tests for it.

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        import torch

        seed = zlib.crc32(f"{self._seed} {dict(item.user_properties)['sample']}".encode())
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" or (report.when == "setup" and report.passed):
            return
        properties = dict(report.user_properties)
        result = {
            "test": properties["sample"],
            "parameters": report.nodeid.partition("[")[2][:-1],
            "outcome": "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome,
            "predicted": "milrun_predictions" in properties,
            "message": getattr(getattr(report.longrepr, "reprcrash", None), "message", "")[:600],
        }
        with self._file.open("a") as file:
            print(json.dumps(result), file=file)


def summarize(results: list[dict[str, Any]]) -> bool:
    for predicted, title in ((False, "did not reach predict"), (True, "reached predict")):
        outcomes = Counter(result["outcome"] for result in results if result["predicted"] == predicted)
        print(f"{outcomes.total()} of {len(results)} tests {title}: {dict(outcomes)}")
    failed = Counter(
        each["test"].split("#")[0] for each in results if each["predicted"] and each["outcome"] == "failed"
    )
    for function, count in failed.most_common():
        print(f"  {count} failed in {function}")
    return outcomes["passed"] > 0 and outcomes["passed"] >= 0.995 * (outcomes["passed"] + outcomes["failed"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("build/coremltools-suite"), help="where results are kept")
    parser.add_argument("--repeat-failures", action="store_true", help="run the tests that failed once more")
    flags = parser.parse_args()

    flags.output.mkdir(parents=True, exist_ok=True)
    file = flags.output.resolve() / f"{flags.suite}-{flags.seed}.jsonl"
    os.environ["TQDM_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Away from this project's pytest settings, and from what the tests leave behind.
        options = [
            "--milrun",
            "-q",
            "--tb=line",
            "-rN",
            "--assert=plain",
            "-pno:warnings",
            "-pno:cacheprovider",
        ]
        sample = Sample(flags.count, flags.seed, file, flags.repeat_failures)
        pytest.main([*options, "--pyargs", SUITES[flags.suite]], [sample])
    return 0 if summarize(list(read_results(file).values())) else 1


if __name__ == "__main__":
    sys.exit(main())
