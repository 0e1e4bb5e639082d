from __future__ import annotations

import html
import json
from typing import Any

import numpy as np

from milrun import _native
from milrun.judging.fields import ParityFields


class Rendered:
    """A report in the command line's three forms."""

    _json: str
    _text: str
    _page: str

    def to_json(self) -> str:
        """What `--json` writes."""
        return self._json

    def to_html(self) -> str:
        """What `--html` writes: one self-contained page."""
        return self._page

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        style = "width: 100%; height: 42rem; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'


class Report(Rendered, ParityFields):
    """The outcome of `parity`, with each field of its JSON as an attribute.

    It is true only for a pass, prints as text, and shows its page in a notebook.
    """

    inputs: list[dict[str, np.ndarray]]
    """The inputs that failed, or the worst that passed, by step. Give them to `parity` to repeat it."""
    pass_pipeline: Any
    """With `blame`: a `ct.PassPipeline` without the pass at fault, if a conversion with it passes. Otherwise `None`."""

    def __init__(
        self, native: _native.Report, model: str, source: str, stage: str | None = None, pass_pipeline: Any = None
    ) -> None:
        native_json, self._text, self._evidence, self._page, self.inputs = native.render(model, source)
        self._native = native
        fields = {**json.loads(native_json), "stage": stage}
        self._json = json.dumps(fields, indent=1) + "\n"
        vars(self).update(fields, pass_pipeline=pass_pipeline)
        for measured in self.metrics.values():
            measured.update({name: float(value) for name, value in measured.items() if value in ("inf", "-inf", "nan")})

    def to_text(self, verbose: bool = False) -> str:
        """What `print` shows. `verbose` adds the evidence, and leaves nothing out for lack of room."""
        return self._evidence if verbose else self._text

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    @property
    def _rule(self) -> str:
        """That of the summary."""
        return str(self.findings[0]["rule"])

    def __bool__(self) -> bool:
        return self.verdict == "pass"
