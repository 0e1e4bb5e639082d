"""Large values, noise, NaN and near ties must neither hide a fault nor raise a false alarm."""

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_mil, from_torch, rules_of, words_of
from coremltools.converters.mil import Builder as mb
from torch import nn

import milrun

IOS17 = {"minimum_deployment_target": ct.target.iOS17}
CAUSAL = torch.ones(16, 16).triu(1).bool()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(module, x, **options):
    return from_torch(module, {"x": x}, **IOS17, **options)[0]


BESIDE = {
    "causal mask": lambda y: y.masked_fill(CAUSAL, -1e4),
    "added mask": lambda y: y + CAUSAL * -3e4,
    "banned tokens": lambda y: y.masked_fill(torch.arange(16) >= 3, -1e4),
    "padded rows": lambda y: y.masked_fill(torch.arange(16)[:, None] >= 3, 1e4),
    "boxes": lambda y: torch.cat([y[:, :12] * 300, y[:, 12:]], 1),
}


@pytest.mark.parametrize("beside", BESIDE.values(), ids=BESIDE)
def test_large_values_hide_neither_a_fault_nor_lost_precision(beside):
    linear, x = nn.Linear(16, 16), torch.randn(16, 16)
    small = beside(torch.ones(16, 16)).abs() < 2

    def net(change):
        return Formula(lambda x, linear: beside(torch.where(small, change(linear(x)), linear(x))), linear)

    right, rounded = net(lambda y: y), net(lambda y: (y + 3000).relu() - 3000)
    report = milrun.parity(converted(right, x), right, x)
    assert report and report.outputs[0]["smallest_fault"] < 0.02 and "would have shown" in words_of(report, True)
    assert milrun.parity(converted(net(lambda y: y * 1.05), x), right, x).kind == "logic"
    assert milrun.parity(converted(net(lambda y: y * 1.001), x, **FP32), right, x).kind == "logic"
    assert milrun.parity(converted(rounded, x), rounded, x).kind == "precision"


def test_noise_behind_an_attention_mask_excuses_no_wrong_function():
    mask = torch.zeros(16, 16).index_fill(0, torch.arange(4, 16), -3e4)  # The padded rows see nothing.

    def attention(scale):
        return Formula(lambda x: ((x @ x.T * scale + mask).softmax(-1) @ x).mean(0))

    x = torch.randn(16, 8)
    wrong = converted(attention(0.1), x)
    assert milrun.parity(wrong, attention(0.35), x).kind == "logic"
    report = milrun.parity(converted(attention(0.35), x), attention(0.35), x)
    assert report.kind == "precision" and "rounding is the cause" in report.summary

    def at_fp32_only(x):
        assert x.dtype == np.float32
        return attention(0.35)(torch.from_numpy(x)).numpy()

    report = milrun.parity(wrong, at_fp32_only, x.numpy())
    assert report.verdict == "fail" and "the function is right" not in report.summary


def test_nan_everywhere_is_no_pass():
    net, x = nn.Linear(4, 3), torch.randn(2, 4)
    model = converted(nn.Linear(4, 3), x)
    report = milrun.parity(model, net, x.index_fill(1, torch.tensor([0]), np.nan))
    assert (report.verdict, report.findings[0]["rule"]) == ("error", "nothing_compared")
    root = Formula(torch.sqrt)  # NaN for the negative drawn inputs only.
    assert milrun.parity(converted(root, x, **FP32), root)


@pytest.mark.parametrize(
    ("formula", "rule"),
    [
        (lambda x: (x + 1, (x - 1000).relu()), "constant_output"),
        (lambda x: (x + 1, (x > 1000).nonzero()), "empty_output"),
        (lambda x: torch.cat([x, torch.rand_like(x)]), "random_left_out"),
        (lambda x: x + 1 / (x.abs() + 300).square(), "hidden_overflow"),
    ],
)
def test_a_pass_that_says_little_has_a_warning_and_fails_if_strict(formula, rule):
    net, x = Formula(formula), torch.randn(8)
    model = converted(net, x)
    report = milrun.parity(model, net)
    assert report and rule in rules_of(report.warnings)
    strict = milrun.parity(model, net, x, strict=True)
    assert (strict.verdict, strict.kind) == ("fail", "warning")


def test_an_output_that_is_constant_on_some_inputs_only_has_no_warning():
    net = Formula(torch.relu)
    assert milrun.parity(converted(net, torch.randn(8)), net, strict=True)


def test_an_input_beyond_fp16_becomes_an_infinity():
    net = Formula(lambda x: x.softmax(-1))
    model = converted(net, torch.randn(2, 4), inputs=[ct.TensorType("x", (2, 4), np.float16)])
    x = torch.randn(2, 4).index_fill(1, torch.tensor([3]), -1e9)
    report = milrun.parity(model, net, x)
    assert report and rules_of(report.warnings) == ["input_overflows"]
    x[0] = -1e9  # PyTorch gives this row equal shares, and fp16 gives it NaN.
    report = milrun.parity(model, net, x)
    assert report.kind == "overflow" and report.inputs[0]["x"].min() == -1e9
    with pytest.raises(milrun.Error, match="does not fit"):
        milrun.load(model).predict({"x": x})


def test_quantized_activations_are_compression_and_say_what_they_clip():
    weight = torch.randn(8, 8)

    def model(scale, factor=1):
        def build(x):
            codes = mb.quantize(input=x, scale=np.float32(scale), output_dtype="int8", name="codes")
            return mb.linear(x=mb.dequantize(input=codes, scale=np.float32(scale)), weight=factor * weight.numpy())

        return from_mil(build, (64, 8))

    net, x = Formula(lambda x: x @ weight.T), torch.randn(64, 8)
    assert milrun.parity(model(1 / 24), net, x)
    report = milrun.parity(model(1 / 128), net, x)
    (clipping,) = (each["facts"] for each in report.findings if each["rule"] == "quantized_activations")
    assert (report.kind, report.culprit, clipping["ops"]) == ("compression", "codes", ["codes"])
    assert clipping["clipped"] == [((x * 128 > 127.5) | (x * 128 < -128.5)).float().mean().item()]
    assert milrun.parity(model(1 / 24, factor=1.01), net, x).kind == "logic"


def gathered(y):
    values, indices = y.max(-1).values.topk(20)
    return values, y[indices]


DISCRETE = {
    "argmax": lambda y: y.argmax(-1),
    "argmin of columns": lambda y: y.argmin(0),
    "argmax of probabilities": lambda y: y.softmax(-1).argmax(-1),
    "max with its index": lambda y: tuple(y.max(-1)),
    "topk": lambda y: tuple(y.topk(5)),
    "rows by topk": gathered,
    "argsort": lambda y: y.argsort(-1),
    "threshold": lambda y: y.sigmoid() > 0.55,
    "thresholded values": lambda y: y * (y > 0.3),
    "sign": lambda y: y.sign(),
    "round": lambda y: (y * 10).round(),
    "positions over a threshold": lambda y: (y > 0.3).nonzero(),
}


def head(decide):
    return Formula(lambda x, body: decide(body(x)), nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 21)))


@pytest.mark.parametrize("decide", DISCRETE.values(), ids=DISCRETE)
def test_near_ties_are_counted_and_not_failed(decide):
    net = head(decide)
    model = converted(net, torch.randn(512, 16))
    reports = [milrun.parity(model, net, torch.randn(512, 16), seed=seed) for seed in range(20)]
    assert [str(report) for report in reports if not report] == []
    tied = [report for report in reports if any(output["ties"] for output in report.outputs)]
    assert tied and all("near ties" in report.summary for report in tied)


def test_near_ties_are_counted_against_a_source_that_shows_no_floats():
    net = head(DISCRETE["argmax"])
    model = converted(net, torch.randn(512, 16))

    def opaque(x):
        with torch.no_grad():
            return net(torch.from_numpy(x).float()).numpy()

    reports = [milrun.parity(model, opaque, torch.randn(512, 16).numpy()) for _ in range(10)]
    assert all(reports) and any(report.outputs[0]["ties"] for report in reports)


def test_a_fault_before_a_decision_is_no_tie():
    right, x = head(DISCRETE["threshold"]), torch.randn(512, 16)
    for factor, options in ((1.1, {}), (1.005, FP32)):
        wrong = Formula(lambda x, body, factor=factor: (body(x) * factor).sigmoid() > 0.55, *right.layers)
        assert milrun.parity(converted(wrong, x, **options), right, x).kind == "logic"


@pytest.mark.parametrize("formula", [lambda x: x.argmax(-1), lambda x: x == 4096, lambda x: (x + 2).int()])
def test_whole_numbers_that_fp16_damages_are_no_ties(formula):
    net, x = Formula(formula), torch.arange(4095.0, 4098).repeat(4, 1)
    assert milrun.parity(converted(net, x), net, x).kind == "precision"


def test_a_pass_over_the_budget_says_that_the_source_rounds_as_much():
    net, x = Formula(lambda x: (x + 3e6) - 3e6), torch.randn(64)
    model = converted(Formula(lambda x: x.relu() - (-x).relu()), x, **FP32)
    report = milrun.parity(model, net, x)
    assert report and report.outputs[0]["error"] > report.budget and "source's own rounding" in report.summary
