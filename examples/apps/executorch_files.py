"""Judges .pte files by the command: MobileNetV3, an int8 transformer, and one with ReLU in the place of GELU."""

import subprocess
import sys

import coremltools as ct
import timm
import torch
from executorch import exir
from executorch.backends.apple.coreml import compiler, partition
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_

specs = compiler.CoreMLBackend.generate_compile_specs(minimum_deployment_target=ct.target.iOS18)
mobile, x = timm.create_model("mobilenetv3_small_100", pretrained=True), torch.randn(1, 16, 64)
int8, dense, faulty = (torch.nn.TransformerEncoderLayer(64, 4, 128, 0, each) for each in ("gelu", "gelu", "relu"))
for each in (int8, faulty):
    each.load_state_dict(dense.state_dict())
quantize_(int8, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), lambda _, name: "linear" in name)
for module, source, example in ((mobile, mobile, torch.rand(1, 3, 224, 224)), (int8, dense, x), (faulty, dense, x)):
    program, core_ml = torch.export.export(module.eval(), (example,)), partition.CoreMLPartitioner(compile_specs=specs)
    exir.to_edge_transform_and_lower(program, partitioner=[core_ml]).to_executorch().save("model.pte")
    torch.export.save(torch.export.export(source.eval(), (example,)), "model.pt2")
    status = subprocess.call([sys.executable, "-m", "milrun", "parity", "model.pte", "--torch", "model.pt2"])
    assert status == (module is faulty)
