"""Predicts on several threads in a forked child and grandchild. It needs only milrun, so a wheel can be tried too.

Usage: forks.py [MODULE...], which are imported first. With torch among them, its threads are the first to start.
"""

import importlib
import multiprocessing
import sys
import tempfile

import numpy as np

modules = {name: importlib.import_module(name) for name in [*sys.argv[1:], "milrun"]}
SQUARE = "tensor<fp32, [256, 256]>"
with tempfile.NamedTemporaryFile("w", suffix=".mil") as file:
    file.write(f"program(1.3) {{ func main<ios17>({SQUARE} x) {{ {SQUARE} y = matmul(x = x, y = x); }} -> (y); }}")
    file.flush()
    model = modules["milrun"].load(file.name, threads=2)


def predict(generations):
    for value in (1, 2):
        assert (model.predict({"x": np.full((256, 256), value, np.float32)})["y"] == 256 * value**2).all()
    if generations:
        in_child(generations)


def in_child(generations):
    child = multiprocessing.get_context("fork").Process(target=predict, args=(generations - 1,))
    child.start()
    child.join(30 * generations)
    status = child.exitcode
    child.kill()
    assert status == 0, "the child hangs" if status is None else status


if torch := modules.get("torch"):
    torch.set_num_threads(2)
    torch.ones(1 << 22).exp()
    in_child(1)
predict(2)
