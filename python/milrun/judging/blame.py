"""Finds the stage of coremltools that breaks a model, by converting it with ever fewer passes."""

from __future__ import annotations

import copy
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import coremltools as ct
import numpy as np
from coremltools.converters import _converters_entry
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipelineManager

from milrun.base.arrays import is_instance
from milrun.base.errors import Error, LimitError
from milrun.base.failures import refusal
from milrun.base.turns import quietly
from milrun.judging.question import names_in
from milrun.judging.report import Report
from milrun.running.model import is_mlmodel, load

FRONTEND = "frontend"

# No package can be written without these, so they always run, and count as part of the frontend.
_ESSENTIAL = (
    "common::dead_code_elimination",
    "common::dedup_op_and_var_names",
    "common::lower_complex_dialect_ops",
    "common::sanitize_input_output_names",
    "common::update_output_dtypes",
    "mil_backend::adjust_io_to_supported_types",
    "mil_backend::insert_image_preprocessing_ops",
    "mil_backend::sanitize_name_strings",
    "nn_backend::handle_unused_inputs",
    "tensorflow::backfill_make_list_elem_type",
    "tensorflow::expand_tf_lstm",
    "tensorflow::tf_lstm_to_core_lstm",
    "torch::torch_tensor_assign_to_core",
    "torch::torch_upsample_to_core_upsample",
)


@dataclass(frozen=True)
class Blame:
    stage: str | None
    rule: str
    facts: dict[str, str]
    pipeline: Any = None


class _Conversions:
    """Repeats a conversion, and chooses among the passes of its three pipelines: frontend, main and backend."""

    def __init__(self, convert: Callable[[], Any], judge: Callable[..., Report]) -> None:
        self._convert, self._judge = convert, judge
        self.passes: list[str] = []
        """Those that may be left out, in order, as of the last conversion."""
        self.main_pipeline: Any = None
        self.failure = ""

    def judge_with(self, keeps: Callable[[int, str], bool]) -> Report | None:
        """None if the conversion raises."""
        passes: list[str] = []

        def apply_some(apply_pipeline: Any, program: Any, pipeline: Any) -> None:
            if not pipeline.pipeline_name.startswith(("frontend_", "backend_")):
                self.main_pipeline = pipeline
            kept = []
            for name in pipeline.passes:
                if name in _ESSENTIAL or keeps(len(passes), name):
                    kept.append(name)
                if name not in _ESSENTIAL:
                    passes.append(name)
            apply_pipeline(program, _with_passes(pipeline, kept))

        try:
            with quietly(), _wrapped(PassPipelineManager, "apply_pipeline", apply_some):
                converted = self._convert()
        except Exception as error:
            self.failure = str(refusal(error))
            return None
        self.passes = passes
        report = self._judge(converted)
        if report._rule == "limit_reached":
            raise LimitError(report.summary)
        return report


def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Any:
    """The wrapper gets the function first. Outside a turn, that might be another thread's wrapper."""
    return mock.patch.object(owner, name, functools.partial(wrapper, getattr(owner, name)))


def _with_passes(pipeline: Any, passes: list[str]) -> Any:
    chosen = ct.PassPipeline(passes, pipeline.pipeline_name)
    chosen.set_options_by_another_pipeline(pipeline)
    return chosen


def _error_of(report: Report) -> float:
    errors = (float(output["error"] or 0) for output in report.outputs if not output["ok"])
    return math.inf if report.kind == "shape" else max(errors, default=math.inf)


def _is_true_to_its_graph(convert: Callable[[], Any], judge: Callable[..., Report]) -> bool:
    """Whether the conversion fails against the source, and passes against the graph that the converter is given."""
    graphs = []

    def keep_graph(mil_convert: Any, model: Any, *arguments: Any, **options: Any) -> Any:
        if is_instance(model, "torch.jit", "ScriptModule") or is_instance(model, "torch.export", "ExportedProgram"):
            graphs.append(copy.deepcopy(model))
        return mil_convert(model, *arguments, **options)

    try:
        with quietly(), _wrapped(_converters_entry, "mil_convert", keep_graph):
            converted = convert()
    except Exception as error:
        refusal(error)
        return False
    return bool(graphs and judge(converted, graphs[-1])) and judge(converted).verdict == "fail"


def options(ignore: Sequence[str]) -> dict[str, Any]:
    """For the verdicts that `find` asks for. Core ML may refuse what a later pass would put right."""
    return {"data": None, "time_limit": 0, "strict": False, "ignore": [*names_in(ignore), "refused"]}


def find(convert: Callable[[], Any], judge: Callable[..., Report], failure: Report) -> Blame:
    """`judge` takes a model and, if it is to stand for the source, a graph."""
    try:
        if failure.kind in ("logic", "shape") and failure.source and _is_true_to_its_graph(convert, judge):
            return Blame(None, "capture_blamed", {})
        return bisect(convert, judge, failure)
    except LimitError as error:
        return Blame(None, "no_stage_blamed", {"message": str(error)})


def bisect(convert: Callable[[], Any], judge: Callable[..., Report], failure: Report) -> Blame:
    conversions = _Conversions(convert, judge)

    def is_broken_after(count: int) -> bool | None:
        report = conversions.judge_with(lambda position, _: position < count)
        if report is None or report.verdict == "error":
            return None
        # Before the cast to fp16 the noise is far lower, so a small fault may show that is not the one at hand.
        return report.verdict == "fail" and _error_of(report) >= min(_error_of(failure), 1) / 100

    at_start = is_broken_after(0)
    if at_start:
        return Blame(FRONTEND, "blamed_frontend", {})
    if not is_broken_after(2**31):
        return Blame(None, "no_stage_blamed", {"message": conversions.failure})

    passes = conversions.passes
    right, wrong = 0 if at_start is False else -1, len(passes)
    undecided = list(range(1, wrong))
    while undecided:
        count = undecided.pop(len(undecided) // 2)
        is_broken = is_broken_after(count)
        if is_broken is not None:
            right, wrong = (right, count) if is_broken else (count, wrong)
            undecided = [each for each in undecided if right < each < wrong]
    if right < 0:
        return Blame(FRONTEND, "blamed_frontend", {"pass": passes[wrong - 1]})
    return _avoid(passes[wrong - 1], conversions)


def _avoid(culprit: str, conversions: _Conversions) -> Blame:
    if not conversions.judge_with(lambda _, name: name != culprit):
        return Blame(culprit, "blamed_pass", {"pass": culprit, "without": "fails"})
    main = conversions.main_pipeline
    # coremltools drops a pass from its other two pipelines only if the default one has it.
    if culprit not in [*main.passes, *ct.PassPipeline.DEFAULT.passes]:
        return Blame(culprit, "blamed_pass", {"pass": culprit, "without": "impossible"})
    pipeline = _with_passes(main, [name for name in main.passes if name != culprit])
    return Blame(culprit, "blamed_pass", {"pass": culprit, "without": "passes"}, pipeline)


def plain_conversion(model: Any, source: Any, step: Any) -> Callable[[], Any]:
    """`ct.convert` with the model's own inputs, target and precision, and otherwise the defaults."""

    def convert() -> Any:
        spec = model.get_spec() if is_mlmodel(model) else ct.utils.load_spec(os.fspath(model))
        if any(not each.type.HasField("multiArrayType") for each in spec.description.input) or spec.description.state:
            raise Error("the model takes more than arrays")
        (block,) = spec.mlProgram.functions["main"].block_specializations.values()
        fp16 = ct.proto.MIL_pb2.FLOAT16
        is_fp16 = any(each.type.tensorType.dataType == fp16 for op in block.operations for each in op.outputs)
        names = [each.name for each in spec.description.input]
        types = _input_types(model, spec)
        program, has_own_shapes = _captured(
            source, [step[name] for name in names] if isinstance(step, Mapping) else step, types
        )
        return ct.convert(
            program,
            inputs=None if has_own_shapes else types,
            minimum_deployment_target=ct.target(spec.specificationVersion),
            compute_precision=ct.precision.FLOAT16 if is_fp16 else ct.precision.FLOAT32,
            skip_model_load=True,
        )

    return convert


def _input_types(model: Any, spec: Any) -> list[Any]:
    types = []
    for feature, described in zip(load(model).inputs, spec.description.input, strict=True):
        array = described.type.multiArrayType
        shape = list(array.shape)
        for axis, sizes in enumerate(array.shapeRange.sizeRanges):
            if sizes.lowerBound != sizes.upperBound:
                shape[axis] = ct.RangeDim(sizes.lowerBound, sizes.upperBound, shape[axis])
        listed = [list(each.shape) for each in array.enumeratedShapes.shapes]
        dtype = np.dtype(feature.dtype.replace("fp", "float")).type
        types.append(ct.TensorType(feature.name, ct.EnumeratedShapes(listed, shape) if listed else shape, dtype))
    return types


def _captured(source: Any, arguments: Any, types: list[Any]) -> tuple[Any, bool]:
    """A fresh form of the source for the converter, which edits what it is given, and whether it came exported."""
    import torch

    from milrun.lowering import capture
    from milrun.sources.torch_source import load_graph

    source = load_graph(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
    if isinstance(source, torch.export.ExportedProgram):
        return source.run_decompositions({}), True
    if not isinstance(source, torch.nn.Module):
        raise Error("the source is no torch model")
    if isinstance(source, torch.jit.ScriptModule):
        return copy.deepcopy(source).eval(), False
    if hasattr(torch.jit, "trace"):
        return capture.traced(source, arguments, types)[0], False
    return capture.exported(capture.copy_of(source, shares_weights=False), arguments, types), False
