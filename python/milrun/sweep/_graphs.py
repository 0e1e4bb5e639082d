"""Short random graphs of everyday ops, in the patterns that a converter likes to fuse or remove."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from milrun.sweep._call import Operand, TorchCall

NAME = "graphs"
F = "torch.nn.functional"


class _Graph:
    """Each step's method gives an expression. `self.x` is the latest value; a step that does not fit it is dropped."""

    def __init__(self, chance: random.Random) -> None:
        self.pick, self._chance = chance.choice, chance
        self.constants: dict[str, torch.Tensor] = {}
        # With sizes that are equal, a confusion of axes is well typed.
        sizes = self.pick([[2], [3], [4], [2, 3, 4], [1, 3]])
        self.values = {"$a": self._tensor([self.pick(sizes) for _ in range(self.pick([2, 2, 3, 3, 4, 4, 4]))])}
        self.lines: list[str] = []
        self.x = "$a"

    @property
    def shape(self) -> list[int]:
        return list(self.values[self.x].shape)

    @property
    def new(self) -> str:
        return f"t{len(self.lines)}"

    def add(self, step: Callable[[_Graph], str]) -> None:
        for _ in range(4):
            try:
                expression = step(self)
                value = _result_of(f"{self.new} = {expression}", {**self.values, **self.constants})
            except Exception:
                continue
            if 0 < value.numel() <= 600 and 0 < value.dim() <= 5 and value.float().abs().max() < 1000:
                self.x = self.new
                self.values[self.x] = value
                self.lines.append(f"{self.x} = {expression}")
                return

    def _tensor(self, shape: list[int], low: float = -3) -> torch.Tensor:
        numbers = [round(self._chance.uniform(low, 3), 2) or 0.5 for _ in range(torch.Size(shape).numel())]
        return torch.tensor(numbers).reshape(shape)

    def constant(self, *shape: int, low: float = -3) -> str:
        name = f"$w{len(self.constants)}"
        self.constants[name] = self._tensor(list(shape), low)
        return name

    def axis(self) -> int:
        return self._chance.randrange(-len(self.shape), len(self.shape))

    def operand(self) -> str:
        """A scalar, or a constant that broadcasts."""
        shape, rank = self.shape, len(self.shape)
        axis = self.axis() % rank
        shapes = [[shape[axis]] + [1] * (rank - 1 - axis), [size if i == axis else 1 for i, size in enumerate(shape)]]
        shapes += [shape[1:2] + [1] * (rank - 2), shape[-1:], shape[-2:], [1] * (rank + 1)]
        if self._chance.random() < 0.35:
            return str(self.pick([0, 1, 1.0, -1, 2, 0.5, 3.0, -2.5, 1 / shape[axis], 1 / shape[-1]]))
        return self.constant(*self.pick(shapes))

    def affine(self) -> str:
        return f" {self.pick('++--**/')} ".join(self.pick([[self.x, self.operand()], [self.operand(), self.x]]))

    def product(self) -> str:
        size, width = self.shape[-1], self.pick([self.shape[-1], 2, 3])
        return self.pick([
            lambda: f"{F}.linear({self.x}, {self.constant(width, size)}, {self.pick([None, self.constant(width)])})",
            lambda: f"{self.x} @ {self.constant(size, width)}",
            lambda: f"{self.constant(width, self.shape[-2])} @ {self.x}",
            lambda: f"{self.x} @ {self.pick(list(self.values))}",
        ])()  # fmt: skip

    def convolution(self) -> str:
        channels, axes = self.shape[1], len(self.shape) - 2
        groups = self.pick([1, 1, channels, 2])
        filters, kernel = groups * self.pick([1, 2, channels]), [self.pick([1, 2, 3])] * axes
        is_transposed = self._chance.random() < 0.35
        weight = self.constant(
            *([channels, filters // groups] if is_transposed else [filters, channels // groups]), *kernel
        )
        settings = f"stride={self.pick([1, 1, 2])}, padding={self.pick([0, 0, 1])}, groups={groups}"
        name = f"conv{'_transpose' * is_transposed}{axes}d"
        return f"{F}.{name}({self.x}, {weight}, {self.pick([None, self.constant(filters)])}, {settings})"

    def norm(self) -> str:
        channels = self.shape[1]
        return self.pick([
            lambda: f"{F}.batch_norm({self.x}, {', '.join(self.constant(channels, low=0.5) for _ in range(4))})",
            lambda: f"{F}.layer_norm({self.x}, {self.shape[-1:]})",
            lambda: f"torch.softmax({self.x}, {self.axis()})",
        ])()  # fmt: skip

    def transpose(self) -> str:
        order = self._chance.sample(range(len(self.shape)), len(self.shape))
        return f"{self.x}." + self.pick(
            [f"permute({order})", f"transpose({self.axis()}, {self.axis()})", "transpose(-1, -2)"]
        )

    def reshape(self) -> str:
        shuffled = self._chance.sample(self.shape, len(self.shape))
        forms = [
            f"reshape({shuffled})",
            f"unsqueeze({self.axis()})",
            f"squeeze({self.axis()})",
            f"flatten({self.axis()})",
        ]
        return f"{self.x}.{self.pick([*forms, f'reshape(-1, {self.x}.shape[{self.axis()}])'])}"

    def pad(self) -> str:
        widths = [self.pick([0, 1, 1, 2]) for _ in range(self.pick([2, 4, 4, 6]))]
        mode = self.pick(["", "", ", value=1.5", ", mode='reflect'", ", mode='replicate'"])
        return f"{F}.pad({self.x}, {widths}{mode})"

    def pool(self) -> str:
        settings = f"{self.pick([1, 2])}, {self.pick([1, 2])}"
        return f"{F}.{self.pick(['max', 'avg'])}_pool{len(self.shape) - 2}d({self.x}, {settings})"

    def reduction(self) -> str:
        name = self.pick(["sum", "sum", "mean", "amax", "amin"])
        return f"{self.x}.{name}({self.axis()}, keepdim={self.pick([True, False])})"

    def activation(self) -> str:
        x = self.x
        methods = [
            "relu()",
            "sigmoid()",
            "tanh()",
            "abs()",
            "neg()",
            "sqrt()",
            "pow(2)",
            "pow(1)",
            "clamp(-1, 2)",
            "floor()",
        ]
        return self.pick([
            *(f"{x}.{method}" for method in methods), f"{F}.leaky_relu({x}, 0.2)", f"{F}.gelu({x})",
            f"{F}.prelu({x}, {self.constant(self.shape[1])})",
            f"{x}.pow({self.constant(self.shape[-1], low=1)}.round())",
        ])  # fmt: skip

    def cast(self) -> str:
        return f"{self.x}.{self.pick(['int()', 'float()', 'float()', 'bool()', 'long()'])}"

    def movement(self) -> str:
        axis = self.axis() % len(self.shape)
        part = self.pick(["1:", ":-1", "::2", ":", "-1", "-1:", f":{self.shape[axis]}"])
        repeats = [self.pick([1, 1, 2]) for _ in self.shape]
        forms = [
            f"[{':, ' * axis}{part}]",
            f".flip({axis})",
            f".repeat({repeats})",
            f".chunk(2, {axis})[{self.pick([0, 1])}]",
        ]
        return self.x + self.pick([*forms, f".roll(1, {axis})", f".cumsum({axis})"])

    def join(self) -> str:
        first, second = self._chance.sample([self.x, self.pick(list(self.values)[-3:])], 2)
        fill = self.pick([second, self.operand(), "float('-inf')"])
        return self.pick([
            *(f"{first} {sign} {second}" for sign in "+-*"), f"torch.maximum({first}, {second})",
            f"torch.cat([{first}, {second}], {self.axis()})", f"torch.stack([{first}, {second}], {self.axis()})",
            f"torch.where({first} > 0, {second}, {fill}).clamp(min=-9)",
            f"torch.where({self.constant(*self.shape[-1:])} > 0, {first}, {fill}).clamp(min=-9)",
        ])  # fmt: skip

    def write(self) -> str:
        """A copy, and then a statement that changes it in place."""
        t, axis = self.new, self.axis() % len(self.shape)
        parts = ["0", "-1", "1:", "::2", ":-1", "[0, -1]", "torch.tensor([1, 0])", "None", "..., 0", "1:, [0]"]
        part = f"{t}[{':, ' * axis}{self.pick(parts)}]"
        view = self.pick([part, part, f"{t}.view(-1)", f"{t}.transpose(0, -1)", f"{t}.chunk(2, {axis})[0]", t])
        value = self.pick([self.operand(), "2", "0.5", f"{self.x}.amax()"])
        return f"{self.x}.clone(); " + self.pick([
            f"{part} = {value}", f"{part} {self.pick('+-*')}= {value}", f"{t}[{self.x} > 0] = {value}",
            f"{part}[{self.pick(['0', ':1', '[0]'])}] = {value}",
            f"{view}.{self.pick(['relu_()', 'mul_(2)', 'zero_()', 'fill_(1.5)', 'clamp_(min=0)'])}",
        ])  # fmt: skip

    def sized(self) -> str:
        """Arithmetic on a size, which with flexible shapes is computed as the model runs."""
        x, axis = self.x, self.axis()
        size = f"{x}.shape[{axis}]"
        number = self.pick(
            [size, f"({size} // 2)", f"({size} / 2)", f"{size} ** -0.5", f"(-{size} % 3)", f"({size} - 1)"]
        )
        return self.pick([
            f"{x} {self.pick('+*/')} {number}", f"{x}.narrow({axis}, 0, {number})", f"{x}[..., -{number}:]",
            f"{x}.transpose({axis}, -1) * torch.{self.pick([f'arange({size})', f'linspace(0, 1, {size})'])}",
            f"{x}.split({number}, {axis})[-1]", f"{x}.roll({number}, {axis})", f"{x}.new_full(({size}, 1), {number})",
        ])  # fmt: skip

    def idiom(self) -> str:
        """A formula that converters recognize, or one that only looks like it."""
        x, y = self.x, self.pick([self.x, self.x, list(self.values)[-2:][0]])
        axis = self.axis()
        other = self.pick([axis, axis, self.axis()])
        centred = f"({x} - {x}.mean({axis}, keepdim=True))"
        spread = (
            f"({centred}.pow({self.pick([2, 2, 4])}).mean({other}, keepdim=True) + {self.pick([1e-5, 0.5, 1e-12])})"
        )
        half, cubic = self.pick([0.5, 0.5, 0.25]), self.pick([0.044715, 0.044715, 0.05])
        edge, far_edge = (f"{x}.narrow({axis}, {start}, 1)" for start in (self.pick([0, 1]), self.shape[axis] - 2))
        return self.pick([
            f"torch.maximum({x}, {y} * {self.operand()})", f"{x} * {y}.sigmoid()",
            f"{x}.pow({self.pick([2, 2, 3])}).sqrt()",
            f"{x}.relu() + (-{y}).relu() * {self.operand()}", f"{x} * ({y} + 3).clamp(0, {self.pick([6, 5])}) / 6",
            f"{centred} / {spread}.sqrt() * {self.operand()} + {self.operand()}",
            f"{centred} * {spread}.rsqrt() * {self.operand()} + {self.operand()}",
            f"{half} * {x} * (1 + torch.erf({y} / {self.pick([1.4142135, 1.4142135, 1.42, 2])}))",
            f"{half} * {x} * (1 + torch.tanh(0.7978846 * ({y} + {cubic} * {x}.pow(3))))",
            f"{x}.sum({axis}, keepdim={self.pick([True, False])}) / {self.pick([self.shape[axis], self.operand()])}",
            f"torch.cat([{edge}, {x}, {far_edge}], {other})",
            f"torch.stack([{x}, -{y}], {axis}).flatten({other}, {self.axis()})",
            f"({x} + ({y} < 0) * {self.pick([-1e4, -1e9, torch.finfo().min])}).softmax({axis})",
            f"{x}.masked_fill({y} < 0, {self.pick([-1e4, -1e9, torch.finfo().min])}).softmax({axis})",
        ])  # fmt: skip

    def step_back(self) -> None:
        """So that the next step is a sibling of the last."""
        self.x = list(self.values)[-2:][0]


def _motif(chance: random.Random) -> list[Callable[[_Graph], str] | None]:
    """None stands for a step back."""
    g = _Graph
    steps = [g.affine, g.product, g.convolution, g.norm, g.transpose, g.reshape, g.pad, g.pool, g.reduction]
    steps += [g.activation, g.cast, g.movement, g.join, g.write, g.sized, g.idiom]
    one, two = chance.choice(steps), chance.choice(steps)
    motifs: list[list[Callable[[_Graph], str] | None]] = [
        [chance.choice([g.product, g.convolution, g.reduction, g.norm, g.affine]), g.affine, g.affine],
        [g.transpose, one, g.transpose],
        [g.transpose, chance.choice([g.affine, g.activation, g.reduction, g.join]), one, g.transpose],
        [g.convolution, g.norm, one],
        [g.pad, chance.choice([g.pad, g.convolution, g.pool, g.transpose]), one],
        [one, one, one],
        [one, None, one, g.join],
        [g.join, g.reshape, chance.choice([g.movement, g.transpose])],
        [one, g.join, two],
        [g.idiom, chance.choice([g.affine, g.transpose, one])],
        [one, chance.choice([g.write, g.sized, g.idiom])],
        chance.choices(steps, k=4),
    ]
    return chance.choice(motifs)


def _result_of(line: str, values: dict[str, torch.Tensor]) -> Any:
    scope = {"torch": torch, **{name.lstrip("$"): value for name, value in values.items()}}
    exec(line.replace("$", ""), scope)
    return scope[line.split(" = ")[0]]


def _call(lines: list[str], values: dict[str, torch.Tensor]) -> TorchCall:
    """What the lines read but do not compute becomes an operand. What none of them reads is returned."""
    names = [line.split(" = ")[0] for line in lines]
    found = (re.findall(r"\$\w+|\bt\d+\b", line) for line in lines)
    read = list(dict.fromkeys(name for own, *others in found for name in others if name != own))
    free = [name for name in read if name not in names]
    body = [*lines, f"return {', '.join(name for name in names if name not in read)}"]
    marked = (re.sub(r"\bt\d+\b", lambda found: "$" * (found[0] in free) + found[0], line) for line in body)
    operands = {name.lstrip("$"): Operand.of(values[name]) for name in free}
    return TorchCall(NAME, tuple(marked), operands, tuple(name for name in operands if name.startswith("w")))


def random_graph(chance: random.Random) -> TorchCall:
    while True:
        graph = _Graph(chance)
        for step in _motif(chance):
            graph.add(step) if step else graph.step_back()
        if len(graph.lines) > 1:
            return _call(graph.lines, {**graph.values, **graph.constants})


def kind_of_write(call: TorchCall) -> str | None:
    """The ATen ops of a write in place say little of it, since they are those of its views and its value."""
    statements = [line.partition("; ")[2] for line in call.lines if "; " in line]
    if not statements:
        return None
    target = re.split(r" [-+*]?= ", statements[0])[0]
    is_direct = target != statements[0] and "][" not in target
    return "assignment" if is_direct else "write_through_view"


def parts_of(call: TorchCall) -> Iterator[TorchCall]:
    """Each shorter run of a graph's steps, on the values that it really gets. Single steps come first."""
    values = {f"${name}": eval(each.text, {"torch": torch}) for name, each in call.operands.items()}
    lines = list(call.lines[:-1])
    for line in lines:
        values[line.split(" = ")[0]] = _result_of(line, values)
    for length in range(1, len(lines)):
        for first in range(len(lines) - length + 1):
            part = _call(lines[first : first + length], values)
            axes = call.flexible_axes if part.inputs.keys() == call.inputs.keys() else {}
            yield replace(call, lines=part.lines, operands=part.operands, constants=part.constants, flexible_axes=axes)
