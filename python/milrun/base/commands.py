"""What the commands that are written in Python share."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from milrun.base.errors import Error, importing


def at_least(lowest: int, kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not lowest <= kind(text):
            raise argparse.ArgumentTypeError(f"it must be {lowest} or more")
        return kind(text)

    return number


def write_text(path: Path, text: str) -> None:
    """Whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def run_command(name: str, work: Callable[[], int], when_interrupted: str) -> int:
    # On Linux, coremltools greets whoever imports it with a dozen warnings.
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that it cleans up.
    try:
        with importing(name):
            return work()
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(when_interrupted, file=sys.stderr)
        return 128 + signal.SIGINT
