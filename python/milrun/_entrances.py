"""The entrances to `milrun.repair`, which imports coremltools and torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from milrun.base.errors import Error
from milrun.judging.preprocess import Preprocess
from milrun.judging.question import Metric, Require
from milrun.running.model import ModelLike

if TYPE_CHECKING:
    from milrun.compression.search import Compressed
    from milrun.conversion.search import Conversion


@contextmanager
def _importing(what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Error(f"{what} needs torch and coremltools: {error}") from error


def convert(
    module: Any,
    example: Any,
    *,
    data: Any = None,
    require: Require | None = None,
    preprocess: Preprocess | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
    **arguments: Any,
) -> Conversion:
    """`ct.convert` with a verdict, which mends the conversion until it passes.

    `example` is as `inputs` of `parity`, and the named arguments as there. The others go to
    `ct.convert`; without `inputs`, those follow from the example. The module is not changed. If no remedy helps, the
    result has the best model and a failing report.
    """
    options = {name: value for name, value in locals().items() if name not in ("module", "example", "arguments")}
    with _importing("convert"):
        from milrun.conversion.search import convert
    return convert(module, example, options, arguments)


def compress(
    model: ModelLike,
    data: Any,
    *,
    require: Require | None = None,
    max_bytes: int | None = None,
    source: Any = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    preprocess: Preprocess | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
) -> Compressed:
    """The smallest mixture of weight formats that meets `require` or, with only `max_bytes`, the best that fits.

    Half of `data` guides the search. The result must hold on the other half too, against `source` or else `model`.
    With neither limit, the budget must hold for each sample. The other arguments are as in `parity`.
    """
    options = {name: value for name, value in locals().items() if name not in ("model", "data", "max_bytes", "source")}
    with _importing("compress"):
        from milrun.compression.search import compress
    return compress(model, data, max_bytes, source, options)
