"""Makes one conversion by a recipe, and judges it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from coremltools.converters.mil.mil.passes.defs.quantization import FP16ComputePrecision
from torch.utils.weak import WeakTensorKeyDictionary

from milrun import _native
from milrun.base.failures import refusal
from milrun.base.nests import leaves
from milrun.base.progress import Progress
from milrun.base.turns import quietly
from milrun.conversion.assumptions import Assumption, Assumptions, branches_heard
from milrun.conversion.obstacles import Obstacle, Stage, name_of_op, node_behind, obstacle_in
from milrun.conversion.recipe import Applied, Recipe
from milrun.conversion.subject import Subject
from milrun.conversion.variations import at_shapes, varied
from milrun.judging import blame
from milrun.judging.parity import judge, names_of
from milrun.judging.report import Report
from milrun.lowering import capture, program
from milrun.lowering.attention import small_masks
from milrun.lowering.graph import decomposed, tensors_in
from milrun.lowering.recurrence import RECURRENT_KINDS
from milrun.sources.torch_places import GraphRunner

_READS = (
    "item",
    "tolist",
    "numpy",
    "__array__",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__contains__",
    "equal",
)


@dataclass(frozen=True)
class Attempt:
    recipe: Recipe
    model: Any
    """None if there is an obstacle, or if export froze a flexible size."""
    report: Report
    gravity: int
    """0 only for a pass that needs no repair."""
    lowering: Any = None
    obstacle: Obstacle | None = None

    def findings(self) -> dict[str, dict[str, Any]]:
        """The first of each rule that is not ignored."""
        every = [*self.report.findings, *self.report.warnings]
        return {each["rule"]: each for each in reversed(every) if "ignored" not in each["facts"]}

    def is_the_converters_fault(self) -> bool:
        return not self.report and not self.report.mistake and "capture_blamed" not in self.findings()

    def ops_at_fault(self) -> list[str]:
        """Those that the converter was given, and then the source's."""
        report, fused = self.report, self.findings().get("fused_source_ops", {"facts": {"source_ops": []}})
        nodes = (node_behind(self.lowering, name) for name in [report.culprit or "", *report.mil_ops])
        given = [name_of_op(node.target) for node in nodes if node] + [self.obstacle.given_op if self.obstacle else ""]
        own = [*([report.source_op["name"]] if report.source_op else []), *fused["facts"]["source_ops"]]
        names = (name.rpartition("::")[2].partition(".")[0] for name in (*given, *own))
        return [name for name in dict.fromkeys(names) if name]

    def as_made(self) -> Recipe:
        """With only what the lowering used, and with the repairs that it made."""
        if self.lowering is None:
            return self.recipe
        changes, graph = self.lowering.changes, self.lowering.program.graph
        used = tuple(each for each in self.recipe.rewrites if any(each is change[0] for change in changes))

        # What a rewrite's own ops need is not the user's concern.
        own = [(how, op) for how, op, node in changes if node.op == "call_function" and op == name_of_op(node.target)]

        def ops_of(is_meant: Any) -> str:
            return ", ".join(sorted({op for how, op in own if is_meant(how, op)}))

        told = {
            "rewritten_ops": (
                "Wrote {} in other ops.",
                ops_of(lambda how, _: getattr(how, "is_told", False) and how is not small_masks),
            ),
            "decomposed_ops": (
                "Replaced {} by PyTorch's own decomposition.",
                ops_of(lambda how, op: how is decomposed and op not in self.recipe.distrusted),
            ),
            "small_masks": ("Clamped the masks that fp16 cannot hold to 2e4.", small_masks in used),
            "unsafe_passes": ("Left out the pass {}.", ", ".join(dict.fromkeys(self.lowering.unsafe_passes))),
        }
        made = (Applied.of(rule, sentence.format(what)) for rule, (sentence, what) in told.items() if what)
        recurs = any(name_of_op(node.target) in RECURRENT_KINDS for node in graph.nodes if callable(node.target))
        return replace(self.recipe, rewrites=used, has_recurrence=recurs, repairs=(*made, *self.recipe.repairs))


_PRODUCTS = {"linear", "matmul", "einsum", "mm", "bmm", "addmm"}


def _chooses_for_a_product(graph: Any) -> bool:
    """Whether a product reads what follows from a ranking. One at a model's end is judged as it is."""
    calls = [(node, name_of_op(node.target)) for node in graph.nodes if node.op == "call_function"]
    products = [node for node, name in calls if _PRODUCTS.intersection(name.split("_"))]
    needed = program.needed_for(products)
    return any(name == "topk" and node in needed for node, name in calls)


@contextlib.contextmanager
def _constants_recorded() -> Iterator[list[tuple[str, np.ndarray]]]:
    """Those that the converter is about to round to fp16."""
    recorded: list[tuple[str, np.ndarray]] = []
    transform = FP16ComputePrecision.transform_op

    def record(self: Any, op: Any) -> None:
        for _, each in leaves(dict(op.inputs)):
            if each.op is not None and each.val is not None and np.asarray(each.val).dtype == np.float32:
                recorded.append((each.name, np.ascontiguousarray(each.val)))
        transform(self, op)

    with mock.patch.object(FP16ComputePrecision, "transform_op", record):
        yield recorded


class _ValueReads(torch.overrides.TorchFunctionMode):
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        self.are_any = False
        self._from_inputs = WeakTensorKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        if any(each in self._from_inputs for each in tensors_in([arguments, options])):
            name = getattr(function, "__name__", "")
            self.are_any |= name in _READS
            self._from_inputs.update(dict.fromkeys(tensors_in([result, arguments[:1] if name.endswith("_") else ()])))
        return result


class Attempts:
    """The module is exported once for all recipes that declare the same shapes."""

    def __init__(self, subject: Subject, options: dict[str, Any], progress: Progress) -> None:
        self._subject, self._options, self.progress = subject, options, progress
        self.may_be_traced = not subject.is_exported
        self._stage: Stage = "Capture"
        self._lowering: Any = None
        self._originals: list[tuple[str, np.ndarray]] = []
        self._stages: dict[str, str | None] = {}
        self._exports: dict[Any, tuple[Any, list[Assumption]]] = {}
        self._refusals: dict[Any, Exception] = {}

    def make(self, recipe: Recipe) -> Attempt:
        inputs, assumptions = recipe.arguments["inputs"], None
        self._stage, self._lowering = "Capture", None
        try:
            if recipe.frontend == "export":
                with quietly():
                    frozen = Assumptions(*self._exported(inputs), inputs).frozen_size()
                if frozen:
                    return self._finished(recipe, None, _native.error_report("assumed_by_export", frozen))
            with quietly(), _constants_recorded() as self._originals:
                model = self._convert(recipe)
        except Exception as error:
            return self._stopped(recipe, obstacle_in(error, self._stage, self._lowering))
        self.progress.tell("judging it")
        self.progress.clear()
        steps = self._subject.steps
        variations = list(varied(steps, inputs, self._options["data"] is not None))
        # The lowering may have assumed more. A trace assumes whatever export did.
        if known := self._exports.get(self._key(inputs)):
            assumptions = Assumptions(*known, inputs)
            for shapes in assumptions.counterexamples():
                name = "the example at the shapes " + ", ".join(str(list(each)) for each in shapes)
                variations.append((name, [at_shapes(steps[0], shapes)]))
        judged = judge(
            model,
            self._subject.source,
            steps,
            {**self._options, "variations": variations, "originals": self._originals},
        )
        attempt = self._finished(recipe, model, judged)
        report = attempt.report
        if not assumptions or report.kind not in ("logic", "shape") or not report.inputs or report.mistake:
            return attempt
        facts = assumptions.broken_at(tuple(np.shape(each) for each in report.inputs[0].values()))
        if facts and (self._subject.is_exported or self._is_as_exported(attempt)):
            judged.set_mistake("assumed_by_export", facts)
        elif not facts and not self._subject.is_exported and self._is_as_exported(attempt):
            judged.add_hint("capture_blamed", {})
        return self._finished(recipe, model, judged)

    def foreseen(self, recipe: Recipe) -> Recipe:
        """One choice of an expert that rounding turns changes much, and an example seldom shows that."""
        inputs = recipe.arguments["inputs"]
        if recipe.frontend != "export" or not recipe.is_fp16 or recipe.arguments.get("convert_to") == "neuralnetwork":
            return recipe
        with contextlib.suppress(Exception), quietly():  # The first attempt meets it again, and tells of it.
            if _chooses_for_a_product(self._exported(inputs)[0].graph):
                precise = replace(recipe, selectors=("not leads_to_a_ranking(op)",))
                return precise.told("rankings_at_fp32", "Kept the scores by which it chooses, as of experts, at fp32.")
        return recipe

    def stage_at_fault(self, attempt: Attempt) -> str | None:
        """One of the converter's passes, or its frontend. Finding it takes several conversions."""
        report, text = attempt.report, attempt.recipe.text()
        if attempt.model is None or report.kind not in ("logic", "shape") or not attempt.is_the_converters_fault():
            return attempt.obstacle.converter_pass if attempt.obstacle else None
        if text not in self._stages:
            self.progress.tell("looking for the converter's pass at fault")
            judge_it = functools.partial(
                self._judge, source=self._subject.source, inputs=report.inputs or self._subject.steps
            )
            self._stages[text] = blame.bisect(lambda: self._convert(attempt.recipe), judge_it, report).stage
        return self._stages[text]

    def reads_values(self) -> bool:
        """Whether the module takes its inputs' values into Python, where a trace would freeze them."""
        subject = self._subject
        with contextlib.suppress(Exception), quietly(), capture.plain_layers():
            flat, tensors = capture.flattened(subject.module, subject.example, subject.inputs, shares_weights=False)
            with _ValueReads(list(tensors)) as reads:
                flat(tensors)
            return reads.are_any
        return True

    @staticmethod
    def _key(inputs: list[Any]) -> Any:
        return repr(capture.flexible_sizes(inputs))

    def _exported(self, inputs: list[Any]) -> tuple[Any, list[Assumption]]:
        key, heard = self._key(inputs), list[Assumption]()
        if key in self._refusals:
            raise self._refusals[key]
        if key not in self._exports:
            try:
                with branches_heard(heard):
                    self._exports[key] = capture.exported(self._subject.module, self._subject.example, inputs), heard
            except Exception as error:
                self._refusals[key] = error
                raise
        return self._exports[key]

    def _convert(self, recipe: Recipe) -> Any:
        def lower(*arguments: Any) -> Any:
            self._stage = "Lowering"
            self._lowering = program.lower(*arguments)
            return self._lowering

        def without_passes(*arguments: Any) -> Any:
            self._stage = "The converter"  # This is the last step before it.
            return capture.without_passes(*arguments)

        steps = {
            "exported": lambda *given: self._exported(given[-1])[0],
            "lower": lower,
            "without_passes": without_passes,
        }
        with quietly():
            return recipe.run(self._subject.module, self._subject.example, **steps)

    def _judge(self, model: Any, source: Any, inputs: Any) -> Report:
        options = {**self._options, **blame.options(self._options["ignore"]), "only_given": True}
        return Report(judge(model, source, inputs, options), "", "source")

    def _finished(
        self, recipe: Recipe, model: Any, judged: _native.Report, obstacle: Obstacle | None = None
    ) -> Attempt:
        names = names_of(model, self._subject.module)
        report = Report(judged, names[0] if model else "", names[1])
        if report.partial:
            raise KeyboardInterrupt
        # A pass that overflows on the way will not hold on other inputs. A model that cannot be judged is of less use
        # than one that is wrong, unless it is only too noisy, and no model is of least.
        gravity = 2 * judged.gravity() or int(bool(not report or report.op_selector))
        is_unusable = report.verdict == "error" and report._rule != "cannot_tell"
        return Attempt(
            recipe, model, report, gravity + 1000 * (is_unusable + 2 * (model is None)), self._lowering, obstacle
        )

    def _stopped(self, recipe: Recipe, obstacle: Obstacle) -> Attempt:
        subject = self._subject
        if obstacle.stage == "Capture" and not subject.is_exported:
            try:
                with quietly(), capture.plain_layers():
                    flat, tensors = capture.flattened(subject.module, subject.example, subject.inputs, False)
                    flat(tensors)
            except Exception as error:
                refused = _native.error_report("source_refuses_inputs", {"message": str(refusal(error))})
                return self._finished(recipe, None, refused)
        judged = _native.error_report("not_converted", obstacle.facts())
        if obstacle.source_op:
            judged.set_source_op(obstacle.source_op, obstacle.module, obstacle.file, obstacle.line)
        return self._finished(recipe, None, judged, obstacle)

    def _is_as_exported(self, attempt: Attempt) -> bool:
        """Whether the model does what the exported graph does where it failed, so that the graph is not the module."""
        with quietly():
            graph = GraphRunner(self._exported(attempt.recipe.arguments["inputs"])[0].module())
        dtypes = [node.meta["val"].dtype for node in graph.graph.find_nodes(op="placeholder")]

        def run(*values: Any) -> Any:
            return graph.run_flat(
                *(torch.as_tensor(each).to(dtype) for each, dtype in zip(values, dtypes, strict=True))
            )

        report = self._judge(
            attempt.model, run, [tuple(map(torch.tensor, step.values())) for step in attempt.report.inputs]
        )
        return report.kind not in ("logic", "shape") or not report.findings[0]["facts"].get("source_takes_it", True)
