"""The networks that networks.py times, with seeded random weights, and their conversion for each runtime."""

from collections.abc import Callable
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional

Example = tuple[nn.Module, list[torch.Tensor]]


class Block(nn.Module):
    """A pre-norm transformer block. Keys and values of earlier tokens may be given."""

    def __init__(self, width: int, heads: int, gelu: str = "none") -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, causal: bool = False, past: tuple[torch.Tensor, ...] = ()) -> torch.Tensor:
        pieces = self.qkv(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (piece.reshape(1, x.shape[1], self.heads, -1).transpose(1, 2) for piece in pieces)
        if past:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class VisionTransformer(nn.Module):
    """The architecture of ViT-B/16."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 768, 16, 16)
        self.class_token = nn.Parameter(torch.randn(1, 1, 768))
        self.positions = nn.Parameter(torch.randn(1, 197, 768))
        self.blocks = nn.Sequential(*(Block(768, 12) for _ in range(12)), nn.LayerNorm(768))
        self.head = nn.Linear(768, 1000)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([self.class_token, self.patches(image).flatten(2).transpose(1, 2)], 1)
        return self.head(self.blocks(tokens + self.positions)[:, 0])


class LanguageModel(nn.Module):
    """The architecture of distilgpt2. It gives the last token's logits; `past` is each layer's keys, then values."""

    def __init__(self, first_position: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(50257, 768)
        self.positions = nn.Parameter(torch.randn(1024, 768)[first_position : first_position + length].clone())
        self.blocks = nn.ModuleList(Block(768, 12, "tanh") for _ in range(6))
        self.norm = nn.LayerNorm(768)

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions
        for i, block in enumerate(self.blocks):
            x = block(x, not past, past[2 * i : 2 * i + 2])
        return functional.linear(self.norm(x[:, -1]), self.tokens.weight)


def double_conv(inputs: int, outputs: int) -> nn.Module:
    layers = [(nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for n in (inputs, outputs)]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(double_conv(*sizes) for sizes in [(3, 32), (32, 64), (64, 128), (128, 256)])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in (128, 64, 32))
        self.up = nn.ModuleList(double_conv(2 * n, n) for n in (128, 64, 32))
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(256, 256, num_layers=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


def on_images(model: nn.Module, side: int) -> Example:
    """Gives the batch norms real statistics, so that activations are as large and as sparse as after training."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.randn(2, 3, side, side))
    return model, [torch.randn(1, 3, side, side)]


def token_ids(count: int) -> torch.Tensor:
    return torch.randint(50257, (1, count), dtype=torch.int32)


NETWORKS: dict[str, Callable[[], Example]] = {
    "resnet18": lambda: on_images(torchvision.models.resnet18(), 224),
    "resnet50": lambda: on_images(torchvision.models.resnet50(), 224),
    "mobilenet_v2": lambda: on_images(torchvision.models.mobilenet_v2(), 224),
    "unet": lambda: on_images(UNet(), 128),
    "encoder": lambda: (nn.Sequential(*(Block(384, 12) for _ in range(6))), [torch.randn(1, 128, 384)]),
    "vit_b16": lambda: (VisionTransformer(), [torch.randn(1, 3, 224, 224)]),
    "gpt2_prefill": lambda: (LanguageModel(0, 128), [token_ids(128)]),
    "gpt2_decode": lambda: (LanguageModel(127, 1), [token_ids(1), *(torch.randn(1, 12, 127, 64) for _ in range(12))]),
    "lstm": lambda: (Recurrent(), [torch.randn(64, 1, 256)]),
}


def build(name: str) -> Example:
    torch.manual_seed(0)
    model, inputs = NETWORKS[name]()
    return model.eval(), inputs


def convert(model: nn.Module, inputs: list[torch.Tensor], folder: Path) -> None:
    """Writes fp32.mlpackage, fp16.mlpackage, model.onnx and, last, inputs.npz."""
    arrays = {f"input_{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
    traced = torch.jit.trace(model, inputs, check_trace=False)
    folder.mkdir(parents=True, exist_ok=True)
    for label, precision in [("fp32", ct.precision.FLOAT32), ("fp16", ct.precision.FLOAT16)]:
        types = [ct.TensorType(name, array.shape, array.dtype.type) for name, array in arrays.items()]
        package = ct.convert(
            traced,
            inputs=types,
            outputs=[ct.TensorType("output", dtype=np.float32)],
            compute_precision=precision,
            minimum_deployment_target=ct.target.iOS18,
            skip_model_load=True,
        )
        package.save(str(folder / f"{label}.mlpackage"))
    torch.onnx.export(model, tuple(inputs), folder / "model.onnx", input_names=list(arrays), dynamo=False)
    np.savez(folder / "inputs.npz", **arrays)
