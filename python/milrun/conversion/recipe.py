"""One way to convert a module, as the text of a function. `convert` runs the very text that it gives the user."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import coremltools as ct
import numpy as np
import torch

from milrun.conversion.excerpts import text_of
from milrun.conversion.spelling import NoSpellingError, Speller
from milrun.lowering import capture, converter, mil_rewrites, program
from milrun.lowering.attention import small_masks
from milrun.lowering.rewrites import REWRITES

_STEPS = (
    capture.exported,
    capture.traced,
    capture.copy_of,
    capture.named_as,
    capture.without_passes,
    converter.recurrent_layers,
    converter.quick_reshapes,
    converter.leads_to_a_ranking,
    program.lower,
    mil_rewrites.convert_rewriting,
)


class Applied(str):
    """The sentence of a repair that was made, with its `rule`."""

    rule: str

    @staticmethod
    def of(rule: str, sentence: str) -> Applied:
        applied = Applied(sentence)
        applied.rule = rule
        return applied


@dataclass(frozen=True)
class Recipe:
    arguments: Mapping[str, Any]
    """Of `ct.convert`, with `inputs`."""
    frontend: Literal["export", "trace", "script"] = "export"
    rewrites: tuple[Any, ...] = REWRITES
    has_recurrence: bool = True
    distrusted: tuple[str, ...] = ()
    """Ops that are decomposed, though the converter has them."""
    left_out: tuple[str, ...] = ()
    """Passes."""
    selectors: tuple[str, ...] = ()
    """Conditions on `op`, all of which an op at fp16 meets."""
    mil_rewrites: tuple[Callable[..., Any], ...] = ()
    """Of MIL ops that Core ML refuses."""
    repairs: tuple[Applied, ...] = ()

    @property
    def is_fp16(self) -> bool:
        return self.arguments.get("compute_precision") != ct.precision.FLOAT32

    def told(self, rule: str, sentence: str) -> Recipe:
        return replace(self, repairs=(*self.repairs, Applied.of(rule, sentence)))

    def text(self) -> str:
        return self._compose()[0]

    def run(self, module: Any, example: Any, **steps: Any) -> Any:
        """`steps` stand in for those of their names."""
        text, unspelled = self._compose()
        scope = {"ct": ct, "np": np, "torch": torch, **{each.__name__: each for each in self._functions()}, **steps}
        exec(compile(text, "<conversion>", "exec"), scope)
        return scope["convert"](module, example, **{name: self.arguments[name] for name in unspelled})

    def script(self) -> str:
        text, unspelled = self._compose()
        called = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
        imports, definitions = text_of(
            (each.__module__, each.__name__) for each in self._functions() if each.__name__ in called
        )
        imports = list(dict.fromkeys([*imports, "import coremltools as ct", "import numpy as np", "import torch"]))
        # Not in the first two lines, where Python looks for an encoding.
        told = (repair.encode("unicode_escape").decode() for repair in self.repairs)
        comments = "".join(f"# {line}\n" for each in told for line in textwrap.wrap(each, 110, subsequent_indent="  "))
        start = 'if "module" in globals() and "example" in globals():\n    mlmodel = convert(module, example)\n'
        return "\n\n".join(["\n".join(imports) + "\n", *definitions, comments + text, *[start] * (not unspelled)])

    def _functions(self) -> list[Any]:
        return [*_STEPS, *self.rewrites, *self.mil_rewrites]

    def _compose(self) -> tuple[str, list[str]]:
        speller, spelled, unspelled = Speller(), {}, []
        for name, value in self.arguments.items():
            try:
                spelled[name] = speller.spell(value)
            except NoSpellingError:
                spelled[name] = name
                unspelled.append(name)
        lines = ['"""`example` is what the module is called with."""', *speller.sizes.values()]
        lines.append(f"inputs = {spelled['inputs']}")
        spelled["inputs"] = "inputs"
        if self.selectors:
            own = ("compute_precision.op_selector(op)",) if "compute_precision" in unspelled else ()
            conditions = "\n        and ".join((*own, *self.selectors))
            lines += ["", f"def is_fp16(op):\n    return (\n        {conditions}\n    )", ""]
            spelled["compute_precision"] = "ct.transform.FP16ComputePrecision(op_selector=is_fp16)"

        passes = repr(list(self.left_out))
        if self.frontend == "export":
            used = (each.__name__ for each in self.rewrites if self.is_fp16 or each is not small_masks)
            lines.append("\n    ".join(textwrap.wrap(f"rewrites = [{', '.join(used)}]", 110)))
            more = (spelled.get(name, "None") for name in ("minimum_deployment_target", "states"))
            given = ", ".join(["exported(module, example, inputs), rewrites", *more, repr(list(self.distrusted))])
            steps = [f"lowered = lower({given})", "program, names = lowered.program, lowered.names"]
            passes = f"{passes} + lowered.unsafe_passes"
        elif self.frontend == "trace":
            steps = ["program, names = traced(module, example, inputs)"]
        else:
            steps = ["program = torch.jit.script(copy_of(module, shares_weights=False))"]
        if self.frontend != "script":
            spelled["outputs"] = f"named_as(names, {spelled.get('outputs')}, inputs)"
        spelled["pass_pipeline"] = f"without_passes({spelled.get('pass_pipeline')}, {passes})"
        if self.mil_rewrites:
            spelled["rewrites"] = f"[{', '.join(each.__name__ for each in self.mil_rewrites)}]"
        arguments = "".join(f"    {name}={text},\n" for name, text in spelled.items())
        steps.append(
            f"return {'convert_rewriting' if self.mil_rewrites else 'ct.convert'}(\n    program,\n{arguments})"
        )
        meanwhile = ["recurrent_layers()"] * (self.frontend == "export" and self.has_recurrence)
        meanwhile += ["quick_reshapes()"] * bool(capture.flexible_sizes(self.arguments["inputs"]))
        if meanwhile:
            steps = [f"with {', '.join(meanwhile)}:", textwrap.indent("\n".join(steps), "    ")]
        body = textwrap.indent("\n".join([*lines, *steps]), "    ")
        return f"def convert({', '.join(['module', 'example', *unspelled])}):\n{body}\n", unspelled
