"""Judging a converted model against its source."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from milrun import _native
from milrun._arrays import leaves, map_leaves, named_inputs, to_array
from milrun._errors import Error, LimitError, ParityError
from milrun._failures import interrupts_kept, printable
from milrun._model import Kernels, Limits, Model, ModelLike, Precision, load
from milrun._open_source import open_source
from milrun._preprocess import Preprocess, Probe, probes_of
from milrun._report import Report
from milrun._source import Slot

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(Limits, total=False):
    function: str | None
    precision: Precision
    kernels: Kernels
    threads: int | None
    seed: int
    budget: float | None
    atol: float | None
    rtol: float | None
    preprocess: Preprocess | None
    strict: bool
    blame: bool | Callable[[], Any]


@dataclass(frozen=True)
class Question:
    """What the native verdict is asked."""

    budget: float | None
    tolerance: tuple[float, float] | None
    """atol and rtol."""
    strict: bool
    probes: list[Probe]


def parity(
    model: ModelLike,
    source: Any = None,
    inputs: Any = None,
    *,
    function: str | None = None,
    precision: Precision = "declared",
    kernels: Kernels = "tuned",
    threads: int | None = None,
    seed: int = 0,
    budget: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    preprocess: Preprocess | None = None,
    strict: bool = False,
    blame: bool | Callable[[], Any] = False,
    **limits: Unpack[Limits],
) -> Report:
    """Says whether `model` computes what `source` does and, if not, why and where.

    `source` is an `nn.Module`, TorchScript, an `ExportedProgram`, the path of a `.pt` or `.pt2` file, or any callable.
    Without one, the model's precision is audited against fp64. `inputs` is one array, a tuple of the source's arguments
    or a dictionary by the model's input names; a list of tuples or dictionaries is a series of steps on one state.
    Without inputs, several sets are drawn from `seed`. Neither the source nor the inputs are changed.

    `budget` is the error allowed, as a share of the largest value of an element's kind. `atol` and `rtol` replace the
    automatic verdict with a fixed tolerance. With `strict`, a warning fails. Whatever keeps the model from being judged
    gives the verdict `error`, and so does reaching one of the `limits`, which are those of `load`.

    `preprocess` is the source's own function from a PIL image to its tensor, or a dictionary of them by input name. The
    model's scale, bias and colour order are held to it.

    `blame` converts a failing model again, several times, to find the stage of coremltools that breaks it. Give a
    function that repeats the conversion and returns the `MLModel`, or `True` if it was a plain one from torch.
    """

    @interrupts_kept()
    def judge(model: ModelLike, inputs: Any, source: Any = source) -> _native.Report:
        try:
            for name, value in (("budget", budget), ("atol", atol), ("rtol", rtol)):
                if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                    raise Error(f"{name} must be a number of 0 or more, not {value!r}")
            loaded = load(
                model, function=function, precision=precision, kernels=kernels, threads=threads, seed=seed, **limits
            )
            steps = _steps(inputs)
            named = [named_inputs(_by_name(step, loaded)) for step in steps]
            example = _as_arguments(steps[0], loaded) if steps else None
            if preprocess is not None and source is None:
                raise Error("preprocess needs the source that it belongs to")
            tolerance = None if atol is None and rtol is None else (atol or 0, rtol or 0)
            return loaded._native.parity(
                None if source is None else open_source(source, example),
                named,
                Question(budget, tolerance, bool(strict), probes_of(preprocess, loaded)),
                _modules_by_value(model, function),
            )
        except (LimitError, MemoryError) as error:
            return _native.error_report("limit_reached", {"message": printable(str(error) or "out of memory")})
        except Error as error:
            return _native.error_report("refused", {"message": printable(str(error))})

    names = _name_of(model), "" if source is None else _name_of(source)
    judged = judge(model, inputs)
    report = Report(judged, *names)
    if not blame or report.verdict != "fail" or report.mistake or report.kind in ("preprocessing", "warning"):
        return report
    from milrun import _blame

    steps = report.inputs if inputs is None else inputs
    convert = blame if callable(blame) else _blame.plain_conversion(model, source, _steps(steps)[0])
    found = _blame.find(convert, lambda converted, *graph: Report(judge(converted, steps, *graph), *names), report)
    judged.add_hint(found.rule, found.facts)
    return Report(judged, *names, found.stage, found.pipeline)


def assert_parity(model: ModelLike, source: Any = None, inputs: Any = None, **options: Unpack[_Options]) -> Report:
    """`parity`, which raises a `ParityError` with the report unless the verdict is a pass."""
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = parity(model, source, inputs, **options)
    if not report:
        raise ParityError(report)
    return report


def _steps(inputs: Any) -> list[Any]:
    if inputs is None:
        return []
    is_series = isinstance(inputs, list) and inputs and all(isinstance(step, Mapping | tuple) for step in inputs)
    return inputs if is_series else [inputs]


def _by_name(step: Any, model: Model) -> Mapping[str, Any]:
    if isinstance(step, Mapping):
        return step
    values = [value for _, value in leaves(step)]
    names = [feature.name for feature in model.inputs]
    if len(values) > len(names):
        raise Error(f"{len(values)} inputs were given, but the model takes {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=False))


def _as_arguments(step: Any, model: Model) -> Sequence[Any] | None:
    """A step as the source would be called with it; nothing if it leaves an optional input out."""
    if isinstance(step, Mapping):
        step = [step.get(feature.name) for feature in model.inputs]
        step = [value if not isinstance(value, list | tuple) else to_array(value, "an input") for value in step]
    arguments = step if isinstance(step, list | tuple) else [step]
    if len(list(leaves(arguments))) != len(model.inputs):
        return None
    # The source gets a picture preprocessed, so the dtype of its pixels says nothing.
    features = iter(model.inputs)
    return map_leaves(
        lambda value: Slot() if value is not None and next(features).kind == "image" else value, arguments
    )


def _name_of(thing: Any) -> str:
    if isinstance(thing, str | os.PathLike):
        return printable(os.fsdecode(thing))
    return str(getattr(thing, "original_name", None) or getattr(thing, "__name__", type(thing).__name__))


def _modules_by_value(model: Any, function: str | None) -> dict[str, str]:
    """The submodule that each MIL value came from. Only a model fresh from converting TorchScript knows."""
    program = getattr(model, "_mil_program", None)
    if program is None:
        return {}
    from coremltools.converters.mil.mil.scope import ScopeSource

    def operations(block: Any) -> Iterator[Any]:
        for op in block.operations:
            yield op
            for nested in op.blocks:
                yield from operations(nested)

    body = program.functions.get(function or model.function_name or "main")
    return {
        # The last scope is the name of the TorchScript value.
        value.name: ".".join(op.scopes.get(ScopeSource.TORCHSCRIPT_MODULE_NAME, [])[:-1])
        for op in (() if body is None else operations(body))
        for value in op.outputs
    }
