"""Judging a converted model against its source."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from milrun import _native
from milrun.base.errors import Error, LimitError, ParityError, ParityWarning
from milrun.base.failures import interrupts_kept, printable
from milrun.base.progress import Progress
from milrun.judging.data import Samples, sample_of, steps_in
from milrun.judging.preprocess import Preprocess, Preprocessing
from milrun.judging.question import Metric, Question, Require, amount, labels_of, names_in, own_metrics, requirements_in
from milrun.judging.report import Report
from milrun.running.model import IfPipeline, Kernels, Limits, ModelLike, Precision, is_mlmodel, load
from milrun.sources.open_source import open_source

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PACKAGE_SUFFIXES = (".mlpackage", ".mlmodelc", ".mlmodel", ".mil", ".zip", ".pte")


class _Options(Limits, total=False):
    data: Any
    require: Require | None
    metrics: Mapping[str, Metric] | None
    fit: Literal["crop", "stretch", "pad"] | None
    preprocess: Preprocess | None
    function: str | None
    stage: int | str | None
    precision: Precision
    kernels: Kernels
    threads: int | None
    seed: int
    budget: float | None
    atol: float | None
    rtol: float | None
    ignore: Sequence[str]
    strict: bool
    time_limit: float | None
    explain: bool
    blame: bool | Callable[[], Any]


_RUNNING = {"precision", "kernels", "threads", "seed", *Limits.__annotations__}
_ASKED = {
    *_Options.__annotations__,
    "only_given",
    "only_measures",
    "known",
    "variations",
    "originals",
    "source_memory",
} - _RUNNING
"""Any other option goes to `load`, which refuses one that it does not know."""


def parity(
    model: ModelLike,
    source: Any = None,
    inputs: Any = None,
    *,
    data: Any = None,
    require: Require | None = None,
    metrics: Mapping[str, Metric] | None = None,
    fit: Literal["crop", "stretch", "pad"] | None = None,
    preprocess: Preprocess | None = None,
    function: str | None = None,
    stage: int | str | None = None,
    precision: Precision = "declared",
    kernels: Kernels = "tuned",
    threads: int | None = None,
    seed: int = 0,
    budget: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    time_limit: float | None = None,
    explain: bool = False,
    blame: bool | Callable[[], Any] = False,
    **limits: Unpack[Limits],
) -> Report:
    """Says whether `model` computes what `source` does and, if not, why, where and what to change.

    `source` is one of these. A `.pt` or `.pt2` file is code: use only one that you trust.

    - An `nn.Module`, a function of tensors, TorchScript, an `ExportedProgram`, or the path of one. A fault is traced to
      the torch op, its submodule and its line.
    - Another `MLModel`, or its path.
    - The path of an `.onnx` file. It needs `onnxruntime`, and `onnx` to name the node.
    - Any other function, as of TensorFlow, JAX or numpy. It gets arrays, unless you gave tensors or it refuses arrays.
    - `None`, for an audit of the model's precision against its own run at fp64.

    Arguments go by keyword where each input is named after a parameter, and otherwise in the model's order. Outputs may
    nest in tuples, lists, dictionaries and dataclasses; `None` is passed over. A torch source runs in evaluation mode,
    without gradients, and on copies of the buffers and inputs that it writes; its attributes are put back afterwards.
    State that a function keeps in other objects is its own to reset.

    `inputs` is one array, a tuple of the source's arguments or a dictionary by the model's input names. A list of
    tuples or dictionaries is a series of steps on one state. `data` is a folder, or an iterable of such inputs or of
    paths. With neither, samples are drawn from `seed`.

    - `budget` is the error allowed, as a share of an element's scale.
    - `require` replaces it with limits on metrics, such as `{"top1": 0.98}` or such dictionaries by output name.
      `metrics` adds functions of an output and the source's.
    - `atol` and `rtol` replace the automatic verdict with a fixed tolerance.
    - `ignore` makes warnings of the rules that it names. With `strict`, any other warning fails.
    - `preprocess` is the source's function from a PIL image to its tensor, or a dictionary of them by input name. The
      model's scale, bias and colour order are held to it. `fit` says how a picture of another size is fitted.
    - `stage` judges one stage of a pipeline on its own inputs. Of a source that is a pipeline, the same stage is taken.
    - `time_limit` is the seconds for finding the place and the fix, after the verdict: by default 60.
    - `explain` lists the ops, and what each compressed weight costs, for a pass too.
    - `blame` finds the stage of coremltools that breaks a failing model, in about ten conversions, and sets the
      report's `stage` and `pass_pipeline`. Give a function that repeats the conversion and returns the `MLModel`, or
      `True` for a plain `ct.convert` of a torch source. It checks that the model differs from the very graph that the
      converter gets, converts with no optional pass, and then bisects the passes. The few without which no package can
      be written count as the frontend.
    - The other arguments are those of `load`.

    A bad file, a source that raises or a limit gives the verdict `error`. Ctrl-C raises `KeyboardInterrupt` or, within
    `data`, gives a partial report. Any threads may call `parity`, `convert` and `compress` at once: they take turns at
    PyTorch sources and at coremltools, with stderr, logging and warnings off during the latter. No other thread may
    call coremltools itself meanwhile.
    """
    options = {name: value for name, value in locals().items() if name in _Options.__annotations__} | limits
    names = names_of(model, source)
    if stage is not None:
        names = f"{names[0]}, stage {stage}", names[1]
    judged = judge(model, source, inputs, options)
    report = Report(judged, *names)
    is_users_own = (
        report.mistake or report.partial or not report.inputs or report.kind in ("preprocessing", "warning", "refused")
    )
    if not blame or report.verdict != "fail" or is_users_own:
        return report
    from milrun.judging import blame as blaming

    steps = report.inputs if inputs is None or data is not None else inputs
    convert = blame if callable(blame) else blaming.plain_conversion(model, source, steps_in(steps)[0])
    again = {**options, **blaming.options(ignore)}
    found = blaming.find(
        convert, lambda converted, graph=source: Report(judge(converted, graph, steps, again), *names), report
    )
    judged.add_hint(found.rule, found.facts)
    return Report(judged, *names, found.stage, found.pipeline)


def assert_parity(model: ModelLike, source: Any = None, inputs: Any = None, **options: Unpack[_Options]) -> Report:
    """`parity`, which raises a `ParityError` with the report unless the verdict is a pass.

    Each warning of a pass becomes a `ParityWarning`, which pytest lists in its summary and, as the property
    `milrun_warning`, in its JUnit file.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = parity(model, source, inputs, **options)
    if not report:
        raise ParityError(report)
    for each in report.warnings:
        warnings.warn(f"{report.model}: {each['rule']}: {each['message']}", ParityWarning, stacklevel=2)
    return report


@interrupts_kept()
def judge(model: ModelLike, source: Any, inputs: Any, options: Mapping[str, Any]) -> _native.Report:
    """`options` are those of `parity`, and those fields of `Question` that a search sets."""
    try:
        with Progress() as progress:
            return _ask(model, source, inputs, options, progress)
    except (LimitError, MemoryError) as error:
        return _native.error_report("limit_reached", {"message": printable(str(error) or "out of memory")})
    except Error as error:
        return _native.error_report("refused", {"message": printable(str(error))})


def _ask(model: ModelLike, source: Any, inputs: Any, options: Mapping[str, Any], progress: Progress) -> _native.Report:
    data, fit, preprocess, function = (options.get(name) for name in ("data", "fit", "preprocess", "function"))
    stage = options.get("stage")
    if preprocess is not None and (source is None or is_package(source)):
        raise Error("preprocess needs the source that it belongs to, which is no Core ML model")
    running = {name: value for name, value in options.items() if name not in _ASKED}
    loaded = load(model, function=function, stage=stage, **running)
    given = sample_of(steps_in(inputs), "the inputs", loaded)
    samples = None if data is None else Samples(data, loaded)
    example = given.arguments if given.steps or samples is None else samples.example
    preprocessing = None if preprocess is None else Preprocessing(preprocess, loaded)
    atol, rtol = (amount(name, options.get(name)) for name in ("atol", "rtol"))
    question = Question(
        budget=amount("budget", options.get("budget")),
        tolerance=None if atol is None and rtol is None else (atol or 0, rtol or 0),
        requirements=list(requirements_in(options.get("require"))),
        ignore=names_in(options.get("ignore")),
        strict=bool(options.get("strict")),
        explain=bool(options.get("explain")),
        time_limit=amount("time_limit", options.get("time_limit"), may_be_infinite=True),
        probes=preprocessing.probes if preprocessing else (),
        check_picture=preprocessing.check if preprocessing else None,
        data=samples,
        fit=str(fit or "crop"),
        only_given=bool(options.get("only_given")),
        only_measures=bool(options.get("only_measures")),
        known=options.get("known", ()),
        originals=options.get("originals", ()),
        source_memory=options.get("source_memory"),
        variations=[sample_of(steps, name, loaded) for name, steps in options.get("variations", ())],
        metrics=own_metrics(options.get("metrics")),
        labels=labels_of(source),
        show=progress.show if progress.is_visible else None,
    )
    opened = _native_source(
        source, example, function, {**running, "stage": None if stage is None else IfPipeline(stage)}
    )
    return loaded._native.parity(opened, given.steps, question, modules_by_value(model, function))


def _native_source(source: Any, example: Any, function: str | None, running: Mapping[str, Any]) -> Any:
    if not is_package(source):
        return None if source is None else open_source(source, example)
    reference = load(source, **running)
    return (load(source, function=function, **running) if function in reference.functions else reference)._native


def names_of(model: Any, source: Any) -> tuple[str, str]:
    return _name_of(model), "" if source is None else _name_of(source)


def is_package(source: Any) -> bool:
    """Whether it is a Core ML model."""
    return is_mlmodel(source) or (
        isinstance(source, str | os.PathLike) and os.path.normpath(source).endswith(_PACKAGE_SUFFIXES)
    )


def _name_of(thing: Any) -> str:
    if isinstance(thing, str | os.PathLike):
        return printable(os.fsdecode(thing))
    return str(getattr(thing, "original_name", None) or getattr(thing, "__name__", type(thing).__name__))


def modules_by_value(model: Any, function: str | None) -> dict[str, str]:
    """The submodule that each MIL value came from. Only a model fresh from `convert`, or from TorchScript, knows."""
    program = getattr(model, "_mil_program", None)
    if program is None:
        return {}
    from coremltools.converters.mil.mil.scope import ScopeSource

    def operations(block: Any) -> Iterator[Any]:
        for op in block.operations:
            yield op
            for nested in op.blocks:
                yield from operations(nested)

    def module_of(scopes: Any) -> str:
        stack = str(scopes.get(ScopeSource.EXIR_STACK_TRACE, [""])[0])
        if stack.startswith("In module "):  # As the lowering writes it.
            return stack.partition("\n")[0].removeprefix("In module ")
        return ".".join(scopes.get(ScopeSource.TORCHSCRIPT_MODULE_NAME, [])[:-1])  # The last is the value's name.

    body = program.functions.get(function or model.function_name or "main")
    return {
        value.name: module_of(op.scopes) for op in (() if body is None else operations(body)) for value in op.outputs
    }
