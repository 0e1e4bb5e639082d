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

    It runs twice for each item of `data`, on the same random numbers, and each call is a sample for that model's own
    verdict. Text and whole numbers must be equal, near ties aside, and floats within the budget. `require` replaces
    that, and the budget inside, with limits on `wer`, `boxes`, `psnr` or your `metrics` of the two results.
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

    Their examples, flexible shapes and data come from those calls. `metrics` and `require` are of the app's results.
    """
    with importing("convert_app"):
        from milrun.apps.search import convert_app
    return convert_app(run, submodules, data, *split_options(as_convert))
