"""`milrun.compress`, which imports coremltools only when it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from milrun.base.errors import importing
from milrun.judging.preprocess import Preprocess
from milrun.judging.question import Metric, Require
from milrun.running.model import ModelLike

if TYPE_CHECKING:
    from milrun.compression.search import Compressed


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
    with importing("compress"):
        from milrun.compression.search import compress
    return compress(model, data, max_bytes, source, options)
