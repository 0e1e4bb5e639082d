"""The outcome of each call, kept in a file per unit so that a sweep can be stopped, resumed and merged."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from milrun.base.commands import write_text

PASS = "pass"
UNSUPPORTED = "unsupported"
RAISED = "raised"
WRONG = "wrong"
SET_ASIDE = "set aside"
OUTCOMES = (PASS, UNSUPPORTED, RAISED, WRONG, SET_ASIDE)


@dataclass(frozen=True)
class Result:
    outcome: str
    reason: str = ""
    traits: list[str] = field(default_factory=list)
    kind: str | None = None
    """Of a wrong call. One that is set aside although its conversion may be right has the rule that says why."""
    fault: dict[str, Any] | None = None
    """For a wrong call: the `key` of its cause, the `stage`, the simplest `call`, and the `fixes` seen to work."""
    draw: int = 0
    """Which of the unit's draws it was. Some are left out, so this is not its position."""
    digest: str = ""
    seconds: float = 0
    milrun_seconds: float = 0


@dataclass
class Unit:
    name: str
    results: list[Result] = field(default_factory=list)
    is_finished: bool = False


class Store:
    """A unit's file starts with the settings that it was made with, and ends with `null` once it is finished."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self.folder = output / "calls"
        self.settings = settings

    def _file(self, unit: str) -> Path:
        return self.folder / f"{unit}.jsonl"

    def read(self, unit: str) -> Unit:
        """Nothing is kept of a unit that other settings or another converter made, or of a line that was cut short."""
        file = self._file(unit)
        lines = file.read_text(encoding="utf-8").split("\n")[:-1] if file.exists() else []
        rows = [json.loads(line) for line in lines]
        if rows[:1] != [self.settings]:
            return Unit(unit)
        return Unit(unit, [Result(**row) for row in rows[1:] if row is not None], rows[-1] is None)

    def write(self, unit: Unit) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        rows = [self.settings, *map(asdict, unit.results), *[None] * unit.is_finished]
        write_text(self._file(unit.name), "".join(f"{json.dumps(row)}\n" for row in rows))

    def append(self, unit: str, result: Result | None) -> None:
        with self._file(unit).open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(result and asdict(result))}\n")
