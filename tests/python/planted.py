"""Generates small models with a planted fault or none, their samples in every form, and what is asked of them."""

import itertools
import json
import os
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Dataset, IterableDataset

from milrun import _native

WIDTH, CLASSES = 8, 6
KIND_OF = {"clip": "logic", "slight": "logic", "count": "shape", "square": "overflow"}


def literal(array, dtype):
    return f"tensor<{dtype}, {list(array.shape)}>({array.tolist()})"


def first_columns(count):
    begin, size = (literal(np.array(each), "int32") for each in ([0, 0], [1, count]))
    return f"slice_by_size(x = h, begin = {begin}, size = {size})"


@dataclass(frozen=True)
class Model:
    """`x` gives `logits` and perhaps `extra`. Only a sample that is `odd` shows the fault."""

    seed: int
    dtype: str
    levels: int
    """Of the quantized weight, on each side of zero; 0 leaves it dense."""
    fault: str | None
    extra: str | None

    def weight(self, rows):
        return np.random.default_rng([self.seed, rows]).standard_normal((rows, WIDTH)).astype(np.float32)

    def text(self, is_source):
        """The source is the right program, at fp32 and dense."""
        fault, dtype = (None, "fp32") if is_source else (self.fault, self.dtype)
        lines = []

        def op(name, call, shape=(1, WIDTH), of=dtype):
            lines.append(f"tensor<{of}, [{', '.join(map(str, shape))}]> {name} = {call};")

        op("a", f'cast(x = x, dtype = string("{dtype}"))')
        op("b", f"minimum(x = a, y = {dtype}({20 if fault == 'clip' else 60000}))")
        op("excess", f"threshold(x = b, alpha = {dtype}(20))")
        op("over", f"sub(x = excess, y = {dtype}(20))")
        op("bump", f"mul(x = over, y = {dtype}({2**-7 if fault == 'slight' else 0}))")
        op("c", "add(x = b, y = bump)")
        op("squares", "mul(x = c, y = c)")
        op("lifted", f"add(x = squares, y = {dtype}(1))")
        op("inverse", f"rsqrt(x = lifted, epsilon = {dtype}(0))")
        op("h", "mul(x = c, y = inverse)" if self.fault == "square" else "identity(x = c)")
        weight = self.weight(CLASSES)
        if self.levels and not is_source:
            step = np.abs(weight).max(1) / self.levels
            codes = literal(np.rint(weight / step[:, None]).astype(int), "int8")
            parts = f"quantized_data = {codes}, scale = {literal(step, dtype)}, zero_point = int8(0), axis = int32(0)"
            op("w", f"constexpr_affine_dequantize()[{parts}]", weight.shape)
        else:
            op("w", f'const()[name = string("w"), val = {literal(weight, dtype)}]', weight.shape)
        op("logits", "linear(x = h, weight = w)", (1, CLASSES))
        if self.fault == "count":
            op("large", f"greater(x = a, y = {dtype}({1000 if fault else 20}))", of="bool")
            op("extra", "non_zero(x = large)", ("?", 2), "int32")
        elif self.extra == "value":
            op("extra", f"linear(x = h, weight = {literal(self.weight(1), dtype)})", (1, 1))
        elif self.extra == "size":  # fp16 rounds it to even numbers, and keeps the second the larger.
            op("pair", first_columns(2), (1, 2))
            op("far", f"add(x = pair, y = {literal(np.array([3000, 3016]), dtype)})", (1, 2))
            op("extra", f"sub(x = far, y = {dtype}(3000))", (1, 2))
        elif self.extra == "empty":
            op("extra", first_columns(0), (1, 0))
        outputs = "logits, extra" if self.extra or self.fault == "count" else "logits"
        return (
            f"program(1.3) {{ func main<ios17>(tensor<fp32, [1, {WIDTH}]> x) {{ {' '.join(lines)} }} -> ({outputs}); }}"
        )

    def save(self, folder):
        (folder / "model.mil").write_text(self.text(is_source=False))
        (folder / "source.mil").write_text(self.text(is_source=True))
        return str(folder / "model.mil"), str(folder / "source.mil")

    def sample(self, seed, kind):
        x = np.random.default_rng([self.seed, seed]).standard_normal((1, WIDTH)).astype(np.float32)
        if kind == "odd":
            x[0, seed % WIDTH] = 400 if self.fault == "square" else 40
        if kind == "undecided":  # The output `value` is then near zero.
            direction = self.weight(1)
            x -= 0.999 * (x @ direction.T) / (direction**2).sum() * direction
        return x


@st.composite
def models(draw, faults=(None, *KIND_OF)):
    fault = draw(st.sampled_from(faults))
    # The slight fault is below the budget, and below the noise of anything but fp32.
    dtype = {"slight": "fp32", "square": "fp16"}.get(fault) or draw(st.sampled_from(["fp16", "fp16", "fp32"]))
    levels = draw(st.sampled_from([0, 0, 127, 7]))
    extra = draw(st.sampled_from(["value", None, "value", "size", "empty"]))
    return Model(draw(st.integers(0, 999)), dtype, levels, fault, extra)


def samples(kinds=("usual", "usual", "usual", "undecided", "odd"), fewest=1):
    """Pairs for `Model.sample`."""
    return st.lists(st.tuples(st.integers(0, 999), st.sampled_from(kinds)), min_size=fewest, max_size=9)


LIMITS = {
    "top1": [0.0, 0.5, 0.9],
    "kl": [1e-5, 0.1, 1e9],
    "psnr": [-50, 25, 65],
    "cosine": [-1, 0.99, 0.999999],
    "each_cosine": [0.0, 0.9999],
}
requirements = st.lists(
    st.sampled_from(
        [(output, metric, limit) for output in ("", "logits") for metric in LIMITS for limit in LIMITS[metric]]
    ),
    max_size=2,
    unique_by=lambda each: each[:2],
)


@dataclass(frozen=True)
class Asked:
    require: list
    strict: bool = False
    ignore: tuple = ()

    def options(self):
        require = {metric: limit for output, metric, limit in self.require if not output}
        for output, metric, limit in self.require:
            if output:
                require.setdefault(output, {})[metric] = limit
        return {"require": require, "strict": self.strict, "time_limit": 0} | (
            {"ignore": self.ignore} if self.ignore else {}
        )

    def words(self):
        limits = [f"--require={output}{':' * bool(output)}{metric}={limit}" for output, metric, limit in self.require]
        return [*limits, *(f"--ignore={rule}" for rule in self.ignore), *["--strict"] * self.strict, "--time-limit=0"]


asked = st.builds(
    Asked,
    requirements,
    st.sampled_from([False, False, False, True]),
    st.sampled_from([(), (), (), ("unreadable_samples",), ("cannot_tell", "rounded_input", "refused")]),
)


class Items(Dataset):
    """With labels and without the batch axis. An exception among them is raised in its place."""

    def __init__(self, arrays):
        self.arrays = arrays

    def __len__(self):
        return len(self.arrays)

    def __getitem__(self, i):
        if isinstance(self.arrays[i], Exception):
            raise self.arrays[i]
        return torch.from_numpy(self.arrays[i][0]), i


class Stream(IterableDataset):
    def __init__(self, arrays):
        self.items = Items(arrays)

    def __iter__(self):
        return (self.items[i] for i in range(len(self.items)))


def write_folder(arrays, folder, with_extras=False):
    (folder := folder / f"data{len(os.listdir(folder))}").mkdir()
    for i, x in enumerate(arrays):
        if isinstance(x, Exception):
            (folder / f"{i}.npy").write_bytes(b"\x93NUMPY")
        elif with_extras:
            np.savez(folder / f"{i}.npz", x=x, label=np.array({"name": "cat"}))
            (folder / f"{i}.txt").write_text("cat")
        else:
            np.save(folder / f"{i}.npy", x)
    return folder


def linked(folder):
    (outer := folder.with_name(folder.name + "-links")).mkdir()
    (outer / "cats").symlink_to(folder)
    return outer


def reusing_memory(arrays):
    buffer = np.empty((1, WIDTH), np.float32)
    for x, _ in Stream(arrays):
        buffer[0] = x.numpy()
        yield buffer


FORMS = {
    "list": lambda arrays, _: [None if isinstance(x, Exception) else {"x": x, "label": "cat"} for x in arrays],
    "generator": lambda arrays, _: reusing_memory(arrays),
    "Dataset": lambda arrays, _: Items(arrays),
    "DataLoader": lambda arrays, _: DataLoader(Items(arrays)),
    "batches": lambda arrays, _: DataLoader(Items(arrays), batch_size=3),
    "stream": lambda arrays, _: DataLoader(Stream(arrays)),
    "islice": lambda arrays, _: itertools.islice(DataLoader(Items(arrays)), len(arrays)),
    "folder": write_folder,
    "labelled folder": lambda arrays, folder: write_folder(arrays, folder, with_extras=True),
    "linked folder": lambda arrays, folder: linked(write_folder(arrays, folder)),
    "paths": lambda arrays, folder: sorted(write_folder(arrays, folder).iterdir()),
}
forms = st.sampled_from(list(FORMS))


def command(folder, *words):
    """The exit status and the JSON report, if it wrote one."""
    (report := folder / "report.json").unlink(missing_ok=True)
    status = _native.run_command_line([os.fsencode(str(word)) for word in (*words, "--json", report)])
    return status, json.loads(report.read_text()) if report.exists() else None


def shard_reports(folder, model, source, data, wanted, count):
    files = []
    for index in range(count):
        words = ["--shard", f"{index}/{count}", "--failing-inputs", folder / "failing.npz", *wanted.words()]
        command(folder, "parity", model, "--reference", source, "--data", data, *words)
        files.append((folder / "report.json").rename(folder / f"shard{index}.json"))
    return files
