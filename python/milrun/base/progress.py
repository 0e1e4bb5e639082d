"""One line that is overwritten as work goes on."""

from __future__ import annotations

import shutil
import sys
import time
from types import TracebackType

_QUIET_SECONDS = 0.5
_SECONDS_BETWEEN = 0.1


class Progress:
    """It shows only on a terminal or in a notebook, and only once the work has taken a moment."""

    logs = False
    """Elsewhere, each long step then gets a line of its own."""

    def __init__(self) -> None:
        in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
        self.is_visible = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        self._stream = sys.stderr
        self._start = time.monotonic()
        self._due = self._start + _QUIET_SECONDS
        self._width = 0

    def show(self, text: str) -> None:
        if self.is_visible and (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN
            self._write(f"milrun [{now - self._start:.0f} s] {text}"[: shutil.get_terminal_size((120, 0)).columns - 1])

    def tell(self, text: str) -> None:
        """For a step that takes long and says nothing on the way."""
        if self.logs and not self.is_visible:
            print(f"[{time.monotonic() - self._start:.0f} s] {text}", file=self._stream, flush=True)
        self._due = 0
        self.show(text)

    def clear(self) -> None:
        if self._width:
            self._write("")

    def _write(self, line: str) -> None:
        # Notebooks know no code that erases a line.
        self._stream.write("\r" + line.ljust(self._width) + ("" if line else "\r"))
        self._stream.flush()
        self._width = len(line)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.clear()
