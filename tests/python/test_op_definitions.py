"""Holds the op declarations to coremltools' registry, by way of docs/ops.md, which a C++ test holds to them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil.mil import types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

OPSETS = {15: ct.target.iOS15, 16: ct.target.iOS16, 17: ct.target.iOS17, 18: ct.target.iOS18, 26: ct.target.iOS26}
# Programs hold these, although coremltools has no class for them.
ONLY_IN_FILES = {"write_state", "custom_layer"}
# These are lowered before a program is saved.
ONLY_IN_PYTHON = {"_const_symbolic", "coreml_update_state"}

ROW = re.compile(r"^\| `(\w+)` \| ([\d, ]+) \| (.*?) \|", re.MULTILINE)
ARGUMENT = re.compile(r"`(\w+)(?:\.\.\.)?(\?| = [^`]*)?`(?: \(from (\d+)\))?(?: \(before (\d+)\))? (.*)")


@dataclass
class Argument:
    optional: bool
    default: str | None
    dtypes: set[str]


def declared_arguments(cell: str, opset: int) -> dict[str, Argument]:
    found = {}
    for entry in cell.split("<br>"):
        name, presence, since, before, rules = ARGUMENT.fullmatch(entry).groups()
        if not int(since or 0) <= opset < int(before or 99):
            continue
        rule, *changes = rules.split("; from ")
        for change in changes:
            if int(change[:2]) <= opset:
                rule = change[3:]
        found[name] = (presence, rule)

    def dtypes(name: str) -> set[str]:
        rule = found[name][1]
        return dtypes(rule[3:]) if rule.startswith("as ") else set(rule.split())

    return {
        name: Argument(presence is not None, (presence or "")[3:] or None, dtypes(name))
        for name, (presence, _) in found.items()
    }


PAGE = (Path(__file__).parents[2] / "docs" / "ops.md").read_text().partition("## Extensions")[0]
DECLARED = {name: (versions, cell) for name, versions, cell in ROW.findall(PAGE)}
DEFINED = {
    name: {opset: by_target[target] for opset, target in OPSETS.items() if target in by_target}
    for name, by_target in SSAOpRegistry.core_ops.items()
    if name not in ONLY_IN_PYTHON
}


def defined_dtypes(definition: Any, name: str) -> set[str]:
    """Empty where coremltools sets no limit."""
    spec = definition.input_spec.input_types[name]
    shared = getattr(spec, "type_domain_id", None)
    domain = definition.type_domains[shared] if shared else getattr(spec, "type_domain", ())
    return {types.builtin_to_string(dtype) for dtype in domain}


def defined_defaults(definition: Any) -> dict[str, Any]:
    """The scalar defaults, or none for an op whose defaults depend on its arguments."""
    try:
        defaults = dict(object.__new__(definition).default_inputs().items())
    except AttributeError:
        return {}
    return {name: value for name, value in defaults.items() if isinstance(value, bool | int | float | str)}


def is_same_default(text: str | None, value: bool | float | str) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, str):
        return text == f'"{value}"'
    return text is not None and np.float32(text) == np.float32(value)


def test_every_op_is_declared() -> None:
    assert set(DECLARED) == set(DEFINED) | ONLY_IN_FILES


# A file holds the value of a `const` as an attribute, not as an argument.
@pytest.mark.parametrize("op", sorted(set(DEFINED) - {"const"}))
def test_declaration_matches_definition(op: str) -> None:
    versions, cell = DECLARED[op]
    first_opsets = {definition: opset for opset, definition in reversed(DEFINED[op].items())}
    assert [int(version) for version in versions.split(",")] == sorted(first_opsets.values())
    for opset, definition in DEFINED[op].items():
        arguments = declared_arguments(cell, opset)
        specs = {name: spec for name, spec in definition.input_spec.input_types.items() if not name.startswith("_")}
        assert set(arguments) == set(specs), opset
        for name, spec in specs.items():
            # A file cannot tell an empty tuple, the shape of a scalar, from an absent argument.
            assert arguments[name].optional == (spec.optional or (op, name) == ("make_list", "elem_shape")), (
                opset,
                name,
            )
            if dtypes := defined_dtypes(definition, name):
                assert arguments[name].dtypes == dtypes, (opset, name)
        for name, value in defined_defaults(definition).items():
            assert is_same_default(arguments[name].default, value), (opset, name)
