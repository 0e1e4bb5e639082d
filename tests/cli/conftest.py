import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Milrun:
    """Runs the built command in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words):
        command = [ROOT / "build/milrun", *map(str, words)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=900, check=False)

    def json(self, *words):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        self(*words, "--json", report)
        return json.loads(report.read_text())

    def judge(self, case, *words):
        """The parity report on a case folder that has a source and inputs."""
        return self.json("parity", *self.files(case), *words)

    @staticmethod
    def files(case):
        return [case / "model.mlpackage", "--torch", case / "model.pt", "--inputs", case / "inputs.npz"]


@pytest.fixture
def milrun(tmp_path):
    return Milrun(tmp_path)


@pytest.fixture
def buggy():
    return ROOT / "examples/linspace/buggy"


@pytest.fixture
def fixed():
    return ROOT / "examples/linspace/fixed"
