"""Writes a decoder of Llama 3.2 3B's shape, with seeded random int4 weights in blocks of 32, as a compiled model.

No converter could do that in a few gigabytes, so this writes the MIL text and the weight file itself, a weight at a
time. The inputs and states are those of decoder_models.py.
"""

import argparse
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

BLOCK = 32
BLOB_CODES = {"fp16": 1, "int4": 8}
Sizes = tuple[int | str, ...]


@dataclass
class Config:
    layers: int = 28
    width: int = 3072
    hidden: int = 8192
    heads: int = 24
    cached_heads: int = 8
    head_width: int = 128
    vocabulary: int = 128256
    context: int = 512


def tensor(sizes: Sizes, dtype: str = "fp16") -> str:
    return f"tensor<{dtype}, [{', '.join(map(str, sizes))}]>"


def literal(dtype: str, *values: int | bool) -> str:
    return f"{tensor((len(values),), dtype)}({str(list(values)).lower()})"


class Writer:
    """Appends ops to a list of lines, and their weights to a file."""

    def __init__(self, weights: BinaryIO) -> None:
        self.weights = weights
        self.lines: list[str] = []
        self.random = np.random.default_rng(0)
        weights.write(struct.pack("<II56x", 0, 2))

    def op(self, result: str, name: str, **arguments: str) -> str:
        value = f"{name}_{len(self.lines)}"
        self.lines.append(f"{result} {value} = {name}({', '.join(f'{k} = {v}' for k, v in arguments.items())});")
        return value

    def blob(self, dtype: str, sizes: Sizes, data: np.ndarray) -> str:
        offset = self.weights.tell()
        self.weights.write(struct.pack("<IIQQ40x", 0xDEADBEEF, BLOB_CODES[dtype], data.nbytes, offset + 64))
        self.weights.write(data.tobytes() + bytes(-data.nbytes % 64))
        path = 'string("@model_path/weights/weight.bin")'
        return f"{tensor(sizes, dtype)}(BLOBFILE(path = {path}, offset = uint64({offset})))"

    def floats(self, values: np.ndarray) -> str:
        return self.blob("fp16", values.shape, values.astype(np.float16))

    def matrix(self, rows: int, depth: int) -> str:
        """Its products keep the size of their inputs."""
        pairs = self.random.bytes(rows * depth // 2)
        # The code -8 becomes 0, so that the mean is 0.
        centred = bytes((0 if b % 16 == 8 else b % 16) + (0 if b // 16 == 8 else b // 16 * 16) for b in range(256))
        codes = self.blob("int4", (rows, depth), np.frombuffer(pairs.translate(centred), np.uint8))
        scales = self.random.uniform(0.5, 1.5, (rows, depth // BLOCK)) / (4.4 * depth**0.5)
        return self.op(tensor((rows, depth)), "constexpr_blockwise_shift_scale", data=codes, scale=self.floats(scales))

    def integers(self, *values: int | str) -> str:
        pieces = ", ".join(value if isinstance(value, str) else literal("int32", value) for value in values)
        return self.op(tensor((len(values),), "int32"), "concat", values=f"({pieces})", axis="int32(0)")


class Decoder(Writer):
    def __init__(self, weights: BinaryIO, config: Config) -> None:
        super().__init__(weights)
        self.config = config
        self.tokens = tensor((1, "?", config.width))
        self.cache = (config.layers, 1, config.cached_heads, config.context, config.head_width)
        sizes = self.op(tensor((4,), "int32"), "shape", x="causal_mask")
        one = tensor((1,), "int32")
        count, self.end = (self.op(one, "gather", x=sizes, indices=literal("int32", axis)) for axis in (2, 3))
        self.begin = self.op(one, "sub", x=self.end, y=count)
        angles = np.outer(np.arange(config.context), 500000.0 ** -(np.arange(0, 1, 2 / config.head_width)))
        bounds = {"begin": self.integers(self.begin, 0), "end": self.integers(self.end, config.head_width)}
        self.cos, self.sin = (
            self.op(tensor(("?", config.head_width)), "slice_by_index", x=self.floats(np.hstack(halves)), **bounds)
            for halves in ((np.cos(angles), np.cos(angles)), (-np.sin(angles), np.sin(angles)))
        )

    def logits(self) -> str:
        config = self.config
        embedding = self.matrix(config.vocabulary, config.width)
        x = self.op(self.tokens, "gather", x=embedding, indices="input_ids")
        for layer in range(config.layers):
            x = self.op(self.tokens, "add", x=x, y=self.attention(self.norm(x), layer))
            x = self.op(self.tokens, "add", x=x, y=self.feed_forward(self.norm(x)))
        self.lines.append(
            f"{tensor((1, '?', config.vocabulary))} logits = linear(x = {self.norm(x)}, weight = {embedding});"
        )
        return "logits"

    def linear(self, x: str, depth: int, width: int) -> str:
        return self.op(tensor((1, "?", width)), "linear", x=x, weight=self.matrix(width, depth))

    def norm(self, x: str) -> str:
        column = tensor((1, "?", 1))
        squares = self.op(self.tokens, "square", x=x)
        mean = self.op(column, "reduce_mean", x=squares, axes=literal("int32", -1), keep_dims="bool(true)")
        unit = self.op(self.tokens, "mul", x=x, y=self.op(column, "rsqrt", x=mean, epsilon="fp16(1e-5)"))
        return self.op(self.tokens, "mul", x=unit, y=self.floats(self.random.uniform(0.9, 1.1, self.config.width)))

    def feed_forward(self, x: str) -> str:
        width, hidden = self.config.width, self.config.hidden
        gate = self.op(tensor((1, "?", hidden)), "silu", x=self.linear(x, width, hidden))
        return self.linear(
            self.op(tensor((1, "?", hidden)), "mul", x=gate, y=self.linear(x, width, hidden)), hidden, width
        )

    def by_heads(self, x: str, heads: int) -> str:
        size = self.config.head_width
        flat = self.linear(x, self.config.width, heads * size)
        split = self.op(tensor((1, "?", heads, size)), "reshape", x=flat, shape=literal("int32", 1, -1, heads, size))
        return self.op(tensor((1, heads, "?", size)), "transpose", x=split, perm=literal("int32", 0, 2, 1, 3))

    def rotated(self, x: str, heads: int) -> str:
        size = self.config.head_width
        whole = tensor((1, heads, "?", size))
        order = literal("int32", *range(size // 2, size), *range(size // 2))
        swapped = self.op(whole, "gather", x=x, indices=order, axis="int32(3)")
        terms = self.op(whole, "mul", x=x, y=self.cos), self.op(whole, "mul", x=swapped, y=self.sin)
        return self.op(whole, "add", x=terms[0], y=terms[1])

    def cached(self, state: str, layer: int, new: str) -> str:
        """Writes the new keys or values, and gives all so far, repeated for each head that shares them."""
        heads, cached_heads, size = self.config.heads, self.config.cached_heads, self.config.head_width
        whole = tensor(self.cache)
        end = self.integers(layer + 1, 1, cached_heads, self.end, size)
        bounds = {"end": end, "squeeze_mask": literal("bool", True, False, False, False, False)}
        begin = self.integers(layer, 0, 0, self.begin, 0)
        old = self.op(whole, "read_state", input=state)
        updated = self.op(whole, "slice_update", x=old, update=new, begin=begin, **bounds)
        self.lines.append(f"write_state(input = {state}, data = {updated});")
        now = self.op(whole, "read_state", input=state)
        first = literal("int32", layer, 0, 0, 0, 0)
        x = self.op(tensor((1, cached_heads, "?", size)), "slice_by_index", x=now, begin=first, **bounds)
        x = self.op(tensor((1, cached_heads, 1, "?", size)), "expand_dims", x=x, axes=literal("int32", 2))
        share = heads // cached_heads
        x = self.op(tensor((1, cached_heads, share, "?", size)), "tile", x=x, reps=literal("int32", 1, 1, share, 1, 1))
        return self.op(tensor((1, heads, "?", size)), "reshape", x=x, shape=literal("int32", 1, heads, -1, size))

    def attention(self, x: str, layer: int) -> str:
        heads, cached_heads, size = self.config.heads, self.config.cached_heads, self.config.head_width
        x = self.op(
            tensor((1, heads, "?", size)),
            "scaled_dot_product_attention",
            query=self.rotated(self.by_heads(x, heads), heads),
            key=self.cached("key_cache", layer, self.rotated(self.by_heads(x, cached_heads), cached_heads)),
            value=self.cached("value_cache", layer, self.by_heads(x, cached_heads)),
            attn_mask="causal_mask",
        )
        x = self.op(tensor((1, "?", heads, size)), "transpose", x=x, perm=literal("int32", 0, 2, 1, 3))
        x = self.op(tensor((1, "?", heads * size)), "reshape", x=x, shape=literal("int32", 1, -1, heads * size))
        return self.linear(x, heads * size, self.config.width)


def flexible_shapes(context: int) -> str:
    defaults = '{{"input_ids", [1, 1]}, {"causal_mask", [1, 1, 1, 1]}}'
    free = f"[1, {context}]"
    ranges = f'{{{{"input_ids", [[1, 1], {free}]}}, {{"causal_mask", [[1, 1], [1, 1], {free}, {free}]}}}}'
    return (
        "FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>, "
        "tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>"
        f'((("DefaultShapes", {defaults}), ("RangeDims", {ranges})))'
    )


def write(folder: Path, config: Config) -> None:
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    with (folder / "weights" / "weight.bin").open("wb") as weights:
        decoder = Decoder(weights, config)
        output = decoder.logits()
    inputs = [f"{tensor((1, '?'), 'int32')} input_ids", f"{tensor((1, 1, '?', '?'))} causal_mask"]
    inputs += [f"state<{tensor(decoder.cache)}> {name}" for name in ("key_cache", "value_cache")]
    header = f"func main<ios18>({', '.join(inputs)}) [{flexible_shapes(config.context)}] {{"
    (folder / "model.mil").write_text("\n".join(["program(1.3) {", header, *decoder.lines, f"}} -> ({output}); }}\n"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as build/decoders/large.mlmodelc; it takes 1.8 GB")
    parser.add_argument("--layers", type=int, default=Config.layers)
    arguments = parser.parse_args()
    write(arguments.folder, Config(layers=arguments.layers))
