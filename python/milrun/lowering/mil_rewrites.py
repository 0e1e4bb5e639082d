"""Other ways to write the MIL ops that Core ML refuses.

Each takes the converter's builder and an op, and gives what replaces its result, or None if it needs no change. Its
text goes into the script of a conversion, so it may use only what that imports.
"""

from __future__ import annotations

import copy
from typing import Any

import coremltools as ct
import numpy as np


def convert_rewriting(program: Any, rewrites: list[Any], pass_pipeline: Any = None, **arguments: Any) -> Any:
    """`ct.convert` with one more pass. It comes last, so that no other undoes it, and is registered only meanwhile."""
    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
    from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY

    def rewrite_block(block: Any) -> None:
        for op in list(block.operations):
            for inner in op.blocks:
                rewrite_block(inner)
            with block, Builder.set_before_op(op):
                for result in (rewrite(Builder, op) for rewrite in rewrites):
                    if result is not None:
                        block.replace_uses_of_var_after_op(op, op.outputs[0], result, force_replace=True)
                        block.remove_ops([op])
                        break

    class Rewrite(AbstractGraphPass):
        def apply(self, whole: Any) -> None:
            for function in whole.functions.values():
                rewrite_block(function)

    pipeline = copy.deepcopy(pass_pipeline) if pass_pipeline else ct.PassPipeline.DEFAULT
    PASS_REGISTRY.passes["script::rewrite"] = Rewrite
    try:
        pipeline.append_pass("script::rewrite")
        pipeline.append_pass("common::dead_code_elimination")
        return ct.convert(program, pass_pipeline=pipeline, **arguments)
    finally:
        del PASS_REGISTRY.passes["script::rewrite"]


def pad_by_axis(mb: Any, op: Any) -> Any:
    """Core ML reflects and replicates only along the last two axes, and replicates no more than an axis holds."""
    if op.op_type != "pad" or op.mode.val == "constant" or op.pad.val is None:
        return None
    x, mode = op.x, op.mode.val
    amounts = dict(zip(range(-len(op.pad.val) // 2, 0), op.pad.val.reshape(-1, 2), strict=True))

    def step(length: Any, wanted: Any) -> Any:
        return np.minimum(wanted, length) if mode == "replicate" and isinstance(length, int | np.integer) else wanted

    if all((both == (step(x.shape[axis], both) if axis >= -2 else 0)).all() for axis, both in amounts.items()):
        return None
    for axis, both in amounts.items():
        order = list(range(x.rank))
        order[axis], order[-1] = order[-1], order[axis]
        moves = axis < -2 and both.any()
        x = mb.transpose(x=x, perm=order) if moves else x
        while both.any():
            now = step(x.shape[-1 if moves else axis], both)
            x = mb.pad(x=x, pad=[*now, 0, 0] if axis == -2 else now, mode=mode, constant_val=op.constant_val)
            both = both - now
        x = mb.transpose(x=x, perm=order) if moves else x
    return x


def matmul_of_matrices(mb: Any, op: Any) -> Any:
    if op.op_type != "matmul" or min(op.x.rank, op.y.rank) > 1:
        return None
    product = mb.matmul(
        x=mb.expand_dims(x=op.x, axes=[0]) if op.x.rank == 1 else op.x,
        y=mb.expand_dims(x=op.y, axes=[1]) if op.y.rank == 1 else op.y,
        transpose_x=op.x.rank > 1 and op.transpose_x.val,
        transpose_y=op.y.rank > 1 and op.transpose_y.val,
    )
    return mb.squeeze(x=product, axes=[axis for axis, each in ((-2, op.x), (-1, op.y)) if each.rank == 1])


def integer_matmul(mb: Any, op: Any) -> Any:
    """A cast to float would round large sums."""
    if op.op_type != "linear" or op.x.dtype != ct.converters.mil.mil.types.int32:
        return None
    x = mb.expand_dims(x=op.x, axes=[0]) if op.x.rank == 1 else op.x
    y = mb.matmul(x=x, y=mb.cast(x=op.weight, dtype="int32"), transpose_y=True)
    y = y if op.bias is None else mb.add(x=y, y=mb.cast(x=op.bias, dtype="int32"))
    return mb.squeeze(x=y, axes=[0]) if op.x.rank == 1 else y


def without_epsilon(mb: Any, op: Any) -> Any:
    """The converter adds a little to these operands, where PyTorch adds nothing."""
    if op.op_type not in ("log", "rsqrt") or op.epsilon.val == 0:
        return None
    return getattr(mb, op.op_type)(x=op.x, epsilon=op.epsilon.val * 0)
