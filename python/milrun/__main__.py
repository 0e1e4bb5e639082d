"""The `milrun` command."""

import importlib
import os
import signal
import sys

from milrun import _native

_IN_PYTHON = {
    "convert": "milrun.conversion.command",
    "generate": "milrun.judging.generate_command",
    "sweep": "milrun.sweep._command",
}


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in _IN_PYTHON:
        return int(importlib.import_module(_IN_PYTHON[sys.argv[1]]).main(sys.argv[2:]))
    # As in the native program: Ctrl-C, or a reader that closes the pipe, ends the process at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _native.run_command_line([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
