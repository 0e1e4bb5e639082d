"""Gathers the text of the functions that a script calls, with all that those need."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Iterable


@functools.cache
def _statements(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    """A module's lines, and the statement that binds each of its names."""
    text = inspect.getsource(importlib.import_module(module))
    bound: dict[str, ast.stmt] = {}
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            bound |= {(each.asname or each.name).partition(".")[0]: statement for each in statement.names}
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            bound[statement.name] = statement
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            bound[ast.unparse(target)] = statement
    return text.splitlines(), bound


def _global_names(statement: ast.stmt) -> list[str]:
    """A name that is bound anywhere in it counts as local throughout."""
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    return [node.id for node in names if node.id not in local]


def text_of(wanted: Iterable[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """The imports and the definitions for these pairs of module and name. Each comes after those that it uses."""
    imports, definitions, seen = set(), [], set()

    def add(module: str, name: str) -> None:
        lines, bound = _statements(module)
        statement = bound.get(name)
        if statement is None or (module, name) in seen:
            return
        seen.add((module, name))
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("milrun."):
            return add(str(statement.module), name)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            (alias,) = (each for each in statement.names if (each.asname or each.name).partition(".")[0] == name)
            origin = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
            return imports.add(f"{origin}import {ast.unparse(alias)}")
        for used in _global_names(statement):
            add(module, used)
        first = min([statement.lineno, *(each.lineno for each in getattr(statement, "decorator_list", ()))])
        definitions.append("\n".join(lines[first - 1 : statement.end_lineno]) + "\n")

    for module, name in wanted:
        add(module, name)
    return sorted(imports, key=lambda line: (line.startswith("from"), line)), list(dict.fromkeys(definitions))
