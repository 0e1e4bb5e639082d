"""A sweep from start to end."""

from __future__ import annotations

import argparse
import hashlib
import json
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import coremltools as ct
import torch

from milrun import _native
from milrun.base.commands import write_text
from milrun.base.errors import Error
from milrun.sweep import _findings, _summary
from milrun.sweep._baseline import Baseline
from milrun.sweep._plan import choose_units
from milrun.sweep._results import PASS, WRONG, Store
from milrun.sweep._workers import run_units


def settings_of(flags: argparse.Namespace) -> dict[str, Any]:
    """Results are reused only under the same. A maintainer edits the converter without changing its version."""
    digest = hashlib.sha256()
    for file in sorted(Path(ct.converters.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    versions = {"milrun": _native.version, "torch": str(torch.__version__), "coremltools": ct.__version__}
    chosen = {name: getattr(flags, name) for name in ("seed", "calls", "precision", "kernels")}
    return {**chosen, **versions, "converter_digest": digest.hexdigest()[:16]}


def _forget_finished_sweep(store: Store, report: Path) -> None:
    """Only one that was cut short is resumed. Whoever repeats a finished one wants it run again."""
    if report.exists() and json.loads(report.read_bytes())["finished"]:
        shutil.rmtree(store.folder, ignore_errors=True)
        report.unlink()


def _run_with_progress(names: list[str], store: Store, flags: argparse.Namespace) -> None:
    start = time.monotonic()
    left = [name for name in names if not store.read(name).is_finished]
    first = len(names) - len(left) + 1
    for count, name in enumerate(run_units(left, store, flags, start + flags.seconds), first):
        outcomes = [result.outcome for result in store.read(name).results]
        tally = f"{len(outcomes)} calls, {outcomes.count(PASS)} pass, {outcomes.count(WRONG)} wrong"
        print(f"[{count}/{len(names)}, {time.monotonic() - start:.0f} s] {name}: {tally}", file=sys.stderr, flush=True)


def _remove_old_findings(folder: Path, findings: list[_findings.Finding]) -> None:
    current = {finding.folder_name for finding in findings if not finding.doubt}
    for script in list(folder.rglob("reproduce.py")):
        if script.parent.parent != folder or script.parent.name not in current:
            shutil.rmtree(script.parent)


def sweep(flags: argparse.Namespace) -> int:
    baseline = Baseline.read(flags.baseline) if flags.baseline else Baseline()
    if (
        flags.write_baseline
        and not flags.write_baseline.parent.is_dir()
        and flags.write_baseline.parent != flags.output
    ):
        raise Error(f"there is no folder {flags.write_baseline.parent} for the baseline")
    if flags.native and not shutil.which(flags.native.absolute()):
        raise Error(f"--native: {flags.native} is no command")
    names = choose_units(flags.only, flags.seed, flags.shard)
    store = Store(flags.output, settings_of(flags))
    _forget_finished_sweep(store, flags.output / "sweep.json")
    store.folder.mkdir(parents=True, exist_ok=True)
    _run_with_progress(names, store, flags)

    units = [store.read(name) for name in names]
    findings = _findings.group(units)
    print(f"confirming {len(findings)} findings", file=sys.stderr, flush=True)
    _findings.confirm(findings, flags.output / "findings", flags.native, flags.jobs)
    _remove_old_findings(flags.output / "findings", findings)
    summary = _summary.summarize(units, findings, baseline, store.settings)
    write_text(flags.output / "sweep.html", _summary.to_html(summary))
    write_text(flags.output / "sweep.json", json.dumps(summary, indent=1) + "\n")
    print(_summary.to_text(summary))
    if not summary["outcomes"][PASS] and not summary["outcomes"][WRONG]:
        raise Error("nothing was compared: no call could be converted and judged")
    if flags.write_baseline:
        confirmed = [finding for finding in findings if not finding.doubt]
        write_text(flags.write_baseline, baseline.updated_text(confirmed, units, store.settings))
    return int(any(finding["new"] for finding in summary["findings"]))
