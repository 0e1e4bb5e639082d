"""Makes a finding of an exception from a conversion: its stage, its op, its submodule and its line."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from coremltools.converters.mil.mil import Operation
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from milrun.base.failures import refusal
from milrun.lowering.capture import Flat
from milrun.lowering.graph import Lowering
from milrun.sources.torch_places import is_plumbing, place_of

Stage = Literal["Capture", "Lowering", "The converter"]


@dataclass(frozen=True)
class Obstacle:
    stage: Stage
    message: str
    source_op: str = ""
    module: str = ""
    file: str = ""
    line: int = 0
    given_op: str = ""
    """The name of the op that the converter got for `source_op`."""
    converter_pass: str = ""

    def facts(self) -> dict[str, str | int]:
        stage = f"The converter's pass {self.converter_pass}" if self.converter_pass else self.stage
        names = ("message", "source_op", "module", "file", "line")
        return {"stage": stage, **{name: getattr(self, name) for name in names}}


def node_behind(lowering: Any, mil_name: str) -> Any:
    """The node of the lowered graph that a MIL op comes from. The converter adds to a node's name."""
    nodes = lowering.program.graph.nodes if hasattr(lowering, "program") else ()
    named = (node for node in nodes if node.meta.get("origin") and f"{mil_name}_".startswith(f"{node.name}_"))
    return max(named, key=lambda node: len(node.name), default=None)


def name_of_op(target: Any) -> str:
    return str(getattr(target, "overloadpacket", target).__name__)


def _origin(node: Any) -> dict[str, Any]:
    """Of a node of the exported graph."""
    if node is None or node.op != "call_function":
        return {}
    place, namespace = place_of(node), getattr(node.target, "namespace", "")
    op = f"{namespace}::{name_of_op(node.target)}".removeprefix("::")
    return {"source_op": op, "module": place.module, "file": place.file, "line": place.line}


def obstacle_in(error: Exception, stage: Stage, lowering: Lowering | None) -> Obstacle:
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]

    def held(name: str, kind: Any) -> Iterator[Any]:
        """Innermost first."""
        return (each for frame, _ in frames if isinstance(each := frame.f_locals.get(name), kind))

    message = str(refusal(error))
    if isinstance(error, GuardOnDataDependentSymNode):
        message = "it needs a tensor's values as Python numbers, for a branch, a loop or a shape"
    if stage == "Lowering":
        message = str(error) if type(error) is NotImplementedError else message
        return Obstacle(stage, message, **_origin(next((each.origin for each in held("lowering", Lowering)), None)))
    if stage == "Capture":
        flat = next(held("self", Flat), None)
        paths = {id(each): path for path, each in flat.root_.named_modules()} if flat else {}
        module = next((paths[id(each)] for each in held("self", torch.nn.Module) if id(each) in paths), "")
        inside = frames[: next((i for i, (frame, _) in enumerate(frames) if frame.f_locals.get("self") is flat), 0)]
        lines = (
            (frame.f_code.co_filename, line) for frame, line in inside if not is_plumbing(frame.f_code.co_filename)
        )
        ops = [each.name().partition(".")[0] for each in held("func", torch._ops.OpOverload)]
        return Obstacle(stage, message, ops[-1] if ops else "", module, *next(lines, ("", 0)))

    names = {each if isinstance(each, type) else type(each): name for name, each in PASS_REGISTRY.passes.items()}
    passes = (names[type(each)] for each in held("self", tuple(names)))
    being_read = (each.name for each in held("node", object) if hasattr(each, "kind"))
    nodes = (node_behind(lowering, name) for name in (*being_read, *(each.name for each in held("op", Operation))))
    node = next(filter(None, nodes), None)
    traced = next((each.kind for each in held("node", object) if hasattr(each, "kind")), None)
    found = _origin(node.meta["origin"]) if node else {"source_op": f"aten::{traced}" if traced else ""}
    return Obstacle(
        stage, message, **found, given_op=name_of_op(node.target) if node else "", converter_pass=next(passes, "")
    )
