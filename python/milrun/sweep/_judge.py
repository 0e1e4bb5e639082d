"""Converts one call and judges it. A wrong one is then made as plain as it can be, and traced to its cause."""

from __future__ import annotations

import re
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from coremltools.converters.mil import converter

from milrun._arrays import leaves, map_leaves
from milrun._blame import FRONTEND
from milrun._parity import parity
from milrun._report import Report
from milrun._source import refusal
from milrun.sweep import _graphs
from milrun.sweep._call import IMPORTS, Call
from milrun.sweep._results import PASS, RAISED, SET_ASIDE, UNSUPPORTED, WRONG, Result
from milrun.sweep._samples import canonical_name, database

_UNSUPPORTED = re.compile("not implemented|not supported|unsupported|only supports?|does ?n.t support", re.IGNORECASE)
# Results in an open order, memory that is never written, and dropout in training, which no converter keeps.
_LEFT_OUT = re.compile(r"sorted=False|topk\(.*, False\)|empty|resize_|dropout.*p=1")
_SIMPLER: dict[str, dict[str, Any]] = {
    "convert at fp32": {"precision": "fp32"},  # First, since fp16's noise may hide the fault from the others.
    "use fixed shapes": {"flexible_axes": {}},
    "make an operand an input": {"is_folded": False},
    "convert by tracing": {"frontend": "trace"},
}


def _defined(call: Call) -> dict[str, Any]:
    scope: dict[str, Any] = {}
    exec(IMPORTS + call.definition(), scope)
    return scope


def outputs_of(function: Any, inputs: Any) -> list[Any]:
    with torch.no_grad():
        return [value for _, value in leaves(function(*map_leaves(torch.clone, inputs)))]


def _fits_core_ml(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_complex():
        return False
    if value.numel() == 0 or value.dim() > 5:
        return False
    return bool(value.double().abs().max() < (3e38 if value.is_floating_point() else 2**31))


def is_defined(call: Call) -> bool:
    """Whether PyTorch gives the call one finite result, which Core ML could hold."""
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)  # Memory that is never written then holds NaN.
    try:
        scope = _defined(call)
        if call.flexible_axes:
            exec(call.capture().splitlines()[0], scope)
            outputs_of(scope["model"], scope["example"])
        state = torch.get_rng_state()
        outputs = outputs_of(scope["model"], scope["inputs"])
        tensors = [*outputs, *scope["inputs"], *scope["model"].buffers()]
        is_settled = torch.equal(state, torch.get_rng_state()) and not _LEFT_OUT.search(call.lines[-1])
        return bool(outputs) and is_settled and all(map(_fits_core_ml, tensors))
    except Exception:
        return False
    finally:
        torch.use_deterministic_algorithms(was_deterministic)


@dataclass
class Attempt:
    call: Call
    outcome: str
    reason: str = ""
    scope: dict[str, Any] = field(default_factory=dict)
    report: Any = None
    cures: list[str] = field(default_factory=list)
    """Other settings with which the call passes."""


class Judge:
    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are those of `parity`."""
        self._options = options
        self._milrun_seconds = 0.0

    def result(self, call: Call) -> Result:
        self._milrun_seconds = 0
        attempt = self.attempt(call)
        result = Result(attempt.outcome, attempt.reason, call.all_traits())
        if attempt.outcome == WRONG:
            attempt = self._simplest(attempt)
            result = self._explained(attempt, result)
        return replace(result, milrun_seconds=self._milrun_seconds)

    def attempt(self, call: Call) -> Attempt:
        try:
            scope = _defined(call)
            exec(call.capture(), scope)
        except Exception as error:
            return Attempt(call, SET_ASIDE, f"PyTorch cannot {call.frontend} it: {refusal(error)}")
        try:
            exec(call.conversion(), scope)
        except Exception as error:
            converter._reset_conversion_state()
            is_unsupported = isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error))
            return Attempt(call, UNSUPPORTED if is_unsupported else RAISED, str(refusal(error)))
        report = self._parity(scope)
        if report:
            return Attempt(call, PASS)
        doubt = _doubt(call, scope, report)
        return Attempt(call, SET_ASIDE if doubt else WRONG, doubt or report.summary, scope, report)

    def _parity(self, scope: dict[str, Any], **options: Any) -> Report:
        start = time.process_time()
        report = parity(scope["mlmodel"], scope["model"], scope["inputs"], **self._options, **options)
        self._milrun_seconds += time.process_time() - start
        return report

    def _simplest(self, attempt: Attempt) -> Attempt:
        """Drops each setting that the fault does not need, and a graph's steps too."""

        cures = []
        for cure, change in _SIMPLER.items():
            if (call := replace(attempt.call, **change)) != attempt.call:
                other = self.attempt(call)
                attempt = other if other.outcome == WRONG else attempt
                cures += [cure] * (other.outcome == PASS)
        if attempt.call.operator == _graphs.NAME:
            parts = map(self.attempt, _graphs.parts_of(attempt.call))
            attempt = next((part for part in parts if part.outcome == WRONG), attempt)
        return replace(attempt, cures=cures)

    def _explained(self, attempt: Attempt, result: Result) -> Result:
        call = attempt.call

        def convert() -> Any:
            start, scope = time.process_time(), dict(attempt.scope)
            try:
                exec(call.capture() + call.conversion(), scope)
            finally:
                self._milrun_seconds -= time.process_time() - start
            return scope["mlmodel"]

        report = self._parity(attempt.scope, blame=convert)
        stage = report.stage or "unknown"
        # Modules and composite ops meet in the ATen op at fault, and so in one finding.
        op = canonical_name(report.source_op["name"] if report.source_op else _short_name(call))
        words = [op] * (stage == FRONTEND or stage in _PASSES_OF_EVERY_OP) + [stage] * (stage != FRONTEND)
        needs = {"use fixed shapes": "flexible", "make an operand an input": "folded"}
        key = " ".join([*words, str(report.kind), *(needs[cure] for cure in attempt.cures if cure in needs)])
        cures = attempt.cures + [f"remove {stage}"] * (report.pass_pipeline is not None and call.precision == "fp32")
        fault = {"key": key, "stage": stage, "call": asdict(call), "cures": cures}
        return replace(result, reason=report.summary, kind=report.kind, fault=fault)


# Their faults differ from op to op.
_PASSES_OF_EVERY_OP = ("common::add_fp16_cast", "common::add_int16_cast", "common::const_elimination", "unknown")


def _short_name(call: Call) -> str:
    return call.operator if call.operator == _graphs.NAME else database()[call.operator].name.split(".")[-1]


def _agrees(got: list[Any], expected: list[Any], share: float) -> bool:
    if [each.shape for each in got] != [each.shape for each in expected]:
        return False
    pairs = ((a.double(), b.double()) for a, b in zip(got, expected, strict=True))
    return all((a - b).abs().max() <= share * b.abs().max() for a, b in pairs)


def _doubt(call: Call, scope: dict[str, Any], report: Report) -> str | None:
    """Why a failure may not be the converter's fault."""
    if report.verdict == "error":
        return f"the program cannot run: {report.summary.split('.mlpackage: ')[-1].splitlines()[0]}"
    if open_behaviour := [warning["message"] for warning in report.warnings if warning["op"]]:
        return f"MIL leaves it open: {open_behaviour[0]}"
    fresh = _defined(call)
    model, inputs = fresh["model"], fresh["inputs"]
    expected = outputs_of(model, inputs)
    try:
        exec(call.capture(), fresh)
        program = fresh["program"]
        is_captured = _agrees(
            outputs_of(program.module() if call.frontend == "export" else program, inputs), expected, 1e-5
        )
    except Exception:
        is_captured = False
    if not is_captured:
        return f"PyTorch's own {call.frontend} does not compute it"
    if call.precision == "fp32":
        return "fp32 is not enough for it" if report.kind == "precision" else None
    if report.kind == "precision" and any(each.is_floating_point() for each in [*expected, *inputs]):
        return "fp16 is not enough for it"
    if report.kind in ("overflow", "precision") and not _survives_fp16(model, inputs, expected):
        return "fp16 is not enough for it, in PyTorch either"
    return None


def _survives_fp16(model: Any, inputs: Any, expected: list[Any]) -> bool:
    try:
        outputs = outputs_of(model.half(), [each.half() if each.is_floating_point() else each for each in inputs])
    except Exception:
        return False
    return _agrees([each.half() if each.is_floating_point() else each for each in outputs], expected, 0.01)
