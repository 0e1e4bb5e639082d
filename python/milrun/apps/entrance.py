"""`milrun.app_parity` and `milrun.convert_app`, which import torch and coremltools only when they are called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from milrun import _native
from milrun.base.errors import Error, importing
from milrun.base.failures import printable
from milrun.conversion.entrance import split_options
from milrun.judging.question import Require
from milrun.judging.report import Report
from milrun.running.model import ModelLike

if TYPE_CHECKING:
    from milrun.apps.search import AppConversion

AppMetrics: TypeAlias = Mapping[str, Callable[[Any, Any], "float | None"]]


def app_parity(
    run: Callable[[Any], Any],
    models: Mapping[Any, ModelLike],
    data: Any,
    *,
    metrics: AppMetrics | None = None,
    require: Require | None = None,
    budget: float | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    threads: int | None = None,
    time_limit: float | None = None,
) -> Report:
    """Says whether `run(item)` gives the same results if `models` answer the calls of their submodules.

    It runs twice for each item of `data`, with the same random numbers from torch, numpy, `random` and any
    `torch.Generator` that the item holds or the function names. Each call is a sample for that model's own verdict, and
    a model that fails there fails the app. A failure names the model at fault, found by putting in one at a time, and
    the call at which the runs part. The result is an `AppReport`.

    Text and whole numbers must be equal, and floats within the budget. If the runs part at a choice, and all outputs
    before it were within the budget of their spread, that is the warning `result_near_tie`. `require` replaces that,
    and the budget inside, with limits on `wer`, `boxes`, `psnr` or your `metrics` of the two results, the model's
    first. It never excuses a wrong function or an overflow.

    - Tensors and numbers go to the inputs of their names, or else to the first ones. An output that the model lacks
      becomes NaN.
    - A cache of transformers goes as all the tokens so far, also in a beam search. A model from `convert_decoder` gets
      only the new ones.
    - For an `ImageType` input goes the item's one picture, resized, so that the model's scale and bias are judged.
    """
    options = {name: value for name, value in locals().items() if name not in ("run", "models", "data")}
    with importing("app_parity"):
        from milrun.apps.verdict import app_parity
    try:
        return app_parity(run, models, data, options)
    except Error as error:
        return Report(_native.error_report("refused", {"message": printable(str(error))}), "", "")


def convert_app(
    run: Callable[[Any], Any], submodules: Mapping[str, Any], data: Any, **as_convert: Any
) -> AppConversion:
    """Converts the submodules that `run(item)` calls, and judges the whole as `app_parity` does.

    Name submodules that are called through `forward`, such as `vae.decoder`. Their examples, flexible shapes and data
    come from those calls: an axis is flexible as far as the calls vary it, one that grows by a token goes up to 512 or
    the model's limit, and a number that never changes is fixed. A decoder gets no cache. `metrics` and `require` are of
    the app's results. If the whole fails by precision, the model at fault is converted again: within the usual budget,
    and then at fp32.
    """
    with importing("convert_app"):
        from milrun.apps.search import convert_app
    return convert_app(run, submodules, data, *split_options(as_convert))
