"""The findings that are known, so that a job fails only on new ones."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from milrun._errors import Error
from milrun.sweep._findings import Finding
from milrun.sweep._results import PASS, Unit

FORMAT = 1
# With these the same, a sweep makes the same calls.
_DRAW = ("seed", "torch", "milrun")


@dataclass
class Baseline:
    draw: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, list[str]] = field(default_factory=dict)
    """The wrong calls by key."""
    passed: dict[str, str] = field(default_factory=dict)
    """For each unit, a `+` for each draw that passed and a `-` for any other."""

    @staticmethod
    def read(path: Path) -> Baseline:
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] != FORMAT:
                raise Error(f"the baseline {path} has format {fields['format']}, which needs a later milrun")
            findings = {key: list(calls) for key, calls in fields["findings"].items()}
            return Baseline(dict(fields["draw"]), findings, dict(fields["passed"]))
        except (OSError, ValueError) as error:
            raise Error(f"cannot read the baseline {path}: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise Error(f"{path} is not a baseline; --write-baseline makes one") from error

    def _has_draw(self, settings: dict[str, Any]) -> bool:
        return self.draw == {name: settings[name] for name in _DRAW}

    def is_new(self, finding: Finding, settings: dict[str, Any]) -> bool:
        """A known cause is new again if it takes in a call that used to pass, since it may hide a second one."""
        places = (call.rpartition("#") for calls in finding.calls.values() for call in calls)
        has_spread = any(self.passed.get(unit, "")[int(draw) :].startswith("+") for unit, _, draw in places)
        return not finding.calls.keys() <= self.findings.keys() or (has_spread and self._has_draw(settings))

    def gone(self, findings: list[Finding], units: list[Unit]) -> list[str]:
        """The known keys that did not come up, though every unit that had shown them was run to its end."""
        finished = {unit.name for unit in units if unit.is_finished}
        missing = self.findings.keys() - {key for finding in findings for key in finding.calls}
        return sorted(key for key in missing if {call.rpartition("#")[0] for call in self.findings[key]} <= finished)

    def updated_text(self, findings: list[Finding], units: list[Unit], settings: dict[str, Any]) -> str:
        """What it knew of the units that were not finished this time stays."""
        finished = {unit.name for unit in units if unit.is_finished}
        known = {
            key: {call for call in calls if call.rpartition("#")[0] not in finished}
            for key, calls in self.findings.items()
        }
        for key, calls in (item for finding in findings for item in finding.calls.items()):
            known.setdefault(key, set()).update(calls)
        passed = dict(self.passed) if self._has_draw(settings) else {}
        for unit in (unit for unit in units if unit.is_finished or unit.name not in passed):
            draws = {result.draw for result in unit.results if result.outcome == PASS}
            passed[unit.name] = "".join("+" if draw in draws else "-" for draw in range(max(draws, default=0) + 1))
        fields = {
            "format": FORMAT,
            "draw": {name: settings[name] for name in _DRAW},
            "findings": {key: sorted(calls) for key, calls in sorted(known.items()) if calls},
            "passed": {unit: marks for unit, marks in sorted(passed.items()) if "+" in marks},
        }
        return json.dumps(fields, indent=1) + "\n"
