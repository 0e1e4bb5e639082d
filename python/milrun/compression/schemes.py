"""The ways in which coremltools can store one weight, and mixtures of them."""

from __future__ import annotations

import hashlib
import importlib.util
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import coremltools as ct
import numpy as np
from coremltools.optimize import coreml as optimize
from coremltools.optimize.coreml import _quantization_passes

from milrun.base.errors import Error
from milrun.compression.weights import Weight


@dataclass(frozen=True)
class Scheme:
    name: str
    bits: int
    is_palette: bool
    first_target: Any

    def config(self, is_convolved: bool) -> Any:
        if self.is_palette:
            # coremltools clusters small weights with scikit-learn.
            return optimize.OpPalettizerConfig(
                "kmeans" if importlib.util.find_spec("sklearn") else "uniform", self.bits
            )
        # The Neural Engine runs no convolution whose scales vary along its input channels.
        granularity = "per_channel" if is_convolved or self.bits == 8 else "per_block"
        return optimize.OpLinearQuantizerConfig("linear_symmetric", f"int{self.bits}", granularity, 32)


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


def configs_for(choice: Mapping[Weight, Scheme]) -> list[Any]:
    """Linear quantization comes first, and then palettes. Constants that are not named stay as they are."""
    groups: tuple[dict[str, Any], ...] = {}, {}
    for weight, scheme in choice.items():
        groups[scheme.is_palette].update(dict.fromkeys(weight.op_names, scheme.config(weight.is_convolved)))
    return [optimize.OptimizationConfig(op_name_configs=group) for group in groups if group]


def apply(model: Any, configs: list[Any]) -> Any:
    """With no config, it gives `model` itself."""
    if not configs:
        return model
    *earlier, config = configs
    first = config.global_config or next(iter(config.op_name_configs.values()))
    is_palette = isinstance(first, optimize.OpPalettizerConfig)
    partial = apply(model, earlier)
    try:
        return (optimize.palettize_weights if is_palette else optimize.linear_quantize_weights)(partial, config)
    finally:
        discard(partial, model)


@contextmanager
def remembering(known: dict[Any, Any]) -> Iterator[None]:
    """coremltools then compresses no weight twice in one way. Clustering one takes seconds."""

    def remembered(compress: Any) -> Any:
        def look_up(weight: Any, *arguments: Any, **options: Any) -> Any:
            digest = hashlib.sha1(np.ascontiguousarray(weight).data, usedforsecurity=False).digest()
            key = compress, digest, repr((weight.shape, weight.dtype, arguments, options))
            if key not in known:
                known[key] = compress(weight, *arguments, **options)
            return known[key]

        return staticmethod(look_up)

    with ExitStack() as undo:
        for each in (_quantization_passes.palettize_weights, _quantization_passes.linear_quantize_weights):
            undo.enter_context(mock.patch.object(each, "blockwise_compress", remembered(each.blockwise_compress)))
        yield


def discard(model: Any, *kept: Any) -> None:
    """coremltools removes a temporary package only when Python exits."""
    if model not in kept:
        shutil.rmtree(model.package_path, ignore_errors=True)
