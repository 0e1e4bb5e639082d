"""Tells which submodule and line of a torch model is running, for each of the forms that a model takes."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from milrun import _native
from milrun.lowering.calling import module_of
from milrun.sources.torch_mode import Place

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_TORCH_FOLDER = os.path.dirname(torch.__file__)
_LAYERS_FOLDER = os.path.join(_TORCH_FOLDER, "nn", "modules")


def is_plumbing(file: str) -> bool:
    is_layer = file.startswith(_LAYERS_FOLDER) and not file.endswith("module.py")
    return file.startswith((_OWN_FOLDER + os.sep, _TORCH_FOLDER + os.sep)) and not is_layer


def eager_place(module_names: dict[int, str]) -> Place:
    """Read off Python's stack. `module_names` goes by the `id` of a module."""
    file, line = "", 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if not file and not is_plumbing(code.co_filename):
            file, line = code.co_filename, frame.f_lineno
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if file and id(owner) in module_names:
            return Place(module_names[id(owner)], file, line)
        frame = frame.f_back
    return Place("", file, line)


def _innermost(frames: list[tuple[str, str]]) -> tuple[str, int]:
    """Of pairs of file and line, innermost first. They may come from another machine's torch."""
    for file, line in frames:
        if not file.endswith(("functional.py", "_tensor.py", "_jit_internal.py", "_ops.py")):
            return file, int(line)
    return "", 0


def place_of(node: torch.fx.Node) -> Place:
    """Of a node of an exported program."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return Place(
        module_of(node),
        *_innermost([each for each in frames[::-1] if not each[0].startswith(_OWN_FOLDER + os.sep)]),
        node.name,
    )


def place_of_guard(guard: Any) -> tuple[str, int]:
    """Where export came to assume something of a size, unless that is inside torch."""
    frame = guard.sloc.framework_loc
    file, line = getattr(frame, "filename", ""), getattr(frame, "lineno", 0)
    return (file, line) if file and not is_plumbing(file) else ("", 0)


class GraphRunner(torch.fx.Interpreter):
    """Runs an exported program's graph node by node. It does not check the inputs' shapes."""

    place = Place()

    def run_flat(self, *arguments: Any) -> Any:
        return self.run(*arguments, enable_io_processing=False)

    def run_node(self, node: torch.fx.Node) -> Any:
        self.place = place_of(node)
        return None if node.op == "call_module" and not node.users else super().run_node(node)


_marked = threading.local()
_library = torch.library.Library("milrun", "DEF")
# Conservative analysis keeps TorchScript from dropping or moving an op that has no result.
_library.define("mark(int place) -> ()", alias_analysis="CONSERVATIVE")
_library.impl("mark", lambda place: setattr(_marked, "place", place), "CompositeExplicitAutograd")


class MarkedScript:
    """A copy of TorchScript with a mark before each op, since its interpreter does not say where it is."""

    def __init__(self, script: Any) -> None:
        self._places = [Place()]
        is_module = isinstance(script, torch.jit.ScriptModule)
        self._receiver = [script._c] if is_module else []
        graph = self._mark(script.graph, script._c if is_module else None, "")
        self._function: Callable[..., Any] = torch._C._create_function_from_graph("forward", graph)

    def __call__(self, *arguments: Any) -> Any:
        _marked.place = 0
        return self._function(*self._receiver, *arguments)

    def place(self) -> Place:
        return self._places[_marked.place]

    def _mark(self, original: Any, module: Any, path: str) -> Any:
        """Submodules' methods are marked and inlined here, while it is still known whose they are."""
        graph = original.copy()
        modules = {} if module is None else {next(graph.inputs()).unique(): (module, path)}

        def visit(block: Any) -> None:
            for node in list(block.nodes()):
                kind = node.kind()
                owner, owner_path = modules.get(node.inputsAt(0).unique() if node.inputsSize() else -1, (None, ""))
                if kind == "prim::GetAttr" and owner is not None and node.output().type().kind() == "ClassType":
                    if isinstance(child := owner.getattr(node.s("name")), torch._C.ScriptModule):
                        modules[node.output().unique()] = child, f"{owner_path}.{node.s('name')}".lstrip(".")
                elif kind == "prim::CallMethod" and owner is not None:
                    callee = self._mark(owner._get_method(node.s("name")).graph, owner, owner_path)
                    with graph.insert_point_guard(node):
                        (result,) = graph.insertGraph(callee, list(node.inputs()))
                    node.output().replaceAllUsesWith(result)
                    node.destroy()
                elif kind == "prim::CallFunction" or not kind.startswith("prim::"):
                    self._insert_mark(graph, node, path)
                for nested in () if kind == "prim::CallMethod" else node.blocks():
                    visit(nested)

        visit(graph)
        return graph

    def _insert_mark(self, graph: Any, node: Any, path: str) -> None:
        text = node.sourceRange()
        origin = _native.traced_origin(text)
        if not origin[0]:
            origin = _innermost(re.findall(r'File "(.*)", line (\d+)', text))
        name = re.sub(r"(^|\.)\d+$", "", node.outputsAt(0).debugName()) if node.outputsSize() == 1 else ""
        with graph.insert_point_guard(node):
            graph.insertNode(graph.create("milrun::mark", [graph.insertConstant(len(self._places))], 0))
        self._places.append(Place(path, *origin, name))
