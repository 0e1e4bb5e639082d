"""Takes an exported program through the lowering, with its inputs, constants and states, and makes a new one."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import coremltools as ct
import torch
from torch.export import graph_signature as specs

from milrun.lowering.calling import module_of, own_path
from milrun.lowering.capture import output_names
from milrun.lowering.graph import Lowering, is_constant, kind_of, tensors_in
from milrun.lowering.sizes import SYMBOLIC, computed, is_fixed


def needed_for(nodes: Sequence[Any]) -> set[Any]:
    needed, waiting = set(), [each for each in nodes if isinstance(each, torch.fx.Node)]
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            waiting += node.all_input_nodes
    return needed


def interpret(lowering: Lowering, module: Any, values: dict[Any, Any], wanted: Sequence[Any]) -> list[Any]:
    """`values` has those of the graph's placeholders."""
    needed = needed_for(wanted)
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = getattr(module, node.target)
        if node.op != "call_function" or not all(each in values for each in node.all_input_nodes):
            continue
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node in needed:
            lowering.origin = node
            values[node] = lower_node(lowering, node.target, args, kwargs)
        elif not tensors_in([args, node.meta.get("val")]):
            # What the module asserts of a size that depends on values is needed to follow that size.
            with contextlib.suppress(Exception):
                is_assertion = node.target is torch.ops.aten._assert_scalar.default
                values[node] = (
                    torch._check(args[0]) if is_assertion else lower_node(lowering, node.target, args, kwargs)
                )
    return list(torch.fx.map_arg(wanted, values.__getitem__))


def lower_node(lowering: Lowering, target: Any, args: Any, kwargs: Any) -> Any:
    def inline(module: Any, operands: Any) -> list[Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        return interpret(lowering, module, values, module.graph.output_node().args[0])

    if isinstance(target, torch._ops.OpOverload):
        return lowering.run(target, args, dict(kwargs))
    if target is torch.ops.higher_order.cond:
        condition, if_true, if_false, operands = args
        if is_constant(condition):
            return inline(if_true if condition else if_false, operands)
        condition = computed(condition.node.expr, lowering.sizes) if isinstance(condition, SYMBOLIC) else condition
        both = zip(inline(if_true, operands), inline(if_false, operands), strict=True)
        return [torch.where(condition.reshape(()).bool(), first, second) for first, second in both]
    if isinstance(target, torch._ops.HigherOrderOperator):
        raise NotImplementedError(f"the converter lacks {target.name()}")
    return target(*args, **kwargs)


def kept_states(program: Any, outputs: list[Any], names: Sequence[str] | None) -> dict[str, Any]:
    """The node that each is left with. Without `names`, they are the buffers of floats that a later output shows."""
    signature, results = program.graph_signature, program.graph.output_node().args[0]
    pairs = zip(signature.output_specs, results, strict=True)
    written = {spec.target: node for spec, node in pairs if spec.kind == specs.OutputKind.BUFFER_MUTATION}
    reads = {signature.inputs_to_buffers.get(node.name): node for node in program.graph.find_nodes(op="placeholder")}
    if names is not None:
        return {name: written.get(name, reads[name]) for name in reads if name and own_path(name) in names}
    states: dict[str, Any] = {}
    while True:
        needed = needed_for([*outputs, *states.values()])
        floats = (name for name in written if reads[name].meta["val"].is_floating_point())
        shown = {name: written[name] for name in floats if reads[name] in needed}
        if shown.keys() == states.keys():
            return states
        states = shown


def lower(
    program: Any,
    rewrites: Sequence[Any],
    target: Any = None,
    states: Sequence[Any] | None = None,
    distrusted: Sequence[str] = (),
) -> Lowering:
    """The result has the new `program`, the `names` of its outputs, and the `unsafe_passes` that would break it."""
    placeholders = program.graph.find_nodes(op="placeholder")
    fake_mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in placeholders])
    lowering: Any = Lowering(fake_mode, rewrites, distrusted)
    pairs = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    results = [node for spec, node in pairs if spec.kind == specs.OutputKind.USER_OUTPUT]
    named = {name: node for name, node in zip(output_names(program), results, strict=True) if node is not None}
    has_states = target is not None and target >= ct.target.iOS18
    state_names = [each.name for each in states] if states else None if has_states else []
    written = kept_states(program, list(named.values()), state_names)
    tensors = {**program.constants, **program.state_dict}
    # By these, coremltools' own optimizers tell the converter to compress a weight. That must reach it as it is.
    marks = {name: each for name, each in tensors.items() if "_COREML_" in name}

    values, kinds = {}, {}
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        value = values[node] = tensors.get(spec.target, node.meta.get("val"))
        lowering.origin, lowering.constant_names[id(value)] = node, own_path(spec.target or node.name)
        is_input = spec.kind == specs.InputKind.USER_INPUT and torch.is_tensor(value)
        is_marked = marks and spec.kind == specs.InputKind.PARAMETER and value.dim() > 1
        if is_input or is_marked or spec.target in written:
            with fake_mode:
                fake, stored = (torch.empty(value.shape, dtype=each) for each in (value.dtype, kind_of(value.dtype)))
                fake = fake.float() if spec.target in written else fake
            fake.node = lowering.graph.placeholder(node.name)
            fake.node.meta = {"val": stored, "name": node.name}
            kinds[fake.node] = spec.kind, spec.target and own_path(spec.target)
            lowering.learn_sizes(fake, is_input=True)
            with lowering.running():
                values[node] = fake.to(value.dtype)

    with lowering.running():
        ends = interpret(lowering, program.graph_module, values, [*written.values(), *named.values()])
        nodes = []
        for position, end in enumerate(ends):
            end = computed(end.node.expr, lowering.sizes) if isinstance(end, SYMBOLIC) else torch.as_tensor(end)
            # The converter names an output by renaming its value, so each needs one of its own.
            copy = (torch.ops.aten.slice.Tensor, (0,)) if end.dim() else (torch.ops.aten.view.default, ([],))
            # It also loses the size of a state that is cut from something flexible. A scatter keeps the state's own.
            if position < len(written) and "scatter" not in str(lowering.node_of(end).target):
                copy = torch.ops.aten.view.default, (list(end.shape),)
            nodes.append(lowering._add(copy[0], (lowering.node_of(end), *copy[1]), {}, end))
    lowering.graph.output(tuple(nodes))
    targets = [*map(own_path, written), *[None] * len(named)]
    weights = {own_path(name): each for name, each in tensors.items()}
    lowering.names, lowering.program = list(named), finished(lowering.graph, kinds, targets, weights, fake_mode)
    return lowering


def finished(graph: Any, kinds: dict[Any, Any], targets: list[Any], weights: dict[str, Any], fake_mode: Any) -> Any:
    """`kinds` has the kind and target of each placeholder that is no constant. `targets` are the outputs'."""
    for node in reversed(graph.nodes):
        if not node.users and node.op != "output" and node not in kinds:
            graph.erase_node(node)
    taken: set[str] = set()
    inputs, constants, ranges = [], dict[str, Any](), dict[Any, Any]()
    for node in graph.nodes:
        origin = node.meta.get("origin")
        stem = re.sub(r"\W", "_", node.meta.get("name") or getattr(origin, "name", node.name), flags=re.ASCII)
        if origin is not None:
            node.meta["stack_trace"] = f"In module {module_of(origin)}\n{origin.meta.get('stack_trace') or ''}"
            stem += "" if node.target == origin.target else "_" + node.target.__name__.split(".")[0].strip("_")
        node.name = next(
            name for count in range(len(taken) + 1) if (name := f"{stem}_{count}" if count else stem) not in taken
        )
        taken.add(node.name)
        if node.op == "placeholder":
            node.target = node.name
            kind, target = kinds.get(node, (specs.InputKind.CONSTANT_TENSOR, node.name))
            persists = True if kind == specs.InputKind.BUFFER else None
            inputs.append(specs.InputSpec(kind, specs.TensorArgument(node.name), target, persists))
            constants |= {node.name: node.meta.pop("constant")} if node not in kinds else {}
            flexible = (size.node.expr for size in node.meta["val"].shape if not is_fixed(size))
            ranges |= {size: fake_mode.shape_env.bound_sympy(size) for size in flexible}
    kind_of_output = {True: specs.OutputKind.USER_OUTPUT, False: specs.OutputKind.BUFFER_MUTATION}
    outputs = [
        specs.OutputSpec(kind_of_output[target is None], specs.TensorArgument(node.name), target)
        for node, target in zip(graph.output_node().args[0], targets, strict=True)
    ]
    held = {target for _, target in kinds.values()}
    return torch.export.ExportedProgram(
        torch.nn.Module(),
        graph,
        specs.ExportGraphSignature(inputs, outputs),
        {name: each for name, each in weights.items() if name in held or "_COREML_" in name},
        ranges,
        [],
        constants=constants,
    )
