"""Converts one call and judges it. A wrong one is then made as plain as it can be, and traced to its cause."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.nests import leaves, map_leaves
from milrun.base.turns import quietly
from milrun.judging.blame import FRONTEND
from milrun.judging.check import check
from milrun.judging.parity import parity
from milrun.judging.report import Report
from milrun.sweep import _graphs
from milrun.sweep._call import FRONTENDS, IMPORTS, TorchCall
from milrun.sweep._results import PASS, RAISED, SET_ASIDE, UNSUPPORTED, WRONG, Result
from milrun.sweep._samples import canonical_name, database

_UNSUPPORTED = re.compile("not implemented|not supported|unsupported|only supports?|does ?n.t support", re.IGNORECASE)
# Results in an open order, memory that is never written, and dropout in training, which no converter keeps.
_LEFT_OUT = re.compile(r"sorted=False|topk\(.*, False\)|empty|resize_|dropout.*p=1")
# Reports with these show neither that a conversion is right nor that it is wrong.
_UNDECIDED = ("cannot_tell", "no_value_compared", "rounded_input")
_SIMPLER: dict[str, dict[str, Any]] = {
    "convert at fp32": {"precision": "fp32"},  # First, since fp16's noise may hide the fault from the others.
    "use fixed shapes": {"flexible_axes": {}},
    "make an operand an input": {"is_folded": False},
    "convert by tracing": {"frontend": FRONTENDS[0]},
}


def _defined(call: TorchCall) -> dict[str, Any]:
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


def is_defined(call: TorchCall) -> bool:
    """Whether PyTorch gives the call one finite result, which Core ML could hold."""
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)  # Memory that is never written then holds NaN.
    try:
        scope = _defined(call)
        if call.flexible_axes:
            exec(call.capture().splitlines()[0], scope)
            outputs_of(scope["model"], scope["example"])
        states = [torch.get_rng_state(), *(each.clone() for each in scope["model"].buffers())]
        outputs = outputs_of(scope["model"], scope["inputs"])
        tensors = [*outputs, *scope["inputs"], *scope["model"].buffers()]
        is_repeatable = all(map(torch.equal, states, [torch.get_rng_state(), *scope["model"].buffers()]))
        is_settled = is_repeatable and not _LEFT_OUT.search(call.lines[-1])
        return bool(outputs) and is_settled and all(map(_fits_core_ml, tensors))
    except Exception:
        return False
    finally:
        torch.use_deterministic_algorithms(was_deterministic)


@dataclass
class Attempt:
    call: TorchCall
    outcome: str
    reason: str = ""
    scope: dict[str, Any] = field(default_factory=dict)
    report: Any = None
    fixes: list[str] = field(default_factory=list)
    """Other settings with which the fault goes away."""
    shows_no_fault: bool = False
    set_aside_by: str | None = None


class Judge:
    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are those of `parity`."""
        # A call is judged at its own sizes. The ranges around them only make the converter treat them as flexible.
        self._options = {**options, "only_given": True}
        self._milrun_seconds = 0.0

    def result(self, call: TorchCall) -> Result:
        self._milrun_seconds = 0
        attempt = self.attempt(call)
        result = Result(attempt.outcome, attempt.reason, call.all_traits(), attempt.set_aside_by)
        if attempt.outcome == WRONG:
            attempt = self._simplest(attempt)
            doubt = _doubt_of_simplest(attempt)
            result = Result(SET_ASIDE, doubt, result.traits) if doubt else self._explained(attempt, result)
        return replace(result, digest=call.digest(), milrun_seconds=self._milrun_seconds)

    def attempt(self, call: TorchCall) -> Attempt:
        try:
            scope = _defined(call)
            exec(call.capture(), scope)
        except Exception as error:
            return Attempt(call, SET_ASIDE, f"PyTorch cannot {call.frontend} it: {refusal(error)}")
        try:
            with quietly():
                exec(call.conversion(), scope)
        except Exception as error:
            is_unsupported = isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error))
            reason = re.sub(r"\bis\d+\b", "is", str(refusal(error)))  # Symbols are numbered through a process.
            return Attempt(call, UNSUPPORTED if is_unsupported else RAISED, reason)
        report = self._parity(scope)
        undecided = [each for each in report.findings[:1] if each["rule"] in _UNDECIDED or report.kind == "refused"]
        shows_no_fault = bool(report or undecided)
        if obstacles := [*_refusals(scope["mlmodel"]), *undecided]:
            first = obstacles[0]
            return Attempt(call, SET_ASIDE, first["message"], shows_no_fault=shows_no_fault, set_aside_by=first["rule"])
        if report:
            return Attempt(call, PASS, shows_no_fault=True)
        doubt = _doubt(call, scope, report)
        return Attempt(call, SET_ASIDE if doubt else WRONG, doubt or report.summary, scope, report)

    def _parity(self, scope: dict[str, Any], **options: Any) -> Report:
        source = scope["Model"]().eval()
        start = time.process_time()
        report = parity(scope["mlmodel"], source, scope["inputs"], **self._options, **options)
        self._milrun_seconds += time.process_time() - start
        return report

    def _simplest(self, attempt: Attempt) -> Attempt:
        """Drops each setting that the fault does not need, and a graph's steps too."""

        fixes = []
        for fix, change in _SIMPLER.items():
            if (call := replace(attempt.call, **change)) != attempt.call:
                other = self.attempt(call)
                attempt = other if other.outcome == WRONG else attempt
                fixes += [fix] * other.shows_no_fault
        if attempt.call.operator == _graphs.NAME:
            parts = map(self.attempt, _graphs.parts_of(attempt.call))
            attempt = next((part for part in parts if part.outcome == WRONG), attempt)
        return replace(attempt, fixes=fixes)

    def _explained(self, attempt: Attempt, result: Result) -> Result:
        call = attempt.call

        def convert() -> Any:
            start, scope = time.process_time(), dict(attempt.scope)
            try:
                exec(call.definition() + call.capture() + call.conversion(), scope)
            finally:
                self._milrun_seconds -= time.process_time() - start
            return scope["mlmodel"]

        report = self._parity(attempt.scope, blame=convert)
        stage = report.stage or "unknown"
        words = [_op_at_fault(call, report)] * _differs_by_op(stage, report) + [stage] * (stage != FRONTEND)
        needs = {"use fixed shapes": "flexible", "make an operand an input": "folded"}
        key = " ".join([*words, str(report.kind), *(needs[fix] for fix in attempt.fixes if fix in needs)])
        fixes = attempt.fixes + [f"remove {stage}"] * (report.pass_pipeline is not None and call.precision == "fp32")
        fault = {"key": key, "stage": stage, "call": asdict(call), "fixes": fixes}
        return replace(result, reason=report.summary, kind=report.kind, fault=fault)


def _refusals(mlmodel: Any) -> list[dict[str, Any]]:
    """What Core ML refuses does not fail in silence, whatever else is wrong with it."""
    try:
        return [each for each in check(mlmodel).findings if each.severity == "refused"]
    except Error:  # The verdict says why it does not load.
        return []


def _differs_by_op(stage: str, report: Report) -> bool:
    """Most passes have one pattern. These touch every op, but a constant that fp16 damages is always one fault."""
    if stage == "common::add_fp16_cast":
        return report.kind != "logic"
    return stage in (FRONTEND, "common::add_int16_cast", "common::const_elimination", "unknown")


def _op_at_fault(call: TorchCall, report: Report) -> str:
    """Modules and composite ops meet in the ATen op at fault, and so in one finding."""
    if call.operator == _graphs.NAME and (write := _graphs.kind_of_write(call)):
        return write
    if report.source_op:
        return canonical_name(report.source_op["name"])
    return call.operator if call.operator == _graphs.NAME else database()[call.operator].name.split(".")[-1].lower()


def _agrees(got: list[Any], expected: list[Any], share: float) -> bool:
    if [each.shape for each in got] != [each.shape for each in expected]:
        return False
    pairs = ((a.double(), b.double()) for a, b in zip(got, expected, strict=True))
    return all((a - b).abs().max() <= share * b.abs().max() for a, b in pairs)


class _IntegerRange(TorchDispatchMode):
    exceed_int32 = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        for _, value in leaves(result) if "empty" not in op.name() else ():
            if isinstance(value, torch.Tensor) and value.dtype == torch.int64:
                self.exceed_int32 |= bool((value.double().abs() >= 2**31).any())
        return result


def _cannot_run(scope: dict[str, Any], report: Report) -> str:
    """Without the package's temporary path, so that like reasons are counted together."""
    return f"the program cannot run: {report.summary.replace(scope['mlmodel'].package_path + ': ', '').splitlines()[0]}"


def _doubt(call: TorchCall, scope: dict[str, Any], report: Report) -> str | None:
    """Why a failure may not be the converter's fault."""
    if report.verdict == "error":
        return _cannot_run(scope, report)
    if open_behaviour := [warning["message"] for warning in report.warnings if warning["rule"] == "device_may_differ"]:
        return f"MIL leaves it open: {open_behaviour[0]}"
    fresh = _defined(call)
    model, inputs = fresh["model"], fresh["inputs"]
    with _IntegerRange() as integers:
        expected = outputs_of(model, inputs)
    if integers.exceed_int32:
        return "it needs int64 on the way, which Core ML does not have"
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
    is_of_floats = any(each.is_floating_point() for each in [*expected, *inputs])
    return f"{call.precision} is not enough for it" if report.kind == "precision" and is_of_floats else None


def _doubt_of_simplest(attempt: Attempt) -> str | None:
    """If it is still at fp16, the fault goes away at fp32, and so on for the other settings."""
    call, report = attempt.call, attempt.report
    if report._rule == "cannot_run_at_shape" and "use fixed shapes" not in attempt.fixes:
        return _cannot_run(attempt.scope, report)
    if report.source_op and "dropout" in report.source_op["name"]:
        return "it is dropout in training, which no converter keeps"
    if call.has_only_constants and re.search("topk|sort", call.lines[-1]):
        values = next(attempt.scope["model"].buffers())
        if values.unique().numel() < values.numel():
            return "PyTorch leaves the order of a tie open"
    allowed = report.budget if call.precision == "fp16" else 1e-3 if call.has_only_constants else 0
    errors = (float(each["error"] or 0) for each in report.outputs if float(each["max_abs_error"] or 0) > 1e-7)
    if report.kind == "logic" and allowed and all(error < allowed for error in errors):
        return f"it is only the rounding of constants, which the converter computes at {call.precision}"
    if call.precision == "fp32":
        return None
    scope = _defined(attempt.call)
    model, inputs = scope["model"], scope["inputs"]
    expected = outputs_of(model, inputs)
    with contextlib.suppress(Exception):
        outputs = outputs_of(model.half(), [each.half() if each.is_floating_point() else each for each in inputs])
        if _agrees([each.half() if each.is_floating_point() else each for each in outputs], expected, 0.01):
            return None
    return "fp16 is not enough for it, in PyTorch either"
