"""The pages that are made from the code are current, and say all that there is."""

import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))
import make_reference

from milrun.judging import fields


def test_no_page_is_stale():
    stale = [name for name, text in make_reference.pages().items() if (make_reference.DOCS / name).read_text() != text]
    assert not stale, "run scripts/make_reference.py"


def test_every_rule_has_a_page(milrun):
    rules = re.findall(r"^\| `(\w+)`", milrun("rules").stdout, re.M)
    assert len(rules) > 100
    for rule in rules:
        page = milrun("explain", rule).stdout
        assert page.startswith(f"{rule}: ") and max(map(len, page.splitlines()[:3])) <= 100, page
        assert all(f"\n  {label} " in page for label in ("matters", "example", "fix")), page
    assert milrun("explain", "no_such_rule").returncode == 2


@pytest.mark.parametrize("command", ["parity", "check", "test", "bench"])
def test_the_documented_fields_are_those_of_a_real_report(milrun, buggy, command):
    model = buggy / "model.mlpackage"
    words, documented = {
        "parity": (milrun.files(buggy), fields.ParityFields),
        "check": ([model], fields.CheckFields),
        "test": ([buggy], fields.SuiteFields),
        "bench": ([model, "--inputs", buggy / "inputs.npz", "--seconds", "0"], fields.BenchFields),
    }[command]
    report = milrun.json(command, *words)
    assert set(report) == set(documented.__annotations__) - {"stage"}

    rows = dict(
        re.findall(
            r"^\| `(\w+)` (.*)", "".join(make_reference.attribute_table(make_reference.definition_of(documented))), re.M
        )
    )
    for name, value in report.items():
        inner = value[0] if value and isinstance(value, list) else value
        if isinstance(inner, dict) and name != "metrics":
            assert [key for key in inner if f"`{key}`" not in rows[name]] == [], name
