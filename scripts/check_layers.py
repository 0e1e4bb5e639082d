"""Checks that includes and imports run one way: down the folders, and in Python also in no circle of files.

It also checks that only `decide` sets a verdict.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Each may include those before it, but none of its own line. A file belongs to the longest entry that it starts with.
LAYERS = """
api/milrun/limits.h
base/
kernels/
kernels/reference/
kernels/tuned/
runtime/ir/
runtime/ops/
runtime/device/
runtime/exec/
runtime/passes/
runtime/session/
runtime/io/
golden/verdict/policy.h golden/finding.
golden/coremltools_names. golden/sources/
golden/sources/torch/ golden/experiment/ golden/lint/
golden/verdict/ golden/selfcheck/
golden/locate/ golden/selfcheck/fuzz/ golden/selfcheck/torch/
golden/fixes/
golden/report/
golden/
golden/suite/
api/ cli/
python/
"""
# Each may import those before it. What a conversion's script can hold must need nothing else of the package.
PYTHON_LAYERS = (
    "_native",
    "base",
    "lowering",
    "running",
    "sources",
    "judging",
    "compression",
    "conversion",
    "apps",
    "sweep",
)
IN_SCRIPTS = ("milrun.lowering", "milrun.base.nests")
RANKS = {prefix: rank for rank, line in enumerate(LAYERS.splitlines()) for prefix in line.split()}
ONLY_ON_LINUX = (
    r'<(linux/\w+|malloc|sched|sys/(epoll|inotify|prctl|sysinfo))\.h>|"/(proc|sys)/|\bMADV_\w+|\bst_[acm]tim\b'
)

# A verdict may be compared, or copied as its name or exit status. Any other use of one sets it.
SETS_A_VERDICT = (
    r"(?<![=!]= )(?<![=!]= golden::)(?<!<int>\(golden::)Verdict::k\w+"
    r"|<(golden::)?Verdict>"
    r"|\bverdict = (?!name_of|std::string\(name_of|text\(|outcome\.is_met|agrees)"
    r"|\b(report|merged|decision)\.kind = "
    r"|\bverdict="
)


def layer_of(path: str) -> str | None:
    return max((prefix for prefix in RANKS if path.startswith(prefix)), key=len, default=None)


def upward_includes() -> Iterator[str]:
    for folder in sorted({prefix.split("/")[0] for prefix in RANKS}):
        for file in sorted(file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")):
            path, text = str(file.relative_to(ROOT)), file.read_text()
            own = layer_of(path) or ""
            for included in re.findall(r'#include "(.*)"', text):
                if (other := layer_of(included)) and other != own and RANKS[other] >= RANKS[own]:
                    yield f"{path} includes {included}"
            if re.search("#include <(ATen|c10|torch)/", text) and "/torch/" not in path:
                yield f"{path} includes libtorch"
            if (found := re.search(ONLY_ON_LINUX, text)) and path != "base/system_linux.cpp":
                yield f"{path} uses {found[0]}, which belongs behind base/system.h"


def verdicts_set_elsewhere() -> Iterator[str]:
    files = (file for folder in ("api", "cli", "golden", "python") for file in sorted((ROOT / folder).rglob("*")))
    for file in (file for file in files if file.suffix in (".h", ".cpp", ".py")):
        path = str(file.relative_to(ROOT))
        if not path.startswith("golden/verdict/decide.") and (found := re.search(SETS_A_VERDICT, file.read_text())):
            yield f"{path} sets a verdict with '{found[0]}'; give `decide` a finding instead"


def imports_of(node: ast.AST) -> Iterator[str]:
    """Those inside functions too. What only a type checker reads cannot make a circle."""
    if isinstance(node, ast.ImportFrom) and node.module:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_of(child)


def wrong_imports() -> Iterator[str]:
    files = (file for file in (ROOT / "python/milrun").rglob("*.py") if file.stem != "__init__")
    modules = {".".join(file.relative_to(ROOT / "python").with_suffix("").parts): file for file in files}
    graph = {name: set(imports_of(ast.parse(file.read_text()))) for name, file in modules.items()}
    for name, imported in graph.items():
        own = name.split(".")[1]
        for other in sorted(each for each in imported if each.startswith("milrun.")):
            folder = other.split(".")[1]
            if own in PYTHON_LAYERS and folder not in PYTHON_LAYERS[: PYTHON_LAYERS.index(own) + 1]:
                yield f"{name} imports {other}"
            elif name.startswith(IN_SCRIPTS) and not other.startswith(IN_SCRIPTS):
                yield f"{name} imports {other}, which no script can hold"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these import each other: " + ", ".join(error.args[1])


if __name__ == "__main__":
    sys.exit("\n".join([*upward_includes(), *verdicts_set_elsewhere(), *wrong_imports()]) or None)
