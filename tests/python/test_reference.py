"""The reference program: original constants, small differences, and what needs no source."""

import copy
import json

import coremltools as ct
import pytest
import torch
from conversions import CAN_TRACE, Formula, from_torch, needs_tracing, quantized, rules_of
from coremltools.optimize import coreml as optimize
from torch import nn
from torch.nn import functional

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(32, 4, batch_first=True)
        self.norm, self.up, self.act, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)

    def forward(self, x):
        x = self.norm(x + self.attention(x, x, x, need_weights=False)[0])
        return x + self.down(self.act(self.up(x)))


def transformer():
    torch.manual_seed(0)
    return nn.Sequential(*(Layer() for _ in range(6))).eval(), torch.randn(1, 12, 32)


def cnn():
    torch.manual_seed(0)
    net = nn.Sequential(*(each for size in (3, 32, 32) for each in (nn.Conv2d(size, 32, 3), normed(32), nn.ReLU())))
    return net.eval(), torch.randn(1, 3, 12, 12)


def normed(channels, kind=nn.BatchNorm2d):
    norm = kind(channels)
    for values, low, high in ((norm.running_var, 0.02, 0.5), (norm.weight, 0.5, 2), (norm.running_mean, -0.2, 0.2)):
        values.data.uniform_(low, high)
    return norm


def converted(net, x, weights="fp16"):
    dense = from_torch(net, {"x": x}, **IOS18)[0]
    if weights == "palette":
        config = optimize.OpPalettizerConfig(nbits=4, mode="uniform", weight_threshold=512)
        return optimize.palettize_weights(dense, optimize.OptimizationConfig(config))
    return dense if weights == "fp16" else quantized(dense, weights)


def difference_in(report):
    return next((each for each in report.warnings if each["rule"] == "small_difference"), None)


def scale_weights(layer):
    for each in layer.down.parameters():
        each.data *= 1.002


SMALL_FAULTS = {
    "act": lambda layer: setattr(layer.act, "approximate", "tanh"),
    "norm": lambda layer: setattr(layer.norm, "eps", 1e-3),
    "down": scale_weights,
}


@pytest.mark.parametrize("part", SMALL_FAULTS)
def test_a_fault_below_fp16s_rounding_is_a_warning_with_its_op(part, tmp_path):
    net, x = transformer()
    wrong = copy.deepcopy(net)
    # From an exported graph the converter drops the tanh of a gelu, so there the source has it.
    SMALL_FAULTS[part]((wrong if CAN_TRACE or part != "act" else net)[3])
    converted(wrong, x).save(path := str(tmp_path / "wrong.mlpackage"))
    report = milrun.parity(path, net, x)
    assert report and report.module == f"3.{part}", report
    assert difference_in(report)["op"] == report.culprit and difference_in(report)["facts"]["module"] == report.module
    assert milrun.parity(path, net, x, strict=True).kind == "warning"
    assert milrun.parity(path, net, x, strict=True, ignore=["small_difference"])


@pytest.mark.parametrize("weights", ["fp16", "int8", "int4", "palette"])
@pytest.mark.parametrize("make", [transformer, cnn])
def test_a_right_model_gets_all_its_constants_back_and_no_word(make, weights):
    net, x = make()
    report = milrun.parity(converted(net, x, weights), net, x, budget=10)
    assert report and not difference_in(report), report
    assert report.constants["count"] > 5 and not report.constants["without_original"]
    assert report.outputs[0]["smallest_fault"] < 1e-4


@pytest.mark.parametrize("weights", ["fp16", "int4", "palette"])
def test_a_hundredth_of_a_percent_shows_behind_folded_norms(weights):
    net, x = cnn()
    source = copy.deepcopy(net)
    source[5] = Formula(lambda y: y.relu() * 1.0001)
    assert difference_in(milrun.parity(converted(net, x, weights), source.eval(), x, budget=10))


def test_a_factor_that_the_program_lacks_is_not_put_back_with_a_quantized_weight():
    net, x = transformer()
    source = copy.deepcopy(net)
    source[3].down.register_forward_hook(lambda _, __, result: result * 1.0005)
    assert milrun.parity(converted(net, x, "int4"), source, x, budget=10).source_op["name"] == "aten::mul"


def test_a_factor_in_a_quantized_weight_is_not_undone_with_the_quantization():
    net, x = transformer()
    wrong = copy.deepcopy(net)
    wrong[3].down.weight.data *= 1.005
    assert milrun.parity(converted(wrong, x, "int8"), net, x, budget=10).module == "3.down"


def test_a_source_with_a_rounding_of_its_own_gets_no_word():
    net, x = transformer()
    coarse = copy.deepcopy(net).bfloat16()
    assert not milrun.parity(converted(copy.deepcopy(coarse).float(), x), coarse, x).warnings
    compressed = converted(net, x, "int4")
    assert not milrun.parity(compressed, compressed, x).warnings


def shifted(y, frozen):
    return y * (frozen.weight * frozen.running_var.rsqrt())[:, None, None] + frozen.running_mean[:, None, None]


FOLDED = {
    "transposed": lambda: Formula(lambda x, a: x @ a.weight + a.bias, nn.Linear(16, 16)),
    "gates": lambda: Formula(lambda x, lstm: lstm(x[0])[0], nn.LSTM(16, 16)),
    "frozen_norm": lambda: Formula(lambda x, a, b: shifted(a(x), b), nn.Conv2d(8, 8, 3), normed(8)),
    "upward": lambda: nn.Sequential(nn.ConvTranspose2d(8, 12, 3), normed(12)),
    "numbers": lambda: Formula(lambda x: functional.hardswish(x / 0.37 - 0.11) * 1.1),
    "computed": lambda: Formula(lambda x: x * torch.arange(16).mul(0.3).cos() + torch.full_like(x, 0.7)),
    "tiny_epsilon": lambda: Formula(lambda x: functional.layer_norm(x / 32, [16], eps=1e-12)),
    "attention": lambda: Formula(lambda x: functional.scaled_dot_product_attention(*[x[..., :7]] * 3)),
}


# The converter alone takes an LSTM only from a trace.
@pytest.mark.parametrize("form", [pytest.param(form, marks=[needs_tracing] * (form == "gates")) for form in FOLDED])
def test_an_original_is_found_in_each_form_that_the_converter_gives_it(form):
    torch.manual_seed(0)
    net, x = FOLDED[form]().eval(), torch.randn(1, 8, 6, 16)
    report = milrun.parity(from_torch(net, {"x": x}, minimum_deployment_target=ct.target.iOS17)[0], net, x, strict=True)
    assert report and report.constants["count"] and not report.constants["without_original"], report


def test_only_convert_knows_the_constants_that_the_source_does_not_have():
    net, x = Formula(lambda x: torch.fft.rfft(x).abs()), torch.randn(3, 20)
    result = milrun.convert(net, x, strict=True, **IOS18)
    assert result and not result.report.constants["without_original"], result
    report = milrun.parity(result.model, net, x, strict=True)
    assert report and report.constants["without_original"] and "within the rounding of" in str(report)
    assert json.loads(report.to_json())["constants"]["elements_without_original"] > 100


def test_a_small_difference_shows_among_samples_and_is_logic_once_one_takes_it_further():
    net, wrong = (Formula(lambda x, e=epsilon: functional.layer_norm(x, [16], eps=e)) for epsilon in (1e-5, 1e-4))
    torch.manual_seed(0)
    data = [*(torch.randn(20, 4, 16) * 100), torch.randn(4, 16)]
    model = converted(wrong, data[0])
    assert not difference_in(milrun.parity(model, net, data=data[:20]))
    for ordered in (data, data[::-1]):
        assert "epsilon" in difference_in(milrun.parity(model, net, data=ordered))["message"]
    assert milrun.parity(model, net, data=[*data, data[-1] / 100], require={"cosine": 0.1}).kind == "logic"


def test_one_wrong_sample_of_many_is_found_behind_four_bits():
    net, _ = transformer()
    data = torch.randn(60, 1, 12, 32).clamp(-3, 3)
    data[41, 0, 0, 5] = 3.5
    wrong = converted(nn.Sequential(nn.Hardtanh(-100.0, 3.0), net), data[0], "int4")
    report = milrun.parity(wrong, net, data=list(data), require={"cosine": 0.5}, time_limit=0)
    assert report.kind == "logic" and report.data["decisive"] == "sample 41", report


@pytest.mark.parametrize("decide", [lambda y: (y[:, :1] > y[:, 1:]).float(), lambda y: y.argmax(1)])
def test_two_scores_that_nearly_tie_are_never_logic_and_pass_among_usual_ones(decide):
    torch.manual_seed(0)
    net = Formula(lambda x, scores: decide(scores(x)), nn.Linear(32, 2, bias=False))
    pool = torch.randn(100_000, 1, 32)
    scores = net.layers[0](pool)[:, 0]
    near = list(pool[(scores.diff().abs()[:, 0] + scores[:, 0].abs() / 100).argsort()[:30]])
    model = converted(net, pool[0])
    kinds = {milrun.parity(model, net, x, time_limit=0).kind for x in near}
    assert "precision" in kinds and "logic" not in kinds
    assert milrun.parity(model, net, data=[*pool[:50], *near])


def test_a_near_tie_does_not_take_the_blame_for_an_index_that_fp16_cannot_hold():
    torch.manual_seed(0)
    net = Formula(lambda x: ((x * 1.1).topk(300).indices.float() / 7).floor().int())
    report = milrun.parity(converted(net, x := torch.randn(1, 9000)), net, x)
    assert report.kind == "precision" and report.culprit_type != "topk", report
    assert "whole_numbers_lost" in rules_of(report.findings)


def test_the_culprit_is_the_wrong_op_also_where_the_sources_changes_nothing():
    # The converter makes zeros of `x % 1`.
    net = Formula(lambda x: functional.avg_pool1d((x / 2 % 1).transpose(1, 2), 2).cumsum(2))
    x = torch.rand(1, 8, 6)
    report = milrun.parity(from_torch(net, {"x": x}, compute_precision=ct.precision.FLOAT32)[0], net, x)
    assert report.culprit_type == "sub" and report.source_op["name"] == "aten::remainder", report
