"""Prints the smallest planted fault that `parity` notices, for a transformer and a CNN in three formats."""

import copy
from collections.abc import Callable
from typing import Any

import coremltools as ct
import torch
from torch import nn

import milrun

SIZES = (0.1, 0.05, 0.02, 1e-2, 5e-3, 2e-3, 1e-3, 5e-4, 2e-4, 1e-4, 5e-5, 2e-5, 1e-5)
Subject = tuple[nn.Module, torch.Tensor, str, str]
"""The network, its input, the layer that gives an activation, and one with a weight."""


def transformer() -> Subject:
    layers = [nn.TransformerEncoderLayer(128, 4, 256, 0.0, "gelu", batch_first=True) for _ in range(6)]
    return nn.Sequential(*layers), torch.randn(1, 32, 128), "3.dropout", "3.linear2"


def cnn() -> Subject:
    blocks = [(nn.Conv2d(size, 64, 3), nn.BatchNorm2d(64), nn.ReLU()) for size in (3, *[64] * 5)]
    for _, norm, _ in blocks:
        norm.weight.data.uniform_(0.5, 2)
        norm.get_buffer("running_var").uniform_(0.1, 0.5)
    return nn.Sequential(*(layer for block in blocks for layer in block)), torch.randn(1, 3, 24, 24), "11", "9"


def package(net: nn.Module, x: torch.Tensor, weights: str) -> Any:
    program = torch.export.export(net, (x,)).run_decompositions({})
    model = ct.convert(program, minimum_deployment_target=ct.target.iOS18)
    if weights == "fp16":
        return model
    compression = ct.optimize.coreml
    granularity = "per_channel" if weights == "int8" else "per_block"
    config = compression.OpLinearQuantizerConfig(dtype=weights, granularity=granularity)
    return compression.linear_quantize_weights(model, compression.OptimizationConfig(config))


def is_noticed(model: Any, source: nn.Module, x: torch.Tensor) -> bool:
    report = milrun.parity(model, source, x, time_limit=0)
    return report.kind == "logic" or any(warning["rule"] == "small_difference" for warning in report.warnings)


def smallest(notices: Callable[[float], bool]) -> str:
    """Of those from which on every larger one is noticed too."""
    found = "none"
    for size in SIZES:
        if not notices(size):
            break
        found = f"{100 * size:g}%"
    return found


def row(make: Callable[[], Subject], weights: str) -> str:
    torch.manual_seed(0)
    net, x, activation, layer = make()
    right = package(net.eval(), x, weights)
    assert not is_noticed(right, net, x)

    def in_a_result(size: float) -> bool:
        source = copy.deepcopy(net)
        source.get_submodule(activation).register_forward_hook(lambda _, __, result: result * (1 + size))
        return is_noticed(right, source, x)

    def in_a_weight(size: float) -> bool:
        wrong = copy.deepcopy(net)
        wrong.get_parameter(f"{layer}.weight").data *= 1 + size
        return is_noticed(package(wrong, x, weights), net, x)

    return f"| {make.__name__} | {weights} | {smallest(in_a_result)} | {smallest(in_a_weight)} |"


if __name__ == "__main__":
    torch.backends.mha.set_fastpath_enabled(False)
    print("| Network | Weights | An activation | A weight |\n|---|---|--:|--:|")
    for network in (transformer, cnn):
        for each in ("fp16", "int8", "int4"):
            print(row(network, each), flush=True)
