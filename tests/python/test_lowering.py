"""Each kind of op that the converter lacks or gets wrong comes out right from the first conversion."""

import sys
from types import SimpleNamespace

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula
from torch import nn

import milrun

F = nn.functional
SHAPE = (2, 4, 6, 8)
WEIGHT = torch.arange(4 * 2 * 9.0).sin().reshape(4, 2, 3, 3)
PLACES = torch.tensor([3, -1, 0])


def ints(x):
    return (x * 4).floor().long()


def written(y, key, value):
    y = y.clone()
    y[key] = value
    return y


def through_view(x):
    y = x.clone()
    y.view(-1).relu_()
    y[0][1] = x.amax()
    return y


def experts(x):
    rows, weights = x.reshape(-1, 8), torch.arange(3 * 8 * 4.0).cos().reshape(3, 8, 4)
    ends = torch.histc((ints(rows[:, 0]) % 3).float(), 3, 0, 2).cumsum(0).int()
    return torch.ops.test_lowering.grouped_mm_fallback(rows, weights, ends)


@torch.library.custom_op("test_lowering::grouped_mm_fallback", mutates_args=())
def grouped(x: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    parts = x.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ weight for part, weight in zip(parts, weights, strict=True)])


grouped.register_fake(lambda x, weights, ends: x.new_empty(x.shape[0], weights.shape[2]))


def branches(x):
    if x.sum() > 0:
        return x * 2
    if (x > 99).any():
        raise ValueError("too large")
    return x.cos()


def six_axes(x):
    y = x.reshape(2, 2, 2, -1, 2, 2, 2)
    moved = y.permute(6, 1, 3, 5, 0, 2, 4)
    crossed = y[:, :1, :, :, :1, :, :1] * y[:1, :, :1, :, :, :1]
    joined = torch.cat([y.softmax(2), y.flip([1, 4]).cumsum(5)], 4)
    parts = (
        moved,
        crossed,
        joined,
        y.sum((1, 5), keepdim=True),
        y @ y.mT,
        y[:, :1].expand(y.shape),
        y.max(4)[1],
        *y.unbind(1),
    )
    return [each.flatten(1) for each in (*parts, F.linear(y, WEIGHT[:, :, 0, 0]), F.pad(y, (1, 0)))]


def spectra(x):
    z = torch.fft.rfft(x, norm="ortho") * torch.polar(x[..., :5].abs(), x[..., 3:])
    waves = torch.fft.fftn(x, dim=(2, 3))
    return torch.fft.irfft(z.conj() + 1), torch.view_as_real(torch.fft.ifft(waves / (2 + 1j), dim=1)), waves[:, 1].abs()


def short_time(x):
    window = torch.hann_window(12)
    z = torch.stft(x.flatten(1), 16, 4, 12, window, return_complex=True)
    return z.real, torch.istft(z * z.abs(), 16, 4, 12, window)


def attention(x):
    hidden_row = (x[:, :1, :, :1] > 0) & (x[:, :1, None, :, 1] > -1)
    attend = F.scaled_dot_product_attention
    return attend(x, x[:, :2], x[:, 2:], hidden_row, scale=0.2, enable_gqa=True), attend(
        x[0, 0], x[0, 1], x[0, 2], is_causal=True
    )


# Each holds with any size of its third axis.
FLEXIBLE = {
    "alpha": lambda x: (torch.add(x, x.cos(), alpha=2), torch.sub(ints(x), 3, alpha=2), torch.rsub(x, 1, alpha=3)),
    "divisions": lambda x: (
        x % 1,
        x // 1,
        ints(x) / 3,
        (ints(x) * 9001) // 7,
        ints(x).fmod(3),
        x.div(-2, rounding_mode="trunc"),
    ),
    "casts": lambda x: (x.int().float().bool(), (x * 90).char().float(), x.double().half().float() * 0 + x, x.trunc()),
    "mixed dtypes": lambda x: (
        ints(x).exp2(),
        (x > 0) * x,
        (x > 0) + (x > 1),
        torch.cat([ints(x), x]),
        (x > 0) > (x > 1),
    ),
    "bits": lambda x: (
        (x > 0) | (x < -1),
        (x > 0) ^ (x > 1),
        ints(x) & 3,
        ints(x) ^ ints(x.flip(0)),
        ints(x) << 2,
        ints(x) >> 1,
    ),
    "functions": lambda x: (
        x.reciprocal(),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, threshold=0.5),
        F.logsigmoid(x),
        x.pow(2).sqrt(),
    ),
    "decompositions": lambda x: (
        x.lerp(x.cos(), x.sin()).xlogy(x.exp()),
        x.expm1(),
        x.abs().xlogy(2),
        x.amax().item(),
        x.diff(dim=1),
        F.cosine_similarity(x, x.cos() * 1e-5, eps=1e-3),
    ),
    "activations": lambda x: (
        F.elu(x),
        F.selu(x),
        F.celu(x, 2),
        F.hardtanh(x),
        ints(x).relu().ceil(),
        F.prelu(x[0], WEIGHT.flatten()[:1]),
    ),
    "formulas": lambda x: (
        x.asinh(),
        (x.abs() + 1).acosh(),
        x.erfc(),
        x.hypot(x.cos()),
        x.fmax(x.log()),
        x.signbit(),
        torch.cdist(x, x.cos()),
        F.bilinear(x[..., :2], x[..., :3], WEIGHT[..., 0]),
    ),
    "bounds": lambda x: (
        x.clamp(x.cos(), x.sin()),
        ints(x).clamp(max=2),
        torch.atan2(x.relu() * x.cos(), x.flip(0)),
        (1 / x.relu()).isinf(),
    ),
    "reductions": lambda x: (
        x.all(1),
        (x / 4).any(),
        x.argmax(),
        x.var(),
        *torch.var_mean(x, unbiased=False),
        x.std(2, correction=0),
        x.sum(1, dtype=torch.int64),
        (x * 99).log_softmax(1),
    ),
    "scans": lambda x: (
        *x.cummax(1),
        x.cumprod(3),
        (x * 99).logcumsumexp(1),
        x.prod(1),
        (x > 0).cumsum(2),
        *ints(x).cummin(2),
    ),
    "fills": lambda x: (
        torch.full_like(ints(x), 2.5),
        x.new_ones(x.shape[2], dtype=torch.bool),
        torch.zeros_like(x > 0, dtype=torch.float32),
        torch.eye(x.shape[2]),
    ),
    "sizes": lambda x: (
        x / x.shape[2] ** 0.5,
        torch.arange(0.5, x.shape[2], 2),
        x[:, :, : (x.shape[2] + 1) // 2],
        torch.linspace(0, x.shape[2], 10),
    ),
    "indices": lambda x: (
        x[:, PLACES],
        x[PLACES[:, None] % 2, :, 0, PLACES],
        (x > 0)[0, PLACES, :, PLACES],
        x.gather(3, ints(x[:1, :2]) % 8),
    ),
    "large integers": lambda x: (ints(x) * 30001).gather(3, ints(x) % 8),
    "writes": lambda x: (
        written(x, (slice(None), PLACES[1:]), 7),
        written(x > 0, x.abs() > 1, False),
        written(ints(x), (..., slice(1, None, 3)), x[..., :3]),
        through_view(x),
    ),
    "scatters": lambda x: (
        x.scatter(3, ints(x[:1, :, :, :1]) % 8, 2),
        ints(x).scatter_add(3, ints(x) % 8, ints(x)),
        x.scatter_reduce(3, ints(x) % 8, -x, "amax", include_self=False),
        x.index_add(1, PLACES % 3, x[:, :3]),
    ),
    "moves": lambda x: (
        x.roll((1, -2), (2, 3)),
        x.tril(-1),
        (x > 0).triu(2),
        x.narrow(3, -2, 2),
        *x.tensor_split(3, 3),
        x.unfold(3, 3, 2),
        torch.stack([x > 0, x > 1]),
    ),
    "order": lambda x: (
        x.sort(dim=1, stable=True)[0],
        *x.median(1),
        x.kthvalue(2)[0],
        torch.bucketize(x, torch.tensor([-1.0, 0.5])),
        torch.searchsorted(x.sort()[0], x + 0.01),
    ),
    "products": lambda x: (
        x @ x[0, 0, 0],
        x[0, 0, 0] @ x[1, 0, 0],
        torch.einsum("abcd,abed->ace", x, x),
        WEIGHT.reshape(-1, 4)[:8] @ x[0, :, 0] + WEIGHT.flatten()[:8, None],
        torch.baddbmm(x[0], x[0], x[1].mT @ x[1], alpha=2, beta=3),
    ),
    "pools": lambda x: F.max_pool3d(x[:, None], 2, 3, 1, ceil_mode=True),
    "bags": lambda x: F.embedding_bag(ints(x[0, 0]) % 4, WEIGHT.flatten(1)),
    "experts": experts,
    "attention": attention,
    "padding": lambda x: (
        F.pad(ints(x), (1, -1), value=2.5),
        F.pad(x, (0, 0, 0, -x.shape[2] % 4)),
        F.pad(x, (2, -1, 0, 0), "circular"),
        F.pad(x, (-2, 3, 1, 0), "reflect"),
    ),
    "norms": lambda x: (
        F.group_norm(x, 2, WEIGHT[:, 0, 0, 0]),
        F.layer_norm(x, [8], x[0, 0, 0]),
        F.rms_norm(x * 1e-2, [8], eps=1e-3),
        F.instance_norm(x, torch.ones(4), torch.ones(4) * 2, use_input_stats=False),
    ),
    "convolutions": lambda x: (
        F.conv_transpose2d(x, WEIGHT, None, 2, (0, 2), (2, 1), 2, 3),
        F.conv2d(x[0], WEIGHT, x[0, :, 0, 0], padding=1, groups=2),
        F.batch_norm(F.conv_transpose2d(x, WEIGHT, groups=2), WEIGHT[:, 0, 0, 0], torch.arange(1.0, 5)),
    ),
    "six axes": six_axes,
    "branches": branches,
    "cond": lambda x: (
        torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        if torch.compiler.is_compiling()
        else x.sin()
        if x.sum() > 0
        else x.cos()
    ),
}
FIXED = {
    "averages": lambda x: (
        *(F.avg_pool2d(x, (4, 3), 2, 1, True, each) for each in (True, False)),
        F.avg_pool2d(ints(x).abs(), 3),
        F.adaptive_avg_pool2d(x, (4, 4)),
        F.avg_pool1d(x[0, 0], 3),
    ),
    "maxima": lambda x: (
        F.max_pool2d(x, (4, 2), 3, 1, ceil_mode=True),
        *F.max_pool2d(x, 3, 2, 1, 2, return_indices=True),
        *F.max_pool1d(x[0], 5, return_indices=True),
        *F.adaptive_max_pool2d(x, (4, 3), True),
    ),
    "resizing": lambda x: (
        F.interpolate(x, (3, 5), mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=1.3, mode="bicubic"),
        F.interpolate(x, (7, 5)),
        F.interpolate(x, (7, 5), mode="bilinear"),
        F.interpolate(x, scale_factor=2.0),
    ),
    "views": lambda x: (
        x.diagonal(1, 3, 1),
        x.diagonal(-2, 2, 3),
        x.transpose(0, 1).as_strided((3, 4), (5, 2), 1),
        x.diagonal_scatter(x[..., 0], 0, 2, 3),
        F.unfold(x, 2),
    ),
    "shapes from values": lambda x: (
        x[x > 0].sum(),
        (ints(x).flatten() % 3).bincount(minlength=5).sum(),
        x.masked_scatter(x > 0, x.cos()),
        written(x, x > 0, x[x > 0] * 2),
        x[0, 0, 0].repeat_interleave(ints(x[0, 0, 1]).abs() + 1).sum(),
    ),
    "spectra": spectra,
    "short time": short_time,
}


def check(formula, shape, others, conversions, *layers):
    torch.manual_seed(0)
    net, inputs = Formula(formula, *layers), [ct.TensorType("x", shape, np.float32)]
    result = milrun.convert(net, torch.randn(SHAPE), inputs=inputs, minimum_deployment_target=ct.target.iOS17, **FP32)
    assert result and len(conversions) == 1, result
    assert milrun.parity(result.model, net, data=[sign * torch.randn(each) for each in others for sign in (1, -1)])
    return result


@pytest.mark.parametrize("name", [*FLEXIBLE, *FIXED])
def test_at_fixed_shapes_and_from_the_script(name, conversions):
    formula, x = {**FLEXIBLE, **FIXED}[name], torch.randn(SHAPE)
    script = check(formula, SHAPE, [SHAPE], conversions).script
    # A script is whole if its lowering gives what the converter was given. Converting that again would add nothing.
    exec(script, scope := {})
    scope["ct"] = SimpleNamespace(**vars(ct) | {"convert": lambda program, **_: program})
    again = scope["convert"](Formula(formula), x)
    assert [node.name for node in again.graph.nodes] == [node.name for node in conversions[0].graph.nodes]


@pytest.mark.parametrize("name", FLEXIBLE)
def test_at_flexible_shapes(name, conversions):
    check(FLEXIBLE[name], (2, 4, ct.RangeDim(2, 21, 6), 8), [(2, 4, 9, 8)], conversions)


def test_no_two_parts_of_a_script_have_one_name():
    modules = [each for name, each in sys.modules.items() if name.startswith("milrun.lowering.")]
    named = [(name, id(each)) for module in modules for name, each in vars(module).items() if not name.startswith("_")]
    assert len(modules) > 9 and len(set(named)) == len(dict(named))


def ops_in(result):
    return [op.type for op in milrun.check(result.model).ops]


def test_what_core_ml_fuses_stays_one_op():
    def block(x, convolution, norm, lstm, gru, cell):
        x = F.gelu(norm(convolution(x)), approximate="tanh")
        x = F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], scale=0.3, is_causal=True, enable_gqa=True)
        return lstm(x[0]), gru(x[1]), cell(x[0, 0])

    layers = nn.Conv2d(4, 4, 1), nn.LayerNorm(8), nn.LSTM(8, 4, 2, bidirectional=True), nn.GRU(8, 4, batch_first=True)
    result = milrun.convert(
        Formula(block, *layers, nn.GRUCell(8, 2)), torch.randn(SHAPE), minimum_deployment_target=ct.target.iOS18
    )
    assert result and {"conv", "layer_norm", "gelu", "scaled_dot_product_attention", "lstm"} <= set(ops_in(result))


@pytest.mark.parametrize(
    "layer", [nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), nn.GRU(8, 4, batch_first=True)]
)
def test_a_recurrent_layer_takes_a_flexible_length(layer, conversions):
    check(lambda x, layer: layer(x[0]), (2, 4, ct.RangeDim(1, 21, 6), 8), [(2, 4, 9, 8)], conversions, layer)


def test_sizes_and_integers_stay_exact_at_fp16():
    net = Formula(lambda x: (x[:, ::3].sin() * (torch.arange((x.shape[1] + 2) // 3) // 7 % 2), (x.long() + 70001) // 3))
    inputs = [ct.TensorType("x", (1, ct.RangeDim(1, 200000, 9)))]
    result = milrun.convert(net, torch.randn(1, 9), inputs=inputs, minimum_deployment_target=ct.target.iOS18)
    assert result and milrun.parity(result.model, net, torch.randint(0, 9, (1, 100001)).float())
