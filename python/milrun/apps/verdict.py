"""The verdict on an app: that of each model on its calls, and that of the app's results."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from milrun import _native
from milrun.apps.calls import App, Call, Run, reachable_from
from milrun.apps.metrics import PROVIDED
from milrun.apps.parts import Part
from milrun.apps.results import difference, parting, sides
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.progress import Progress
from milrun.judging.data import Sample, items_in
from milrun.judging.question import Question, amount, names_in, requirements_in
from milrun.judging.report import Report

_MOST_SHOWN = 8


class AppReport(Report):
    """A `Report` on an app's results. Where one of its models fails, it has that one's cause."""

    app: dict[str, Any]
    """The `verdict`, `kind` and `summary` of each of its `models`, and the name of the one that is the `cause`."""
    models: dict[str, Report]
    """Each model's own verdict on its calls."""

    def __init__(self, native: _native.Report, source: str, models: dict[str, Report], cause: str | None) -> None:
        super().__init__(native, ", ".join(models), source)
        brief = {
            name: {key: getattr(each, key) for key in ("verdict", "kind", "summary")} for name, each in models.items()
        }
        self.models, self.app = models, {"models": brief, "cause": cause}
        self._json = json.dumps({**json.loads(self._json), "app": self.app}, indent=1) + "\n"


@dataclass
class Recording:
    """One item's run in PyTorch."""

    name: str
    item: Any
    rewind: Callable[[], None]
    run: Run


@dataclass
class Outcome:
    """One item's run with models. The native verdict reads all but `shown`."""

    name: str
    findings: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    compared: int = 0
    error: float = 0
    metrics: dict[str, float] = field(default_factory=dict)
    parts_at: int = 0
    shown: list[Any] = field(default_factory=list)


def name_in(run: Any, submodule: Any) -> str:
    """As the function reaches it, such as `pipe.vae.decoder`, or else its class."""
    roots = ((name, each) for name, each in reachable_from(run) if hasattr(type(each), "named_modules"))
    names = [
        f"{name}.{path}".rstrip(".") for name, root in roots for path, each in root.named_modules() if each is submodule
    ]
    return min(names, key=len, default=type(submodule).__name__).removeprefix("self.")


class Trial:
    """Runs the app as it is once, and judges any models against that."""

    def __init__(self, run: Any, submodules: Mapping[str, Any], data: Any, options: Mapping[str, Any]) -> None:
        self._app, self._options = App(run, list(submodules.values())), options
        self._names = {module: name for name, module in submodules.items()}
        wanted = list(requirements_in(options.get("require")))
        self._wanted = [
            each._replace(is_ceiling=each.metric.endswith("wer")) if each.is_ceiling is None else each
            for each in wanted
        ]
        named = {each.metric.removeprefix("each_") for each in wanted}
        self._metrics = {
            **{name: PROVIDED[name] for name in PROVIDED if name in named},
            **(options.get("metrics") or {}),
        }
        if unknown := sorted(named - set(self._metrics)):
            raise Error(
                f"there is no metric {unknown[0]} to require; there are: {', '.join([*PROVIDED, *self._metrics])}"
            )
        self._budget = (
            _native.default_budget if options.get("budget") is None else amount("budget", options["budget"]) or 0
        )
        self._recordings: list[Recording] = []
        self._unread: list[Outcome] = []
        if isinstance(data, str):
            raise Error("an app's data is an iterable of items, not a string")
        for count, item in enumerate(items_in(data, copies=False)):
            self._record(f"item {count}", item)
        for module, name in self._names.items():
            if not any(self.calls_of(module)):
                raise Error(
                    self._unread[0].findings[0][1]["message"] if self._unread else f"the app never calls {name}"
                )

    def _record(self, name: str, item: Any) -> None:
        if isinstance(item, Sample):
            rule = "data_ended_early" if item.ends_early else "unreadable_samples"
            return self._unread.append(Outcome(name, [(rule, {"message": item.problem})]))
        rewind = self._app.random_state()
        try:
            self._recordings.append(Recording(name, item, rewind, self._app.run(item, {})))
        except Exception as error:
            self._unread.append(
                Outcome(name, [("unreadable_samples", {"message": f"the app raises {refusal(error)}"})])
            )

    def asked_of(self, module: Any) -> dict[str, Any]:
        """The options for a model's own verdict. A requirement that all meet lifts its budget, and excuses no more."""
        outputs = next(call for run in self.calls_of(module) for call in run).outputs
        is_lifted = self._wanted and any(each.is_floating_point() for each in outputs.values())
        return {"budget": self._budget, "require": {"psnr": -math.inf} if is_lifted else None}

    def calls_of(self, module: Any) -> list[list[Call]]:
        return [[call for call in each.run.calls if call.module is module] for each in self._recordings]

    def _again(self, recording: Recording, parts: Sequence[Part]) -> Run:
        to_now = self._app.random_state()
        recording.rewind()
        try:
            return self._app.run(recording.item, {part.module: part.answers() for part in parts})
        finally:
            to_now()

    def _outcome(self, recording: Recording, parts: Sequence[Part]) -> Outcome:
        expected, outcome = recording.run, Outcome(recording.name, error=math.inf)
        try:
            actual = self._again(recording, parts)
        except Error as error:
            outcome.findings = [("refused", {"message": f"on {recording.name}: {error}"})]
            return outcome
        except Exception as error:
            outcome.findings = [("result_differs", {"message": f"the app raises {refusal(error)}"})]
            return outcome
        found = difference(actual.result, expected.result)
        outcome.compared, outcome.error = found.compared, max(found.error, bool(found.change))
        outcome.parts_at, is_tie = parting(actual, expected, self._budget)
        outcome.shown = sides(recording.item, actual.result, expected.result)
        for name, metric in self._metrics.items():
            try:
                if (value := metric(actual.result, expected.result)) is not None:
                    outcome.metrics[name] = float(value)
            except Exception as error:
                raise Error(f"metric '{name}' fails on {recording.name}: {refusal(error)}") from error
        if outcome.error > self._budget or found.change:
            beyond = f"it is off by {100 * found.error:.3g}% of its scale, over the budget of {100 * self._budget:.3g}%"
            facts = {"message": found.change or beyond, "item": recording.name}
            outcome.findings = [] if self._wanted else [("result_near_tie" if is_tie else "result_differs", facts)]
        return outcome

    def _badness(self, outcome: Outcome) -> tuple[Any, ...]:
        misses = [
            math.inf if math.isnan(value) else (value - each.limit) * (1 if each.is_ceiling else -1)
            for each in self._wanted
            if (value := outcome.metrics.get(each.metric.removeprefix("each_"))) is not None
        ]
        return (
            any(rule != "result_near_tie" for rule, _ in outcome.findings),
            max(misses, default=-math.inf),
            outcome.error,
        )

    def _blame(self, recording: Recording, outcome: Outcome, parts: Sequence[Part]) -> dict[str, Any]:
        """The model that does the most harm by itself, and the call at which the runs part."""
        alone = {part.name: self._outcome(recording, [part]) if len(parts) > 1 else outcome for part in parts}
        calls = [call.module for call in recording.run.calls]
        cause = max(alone, key=lambda name: self._badness(alone[name]))
        images = next(part.images for part in parts if part.name == cause)
        at = min(alone[cause].parts_at, len(calls) - 1)
        return {
            "model": cause,
            "item": recording.name,
            "call": calls[: at + 1].count(calls[at]),
            "of": self._names[calls[at]],
            **({"image": images[0]} if images else {}),
        }

    def judge(self, parts: Sequence[Part], verdicts: dict[str, Report], repairs: list[str] | None = None) -> AppReport:
        outcomes = []
        with Progress() as progress:
            for recording in self._recordings:
                progress.tell(f"running {recording.name} with the models")
                outcomes.append(self._outcome(recording, parts))
        ranked = sorted(
            zip(self._recordings, outcomes, strict=True), key=lambda pair: self._badness(pair[1]), reverse=True
        )
        question = Question(
            self._budget,
            requirements=self._wanted,
            ignore=names_in(self._options.get("ignore")),
            strict=bool(self._options.get("strict")),
        )
        shown = json.dumps([{"item": each.name, "sides": each.shown} for _, each in ranked if each.shown][:_MOST_SHOWN])
        natives = [(name, report._native) for name, report in verdicts.items()]
        judged = _native.app_report([*outcomes, *self._unread], natives, question, shown)
        cause = judged.failing_model() or None
        (recording, worst), *_ = ranked
        if judged.gravity() and recording.run.calls and (worst.findings or self._wanted):
            again = None if cause else difference(self._again(recording, []).result, recording.run.result)
            if again and (again.change or again.error > _native.repeatable_share):
                judged = _native.error_report(
                    "refused",
                    {"message": "the app gives another result each time it runs, with the same random numbers"},
                )
            elif not any(rule == "refused" for rule, _ in worst.findings) and worst.error > 0:
                facts = self._blame(recording, worst, parts)
                judged.add_hint("model_at_fault", facts)
                cause = cause or facts["model"]
        if repairs is not None:
            judged.set_repairs(repairs)
        return AppReport(judged, getattr(self._app.function, "__name__", "the app"), verdicts, cause)


def app_parity(run: Any, models: Mapping[Any, Any], data: Any, options: Mapping[str, Any]) -> AppReport:
    names = [name_in(run, module) for module in models]
    names = [name if names.count(name) == 1 else f"{name} {position + 1}" for position, name in enumerate(names)]
    trial = Trial(run, dict(zip(names, models, strict=True)), data, options)
    parts = [Part(name, *pair, options["threads"]) for name, pair in zip(names, models.items(), strict=True)]
    own = {name: options[name] for name in ("ignore", "threads", "time_limit")}
    verdicts = {
        part.name: part.verdict(trial.calls_of(part.module), own | trial.asked_of(part.module)) for part in parts
    }
    return trial.judge(parts, verdicts)
