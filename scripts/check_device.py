"""Holds `check` and `--precision ane` to what devices printed, and to models that are known to load.

Usage: PYTHONPATH=build/python check_device.py FOLDER_OF_MEASUREMENTS FOLDER_OF_UNPACKED_CASES
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import milrun

LOWEST_AGREEMENT = 0.95
# The rule misses the one row that comes from a real layer, by one unit in the last place.
KNOWN_MISS = "real_dot_product"
CHANNELS = 64

Row = dict[str, Any]
# What was checked, and whether it held.
Outcomes = Iterator[tuple[str, bool]]


def tensor(dtype: str, shape: Sequence[int | None]) -> str:
    return f"tensor<{dtype}, [{', '.join('?' if size is None else str(size) for size in shape)}]>"


def zeros(dtype: str, shape: Sequence[int]) -> str:
    return f"{tensor(dtype, shape)}([{','.join('0' * math.prod(shape))}])"


def literal(name: str, value: Any, float_dtype: str = "fp16") -> str:
    if isinstance(value, list):
        return f"{tensor('int32', [len(value)])}({value})"
    if isinstance(value, bool | str):
        return f"{'string' if isinstance(value, str) else 'bool'}({json.dumps(value)})"
    return f"{float_dtype if name in FLOAT_SETTINGS else 'int32'}({value})"


def save(folder: Path, inputs: dict[str, str], results: Sequence[str], op: str, arguments: dict[str, str]) -> Path:
    """A program of one op, whose first result is its output."""
    declared = ", ".join(f"{kind} {name}" for name, kind in inputs.items())
    given = ", ".join(f"{name} = {value}" for name, value in arguments.items())
    named = ", ".join(f"tensor<{dtype}, ?> r{i}" for i, dtype in enumerate(results))
    path = folder / "model.mil"
    path.write_text(f"program(1.3) {{ func main<ios18>({declared}) {{ {named} = {op}({given}); }} -> (r0); }}")
    return path


# --- Eligibility. A row gives an op's main arguments, and these tables the rest.

FLOAT_SETTINGS = {"alpha", "beta", "y", "scale", "constant_val", "padding_value", "value"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
OPERANDS = {
    **{op: ["x", "indices"] for op in ("gather", "gather_nd", "gather_along_axis")},
    **{op: ["data", "indices", "updates"] for op in ("scatter", "scatter_along_axis")},
    "conv": ["x", "weight"],
    "dequantize": ["input"],
    "fill_like": ["ref_tensor"],
    "one_hot": ["indices"],
    "quantize": ["input"],
    "range_1d": ["end"],
    "resample": ["x", "coordinates"],
    "scaled_dot_product_attention": ["query", "key", "value", "attn_mask"],
    "select": ["cond", "a", "b"],
    "slice_by_size": ["x", "begin"],
}
GATES = {"rnn": 1, "gru": 3, "lstm": 4}
RECTANGLES = {"scale_factor": "scale_factor_", "target_size": "target_size_", "output_size": "output_"}


def arguments_left_out(row: Row) -> dict[str, str]:
    op, attributes = row["op"], row["attributes"]
    if op in GATES:
        weights = {name: zeros("fp16", [GATES[op] * 64, 64]) for name in ("weight_ih", "weight_hh")}
        return weights | {name: zeros("fp16", [1, 64]) for name in ["initial_h", "initial_c"][: 1 + (op == "lstm")]}
    if op == "add" and len(row["inputs"]) == 1:
        return {"y": "int32(1000)"}
    if op == "crop_resize":
        height, width = attributes["target_size"]
        sizes = {"target_height": f"int32({height})", "target_width": f"int32({width})"}
        return sizes | {"box_indices": zeros(attributes["box_indices_dtype"], attributes["boxes"][:1])}
    return {
        "affine": {"transform_matrix": zeros("fp16", [1, 6])},
        "batch_norm": {"mean": zeros("fp16", [64]), "variance": zeros("fp16", [64])},
        "batch_to_space": {"crops": zeros("int32", [2, 2])},
        "one_hot": {"on_value": "fp16(1)", "off_value": "fp16(0)"},
        "random_normal": {"mean": "fp16(0)", "stddev": "fp16(1)"},
        "resize": {"resized_dims": "uint32(2)"},
        "space_to_batch": {"paddings": zeros("int32", [2, 2])},
    }.get(op, {})


def constant_arguments(row: Row) -> dict[str, str]:
    arguments = arguments_left_out(row)
    for name, value in row["attributes"].items():
        if name in ("weight", "bias", "gamma", "boxes", "constant_x", "constant_y", "beta") and isinstance(value, list):
            arguments[name.removeprefix("constant_")] = zeros("fp16", value)
        elif name == "constant_indices":
            arguments["indices"] = zeros(row["attributes"].get("indices_dtype", "int32"), value)
        elif name in RECTANGLES and row["op"] != "crop_resize":
            for side, size in zip(("height", "width"), value if isinstance(value, list) else [value] * 2, strict=True):
                arguments[RECTANGLES[name] + side] = f"{'fp32' if isinstance(size, float) else 'int32'}({size})"
        elif name == "downscale_factor":
            arguments[name] = f"uint32({value})"
        elif name == "output_dtype" or not (name.endswith("_dtype") or name in ("note", "hidden_size", "target_size")):
            float_dtype = "int32" if row["dtype"] == "int32" else "fp16"
            arguments["dtype" if name == "to" else name] = literal(name, value, float_dtype)
    return arguments


def result_dtypes(row: Row) -> list[str]:
    op, attributes = row["op"], row["attributes"]
    if op in COMPARISONS:
        return ["bool"]
    return {
        "argsort": ["int32"],
        "dequantize": ["fp16"],
        "non_zero": ["int32"],
        "one_hot": ["fp16"],
        "split": ["fp16"] * 2,
        "topk": ["fp16", "int32"],
        **{name: ["fp16"] * (3 if name == "lstm" else 2) for name in GATES},
    }.get(op, [attributes.get("to") or attributes.get("output_dtype") or row["dtype"]])


def rebuild(row: Row, folder: Path) -> Path:
    op, attributes = row["op"], row["attributes"]
    names = ["indices"] if "constant_x" in attributes else OPERANDS.get(op, ["x", "y"])
    dtypes = {"cond": "bool", **{name: attributes.get(f"{name}_dtype", "int32") for name in ("indices", "begin")}}
    shapes = dict(zip(names, row["inputs"], strict=False))
    inputs = {name: tensor(dtypes.get(name) or row["dtype"], shape) for name, shape in shapes.items()}
    operands = {"values": "(x, y)"} if op in ("concat", "stack") else {name: name for name in inputs}
    return save(folder, inputs, result_dtypes(row), op, operands | constant_arguments(row))


def eligibility(rows: list[Row], scratch: Path) -> Outcomes:
    answers = [(row, milrun.check(rebuild(row, scratch)).ops[0]["neural_engine"]) for row in rows]
    wrong = [(row, answer) for row, answer in answers if answer != row["supported"]]
    for row, answer in wrong:
        print(f"     {row['program']}: {row['op']} is {row['supported']} on the device, and {answer} here")
    agreeing = len(rows) - len(wrong)
    yield f"eligibility agrees on {agreeing} of {len(rows)} rows", agreeing >= LOWEST_AGREEMENT * len(rows)
    yield "no op that the device accepts is called ineligible", all(answer is not False for _, answer in wrong)


# --- Arithmetic.


def halves(values: Any, bits: Sequence[str] = (), length: int = 1) -> np.ndarray:
    array = np.zeros(length, np.float16)
    listed = [float(value) for value in np.atleast_1d(values)]
    array[: len(listed)] = listed
    array.view(np.uint16)[: len(bits)] = [int(each, 16) for each in bits]
    return array


def estimate(row: Row, kernels: Any, scratch: Path) -> np.ndarray:
    if "y" in row:
        inputs = {"x": halves(row["x"]), "y": halves(row["y"])}
        op, constants = row["op"], {}
    else:
        inputs = {"x": halves(row["x"], row.get("x_bits", ()), CHANNELS).reshape(1, CHANNELS, 1, 1)}
        weight = f"{tensor('fp16', [1, CHANNELS, 1, 1])}({halves(row['w'], length=CHANNELS).tolist()})"
        op, constants = "conv", {"weight": weight, "bias": f"tensor<fp16, [1]>([{row.get('bias', 0)}])"}
    declared = {name: tensor("fp16", value.shape) for name, value in inputs.items()}
    path = save(scratch, declared, ["fp16"], op, {name: name for name in inputs} | constants)
    return milrun.load(path, precision="ane", kernels=kernels).predict(inputs)["r0"]


def arithmetic(rows: list[Row], scratch: Path) -> Outcomes:
    for kernels in ("reference", "tuned"):
        missed = [row for row in rows if estimate(row, kernels, scratch).tobytes() != halves(row["ane"]).tobytes()]
        yield (
            f"the {kernels} kernels give {len(rows) - len(missed)} of {len(rows)} rows bit for bit",
            [row["group"] for row in missed] == [KNOWN_MISS],
        )


def known_to_load(cases: Path) -> Outcomes:
    public = [file for file in cases.glob("wild/*/source.json") if json.loads(file.read_text())["expect"] == "runs"]
    models = [*(next(file.parent.glob("model.*")) for file in public), *cases.glob("models/**/model.mlpackage")]
    refused = [str(model) for model in sorted(models) if not milrun.check(model)]
    yield f"{len(refused)} of {len(models)} public and whole models are refused {refused}", bool(public) and not refused


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    parser.add_argument("cases", type=Path)
    flags = parser.parse_args()

    def rows_of(name: str) -> list[Row]:
        return json.loads((flags.measurements / f"ane-{name}.json").read_text())["rows"]

    with tempfile.TemporaryDirectory() as scratch:
        outcomes = [
            *eligibility(rows_of("eligibility"), Path(scratch)),
            *arithmetic(rows_of("arithmetic"), Path(scratch)),
            *known_to_load(flags.cases),
        ]
    for what, holds in outcomes:
        print("ok  " if holds else "FAIL", what)
    return int(not all(holds for _, holds in outcomes))


if __name__ == "__main__":
    sys.exit(main())
