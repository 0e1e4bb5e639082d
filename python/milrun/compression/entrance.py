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

    `model` is uncompressed, and for iOS16 or later. Half of `data` guides the search, and the result must hold on the
    other half too, against `source` or else `model`. With neither limit, the budget must hold for each sample. With
    only `max_bytes`, the best is the one with the highest PSNR in its worst output. If none will do, the result is the
    best that fits, or else the smallest, with its verdict. A model that fails by more than precision, or cannot be
    judged, comes back at once and uncompressed. The other arguments are as in `parity`, but a failure is located only
    if `time_limit` gives time for that.

    - Left alone are vectors, constants of up to 2048 elements or not of floats, and masks. A mask holds an infinity or
      a magnitude of 1e4; or no product reads it, and it is added to a softmax's scores or has at most 16 distinct
      values.
    - A convolution's int4 has a scale for each output channel, since blocks would keep it off the Neural Engine.
    - Tied weights share a format, also if one is transposed.
    - Palettes are clustered by k-means if scikit-learn is installed, and are evenly spaced otherwise.
    - Activations are not quantized, and nothing is pruned.
    """
    options = {name: value for name, value in locals().items() if name not in ("model", "data", "max_bytes", "source")}
    with importing("compress"):
        from milrun.compression.search import compress
    return compress(model, data, max_bytes, source, options)
