"""Plants one fault at a time in correct conversions, and counts how many are caught and located."""

import random
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from case_folders import Program, make_case
from torch import nn

WIDTH = 12  # Also the length, height and channel count, so that a wrong axis or operand order stays well typed.
FAULTS_OF_EACH_KIND = 6


class RmsNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 0.2)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH + 1)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        packed = self.qkv(x)
        q, k, v = (packed[..., i * WIDTH : (i + 1) * WIDTH] for i in range(3))
        return self.out(torch.softmax(q @ k.transpose(1, 2) * 0.7, dim=-1) @ v)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.rms = RmsNorm()
        self.attention = Attention()
        self.norm = nn.LayerNorm(WIDTH, eps=0.3)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        x = x - self.attention(self.rms(x))
        return x + self.mlp(self.norm(x))


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(WIDTH, WIDTH + 1, 3, padding=1)
        self.norm = nn.GroupNorm(3, WIDTH, eps=0.1)
        self.act = nn.LeakyReLU(0.3)

    def forward(self, x):
        y = self.act(self.norm(self.conv(x)[:, :WIDTH]))
        gate = torch.sigmoid(y.mean(2, keepdim=True) * 1.7)
        return (x - y * gate) / (1.5 + torch.tanh(y).cumsum(3).abs() * 0.1)


class Beside(nn.Module):
    """Gives a network's output among far larger values."""

    def __init__(self, network, arrange):
        super().__init__()
        self.network, self.arrange = network, arrange

    def forward(self, x):
        return self.arrange(self.network(x), x)


CAUSAL = torch.ones(WIDTH, WIDTH).triu(1).bool()
MOST = CAUSAL | (torch.arange(WIDTH) > 7)
ADDED = CAUSAL.T * -3e4
ARRANGEMENTS = {
    "filled": lambda y, x: y.masked_fill(MOST, -1e4),
    "added": lambda y, x: y + ADDED,
    "boxes": lambda y, x: torch.cat([x * 2000, x * 700, y], -1),
    "rows": lambda y, x: torch.cat([y, x * 2000, x * 700], 1),
}


def swap_operands(_program, op):
    if op.type not in ("sub", "real_div", "matmul"):
        return False
    x, y = op.inputs["x"].arguments[0], op.inputs["y"].arguments[0]
    x.name, y.name = y.name, x.name
    return True


def move_axis(program, op):
    axis = program.constant(op, "axis") or program.constant(op, "axes")
    if axis is None or len(axis.ints.values) != 1:
        return False
    axis.ints.values[0] -= 1
    return True


def shift_index(program, op):
    if op.type != "slice_by_index":
        return False
    begin, end = program.constant(op, "begin").ints.values, program.constant(op, "end").ints.values
    axis = list(program.constant(op, "end_mask").bools.values).index(False)
    begin[axis] += 1
    end[axis] += 1
    return True


def scale_scalar(program, op):
    scalar = program.constant(op, "epsilon") or program.constant(op, "alpha") or program.constant(op, "y")
    if scalar is not None and len(scalar.floats.values) == 1:
        scalar.floats.values[0] *= 1.05
    elif scalar is not None and len(scalar.bytes.values) == 2:
        scalar.bytes.values = (np.frombuffer(scalar.bytes.values, np.float16) * np.float16(1.05)).tobytes()
    else:
        return False
    return True


def drop_op(program, op):
    name = op.outputs[0].name
    source = program.by_name.get(op.inputs["x"].arguments[0].name) if "x" in op.inputs else None
    if source is None or name in program.block.outputs or source.outputs[0].type != op.outputs[0].type:
        return False
    for reader in program.block.operations:
        for argument in reader.inputs.values():
            for binding in argument.arguments:
                if binding.name == name:
                    binding.name = source.outputs[0].name
    program.block.operations.remove(op)
    return True


def readers_of(program, name):
    def reads(op):
        return any(binding.name == name for argument in op.inputs.values() for binding in argument.arguments)

    return {other for other, op in program.by_name.items() if reads(op)}


def output_of(milrun, case, precision):
    words = ["--inputs", case / "inputs.npz", "--output", "out.npz", "--precision", precision, "--threads", 1]
    if milrun("run", case / "model.mlpackage", *words).returncode != 0:
        return None
    return next(iter(np.load(milrun.folder / "out.npz").values())).astype(np.float64)


def plant_faults(milrun, case, folder, rng, count=FAULTS_OF_EACH_KIND):
    """Yields (case, ops that are a right answer) for faults that move the output by ten times its rounding error."""
    exact = output_of(milrun, case, "fp64")
    small = np.abs(exact) < 30 if np.abs(exact).max() > 1000 else np.ones_like(exact, bool)
    noise = np.abs(output_of(milrun, case, "declared") - exact)[small].max()
    clean = Program(case)
    for plant in (swap_operands, move_axis, shift_index, scale_scalar, drop_op):
        names = [name for name, op in clean.by_name.items() if op.type != "const"]
        planted = 0
        for name in rng.sample(names, len(names)):
            program = Program(case)
            if planted == count or not plant(program, program.by_name[name]):
                continue
            faulty = program.save_as(milrun.folder / "scratch" / f"{case.name}-{plant.__name__}-{name}")
            moved = output_of(milrun, faulty, "fp64")
            if (
                moved is None or moved.shape != exact.shape or np.abs(moved - exact)[small].max() < 10 * noise
            ):  # Ill typed, or too small to count.
                continue
            planted += 1
            yield faulty.rename(folder / faulty.name), readers_of(clean, name) if plant is drop_op else {name}


def test_faults_are_caught_and_located(milrun):
    torch.manual_seed(0)
    networks = {
        "transformer": (nn.Sequential(Layer(), Layer(), Layer()), torch.randn(2, WIDTH, WIDTH)),
        "cnn": (nn.Sequential(Stage(), Stage(), Stage()), torch.randn(1, WIDTH, WIDTH, WIDTH)),
    }
    correct, faulty = milrun.folder / "correct", milrun.folder / "faulty"
    faulty.mkdir()
    answers = {}
    for name, (network, example) in networks.items():
        for precision in (ct.precision.FLOAT16, ct.precision.FLOAT32):
            case = make_case(correct / f"{name}-{precision.value}", network, example, compute_precision=precision)
            answers.update(plant_faults(milrun, case, faulty, random.Random(case.name)))
    assert milrun("test", correct).stdout.endswith("4 passed, 0 failed\n")

    results = milrun.json("test", faulty)["cases"]
    missed = [r["name"] for r in results if r["kind"] != "logic"]
    misplaced = [f"{r['name']}: {r['culprit']}" for r in results if r["culprit"] not in answers[Path(r["name"])]]
    total = len(results)
    print(f"\n{total} faults: {total - len(missed)} caught, {total - len(misplaced)} located", *misplaced, sep="\n")
    assert total >= 80
    assert len(missed) <= 0.01 * total, missed
    assert len(misplaced) <= 0.1 * total, misplaced


def test_faults_are_caught_behind_masks_and_beside_large_values(milrun):
    torch.manual_seed(0)
    correct, faulty = milrun.folder / "correct", milrun.folder / "faulty"
    faulty.mkdir()
    for position, (name, arrange) in enumerate(ARRANGEMENTS.items()):
        network, batch = (
            (nn.Sequential(Stage(), Stage()), [1, WIDTH]) if position % 2 else (nn.Sequential(Layer(), Layer()), [2])
        )
        for precision in (ct.precision.FLOAT16, ct.precision.FLOAT32):
            folder, example = correct / f"{name}-{precision.value}", torch.randn(*batch, WIDTH, WIDTH)
            case = make_case(folder, Beside(network, arrange), example, compute_precision=precision)
            list(plant_faults(milrun, case, faulty, random.Random(case.name), count=4))
    assert milrun("test", correct).stdout.endswith("8 passed, 0 failed\n")

    results = milrun.json("test", faulty)["cases"]
    missed = [r["name"] for r in results if r["kind"] != "logic"]
    print(f"\n{len(results)} faults beside large values: {len(results) - len(missed)} caught")
    assert len(results) >= 100
    assert len(missed) <= 0.01 * len(results), missed
