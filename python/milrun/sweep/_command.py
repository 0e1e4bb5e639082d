"""`milrun sweep`."""

from __future__ import annotations

import logging
import signal
import sys
import warnings

from milrun.base.errors import Error
from milrun.sweep import _flags


def main(words: list[str]) -> int:
    flags = _flags.parse(words)
    # On Linux, coremltools greets whoever imports it with a dozen warnings.
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that the children are ended too.
    try:
        try:
            from milrun.sweep._run import sweep
        except ImportError as error:
            raise Error(f"a sweep needs torch and coremltools: {error}") from error
        return sweep(flags)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted; the same command goes on from here", file=sys.stderr)
        return 128 + signal.SIGINT
