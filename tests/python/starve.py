"""Judges a model again and again, each time with another large allocation failing. Prints the verdicts as JSON.

Usage, with libfailing_allocation.so preloaded: starve.py CASE_FOLDER (libtorch | script | module)
"""

import ctypes
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import torch

import milrun

LARGE_BYTES = 200_000
folder, form = Path(sys.argv[1]), sys.argv[2]
process = ctypes.CDLL(None)
process.fail_allocation.argtypes = ctypes.c_size_t, ctypes.c_long
process.allocation_failed.restype = ctypes.c_bool
native = ctypes.CDLL(str(Path(__file__).parents[2] / "build/liblibtorch_verdict.so"))
native.judge_case.restype = ctypes.c_char_p
inputs = dict(np.load(folder / "inputs.npz"))
source = (
    torch.load(folder / "module.pickle", weights_only=False)
    if form == "module"
    else torch.jit.load(folder / "model.pt")
)


def judge():
    if form == "libtorch":
        result = json.loads(native.judge_case(bytes(folder)))
        return result["kind"] or result["verdict"], result["text"]
    report = milrun.parity(folder / "model.mlpackage", source, inputs, threads=2)
    return report.kind or report.verdict, report.summary


outcomes = [judge()]
for successes in itertools.count():
    process.fail_allocation(LARGE_BYTES, successes)
    outcome = judge()
    if not process.allocation_failed():
        break
    outcomes.append(outcome)
print(json.dumps(outcomes))
