"""Runs Core ML programs on any CPU, and checks them against the model that they were converted from."""

from milrun._native import version as __version__
from milrun.base.errors import Error, LimitError, ParityError, ParityWarning
from milrun.compression.entrance import compress
from milrun.conversion.entrance import convert
from milrun.judging.check import Check, check
from milrun.judging.language import text_parity, text_samples
from milrun.judging.parity import assert_parity, parity
from milrun.judging.report import Report
from milrun.running.coremltools_proxy import patch_coremltools
from milrun.running.model import Feature, Model, State, load

__all__ = [
    "Check",
    "Error",
    "Feature",
    "LimitError",
    "Model",
    "ParityError",
    "ParityWarning",
    "Report",
    "State",
    "__version__",
    "assert_parity",
    "check",
    "compress",
    "convert",
    "load",
    "parity",
    "patch_coremltools",
    "text_parity",
    "text_samples",
]
