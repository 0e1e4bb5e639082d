"""Changes to coremltools that last for one conversion."""

from __future__ import annotations

import contextlib
import math
from typing import Any
from unittest import mock

import sympy
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.mil.ops.defs.iOS15.tensor_transformation import reshape

from milrun.lowering.recurrence import RECURRENT_KINDS


@contextlib.contextmanager
def recurrent_layers() -> Any:
    """Meanwhile the converter takes an exported LSTM, GRU or RNN as it does a traced one, and keeps it as one op."""
    known = _TORCH_OPS_REGISTRY.name_to_func_mapping

    def translate(context: Any, node: Any) -> None:
        kind = node.kind.partition(".")[0]
        node.outputs = [f"{node.name}_{part}" for part in ("sequence", "hidden", "cell")[: 2 + (kind == "lstm")]]
        known[kind](context, node)
        context.add([context[name] for name in node.outputs], node.name)

    added = [name for kind in RECURRENT_KINDS if (name := f"{kind}.input") not in known]
    known.update(dict.fromkeys(added, translate))
    try:
        yield
    finally:
        for name in added:
            del known[name]


def quick_reshapes() -> Any:
    """Meanwhile the converter finds a reshape's open size by a division. Its solver takes hours behind convolutions."""

    def with_open_size(volume: Any, shape: Any) -> list[Any]:
        volume, shape = sympy.sympify(volume), list(shape)
        open_axes = [axis for axis, size in enumerate(shape) if sympy.sympify(size).free_symbols - volume.free_symbols]
        if len(open_axes) == 1:
            size = volume / math.prod(size for axis, size in enumerate(shape) if axis not in open_axes)
            if size.is_Integer or (size.free_symbols and not sympy.denom(size).free_symbols):
                shape[open_axes[0]] = int(size) if size.is_Integer else size
        return shape

    return mock.patch.object(reshape, "enforce_volumetric_constraint", staticmethod(with_open_size))


def leads_to_a_ranking(op: Any, steps: int = 12) -> bool:
    """Whether it is a ranking, or gives scores for one. fp16 ties scores that differ, such as those of two experts."""
    if op.op_type in ("topk", "argsort") or steps == 0:
        return op.op_type in ("topk", "argsort")
    ends = ("linear", "matmul", "einsum", "conv", "conv_transpose", "shape")
    readers = {reader for result in op.outputs for reader in result.child_ops if reader.op_type not in ends}
    return any(leads_to_a_ranking(reader, steps - 1) for reader in readers)
