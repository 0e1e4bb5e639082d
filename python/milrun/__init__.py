"""Runs Core ML programs on any CPU, and checks them against the model that they were converted from."""

from milrun._native import version as __version__
from milrun.apps.entrance import app_parity, convert_app
from milrun.apps.metrics import matched_boxes, picture_psnr, word_error_rate
from milrun.base.errors import Error, LimitError, ParityError, ParityWarning
from milrun.compression.entrance import compress
from milrun.conversion.entrance import convert, convert_decoder
from milrun.judging.check import Check, check
from milrun.judging.language import generate, text_parity, text_samples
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
    "app_parity",
    "assert_parity",
    "check",
    "compress",
    "convert",
    "convert_app",
    "convert_decoder",
    "generate",
    "load",
    "matched_boxes",
    "parity",
    "patch_coremltools",
    "picture_psnr",
    "text_parity",
    "text_samples",
    "word_error_rate",
]
