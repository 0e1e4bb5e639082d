"""Threads take turns at what torch and coremltools keep for the whole process."""

from __future__ import annotations

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator

# coremltools has one builder. Running or capturing a module switches its mode, torch's settings and warnings' filters.
ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A turn at coremltools, which draws several progress bars in each call and logs the errors that it raises."""
    from coremltools.converters.mil import converter

    with (
        ONE_AT_A_TIME,
        contextlib.ExitStack() as undo,
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(),
    ):
        undo.callback(converter._reset_conversion_state)  # It does so itself only after a conversion that succeeds.
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        warnings.simplefilter("ignore")
        yield
