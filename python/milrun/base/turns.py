"""Threads take turns at what torch and coremltools keep for the whole process."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import threading
import warnings
from collections.abc import Iterator

# coremltools has one builder. Running or capturing a module switches its mode, torch's settings and warnings' filters.
ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """A turn at export or coremltools, which draw progress bars, and print and log the errors that they raise."""
    with (
        ONE_AT_A_TIME,
        contextlib.ExitStack() as undo,
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(),
    ):
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        warnings.simplefilter("ignore")
        # They make millions of objects, and each full collection would walk all of torch and transformers again.
        if not gc.get_freeze_count():
            gc.freeze()
            undo.callback(gc.unfreeze)
        yield


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A turn at coremltools."""
    from coremltools.converters.mil import converter

    with silenced():
        try:
            yield
        finally:
            converter._reset_conversion_state()  # It does so itself only after a conversion that succeeds.
