"""One way to convert a module, as the text of a script. `convert` runs the very text that it gives the user."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import coremltools as ct

from milrun.repair import _mends, _steps
from milrun.repair._rewrites import REWRITES
from milrun.repair._spelling import NoSpellingError, Speller

Frontend = Literal["trace", "script", "export", "export, then trace"]


def _text_of(function: Callable[..., Any]) -> str:
    return re.sub(r"\A@.*\n", "", inspect.getsource(function))


@dataclass(frozen=True)
class Recipe:
    arguments: Mapping[str, Any]
    """Of `ct.convert`, with `inputs`."""
    frontend: Frontend = "trace"
    decomposed: tuple[str, ...] = ()
    rewritten: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Passes."""
    selectors: tuple[str, ...] = ()
    """Conditions on `op`, all of which an op at fp16 meets."""
    clamps_masks: bool = False
    mends: tuple[Callable[..., Any], ...] = ()
    """Of MIL ops that Core ML refuses."""
    repairs: tuple[str, ...] = ()

    def script(self) -> str:
        return self._compose()[0]

    def run(self, module: Any, example: tuple[Any, ...]) -> Any:
        text, unspelled = self._compose()
        scope: dict[str, Any] = {}
        exec(compile(text, "<conversion>", "exec"), scope)
        return scope["convert"](module, example, **{name: self.arguments[name] for name in unspelled})

    def _compose(self) -> tuple[str, list[str]]:
        speller, spelled, unspelled = Speller(), {}, []
        for name, value in self.arguments.items():
            try:
                spelled[name] = speller.spell(value)
            except NoSpellingError:
                spelled[name] = name
                unspelled.append(name)
        lines = [*self._capture(), *speller.sizes.values()]
        if self.left_out:
            pipeline = "copy.deepcopy(pass_pipeline)" if "pass_pipeline" in unspelled else "ct.PassPipeline.DEFAULT"
            lines += [f"pipeline = {pipeline}", f"pipeline.remove_passes({list(self.left_out)})"]
            spelled["pass_pipeline"] = "pipeline"
        if self.selectors:
            own = ("compute_precision.op_selector(op)",) if "compute_precision" in unspelled else ()
            conditions = "\n        and ".join((*own, *self.selectors))
            lines += ["", f"def is_fp16(op):\n    return (\n        {conditions}\n    )", ""]
            spelled["compute_precision"] = "ct.transform.FP16ComputePrecision(op_selector=is_fp16)"
        if self.mends:
            spelled["mends"] = f"[{', '.join(mend.__name__ for mend in self.mends)}]"
        lines.append(
            f"return {'convert_mending' if self.mends else 'ct.convert'}(\n    program,\n"
            + "".join(f"    {name}={text},\n" for name, text in spelled.items())
            + ")"
        )

        is_traced = self.frontend == "trace"
        used: list[Any] = [_steps.copy_of, *[_steps.clamp_masks] * self.clamps_masks]
        used += [_steps.overloads] * bool(self.decomposed or (self.rewritten and not is_traced))
        used += [_steps.decomposition, _steps.without_primitives] * bool(self.decomposed)
        used += [_steps.Rewriting] * bool(self.rewritten and is_traced)
        used += dict.fromkeys(REWRITES[name] for name in self.rewritten)
        used += [_mends.convert_mending, *self.mends] * bool(self.mends)
        head = "".join(
            f"# {line}\n" for repair in self.repairs for line in textwrap.wrap(repair, 110, subsequent_indent="  ")
        )
        parts = [
            f"{head}import copy\nimport functools\nfrom typing import Any\n\n"
            "import coremltools as ct\nimport numpy as np\nimport torch\n",
            *map(_text_of, used),
            f"def convert({', '.join(['module', 'example', *unspelled])}):\n"
            + textwrap.indent(
                "\n".join(['"""`example` is the tuple of tensors that the module is called with."""', *lines]), "    "
            )
            + "\n",
        ]
        if not unspelled:
            parts.append(
                'if "module" in globals() and "example" in globals():\n    mlmodel = convert(module, example)\n'
            )
        return "\n\n".join(parts), unspelled

    def _capture(self) -> list[str]:
        """Defines `program`."""
        lines = [
            "example = tuple(each.clone() for each in (example if isinstance(example, (tuple, list)) else [example]))"
        ]
        traced = "copy_of(module)"
        if self.frontend == "script":
            return ["program = torch.jit.script(copy_of(module))"]
        if self.frontend != "trace":
            tables = [f"**decomposition({name!r})" for name in self.decomposed]
            tables += [
                f"**dict.fromkeys(overloads({name!r}), functools.partial({REWRITES[name].__name__}, {name!r}))"
                for name in self.rewritten
            ]
            lines += [
                f"program = torch.export.export(copy_of(module), example{self._dynamic_shapes()})",
                f"program = program.run_decompositions({{{', '.join(tables)}}})",
            ]
            lines += ["program = without_primitives(program)"] * bool(self.decomposed)
            traced = "program.module()"
        if self.frontend != "export":
            rewrites = ", ".join(f"{name}={REWRITES[name].__name__}" for name in self.rewritten)
            modes = f", Rewriting({rewrites})" if rewrites and self.frontend == "trace" else ""
            lines += [
                f"with torch.no_grad(){modes}:",
                f"    program = torch.jit.trace({traced}, example, strict=False, check_trace=False)",
            ]
            lines += ["    clamp_masks(program)"] * self.clamps_masks
        return lines

    def flexible_axes(self) -> list[list[int]]:
        """By input."""

        def axes_of(shape: Any) -> list[int]:
            if isinstance(shape, ct.EnumeratedShapes):
                return [
                    axis
                    for axis, sizes in enumerate(zip(*(each.shape for each in shape.shapes), strict=False))
                    if len(set(sizes)) > 1
                ]
            return [axis for axis, size in enumerate(getattr(shape, "shape", ())) if isinstance(size, ct.RangeDim)]

        return [axes_of(getattr(each, "shape", None)) for each in self.arguments["inputs"]]

    def _dynamic_shapes(self) -> str:
        axes = self.flexible_axes()
        shapes = ("{" + ", ".join(f"{axis}: torch.export.Dim.AUTO" for axis in each) + "}" for each in axes)
        return f", dynamic_shapes=[{', '.join(shapes)}]" if any(axes) else ""
