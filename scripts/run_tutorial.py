"""Runs the Python of docs/tutorial.md in a scratch folder, and holds it to the output that the page shows.

It needs what the tutorial installs. Numbers differ between processors, so only the words are compared.
"""

import argparse
import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

TUTORIAL = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"


def words_of(text: str) -> str:
    return " ".join(re.sub(r"-?\d[\d.,]*(e-?\d+)?", "0", text).split())


def missing_lines(shown: str, printed: str) -> list[str]:
    """`...` stands for whatever the page leaves out."""
    parts = (part for line in shown.splitlines() for part in line.split("..."))
    return [part for part in parts if words_of(part) not in words_of(printed)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="run only so many blocks of code")
    parser.add_argument("--folder", type=Path, help="work there, and keep what it writes")
    flags = parser.parse_args()
    blocks = re.findall(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", TUTORIAL.read_text(), re.M | re.S)
    scope: dict[str, Any] = {}
    missing = []
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(flags.folder or scratch)
        for code, shown in blocks[: flags.steps]:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, scope)
            print(printed.getvalue(), end="", flush=True)
            missing += missing_lines(shown, printed.getvalue())
        for test in (value for name, value in scope.items() if name.startswith("test_")):
            test()
    for part in missing:
        print(f"The tutorial shows what was not printed: {part}", file=sys.stderr)
    return 1 if missing or not scope else 0


if __name__ == "__main__":
    sys.exit(main())
