"""The sweep as a test for each operator: `pytest --pyargs milrun.sweep --milrun-sweep="--output DIR" -n auto`."""

from __future__ import annotations

import argparse
import math
import shlex

import pytest

from milrun.sweep import _findings, _flags
from milrun.sweep._baseline import Baseline
from milrun.sweep._plan import choose_units
from milrun.sweep._results import PASS, WRONG, Store, Unit
from milrun.sweep._run import settings_of
from milrun.sweep._workers import run_units


def _flags_of(config: pytest.Config) -> argparse.Namespace:
    words = shlex.split(config.getoption("milrun_sweep"))
    try:
        return _flags.parse(["--output", "milrun-sweep", *words])
    except SystemExit:
        raise pytest.UsageError(f"--milrun-sweep takes the flags of `milrun sweep`, not {words}") from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    flags = _flags_of(metafunc.config)
    metafunc.parametrize("name", choose_units(flags.only, flags.seed, flags.shard))


@pytest.fixture(scope="session")
def store(pytestconfig: pytest.Config) -> Store:
    flags = _flags_of(pytestconfig)
    return Store(flags.output, settings_of(flags))


def test_no_new_finding(name: str, store: Store, pytestconfig: pytest.Config) -> None:
    flags = _flags_of(pytestconfig)
    baseline = Baseline.read(flags.baseline) if flags.baseline else Baseline()
    (flags.output / "sweep.json").unlink(missing_ok=True)  # `milrun sweep` then reports on these calls.
    store.write(Unit(name))
    (unit,) = (store.read(each) for each in run_units([name], store, flags, math.inf))
    if not any(result.outcome in (PASS, WRONG) for result in unit.results):
        pytest.skip(unit.results[0].reason if unit.results else "it has no call that is defined")

    findings = [finding for finding in _findings.group([unit]) if baseline.is_new(finding, store.settings)]
    _findings.confirm(findings, flags.output / "findings" / name, flags.native, 1)
    if confirmed := [finding for finding in findings if not finding.doubt]:
        texts = (f"{each.key} ({each.condition}): {each.summary}\n\n{each.script}" for each in confirmed)
        pytest.fail("\n".join(texts), pytrace=False)
