"""Runs the fenced code of Markdown pages in the current folder, and holds it to the output that they show.

Start it in a fresh environment, since the pages install what they need. Numbers differ between processors, so only the
words are compared.
"""

import contextlib
import importlib
import io
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.M | re.S)


def words_of(text: str) -> str:
    return " ".join(re.sub(r"-?\d[\d.,]*(e-?\d+)?", "0", text).split())


def require_shown(shown: str, printed: str) -> None:
    """`...` stands for whatever the page leaves out."""
    for part in shown.split("..."):
        if words_of(part) not in words_of(printed):
            sys.exit(f"error: the page shows what was not printed:\n{part}")


def run_shell(commands: str, programs: Path = Path(sys.executable).parent) -> str:
    environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-ec", commands], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def run_workflow(text: str) -> str:
    """As on a new machine, which has the current folder and a bare Python."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True, symlinks=True)
        return run_shell("\n".join(re.findall(r"- run: (.*)", text)), Path(folder, "bin"))


def run_page(page: Path) -> None:
    scope: dict[str, Any] = {"__name__": "__main__"}
    printed = ""
    for language, file, code in BLOCK.findall(page.read_text()) or sys.exit(f"error: {page} has no code"):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(code)
        if language == "text":
            require_shown(code, printed)
            continue
        if language == "python":
            importlib.invalidate_caches()
            with contextlib.redirect_stdout(io.StringIO()) as output:
                Path(script := "block.py").write_text(code)
                exec(compile(code, script, "exec"), scope)
            printed = output.getvalue()
        elif language == "console":
            printed = run_shell("\n".join(re.findall(r"^\$ (.*)", code, re.M)))
        else:
            printed = run_workflow(code) if language == "yaml" else run_shell(code)
        print(printed, end="", flush=True)
        if language == "console":
            require_shown(re.sub(r"^\$ .*", "...", code, flags=re.M), printed)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run_page(Path(name))
