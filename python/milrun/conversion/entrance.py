"""`milrun.convert`, which imports coremltools and torch only when it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from milrun.base.errors import importing
from milrun.judging.preprocess import Preprocess
from milrun.judging.question import Metric, Require

if TYPE_CHECKING:
    from milrun.conversion.search import Conversion


def convert(
    module: Any,
    example: Any = None,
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
    """`ct.convert` with a verdict, which repairs the conversion until it passes.

    `example` is what the module is called with: a tensor, a tuple of its arguments or a dictionary of its keywords,
    or a list of those as steps on one state. An `ExportedProgram` may go without. The named arguments are as in
    `parity`. The others go to `ct.convert`; without `inputs`, those follow from the example. Nothing that is given is
    changed. If no repair helps, the result has the best model and a failing report.
    """
    options = {name: value for name, value in locals().items() if name not in ("module", "example", "arguments")}
    with importing("convert"):
        from milrun.conversion.search import convert
    return convert(module, example, options, arguments)


def split_options(as_convert: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the verdict, and the arguments of `ct.convert`."""
    defaults = convert.__kwdefaults__ or {}
    options = {name: as_convert.get(name, default) for name, default in defaults.items()}
    return options, {name: value for name, value in as_convert.items() if name not in defaults}


def convert_decoder(causal_lm: Any, *, context: int = 512, **as_convert: Any) -> Conversion:
    """`convert` for a causal language model of transformers, with its cache as state. `generate` drives the result.

    `context` is the most tokens, or less if the model has fewer positions. Items of `data` may be lists of token ids.
    """
    with importing("convert"):
        from milrun.conversion.decoders import convert_decoder
    return convert_decoder(causal_lm, context, *split_options(as_convert))
