"""Parts of a repaired conversion. Their text goes into its script, so they may use only what that imports."""

from __future__ import annotations

import copy
from typing import Any

import torch


def copy_of(module: Any) -> Any:
    """Tracing writes to buffers, and the converter may edit weights."""
    if isinstance(module, torch.export.ExportedProgram):
        return copy.deepcopy(module.module())
    # A weight that a hook computes, as weight_norm's, refuses to be copied.
    held = (value for part in module.modules() for value in vars(part).values() if torch.is_tensor(value))
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in held}).eval()


def clamp_masks(traced: Any, limit: float = 2e4) -> None:
    """Brings the constants that fp16 would make infinite down to a size that still masks."""
    found = []

    def clamped(values: torch.Tensor) -> torch.Tensor:
        too_large = values.isfinite() & (values.abs() > 65504)
        found.append(too_large.any())
        return torch.where(too_large, values.sign() * limit, values)

    torch._C._jit_pass_inline(traced.graph)
    for node in traced.graph.findAllNodes("prim::Constant"):
        # A bound is no mask, and a lower one would cut off values that the example lacks.
        if all(use.user.kind().startswith(("aten::clamp", "aten::clip")) for use in node.output().uses()):
            continue
        kind = node.kindOf("value") if node.hasAttribute("value") else None
        if kind == "f":
            node.f_("value", clamped(torch.tensor(node.f("value"), dtype=torch.float64)).item())
        elif kind == "t" and node.t("value").is_floating_point():
            node.t_("value", clamped(node.t("value")))
    for buffer in traced.buffers():
        if buffer.is_floating_point():
            buffer.copy_(clamped(buffer))
    if not any(found):
        return

    # The source's constant swallows the score that it is added to, so a row that is all masked comes out even.
    graph, floor = traced.graph, -0.75 * limit

    def insert(name: str, x: Any, *constants: Any) -> Any:
        return graph.insert(f"aten::{name}", [x, *map(graph.insertConstant, constants)])

    for node in graph.findAllNodes("aten::softmax"):
        with graph.insert_point_guard(node):
            node.replaceInput(0, insert("clamp_min", node.inputsAt(0), floor))
    for node in graph.findAllNodes("aten::scaled_dot_product_attention"):
        query, mask = node.inputsAt(0), node.inputsAt(3)
        if isinstance(mask.type(), torch.TensorType) and mask.type().scalarType() == "Float":
            with graph.insert_point_guard(node):
                attends = insert("gt", insert("amax", mask, [-1], True), floor)
                node.replaceInput(0, graph.insert("aten::mul", [query, attends]))


def overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name)
    known = torch._C._dispatch_get_all_op_names()
    forms = (getattr(packet, overload) for overload in packet.overloads())
    return [form for form in forms if form.name() in known and not form._schema.is_mutable]


def decomposition(name: str) -> dict[Any, Any]:
    """PyTorch's own, of one op. Some only hand over to an op with an underscore before their name."""
    table = {**torch._decomp.decomposition_table, **torch.export.default_decompositions().materialize()}
    forms = [*overloads(name), *(overloads(f"_{name}") if hasattr(torch.ops.aten, f"_{name}") else [])]
    own = {form: table[form] for form in forms if form in table}
    # An exported program cannot hold the primitives that are views.
    views = (getattr(torch.ops.prims, view).default for view in ("broadcast_in_dim", "squeeze", "transpose", "view_of"))
    return own and own | {view: view.impl_aten for view in views}


def without_primitives(program: Any) -> Any:
    """Decompositions end in PyTorch's primitives, which coremltools knows only as ATen's ops."""
    primitives = {node.target for node in program.graph.nodes if getattr(node.target, "namespace", "") == "prims"}
    return program.run_decompositions({each: each.impl_aten for each in primitives}) if primitives else program


class Rewriting(torch.overrides.TorchFunctionMode):
    """While it is entered, the functions of torch with these names are written in other ops."""

    def __init__(self, **rewrites: Any) -> None:
        self.rewrites = rewrites

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        result = self.rewrites[name](name, *arguments, **options) if name in self.rewrites else NotImplemented
        return function(*arguments, **options) if result is NotImplemented else result
