"""All the rewrites, in the order in which a call meets them."""

from __future__ import annotations

from typing import Any

from milrun.lowering import arithmetic, attention, forms, fourier, indexing, layers, ranks

# These change the tensors of a call, and leave its op to those that follow.
_FIRST = (
    fourier.as_pairs_of_reals,
    forms.same_value,
    attention.small_masks,
    ranks.within_five_axes,
    forms.agreeing_dtypes,
    forms.operand_cast_first,
    forms.bools_as_floats,
    indexing.kept_from_16_bits,
    arithmetic.kept_from_fusing,
)
_DECLARED = (
    each
    for module in (forms, indexing, layers, attention, fourier, arithmetic)
    for each in vars(module).values()
    if callable(each) and hasattr(each, "is_told")
)
REWRITES: tuple[Any, ...] = tuple(dict.fromkeys((*_FIRST, *_DECLARED)))
