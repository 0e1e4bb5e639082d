"""What can be said of a model with no inputs and no source."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from milrun.judging.fields import CheckFields, Record
from milrun.judging.parity import modules_by_value, names_of
from milrun.judging.report import Rendered
from milrun.running.model import Limits, ModelLike, load

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Check(Rendered, CheckFields):
    """The outcome of `check`, with each field of its JSON as an attribute, as in `check.findings[0].rule`.

    It is true unless Core ML refuses the model, prints as text, and shows its page in a notebook.
    """

    def __init__(self, as_json: str, text: str, page: str) -> None:
        self._json, self._text, self._page = as_json, text, page
        vars(self).update(json.loads(as_json, object_hook=Record))

    def __bool__(self) -> bool:
        return not self.refused


def check(
    model: ModelLike, *, function: str | None = None, stage: int | str | None = None, **limits: Unpack[Limits]
) -> Check:
    """Says whether Core ML will load `model`, by the rules that are known, and which ops the Neural Engine can run.

    The rules are applied to every function; `function` chooses the one whose ops are listed. `stage` takes one stage
    of a pipeline. A file that milrun cannot read raises an `Error`, as in `load`.
    """
    loaded = load(model, function=function, stage=stage, **limits)
    name = names_of(model, None)[0] + ("" if stage is None else f", stage {stage}")
    return Check(*loaded._native.check(name, modules_by_value(model, function)))
