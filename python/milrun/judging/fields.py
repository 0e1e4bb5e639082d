"""The fields of the JSON reports. docs/json.md is made from them, and a test holds them to real reports."""

from __future__ import annotations

from typing import Any, Literal

Kind = Literal[
    "shape", "logic", "overflow", "precision", "compression", "kernel", "preprocessing", "refused", "warning"
]


class Record(dict[str, Any]):
    """An object of a JSON report, whose fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class ParityFields:
    """`milrun parity`, `convert` and `merge`"""

    format: int
    verdict: Literal["pass", "fail", "error"]
    kind: Kind | None
    """The cause of a failure."""
    summary: str
    """The verdict in a sentence or two."""
    model: str | None
    source: str | None
    culprit: str | None
    """The output name of the first wrong MIL op."""
    culprit_type: str | None
    module: str | None
    """The qualified name of the torch submodule that ran the op. A parent that computes nothing else stands for it."""
    source_op: dict[str, Any] | None
    """Its `name`, `file`, `line` and innermost `module`."""
    mil_ops: list[str]
    """The MIL ops that stand for the source's op."""
    mistake: str | None
    """The rule of the user's own mistake, if one is or explains the failure. There is then no culprit."""
    stage: str | None
    """From Python with `blame`: `frontend`, or the first of the converter's passes that breaks the model."""
    hints: list[str]
    fixes: list[dict[str, Any]]
    """What to change: each has a `text`, and perhaps `code` to paste."""
    keep_fp32: list[str]
    """The ops that end an overflow or a loss of precision if they stay at fp32."""
    op_selector: str | None
    """The argument that tells `ct.convert` so."""
    untried: list[str]
    """What a pass does not cover."""
    device: dict[str, Any] | None
    """For a pass: a `summary`; the oldest `systems` that load the model, and their `specification_version`; the
    `neural_engine_share` of the multiply-adds, and whether that is `partly_unknown`; the number of ops that `splits`
    it, and their `splitting_types`."""
    findings: list[dict[str, Any]]
    """The summary, the hints and the ops to keep at fp32, as data. Each has a stable `rule`, an `op`, a `message`, and
    its numbers and names as `facts`."""
    warnings: list[dict[str, Any]]
    """Each has a `rule`, an `op`, a `message` and `facts`. One that was a failure or an error has the fact
    `ignored`."""
    budget: float
    samples: int
    """How many were measured."""
    trials: int
    """How many of them were judged in full."""
    partial: bool
    """Whether an interrupt cut the samples short."""
    rerun: str | None
    """The command that repeats a failure."""
    constants: dict[str, Any] | None
    """Of those that are rounded to fp16 or compressed: their `count` and `elements`, the names of those
    `without_original`, and `elements_without_original`."""
    kernels: dict[str, int] | None
    """The numbers of ops `compared` with libtorch, `skipped` and `differing`."""
    outputs: list[dict[str, Any]]
    """For each output and `step`: `name`, `ok`, `shape`, `expected_shape`; the elements `compared`, `left_out`,
    `differing` and changed by near `ties`; the `worst` one's `index`, `value` and `expected`; `max_abs_error`,
    `max_rel_error`, `noise_ratio`; and as shares of the scale, `error`, the source's own `source_error`, and the
    `smallest_fault` that would have shown. For `logic` they describe the run at fp64."""
    ops: list[dict[str, Any]]
    """For a failure, an audit, `--html` or `explain`, each result's `name`, `type`, `dtype`, `shape`, `module`,
    `arguments` (positions in this list), `neural_engine` as in `check`, `peak` and fp16 `headroom`; and as shares of
    the peak, `error` against fp64, `noise`, and `source_error` of fp64 against the source."""
    metrics: dict[str, dict[str, Any]]
    """By output: `psnr`, `cosine`, `top1`, `kl`, `perplexity`, `source_perplexity` and your own; the `spread` of each,
    with `interval`, `worst`, `worst_hundredth`, `worst_tenth`, `worst_row` and `by_sample`; whether its `rows` are
    `labels`, `tokens` or `values`; the first 100 labels that are `changed`; `by_position`."""
    requirements: list[dict[str, Any]]
    """Each with `output`, `metric`, `limit`, `is_ceiling`, `value` and `met`. JUnit has a test case for each."""
    data: dict[str, Any] | None
    """The numbers of samples that were judged in full (`thorough`), `over_budget` and `unreadable`; their `problems`;
    the `worst`; the `decisive` one; what `merge` needs of a `shard`."""
    costs: list[dict[str, Any]]
    """Compressed weights and quantizers: each with `op`, `weight`, `module`, `bytes`, `kl`, `error` (root mean square,
    as a share of the peak) and the share `clipped`."""
    sizes: list[dict[str, Any]]
    """From `compress`, each model that it tried: `name`, `bytes`, `uniform`, `chosen`, and the required `metric` that
    it missed most, with its worst `value` over the outputs and the halves that were measured."""


class CheckFields:
    """`milrun check`"""

    format: int
    model: str | None
    function: str
    """The one whose ops are listed."""
    refused: bool
    """Whether any finding is."""
    summary: str
    findings: list[Record]
    """Each has a `rule`, an `op`, a `message`, `facts`, a `severity` (`refused` or `warning`), a `module`, and the
    rule's `grade` and `evidence`."""
    needs: Record
    """A `summary`, and the oldest `ios` and `macos` that load the model, as text, with their `specification_version`.
    The two are null for a version newer than milrun knows."""
    neural_engine: Record
    """A `summary`; and `can`, `cannot` and `unknown`, each with its `ops`, `multiply_adds` and their `share`."""
    ops: list[Record]
    """Each has `name`, `type`, `neural_engine` (null for unknown), `reason`, whether it `splits` the model,
    `multiply_adds`, `module`, `dtype`, `shape` and `arguments`."""


class SuiteFields:
    """`milrun test`"""

    format: int
    passed: int
    failed: int
    shard: dict[str, Any] | None
    cases: list[dict[str, Any]]
    """Each has `name`, `passed`, `problem`, `seconds`, `verdict`, `kind`, `culprit`, `module`, `culprit_right`,
    `module_right`, `text` and `warnings`. In JUnit, warnings are a test's `system-out`."""


class BenchFields:
    """`milrun bench`"""

    format: int
    load_ms: float
    first_ms: float
    """The first run, which packs the weights."""
    min_ms: float
    """Of one warm run."""
    median_ms: float
    runs: int
    packed_bytes: int
    """The weights as packed."""
    ops: list[dict[str, Any]]
    """Each op's `name`, `type` and `ms`. These runs are not fused, so they add up to more than a warm run. Updates of a
    state are left out, since watching one copies the state."""
