"""The `milrun` command."""

import os
import signal
import sys

from milrun import _native


def main() -> int:
    if sys.argv[1:2] == ["sweep"]:
        from milrun.sweep import _command

        return _command.main(sys.argv[2:])
    if sys.argv[1:2] == ["convert"]:
        from milrun.conversion import command

        return command.main(sys.argv[2:])
    # As in the native program: Ctrl-C, or a reader that closes the pipe, ends the process at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _native.run_command_line([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
