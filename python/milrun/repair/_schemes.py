"""The ways in which coremltools can store one weight, and mixtures of them."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import coremltools as ct
from coremltools.optimize import coreml as optimize

from milrun._errors import Error


@dataclass(frozen=True)
class Scheme:
    name: str
    bits: int
    is_palette: bool
    first_target: Any

    def config(self) -> Any:
        if self.is_palette:
            # coremltools clusters small weights with scikit-learn.
            return optimize.OpPalettizerConfig(
                "kmeans" if importlib.util.find_spec("sklearn") else "uniform", self.bits
            )
        return optimize.OpLinearQuantizerConfig(
            "linear_symmetric", f"int{self.bits}", "per_block" if self.bits < 8 else "per_channel", 32
        )


_SCHEMES = [
    Scheme("2-bit palette", 2, True, ct.target.iOS16),
    Scheme("3-bit palette", 3, True, ct.target.iOS18),
    Scheme("4-bit palette", 4, True, ct.target.iOS16),
    Scheme("int4", 4, False, ct.target.iOS18),
    Scheme("6-bit palette", 6, True, ct.target.iOS16),
    Scheme("int8", 8, False, ct.target.iOS16),
]


def schemes_for(model: Any) -> list[Scheme]:
    """Those that its target allows, the smallest first."""
    allowed = [each for each in _SCHEMES if model.get_spec().specificationVersion >= each.first_target]
    if not allowed:
        raise Error("compressed weights need iOS16: convert with minimum_deployment_target=ct.target.iOS16 or later")
    return allowed


def uniform_configs(scheme: Scheme) -> list[Any]:
    return [optimize.OptimizationConfig(scheme.config())]


def mixed_configs(choice: Mapping[str, Scheme]) -> list[Any]:
    """`choice` goes by the name of a weight. Linear quantization comes first, and then palettes."""
    groups = (
        {name: each.config() for name, each in choice.items() if each.is_palette == kind} for kind in (False, True)
    )
    return [optimize.OptimizationConfig(op_name_configs=group) for group in groups if group]


def apply(model: Any, configs: list[Any]) -> Any:
    for config in configs:
        first = config.global_config or next(iter(config.op_name_configs.values()))
        is_palette = isinstance(first, optimize.OpPalettizerConfig)
        model = (optimize.palettize_weights if is_palette else optimize.linear_quantize_weights)(model, config)
    return model
