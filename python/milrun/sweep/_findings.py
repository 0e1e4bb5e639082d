"""Groups wrong calls by their cause, confirms each cause, and writes it as a case folder."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch

from milrun.base.errors import ParityError
from milrun.judging.parity import parity
from milrun.sweep import _graphs
from milrun.sweep._call import TorchCall
from milrun.sweep._judge import outputs_of
from milrun.sweep._plan import operator_of
from milrun.sweep._results import PASS, Result, Unit
from milrun.sweep._workers import in_children, limit_time

MOST_TRIED = 3
_SETTINGS = re.compile(r"trace|export|fp16|fp32|iOS\d+|\w+ shapes|constant operands")


@dataclass
class Finding:
    key: str
    stage: str
    kind: str
    operators: list[str]
    condition: str
    wrong: dict[str, list[tuple[str, Result]]]
    """Each call after its unit, by its own key."""
    examples: list[Result]
    """The shortest first."""
    doubt: str | None = None
    """Why it is not confirmed."""
    summary: str = ""
    script: str = ""
    way_round: str = ""
    kernels_checked_by: str = ""

    @property
    def folder_name(self) -> str:
        return re.sub(r"\W+", "-", self.key)


def _call_of(result: Result) -> TorchCall:
    assert result.fault is not None
    return TorchCall.from_json(result.fault["call"])


def _condition(wrong: list[Result], passed: list[Result]) -> str:
    """A few traits that all the wrong calls share, each chosen to rule out most of the passing calls still left."""
    simplest = [set(_call_of(each).all_traits()) for each in wrong]
    # A setting that the fault did not need has been dropped from its simplest call, so those that are left count.
    needed = {"flexible shapes", "constant operands", "fp16", "export"}
    chosen = sorted(needed.intersection(*simplest))
    shared = set.intersection(*(set(each.traits) for each in wrong))
    candidates = sorted(
        (each for each in shared if not _SETTINGS.fullmatch(each)), key=lambda each: ("=" in each, each)
    )
    left = [set(each.traits) for each in passed if set(chosen) <= set(each.traits)]
    while left and candidates and len(chosen) < 4:
        best = min(candidates, key=lambda trait: sum(trait in traits for traits in left))
        if all(best in traits for traits in left):
            break
        chosen.append(best)
        left = [traits for traits in left if best in traits]
    return ", ".join(chosen + ["some calls"] * bool(left)) or "every call"


def _same_causes(wrong: dict[str, list[tuple[str, Result]]]) -> Iterable[list[str]]:
    """Within a composite op or a module, one fault may be located at several ops. Those keys are joined."""
    operators = {key: {operator_of(unit) for unit, _ in members} for key, members in wrong.items()}
    joined: dict[str, list[str]] = {}
    for key in sorted(wrong, key=lambda key: (-len(operators[key]), -len(wrong[key]), key)):
        alike = (other for other in joined if other.partition(" ")[2] == key.partition(" ")[2])
        wider = (other for other in alike if operators[key] <= operators[other] - {_graphs.NAME})
        joined.setdefault(next(wider, key), []).append(key)
    return sorted(joined.values())


def group(units: Iterable[Unit]) -> list[Finding]:
    wrong: defaultdict[str, list[tuple[str, Result]]] = defaultdict(list)
    passed: defaultdict[str, list[Result]] = defaultdict(list)
    for unit in units:
        passed[operator_of(unit.name)] += [result for result in unit.results if result.outcome == PASS]
        for result in unit.results:
            if result.fault:
                wrong[result.fault["key"]].append((unit.name, result))
    findings = []
    for keys in _same_causes(wrong):
        members = sorted(wrong[keys[0]], key=lambda member: _plainness(member[0], member[1], keys[0]))
        operator, first = operator_of(members[0][0]), members[0][1]
        alike = [result for unit, result in members if operator_of(unit) == operator]
        findings.append(
            Finding(
                keys[0],
                (first.fault or {})["stage"],
                str(first.kind),
                sorted({operator_of(unit) for unit, _ in members}),
                _condition(alike, passed[operator]),
                {key: wrong[key] for key in keys},
                alike[:MOST_TRIED],
            )
        )
    return findings


def _plainness(unit: str, result: Result, key: str) -> tuple[bool, bool, int]:
    """Orders examples: those of the very op at fault first, then those with an input, then the shortest."""
    call = _call_of(result)
    return key.split()[0] not in unit.split("."), call.has_only_constants, len(call.script())


def _kernel_doubt(folder: Path, native: Path | None, scope: dict[str, Any], kind: str) -> str | None:
    if native is None:
        report = parity(scope["mlmodel"], scope["Model"]().eval(), scope["inputs"], kernels="reference", threads=1)
        return None if report.kind == kind else f"with the reference kernels: {report.summary}"
    for precision in ("declared", "fp64"):
        files: list[Path | str] = [
            folder / "model.mlpackage",
            "--inputs",
            folder / "inputs.npz",
            "--json",
            folder.parent / "ops.json",
        ]
        subprocess.run([native, "parity", *files, "--ops", "--precision", precision], check=False)
        checked = json.loads((folder.parent / "ops.json").read_text())
        # A program that is all constants has no kernel to check, and one that gets stuck is refused by a shape rule.
        if checked["verdict"] == "fail":
            return checked["summary"]
    return None


def _write_case(finding: Finding, result: Result, folder: Path, native: Path | None) -> str | None:
    """Runs the call's script, which must fail in the same way. Says why not, if it does not."""
    call = _call_of(result)
    scope: dict[str, Any] = {}
    try:
        exec(compile(call.script(), "reproduce.py", "exec"), scope)
        return "its script passes"
    except ParityError as error:
        report = error.report
    if report.kind != finding.kind:
        return f"its script says: {report.summary}"

    scope["mlmodel"].save(str(folder / "model.mlpackage"))
    inputs: dict[str, Any] = report.inputs[0]
    np.savez(folder / "inputs.npz", **inputs)
    fresh: dict[str, Any] = {"torch": torch}
    exec(call.definition() + call.capture(), fresh)  # The converter has edited the script's own.
    if call.frontend == "trace":
        fresh["program"].save(folder / "model.pt")
    else:
        torch.export.save(fresh["program"], folder / "model.pt2")
    given = [
        torch.from_numpy(array).to(each.dtype) for array, each in zip(inputs.values(), scope["inputs"], strict=True)
    ]
    expected = [each.resolve_conj().resolve_neg().numpy() for each in outputs_of(fresh["model"], given)]
    names = [each.name for each in scope["mlmodel"].get_spec().description.output]
    names = names if len(names) == len(expected) else [f"output_{i}" for i in range(len(expected))]
    np.savez(folder / "expected.npz", **dict(zip(names, expected, strict=True)))
    (folder / "reproduce.py").write_text(call.script())
    (folder / "report.html").write_text(report.to_html(), encoding="utf-8")
    labels = {"verdict": "fail", "kind": report.kind, "what": report.summary, "origin": f"coremltools {ct.__version__}"}
    labels |= {"operator": call.operator, "condition": finding.condition, "stage": finding.stage}
    (folder / "case.json").write_text(json.dumps(labels, indent=1) + "\n")
    return _kernel_doubt(folder, native, scope, finding.kind)


def confirm(findings: list[Finding], output: Path, native: Path | None, workers: int) -> None:
    """Fills in each finding. `native` is a `milrun` command that has libtorch, to check the kernels with."""
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".") as drafts:

        def draft_of(job: tuple[Finding, int]) -> Path:
            return Path(drafts, f"{job[0].folder_name}.{job[1]}", "case")

        def work(job: tuple[Finding, int]) -> None:
            limit_time()
            draft_of(job).mkdir(parents=True)
            doubt = _write_case(job[0], job[0].examples[job[1]], draft_of(job), native)
            draft_of(job).with_name("doubt").write_text(doubt or "", encoding="utf-8")

        jobs = deque((finding, 0) for finding in findings)
        for job, exit_code in in_children(jobs, work, workers):
            finding, position = job
            doubt = (
                draft_of(job).with_name("doubt").read_text(encoding="utf-8") if exit_code == 0 else "its script crashed"
            )
            example = finding.examples[position]
            finding.doubt, finding.summary, finding.script = doubt or None, example.reason, _call_of(example).script()
            finding.way_round = ", or ".join((example.fault or {})["fixes"])
            finding.kernels_checked_by = "libtorch" if native else "reference kernels"
            if not doubt:
                shutil.rmtree(output / finding.folder_name, ignore_errors=True)
                draft_of(job).rename(output / finding.folder_name)
            elif position + 1 < len(finding.examples):
                jobs.append((finding, position + 1))
