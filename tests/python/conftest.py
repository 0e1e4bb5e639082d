"""Finds the package that scripts/build made, for these tests and for the processes that they start."""

import gc
import os
import sys
from pathlib import Path

BUILT = str(Path(__file__).parents[2] / "build" / "python")
sys.path.insert(0, BUILT)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (BUILT, os.environ.get("PYTHONPATH"))))
os.environ["TQDM_DISABLE"] = "1"


def pytest_collection_finish() -> None:
    gc.freeze()  # Each conversion collects garbage, and would search all of torch for it.
