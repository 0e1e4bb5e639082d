"""Small Core ML models, made by coremltools as a user would make them."""

from collections.abc import Callable
from typing import Any

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from milrun.lowering.capture import flexible_axes

CAN_TRACE = hasattr(torch.jit, "trace")
needs_tracing = pytest.mark.skipif(not CAN_TRACE, reason="this torch has no TorchScript")
FP32 = {"compute_precision": ct.precision.FLOAT32}


class Formula(torch.nn.Module):
    """A function of one tensor and of the layers."""

    def __init__(self, function: Callable[..., Any], *layers: torch.nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, *self.layers)


def words_of(report: Any, verbose: bool = False) -> str:
    """Its text, with the lines joined again."""
    return " ".join(report.to_text(verbose).split())


def rules_of(findings: list[dict[str, Any]]) -> list[str]:
    return [finding["rule"] for finding in findings]


def from_mil(build: Callable[..., Any], *specs: Any, **options: Any) -> ct.models.MLModel:
    """Each spec is a shape or a spec of the builder's. Optimizing would only take time."""
    inputs = [mb.TensorSpec(spec) if isinstance(spec, tuple) else spec for spec in specs]
    program = mb.program(inputs, opset_version=ct.target.iOS18)(build)
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, **FP32, **options}
    return ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options)


def captured(module: torch.nn.Module, examples: Any, inputs: Any = None) -> Any:
    """By tracing where torch still can, and otherwise by export."""
    examples = examples if isinstance(examples, tuple) else (examples,)
    if CAN_TRACE:
        return torch.jit.trace(module, examples, strict=False, check_trace=False)
    shapes = torch.export.ShapesCollection()
    for tensor, described in zip(examples, inputs or (), strict=False):
        if axes := flexible_axes(described):
            shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return torch.export.export(module, examples, dynamic_shapes=shapes).run_decompositions({})


def from_torch(module: torch.nn.Module, example: dict[str, torch.Tensor], **options: Any) -> tuple[Any, Any]:
    """The converted model and the graph that it came from."""
    traced = captured(module.eval(), tuple(example.values()), options.get("inputs"))
    dtypes = {torch.int64: np.int32}
    inputs = [ct.TensorType(name, x.shape, dtypes.get(x.dtype, np.float32)) for name, x in example.items()]
    return ct.convert(traced, **{"inputs": inputs, **options}), traced


def quantized(model: ct.models.MLModel, dtype: str = "int4", threshold: int = 2048) -> ct.models.MLModel:
    compression = ct.optimize.coreml
    config = compression.OpLinearQuantizerConfig(
        dtype=dtype, granularity="per_block", block_size=32, weight_threshold=threshold
    )
    return compression.linear_quantize_weights(model, compression.OptimizationConfig(config))


def accumulator() -> ct.models.MLModel:
    """Adds `x` to the state `total`, and returns the sum as `y`."""

    def build(x: Any, total: Any) -> Any:
        updated = mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))
        return mb.identity(x=updated, name="y")

    return from_mil(build, mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16))


def two_functions(folder: Any) -> str:
    """The path of a model whose functions `double` and `square`, the default, take `x` and give `y`."""
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, build in {
        "double": lambda x: mb.add(x=x, y=x, name="y"),
        "square": lambda x: mb.mul(x=x, y=x, name="y"),
    }.items():
        from_mil(build, (2,)).save(path := str(folder / f"{name}.mlpackage"))
        descriptor.add_function(path, "main", name)
    descriptor.default_function_name = "square"
    ct.utils.save_multifunction(descriptor, path := str(folder / "both.mlpackage"))
    return path


def image_inverter(layout: Any = ct.colorlayout.BGR) -> ct.models.MLModel:
    """Takes the image `x`, 3 pixels wide and 2 high, and gives its negative as the image `y`."""
    shape = (1, 1 if layout == ct.colorlayout.GRAYSCALE else 3, 2, 3)

    class Invert(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return 255 - x

    images = {
        "inputs": [ct.ImageType("x", shape, color_layout=layout)],
        "outputs": [ct.ImageType("y", color_layout=layout)],
    }
    return from_torch(Invert(), {"x": torch.zeros(shape)}, **images)[0]
