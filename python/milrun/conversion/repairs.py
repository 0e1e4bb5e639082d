"""The repairs, each with the findings that call for it. The smallest come first. docs/converting.md lists them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import coremltools as ct
import numpy as np
import torch

from milrun.conversion import refusals
from milrun.conversion.attempts import Attempt, Attempts
from milrun.conversion.recipe import Recipe
from milrun.lowering import mil_rewrites
from milrun.lowering.attention import small_masks

Change = Iterator[tuple[str, dict[str, Any]]]
"""Each is a sentence, and the recipe's new fields."""
_CAST = "common::add_fp16_cast"
_PASSES = ct.PassPipeline.DEFAULT.passes
"""Those that can be left out."""
_WRONG = ("wrong_function", "output_shape", "cannot_run_at_shape")
_ROUNDED = ("overflow", "lost_precision", "rounded_input", "requirement_missed", "cannot_tell")


@dataclass(frozen=True)
class Repair:
    rule: str
    findings: tuple[str, ...]
    change: Callable[[Attempt, dict[str, Any], Attempts], Change]
    """It gets the facts of the first of `findings` that the attempt has."""

    def recipes(self, attempt: Attempt, attempts: Attempts) -> Iterator[Recipe]:
        found = attempt.findings()
        for rule in [rule for rule in self.findings if rule in found][:1]:
            for sentence, changes in self.change(attempt, found[rule]["facts"], attempts):
                yield replace(attempt.recipe, **changes).told(self.rule, sentence)


def _arguments(attempt: Attempt, **changes: Any) -> dict[str, Any]:
    return {"arguments": {**attempt.recipe.arguments, **changes}}


def _image_type(attempt: Attempt, facts: dict[str, Any], _: Attempts) -> Change:
    if "right_scale" not in facts:
        return
    inputs = list(attempt.recipe.arguments["inputs"])
    scales, biases = ([float(f"{each:.7g}") for each in facts[name]] for name in ("right_scales", "right_biases"))
    position = [each.name for each in attempt.model.get_spec().description.input].index(facts["input"])
    image = inputs[position] = copy.copy(inputs[position])
    # coremltools multiplies by the scale as an array, so one of shape [3, 1, 1] gives each colour its own.
    image.scale = scales[0] if np.allclose(scales, scales[0], atol=0) else [[[each]] for each in scales]
    image.bias = biases if len(biases) > 1 else biases[0]
    image.color_layout = getattr(ct.colorlayout, facts["right_color_layout"] + "_FLOAT16" * facts["is_fp16"])
    yield (
        f"Gave image '{facts['input']}' the source's scale, bias and colour order.",
        _arguments(attempt, inputs=inputs),
    )


def _wider_edges(attempt: Attempt, rule_for_inputs: str, widens_outputs: bool) -> tuple[str, dict[str, Any]]:
    """The words and the arguments for the inputs and outputs that fp16 does not hold."""
    description, words, arguments = attempt.model.get_spec().description, "", {}
    if rounded := attempt.findings().get(rule_for_inputs):
        names, pairs = (
            rounded["facts"]["inputs"],
            zip(attempt.recipe.arguments["inputs"], description.input, strict=True),
        )
        arguments["inputs"] = [
            ct.TensorType(each.name, each.shape, np.float32) if fed.name in names else each for each, fed in pairs
        ]
        words += f" Made the input {', '.join(names)} fp32, since fp16 rounds it too much."
    if widens_outputs and "classifier_config" not in attempt.recipe.arguments:
        given = {each.name: each for each in attempt.recipe.arguments.get("outputs") or () if not isinstance(each, str)}
        arguments["outputs"] = [
            ct.TensorType(each.name, dtype=np.float32)
            if each.type.multiArrayType.dataType == each.type.multiArrayType.FLOAT16
            else given.get(each.name, ct.TensorType(each.name))
            for each in description.output
        ]
        words += " Made the outputs fp32, since fp16 cannot hold them."
    return words, arguments


def _ops_at_fp32(attempt: Attempt, facts: dict[str, Any], _: Attempts) -> Change:
    pairs = [f"each {pair.replace(' ', ' before ', 1)}" for pair in facts["selector_pairs"]]
    which = [*(f"every {each}" for each in facts["selector_types"]), *pairs, *map(repr, facts["selector_names"])]
    condition = str(attempt.report.op_selector).partition("lambda op: ")[2].removesuffix(")")
    more = f" and {len(which) - 6} more" if len(which) > 6 else ""
    words, arguments = _wider_edges(attempt, "needs_fp32_inputs", "needs_fp32_outputs" in attempt.findings())
    yield (
        f"Kept {len(facts['ops'])} op{'s' * (len(facts['ops']) > 1)} at fp32, which leaves "
        f"{100 * facts['multiply_adds_at_fp16']:.3g}% of the multiply-adds at fp16: "
        f"{', '.join(which[:6])}{more}.{words}",
        {"selectors": (*attempt.recipe.selectors, condition), **_arguments(attempt, **arguments)},
    )


def _no_epsilon(attempt: Attempt, facts: dict[str, Any], _: Attempts) -> Change:
    if facts["argument"] == "epsilon" and attempt.report.culprit_type in ("log", "rsqrt"):
        changes = {"mil_rewrites": tuple(dict.fromkeys((*attempt.recipe.mil_rewrites, mil_rewrites.without_epsilon)))}
        yield "Took out the epsilon that the converter gives log and rsqrt.", changes


def _masks_as_they_are(attempt: Attempt, *_: Any) -> Change:
    if small_masks in attempt.as_made().rewrites and attempt.lowering and attempt.is_the_converters_fault():
        rewrites = tuple(each for each in attempt.recipe.rewrites if each is not small_masks)
        yield "Left the large constants before its softmax as they are.", {"rewrites": rewrites}


def _pass_left_out(attempt: Attempt, _: dict[str, Any], attempts: Attempts) -> Change:
    name = attempts.stage_at_fault(attempt)
    if name in _PASSES and name != _CAST:
        yield f"Left out the pass {name}.", {"left_out": (*attempt.recipe.left_out, name)}


def _op_decomposed(attempt: Attempt, _: dict[str, Any], attempts: Attempts) -> Change:
    if attempt.lowering is None or not attempt.is_the_converters_fault() or attempts.stage_at_fault(attempt) == _CAST:
        return
    for name in attempt.ops_at_fault():
        packet = getattr(torch.ops.aten, name, None)
        forms = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        can_be = any(
            form in torch._decomp.decomposition_table or form._can_decompose()
            for form in forms
            if torch._C._dispatch_has_kernel(form.name())
        )
        if can_be and name not in attempt.recipe.distrusted:
            yield f"Replaced {name} by PyTorch's own decomposition.", {"distrusted": (*attempt.recipe.distrusted, name)}


def _other_frontend(attempt: Attempt, _: dict[str, Any], attempts: Attempts) -> Change:
    """A trace freezes in silence whatever Python reads of a tensor."""
    if attempt.recipe.frontend == "export" and hasattr(torch.jit, "trace") and attempts.may_be_traced:
        may_help = attempt.model is None or not attempt.report.mistake
        if may_help and attempts.stage_at_fault(attempt) != _CAST and not attempts.reads_values():
            yield "Captured it with torch.jit.trace.", {"frontend": "trace"}
        if attempt.model is None or attempt.report.mistake == "assumed_by_export":
            yield "Captured it with torch.jit.script, which keeps its loops and branches.", {"frontend": "script"}


def _all_at_fp32(attempt: Attempt, *_: Any) -> Change:
    recipe = attempt.recipe
    if recipe.is_fp16 and attempt.model is not None and attempt.is_the_converters_fault():
        words, arguments = _wider_edges(attempt, "rounded_input", False)
        yield (
            "Converted all of it at fp32. That doubles the size of its weights, and keeps it off the Neural Engine."
            + words,
            {
                "selectors": (),
                "repairs": tuple(each for each in recipe.repairs if not each.rule.endswith("_at_fp32")),
                **_arguments(attempt, compute_precision=ct.precision.FLOAT32, **arguments),
            },
        )


def _of_refusal(refusal: refusals.Refusal) -> Repair:
    return Repair(refusal.rule, refusal.findings, lambda attempt, *_: refusal.change(attempt.recipe))


REPAIRS = (
    *map(_of_refusal, refusals.REFUSALS),
    Repair("image_type", ("wrong_preprocessing", "coarse_preprocessing"), _image_type),
    Repair("ops_at_fp32", ("keep_at_fp32",), _ops_at_fp32),
    Repair("no_epsilon", ("wrong_scalar",), _no_epsilon),
    Repair("masks_as_they_are", ("wrong_function",), _masks_as_they_are),
    Repair("pass_left_out", (*_WRONG, "not_converted"), _pass_left_out),
    Repair("op_decomposed", (*_WRONG, "not_converted"), _op_decomposed),
    Repair("other_frontend", (*_WRONG, "not_converted", "refused", "assumed_by_export"), _other_frontend),
)
LAST_RESORT = Repair("all_at_fp32", ("wrong_function", *_ROUNDED), _all_at_fp32)
