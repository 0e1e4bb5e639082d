"""Writes tests/fixtures/pte/ with ExecuTorch: small programs with Core ML inside, and what their sources give."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from executorch.backends.apple.coreml.compiler import CoreMLBackend
from executorch.backends.apple.coreml.partition import CoreMLPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures" / "pte"


class Crossed(nn.Module):
    """Its inputs are used, and its outputs made, in another order than they are declared in."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        early = self.layer(second).relu()
        return early - first.sin(), early


class Total(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(1, 8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.total.add_(x) * 2


def write(
    name: str, methods: dict[str, nn.Module], skipped: tuple[str, ...] = (), inline: bool = True, more_specs: Any = ()
) -> None:
    programs, arrays = {}, dict[str, np.ndarray]()
    for method, module in methods.items():
        inputs = tuple(torch.randn(2 if isinstance(module, Crossed) else 1, 1, 8))
        programs[method] = torch.export.export(module.eval(), tuple(each.clone() for each in inputs))
        with torch.no_grad():
            outputs = torch.utils._pytree.tree_leaves(programs[method].module()(*inputs))
        arrays |= {f"{method}_in_{i}": each.numpy() for i, each in enumerate(inputs)}
        arrays |= {f"{method}_out_{i}": each.numpy() for i, each in enumerate(outputs)}
        for buffer in module.buffers():
            buffer.zero_()
    specs = [*CoreMLBackend.generate_compile_specs(minimum_deployment_target=ct.target.iOS18), *more_specs]
    partitioner = CoreMLPartitioner(compile_specs=specs, skip_ops_for_coreml_delegation=list(skipped))
    lowered = to_edge_transform_and_lower(programs, partitioner=[partitioner])
    config = ExecutorchBackendConfig(extract_delegate_segments=not inline)
    (FOLDER / f"{name}.pte").write_bytes(lowered.to_executorch(config).buffer)
    np.savez(FOLDER / f"{name}.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    from executorch.backends.apple.coreml.compiler.coreml_preprocess import MULTIMETHOD_WEIGHT_SHARING_STRATEGY

    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    write("plain", {"forward": Crossed()}, inline=False)
    write("state", {"forward": Total()})
    write("split", {"forward": nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))}, ("aten.tanh.default",))
    quantize_(quantized := nn.Linear(8, 8), IntxWeightOnlyConfig(torch.int8, PerAxis(0)))
    write("quantized", {"forward": quantized})
    methods = {"encode": Crossed(), "decode": nn.Linear(8, 2)}
    for name, strategy in (("methods", "DISABLED"), ("shared", "POSITIONAL")):
        sharing = MULTIMETHOD_WEIGHT_SHARING_STRATEGY[strategy]
        write(
            name, methods, more_specs=[CoreMLBackend.generate_multimethod_weight_sharing_strategy_compile_spec(sharing)]
        )
