"""The findings that are known, so that a job fails only on new ones."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from milrun.base.errors import Error
from milrun.sweep._findings import Finding
from milrun.sweep._results import PASS, Unit

FORMAT = 2
# With these the same, only the converter can change the outcome of a call.
_JUDGING = ("torch", "milrun", "precision", "kernels")


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It knew a call by its number, and does not say which of two numberings it used. So only its findings hold."""
    findings = {key: [call.rpartition("#")[0] for call in calls] for key, calls in fields["findings"].items()}
    return {"judged_with": {}, "findings": findings, "passed": {}}


@dataclass
class Baseline:
    judged_with: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, set[str]] = field(default_factory=dict)
    """The units that show each key."""
    passed: dict[str, set[str]] = field(default_factory=dict)
    """For each unit, the digests of the calls that passed."""

    @staticmethod
    def read(path: Path) -> Baseline:
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] not in (1, FORMAT):
                raise Error(f"the baseline {path} has format {fields['format']}, which needs a later milrun")
            fields = _from_format_1(fields) if fields["format"] == 1 else fields
            findings = {key: set(units) for key, units in fields["findings"].items()}
            passed = {unit: set(digests.split()) for unit, digests in fields["passed"].items()}
            return Baseline(dict(fields["judged_with"]), findings, passed)
        except (OSError, ValueError) as error:
            raise Error(f"cannot read the baseline {path}: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise Error(f"{path} is not a baseline; --write-baseline makes one") from error

    def _passed_with(self, settings: dict[str, Any]) -> dict[str, set[str]]:
        return self.passed if self.judged_with == {name: settings[name] for name in _JUDGING} else {}

    def is_new(self, finding: Finding, settings: dict[str, Any]) -> bool:
        """A known cause is new again if it takes in a call that used to pass, since it may hide a second one."""
        passed = self._passed_with(settings)
        return any(
            key not in self.findings or result.digest in passed.get(unit, ())
            for key, members in finding.wrong.items()
            for unit, result in members
        )

    def gone(self, findings: list[Finding], units: list[Unit]) -> list[str]:
        """The known keys that did not come up, though every unit that had shown them was run to its end."""
        finished = {unit.name for unit in units if unit.is_finished}
        missing = self.findings.keys() - {key for finding in findings for key in finding.wrong}
        return sorted(key for key in missing if self.findings[key] <= finished)

    def updated_text(self, findings: list[Finding], units: list[Unit], settings: dict[str, Any]) -> str:
        """What it knew of the units that were not finished this time stays."""
        finished = {unit.name for unit in units if unit.is_finished}
        known = {key: names - finished for key, names in self.findings.items()}
        for key, members in (item for finding in findings for item in finding.wrong.items()):
            known.setdefault(key, set()).update(unit for unit, _ in members)
        passed = dict(self._passed_with(settings))
        for unit in (unit for unit in units if unit.is_finished or unit.name not in passed):
            passed[unit.name] = {result.digest for result in unit.results if result.outcome == PASS}
        fields = {
            "format": FORMAT,
            "judged_with": {name: settings[name] for name in _JUDGING},
            "findings": {key: sorted(names) for key, names in sorted(known.items()) if names},
            "passed": {unit: " ".join(sorted(digests)) for unit, digests in sorted(passed.items()) if digests},
        }
        return json.dumps(fields, indent=1) + "\n"
