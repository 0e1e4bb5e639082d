"""One call of the sweep, as the text of a script. The sweep runs the very text that it gives a maintainer."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, field, replace
from string import Template
from typing import Any

import torch

IMPORTS = "import coremltools as ct\nimport numpy as np\nimport torch\n"
LARGEST_FLEXIBLE_SIZE = 256
FRONTENDS = ("trace", "export") if hasattr(torch.jit, "trace") else ("export",)


class NoLiteralError(Exception):
    """A value cannot be written into a script."""


def literal(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_complex() or value.numel() == 0:
            raise NoLiteralError
        is_usual = value.dtype in (torch.float32, torch.int64, torch.bool)
        return f"torch.tensor({_elements(value)}{'' if is_usual else f', dtype={value.dtype}'})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, slice):
        return f"slice({literal(value.start)}, {literal(value.stop)}, {literal(value.step)})"
    if value is None or value is ... or type(value) in (bool, int, float, str, torch.dtype, torch.memory_format):
        return repr(value)
    raise NoLiteralError


def _elements(tensor: torch.Tensor) -> str:
    if tensor.dim() > 0:
        return (
            f"[{', '.join(map(_elements, tensor)) if tensor.dim() > 1 else ', '.join(map(_number, tensor.tolist()))}]"
        )
    return _number(tensor.item())


def _number(value: float) -> str:
    return literal(float(f"{value:.7g}") if isinstance(value, float) else value)


@dataclass(frozen=True)
class Operand:
    text: str
    shape: tuple[int, ...]
    dtype: str
    """As the converter is told it, in numpy's spelling."""

    @staticmethod
    def of(tensor: torch.Tensor) -> Operand:
        dtype = "float32" if tensor.is_floating_point() else "bool_" if tensor.dtype == torch.bool else "int32"
        return Operand(literal(tensor), tuple(tensor.shape), dtype)


@dataclass(frozen=True)
class TorchCall:
    operator: str
    lines: tuple[str, ...]
    """The body of `forward`. `$a` stands for the operand `a`, be it an input or a constant."""
    operands: dict[str, Operand]
    constants: tuple[str, ...] = ()
    layer: str = ""
    """Makes the `self.layer` that the body uses."""
    traits: tuple[str, ...] = ()
    """Facts about the arguments, by which a finding's condition is told."""

    frontend: str = FRONTENDS[0]
    precision: str = "fp32"
    target: str = "iOS17"
    is_folded: bool = False
    """All operands are constants, so the converter computes the result itself."""
    flexible_axes: dict[str, int] = field(default_factory=dict)
    example_size: int = 0
    """What those axes measure when the model is captured. It is judged at the operands' own size."""

    @staticmethod
    def from_json(fields: dict[str, Any]) -> TorchCall:
        operands = {
            name: Operand(**{**each, "shape": tuple(each["shape"])}) for name, each in fields["operands"].items()
        }
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return replace(TorchCall(**{**fields, **tuples}), operands=operands)

    @property
    def inputs(self) -> dict[str, Operand]:
        # Core ML has no input of rank 0, and no model without an input.
        given = {name: each for name, each in self.operands.items() if name not in self.constants and each.shape}
        return given if given and not self.is_folded else {"spare": Operand.of(torch.ones(1))}

    @property
    def has_only_constants(self) -> bool:
        return "spare" in self.inputs

    def definition(self) -> str:
        """Defines `model` and `inputs`."""
        inputs = self.inputs
        members = [
            f"self.{name} = torch.nn.Buffer({each.text})" for name, each in self.operands.items() if name not in inputs
        ]
        if self.layer:
            members += ["torch.manual_seed(0)", *self.layer.splitlines()]
        names = {name: name if name in inputs else f"self.{name}" for name in self.operands}
        body = [part for line in self.lines for part in Template(line).substitute(names).split("; ")]
        if self.has_only_constants:
            body[-1] += ", spare + 1"
        methods = [("__init__(self)", ["super().__init__()", *members])] if members else []
        methods.append((f"forward(self, {', '.join(inputs)})", body))
        texts = (f"    def {head}:\n" + "".join(f"        {line}\n" for line in lines) for head, lines in methods)
        arguments = "".join(f"    {each.text},\n" for each in inputs.values())
        return (
            "class Model(torch.nn.Module):\n"
            + "\n".join(texts)
            + f"\n\nmodel = Model().eval()\ninputs = (\n{arguments})\n"
        )

    def capture(self) -> str:
        """Defines `program`."""
        axes = [self.flexible_axes.get(name) for name in self.inputs]
        example, shapes, lines = "inputs", "", ""
        if self.flexible_axes:
            resized = (
                f"inputs[{i}]"
                + (
                    ""
                    if axis is None
                    else f".index_select({axis}, torch.arange({self.example_size}) % {each.shape[axis]})"
                )
                for i, (axis, each) in enumerate(zip(axes, self.inputs.values(), strict=True))
            )
            example, lines = "example", f"example = ({', '.join(resized)},)\n"
            shapes = f", dynamic_shapes=[{', '.join('None' if axis is None else f'{{{axis}: n}}' for axis in axes)}]"
        if self.frontend == "trace":
            return f"{lines}program = torch.jit.trace(model, {example}, check_trace=False)\n"
        lines += f'n = torch.export.Dim("n", min=2, max={LARGEST_FLEXIBLE_SIZE})\n' if shapes else ""
        return f"{lines}program = torch.export.export(model, {example}{shapes}).run_decompositions({{}})\n"

    def conversion(self) -> str:
        """Defines `mlmodel`."""
        arguments = ["program"]
        if self.frontend == "trace":
            types = []
            for name, each in self.inputs.items():
                sizes = (
                    "n" if axis == self.flexible_axes.get(name) else str(size) for axis, size in enumerate(each.shape)
                )
                types.append(f'ct.TensorType("{name}", [{", ".join(sizes)}], np.{each.dtype})')
            arguments.append(f"inputs=[{', '.join(types)}]")
        arguments.append(f"compute_precision=ct.precision.FLOAT{self.precision[2:]}")
        arguments.append(f"minimum_deployment_target=ct.target.{self.target}")
        is_ranged = self.flexible_axes and self.frontend == "trace"
        size = f"n = ct.RangeDim(2, {LARGEST_FLEXIBLE_SIZE}, default={self.example_size})\n" if is_ranged else ""
        return f"{size}mlmodel = ct.convert(\n" + "".join(f"    {each},\n" for each in arguments) + ")\n"

    def script(self) -> str:
        """It judges against a new model, since the converter may edit the weights of the one that it is given."""
        parts = self.definition(), self.capture(), self.conversion()
        return f"{IMPORTS}\nimport milrun\n\n\n{''.join(parts)}milrun.assert_parity(mlmodel, Model().eval(), inputs)\n"

    def digest(self) -> str:
        """Names the call by what it is, wherever it comes in a sweep."""
        return hashlib.sha256((self.definition() + self.capture() + self.conversion()).encode()).hexdigest()[:10]

    def all_traits(self) -> list[str]:
        shapes = "flexible shapes" if self.flexible_axes else "fixed shapes"
        folded = ["constant operands"] if self.has_only_constants else []
        return [*self.traits, self.frontend, self.precision, self.target, shapes, *folded]
