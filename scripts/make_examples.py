"""Writes examples/linspace/{buggy,fixed}: two lowerings of one PyTorch model, as case folders.

Run it from the checkout's root, in the build environment.
"""

import io
import json
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder as mb

LENGTH = 1000
STEPS = 10


class Ticks(torch.nn.Module):
    """Evenly spaced positions up to the last non-negative sample, so that the end depends on the data."""

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        last = (samples >= 0).sum() - 1
        return torch.linspace(0, last, steps=STEPS)


def buggy_linspace(end: Any) -> Any:
    """Counts from start to end by step, then appends the end. The count depends on how the step was rounded."""
    step = mb.mul(x=end, y=1 / (STEPS - 1), name="step")
    below_end = mb.range_1d(start=0.0, end=end, step=step, name="below_end")
    return mb.concat(values=[below_end, mb.expand_dims(x=end, axes=[0])], axis=0, name="ticks")


def fixed_linspace(end: Any) -> Any:
    """Scales a fixed number of fractions."""
    return mb.mul(x=np.linspace(0, 1, STEPS, dtype=np.float32), y=end, name="ticks")


def convert(linspace: Callable[[Any], Any]) -> Any:
    @mb.program(input_specs=[mb.TensorSpec(shape=(LENGTH,))])
    def program(samples: Any) -> Any:
        count = mb.reduce_sum(x=mb.cast(x=mb.greater_equal(x=samples, y=0.0), dtype="int32"), name="count")
        return linspace(mb.cast(x=mb.sub(x=count, y=1), dtype="fp32", name="last"))

    return ct.convert(program, convert_to="mlprogram", skip_model_load=True)


def save_without_debug_records(module: torch.jit.ScriptModule, path: Path) -> None:
    """Those records hold the absolute paths of whoever traced the module."""
    whole = io.BytesIO()
    torch.jit.save(module, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(entry, source.read(entry))


def write_case(folder: Path, linspace: Callable[[Any], Any], labels: dict[str, Any]) -> None:
    samples = np.ones(LENGTH, dtype=np.float32)
    samples[0] = -1
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    package = folder / "model.mlpackage"
    convert(linspace).save(str(package))
    # Git drops an empty folder, and coremltools refuses a package that lacks one which its manifest lists.
    weights = package / "Data/com.apple.CoreML/weights"
    if not any(weights.iterdir()):
        (weights / ".keep").touch()
    save_without_debug_records(torch.jit.trace(Ticks(), torch.from_numpy(samples)), folder / "model.pt")
    np.savez_compressed(folder / "inputs.npz", samples=samples)
    (folder / "case.json").write_text(json.dumps(labels, indent=1) + "\n")


def main() -> None:
    root = Path("examples/linspace")
    write_case(root / "buggy", buggy_linspace, {"verdict": "fail", "kind": "shape", "culprit": ["below_end_cast_fp16"]})
    write_case(root / "fixed", fixed_linspace, {"verdict": "pass"})


if __name__ == "__main__":
    main()
