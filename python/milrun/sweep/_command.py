"""`milrun sweep`."""

from __future__ import annotations

from milrun.base.commands import run_command
from milrun.sweep import _flags


def main(words: list[str]) -> int:
    flags = _flags.parse(words)

    def work() -> int:
        from milrun.sweep._run import sweep

        return sweep(flags)

    return run_command("a sweep", work, "interrupted; the same command goes on from here")
