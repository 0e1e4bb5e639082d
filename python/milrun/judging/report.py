from __future__ import annotations

import html
import json
from typing import Any, Literal

import numpy as np

from milrun import _native


class Rendered:
    """A report in the command line's three forms."""

    _json: str
    _text: str
    _page: str

    def to_json(self) -> str:
        """What `--json` writes; for `parity`, with `stage`."""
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


class Report(Rendered):
    """The outcome of `parity`. Each field of the JSON report is an attribute. It is true only for a pass."""

    format: int
    verdict: Literal["pass", "fail", "error"]
    kind: (
        Literal[
            "shape", "logic", "overflow", "precision", "compression", "kernel", "preprocessing", "refused", "warning"
        ]
        | None
    )
    culprit: str | None
    """The output name of the first wrong MIL op."""
    module: str | None
    """The qualified name of the torch submodule that holds the fault."""
    summary: str
    model: str | None
    source: str | None
    culprit_type: str | None
    source_op: dict[str, Any] | None
    mil_ops: list[str]
    hints: list[str]
    mistake: str | None
    """The rule of the user's own mistake, such as `traced_in_training_mode`, if one explains the failure."""
    fixes: list[dict[str, Any]]
    """What to change: each has a `text`, and perhaps `code` to paste."""
    untried: list[str]
    """What a pass does not cover."""
    device: dict[str, Any] | None
    """For a pass: the oldest systems that load the model, and the Neural Engine's share of its work."""
    keep_fp32: list[str]
    op_selector: str | None
    warnings: list[dict[str, Any]]
    findings: list[dict[str, Any]]
    """The summary, the hints and the ops to keep at fp32 as data, each with a stable `rule`."""
    trials: int
    rerun: str | None
    budget: float
    constants: dict[str, Any] | None
    kernels: dict[str, int] | None
    outputs: list[dict[str, Any]]
    ops: list[dict[str, Any]]
    samples: int
    partial: bool
    metrics: dict[str, dict[str, Any]]
    """For each float output: `psnr`, `cosine`, `top1` and `kl`, as floats or None, and their `spread`."""
    requirements: list[dict[str, Any]]
    data: dict[str, Any] | None
    costs: list[dict[str, Any]]
    sizes: list[dict[str, Any]]
    """From `compress`: the models that it tried."""

    inputs: list[dict[str, np.ndarray]]
    """The inputs that failed, or the worst that passed, by step. Give them to `parity` to repeat it."""

    stage: str | None
    """With `blame`: `frontend`, or the first of the converter's passes that breaks the model."""
    pass_pipeline: Any
    """With `blame`: a `ct.PassPipeline` without that pass, if a conversion with it passes. Otherwise `None`."""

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
