"""Judges .pte files from ExecuTorch by the command. Usage: executorch_files.py FOLDER"""

import subprocess
import sys

import coremltools as ct
import timm
import torch
from executorch.backends.apple.coreml import compiler, partition
from executorch.exir import to_edge_transform_and_lower
from torchao import quantization

def judge(module: torch.nn.Module, source: torch.nn.Module, x: torch.Tensor) -> int:
    specs = compiler.CoreMLBackend.generate_compile_specs(minimum_deployment_target=ct.target.iOS18)
    lowered = to_edge_transform_and_lower(torch.export.export(module.eval(), (x,)), partitioner=[partition.CoreMLPartitioner(compile_specs=specs)])
    lowered.to_executorch().save(pte := f"{sys.argv[1]}/model.pte")
    torch.export.save(torch.export.export(source.eval(), (x,)), pt2 := f"{sys.argv[1]}/model.pt2")
    return subprocess.call([sys.executable, "-m", "milrun", "parity", pte, "--torch", pt2])

mobile = timm.create_model("mobilenetv3_small_100", pretrained=True)
int8, dense, faulty = (torch.nn.TransformerEncoderLayer(64, 4, 128, activation=each, batch_first=True) for each in ("gelu", "gelu", "relu") if torch.manual_seed(0))
quantization.quantize_(int8, quantization.IntxWeightOnlyConfig(torch.int8, quantization.PerAxis(0)), lambda _, name: "linear" in name)
x = torch.randn(1, 16, 64)
assert [judge(mobile, mobile, torch.randn(1, 3, 224, 224)), judge(int8, dense, x), judge(faulty, dense, x)] == [0, 0, 1]
