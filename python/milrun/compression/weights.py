"""Tells a model's weights from its other large constants."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from coremltools.converters.mil.frontend.milproto.load import load

from milrun.base.errors import Error

_MOST_ELEMENTS_LEFT = 2048  # coremltools compresses nothing smaller, and no vector.
_SMALLEST_FILL = 1e4
_MOST_VALUES_OF_MASK = 16
_CONVOLUTIONS = {"conv", "conv_transpose"}
_PRODUCTS = {*_CONVOLUTIONS, "linear", "matmul", "einsum", "lstm", "gru", "rnn"}
_PASSING_ON = {"add", "sub", "mul", "select", "cast", "reshape", "transpose", "slice_by_index", "slice_by_size"}


class Weight(NamedTuple):
    """One constant, or several that are tied."""

    op_names: tuple[str, ...]
    """By which coremltools knows them."""
    value_names: tuple[str, ...]
    """By which milrun does."""
    elements: int
    size_bytes: int
    is_convolved: bool


def _reaches_softmax(constant: Any) -> bool:
    values = [constant]
    seen: set[Any] = set()
    for value in values:
        for op in set(value.child_ops) - seen:
            if op.op_type == "softmax" or op.inputs.get("attn_mask") is value:
                return True
            if op.op_type in _PASSING_ON:
                seen.add(op)
                values += op.outputs
    return False


def _readers(constant: Any) -> set[str]:
    return {op.op_type for op in constant.child_ops}


def _is_weight(constant: Any) -> bool:
    """What no product reads is a table, such as an embedding, or else a mask."""
    values = np.asarray(constant.val)
    if values.dtype.kind != "f" or values.ndim < 2 or values.size <= _MOST_ELEMENTS_LEFT:
        return False
    if not np.abs(values).max() < _SMALLEST_FILL:
        return False
    return bool(_readers(constant) & _PRODUCTS) or not (
        _reaches_softmax(constant) or np.unique(values).size <= _MOST_VALUES_OF_MASK
    )


def weights_of(model: Any) -> list[Weight]:
    spec = model.get_spec()
    ops = load(spec, spec.specificationVersion, model.weights_dir).find_ops(prefix="")
    if any(op.op_type.startswith("constexpr_") for op in ops):
        raise Error("the model has compressed weights already; give the one that it was made from")
    # Costs name a weight by its elements, so they cannot tell it from a copy, be that transposed.
    by_elements: defaultdict[tuple[int, int], list[Any]] = defaultdict(list)
    for constant in filter(_is_weight, (op.outputs[0] for op in ops if op.op_type == "const")):
        checksum = constant.val.view(f"u{constant.val.itemsize}").sum(dtype=np.uint64)
        by_elements[constant.val.size, int(checksum)].append(constant)
    return [
        Weight(
            tuple(each.op.name for each in tied),
            tuple(each.name for each in tied),
            sum(each.val.size for each in tied),
            sum(each.val.nbytes for each in tied),
            any(_readers(each) & _CONVOLUTIONS for each in tied),
        )
        for tied in by_elements.values()
    ]
