"""The whole text of a verdict of each kind. After a change of wording, MILRUN_RENEW_TEXTS=1 writes texts/ anew."""

import os
import re
import subprocess
import typing
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import from_mil, quantized
from coremltools.converters.mil import Builder as mb
from PIL import Image
from torch import nn

import milrun
from milrun.judging.fields import Kind

HERE = Path(__file__).parent
BUILD = Path(milrun._native.__file__).parents[2]
FP16 = {"compute_precision": ct.precision.FLOAT16, "pass_pipeline": None}
X = torch.linspace(-2, 2, 64)[None]
WEIGHT = torch.arange(64 * 64).reshape(64, 64).sin()
GLOSSARY = (HERE.parents[1] / "docs/glossary.md").read_text().lower()
WORDS_OF_THE_METHOD = r"\b(noise|twins?|cure[sd]?|remed\w+|mend\w*|way round|reference program|screen|threshold)\b"


class Step(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return torch.tanh(x * self.factor)


class Scaled(nn.Module):
    def forward(self, x):
        return x * 1.0002


class Norm(nn.Module):
    def forward(self, x):
        return x / (x * x).mean(-1, keepdim=True).sqrt()


class Shifted(nn.Module):
    def forward(self, x):
        return (x + 3000).relu() - 2998


def stepped(factor):
    return from_mil(lambda x: mb.tanh(x=mb.mul(x=x, y=factor, name="scaled"), name="y"), (1, 64), **FP16)


def passing():
    return milrun.parity(stepped(0.5), nn.Sequential(Step(0.5)), X)


def layer():
    linear = nn.Linear(64, 64, bias=False)
    linear.weight.data = WEIGHT
    dense = from_mil(lambda x: mb.linear(x=x, weight=WEIGHT.numpy(), name="y"), (1, 64), **FP16)
    return quantized(dense), nn.Sequential(linear)


def required():
    return milrun.parity(*layer(), data=list(WEIGHT[:8] + X), require={"cosine": 0.9})


def shape():
    model = from_mil(lambda x: mb.slice_by_index(x=x, begin=[0, 0], end=[1, 63], name="y"), (1, 64))
    return milrun.parity(model, lambda x: x[:, :62], X.numpy())


def logic():
    return milrun.parity(stepped(0.25), nn.Sequential(Step(0.5)), X)


def preprocessing():
    image = ct.ImageType("x", (1, 3, 4, 4), scale=1 / 255)
    model = from_mil(lambda x: mb.tanh(x=x, name="y"), (1, 3, 4, 4), inputs=[image])
    picture = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3) * 5)
    to_tensor = lambda each: torch.tensor(np.array(each)).permute(2, 0, 1) / 127.5 - 1  # noqa: E731
    return milrun.parity(model, nn.Tanh(), picture, preprocess=to_tensor)


def overflow():
    def build(x):
        mean = mb.reduce_mean(x=mb.mul(x=x, y=x, name="squares"), axes=[-1], keep_dims=True, name="mean")
        return mb.real_div(x=x, y=mb.sqrt(x=mean, name="root"), name="y")

    return milrun.parity(from_mil(build, (1, 64), **FP16), nn.Sequential(Norm()), X * 200)


def precision():
    def build(x):
        return mb.sub(x=mb.relu(x=mb.add(x=x, y=3000.0, name="raised"), name="kept"), y=2998.0, name="y")

    return milrun.parity(from_mil(build, (1, 64), **FP16), nn.Sequential(Shifted()), X)


def compression():
    return milrun.parity(*layer(), X)


def refused():
    model = from_mil(lambda x: mb.matmul(x=np.float32([1, 2]), y=x, name="y"), (2, 2))
    return milrun.parity(model, lambda x: np.float32([1, 2]) @ x, np.eye(2, dtype=np.float32))


def warning():
    return milrun.parity(stepped(0.5), nn.Sequential(Step(0.5), Scaled()), X, strict=True)


def error():
    return milrun.parity(stepped(0.5), lambda x: 1 / 0, X)


def kernel():
    from_mil(lambda x: mb.maximum(x=x, y=0.5, name="y"), (1, 64)).save("model.mlpackage")
    np.savez("inputs.npz", x=X)
    command = [BUILD / "milrun", "parity", "model.mlpackage", "--inputs", "inputs.npz", "--ops", "--kernels=reference"]
    environment = {**os.environ, "LD_PRELOAD": str(BUILD / "libbroken_kernel.so")}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.rstrip()


@pytest.mark.parametrize("name", ["passing", "required", "error", *typing.get_args(Kind)])
def test_a_verdict_is_short_plain_and_as_it_was(name, monkeypatch, tmp_path):
    # A source's file is named from the current folder, if it lies there.
    monkeypatch.chdir(tmp_path if name == "kernel" else HERE)
    text = re.sub(r"\.py:\d+", ".py:N", f"{globals()[name]()}\n")
    snapshot = HERE / f"texts/{name}.txt"
    if os.environ.get("MILRUN_RENEW_TEXTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()

    start = {"passing": "PASS", "required": "PASS", "error": "ERROR"}.get(name, f"FAIL ({name})")
    assert text.startswith(start) and text.count("\n") <= (5 if start == "PASS" else 15)
    assert max(map(len, text.splitlines())) <= 100
    assert not re.search(WORDS_OF_THE_METHOD, text)
    terms = re.findall(r"^  (\w+)", text, re.M) + re.findall(r"^FAIL \((\w+)", text)
    assert [term for term in terms if f"`{term}`" not in GLOSSARY] == []
