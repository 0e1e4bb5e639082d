"""`milrun.convert`, which imports coremltools and torch only when it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from milrun.base.errors import importing
from milrun.judging.preprocess import Preprocess
from milrun.judging.question import Metric, Require

if TYPE_CHECKING:
    from milrun.conversion.search import Conversion


def convert(
    module: Any,
    example: Any = None,
    *,
    data: Any = None,
    require: Require | None = None,
    preprocess: Preprocess | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
    **arguments: Any,
) -> Conversion:
    """`ct.convert` with a verdict, which repairs the conversion until it passes.

    `module` is an `nn.Module` or an `ExportedProgram`. `example` is what it is called with: a tensor, a tuple of its
    arguments or a dictionary of its keywords, or a list of those as steps on one state. An `ExportedProgram` may go
    without. The named arguments are as in `parity`, but `time_limit` is by default 300. The others go to `ct.convert`;
    without `inputs`, those follow from the example. Nothing that is given is changed, and `package_dir` gets only a
    model that passes.

    - Each tensor, array, picture and number, however nested, becomes an input that is named after the parameter and the
      keys that lead to it. Flags, strings and `None` are fixed.
    - Outputs keep the names of a dictionary, dataclass, `ModelOutput` or cache. Others are `output`, or `output_0` and
      so on. One of `outputs` that has such a name goes to that place.
    - An axis that `inputs` makes flexible, or a dynamic shape of an `ExportedProgram`, keeps its range, also from an
      example of size 1.
    - bfloat16 weights become floats of the same values.
    - A buffer of floats whose update shows in a later call becomes a state, from iOS18 on. `states` chooses others.
    - An `if` on a tensor's values becomes both ways and a choice between them, for up to 8 paths that give the same
      shapes. A path at which the asking function itself raises is dropped.
    """
    options = {name: value for name, value in locals().items() if name not in ("module", "example", "arguments")}
    with importing("convert"):
        from milrun.conversion.search import convert
    return convert(module, example, options, arguments)


def split_options(as_convert: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the verdict, and the arguments of `ct.convert`."""
    defaults = convert.__kwdefaults__ or {}
    options = {name: as_convert.get(name, default) for name, default in defaults.items()}
    return options, {name: value for name, value in as_convert.items() if name not in defaults}


def convert_decoder(causal_lm: Any, *, context: int = 512, **as_convert: Any) -> Conversion:
    """`convert` for a causal language model of transformers, with its cache as state. `generate` drives the result.

    `context` is the most tokens, or less if the model has fewer positions. The target is iOS18 or later. The cache is
    first held to the model's own logits on a whole text. The package is then judged on a prefill and on steps up to the
    end of its context, with drawn tokens and any lists of ids in `data`. Its names are those of Apple's recipe:

    - `inputIds`: int32 `[1, new]`.
    - `causalMask`: fp16 `[1, 1, new, all]`, additive. Its length gives the position, and its last row the padding. The
      model masks later tokens and applies its sliding windows itself.
    - `keyCache`, `valueCache`: states of `[layers, 1, heads, context, width]`.
    - `convState_L_I`, `recurrentState_L_I`: states of layers that keep no keys. Make a new state for each text.
    - `logits`: `[1, new, vocabulary]`.
    """
    with importing("convert"):
        from milrun.conversion.decoders import convert_decoder
    return convert_decoder(causal_lm, context, *split_options(as_convert))
