"""Runs Core ML programs on any CPU, and checks them against the model that they were converted from."""

from milrun._check import Check, check
from milrun._coremltools import patch_coremltools
from milrun._errors import Error, LimitError, ParityError, ParityWarning
from milrun._language import text_parity, text_samples
from milrun._model import Feature, Model, State, load
from milrun._native import version as __version__
from milrun._parity import assert_parity, parity
from milrun._repair import compress, convert
from milrun._report import Report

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
