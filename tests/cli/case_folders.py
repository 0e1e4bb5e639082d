"""Converts small PyTorch models into case folders, and edits the saved programs."""

import json
import shutil
from pathlib import Path

import coremltools as ct
import numpy as np
import torch

MODEL_FILE = "model.mlpackage/Data/com.apple.CoreML/model.mlmodel"


def convert(module, *examples, inputs=None, **options):
    """Returns the traced module and its conversion, whose inputs are in0, in1 and so on."""

    def trace():
        return torch.jit.trace(module.eval(), examples, check_trace=False)

    inputs = inputs or [
        ct.TensorType(name=f"in{i}", shape=x.shape, dtype=np.float32 if x.is_floating_point() else np.int32)
        for i, x in enumerate(examples)
    ]
    options.setdefault("minimum_deployment_target", ct.target.iOS17)
    # coremltools inlines the graph that it is given, so it gets a trace of its own.
    return trace(), ct.convert(trace(), inputs=inputs, skip_model_load=True, **options)


def write_case(folder: Path, traced, model, *examples):
    folder.mkdir(parents=True)
    model.save(str(folder / "model.mlpackage"))
    traced.save(str(folder / "model.pt"))
    np.savez(folder / "inputs.npz", **{f"in{i}": x.numpy() for i, x in enumerate(examples)})
    (folder / "case.json").write_text(json.dumps({"verdict": "pass"}))
    return folder


def make_case(folder: Path, module, *examples, **options):
    return write_case(folder, *convert(module, *examples, **options), *examples)


class Program:
    """The main block of a case's model, open for editing."""

    def __init__(self, case: Path):
        self.case = case
        self.spec = ct.proto.Model_pb2.Model.FromString((case / MODEL_FILE).read_bytes())
        function = self.spec.mlProgram.functions["main"]
        self.block = function.block_specializations[function.opset]
        self.by_name = {op.outputs[0].name: op for op in self.block.operations if op.outputs}

    def constant(self, op, parameter):
        """The elements of an argument that is a small constant, or None."""
        if parameter not in op.inputs:
            return None
        producer = self.by_name.get(op.inputs[parameter].arguments[0].name)
        if producer is None or producer.type != "const" or not producer.attributes["val"].HasField("immediateValue"):
            return None
        return producer.attributes["val"].immediateValue.tensor

    def save_as(self, folder: Path):
        shutil.copytree(self.case, folder)
        (folder / MODEL_FILE).write_bytes(self.spec.SerializeToString())
        return folder
