"""Finds the package that scripts/build made, for these tests and for the processes that they start."""

import gc
import os
import sys
from pathlib import Path

import pytest

BUILT = str(Path(__file__).parents[2] / "build" / "python")
sys.path.insert(0, BUILT)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (BUILT, os.environ.get("PYTHONPATH"))))
os.environ["TQDM_DISABLE"] = "1"


def pytest_collection_finish() -> None:
    gc.freeze()  # Each conversion collects garbage, and would search all of torch for it.


@pytest.fixture
def conversions(monkeypatch):
    """What `ct.convert` was given so far."""
    import coremltools as ct

    calls, convert = [], ct.convert
    monkeypatch.setattr(ct, "convert", lambda given, **options: calls.append(given) or convert(given, **options))
    return calls
