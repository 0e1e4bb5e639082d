"""`milrun.compress`."""

import logging
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_mil, from_torch, quantized, rules_of
from coremltools.converters.mil import Builder as mb
from PIL import Image
from torch import nn
from torchvision import transforms

import milrun
from milrun.compression.weights import weights_of

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(net, data, **options):
    return from_torch(net, {"x": data[0]}, **IOS18, **options)[0]


def layers(count=3):
    """Its weights' names start with digits."""
    return nn.Sequential(*(each for _ in range(count) for each in (nn.Linear(64, 64), nn.Tanh())))


def chosen_in(result):
    (chosen,) = (each for each in result.report.sizes if each["chosen"])
    assert chosen["bytes"] == result.size_bytes
    return chosen


def smaller_values(result):
    return [float(each["value"]) for each in result.report.sizes if each["bytes"] < result.size_bytes]


def compressed_names(result):
    return {name for config in result.config for name in config.op_name_configs}


class Uneven(nn.Module):
    """Nearly all of its output comes through its first layer."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(6))

    def forward(self, x):
        return sum(layer(x).tanh() * 0.02 ** bool(i) for i, layer in enumerate(self.layers))


def test_compress_meets_a_limit_in_less_than_any_uniform_setting():
    net, data = Uneven(), list(torch.randn(24, 1, 128))
    dense = from_torch(net, {"x": data[0]}, **IOS18)[0]
    assert not milrun.parity(quantized(dense), net, data=data, require={"psnr": 45})
    result = milrun.compress(dense, iter(data), require={"psnr": 45}, source=net)
    uniform = [each["bytes"] for each in result.report.sizes if each["uniform"] and each["value"] >= 45]
    assert result.report and result.report.samples == 24 and result.size_bytes < 0.8 * min(uniform)

    model, compression = dense, ct.optimize.coreml
    for config in result.config:
        is_palette = isinstance(next(iter(config.op_name_configs.values())), compression.OpPalettizerConfig)
        model = (compression.palettize_weights if is_palette else compression.linear_quantize_weights)(model, config)
    again, chosen = milrun.load(model), milrun.load(result.model)
    for x in data:
        np.testing.assert_equal(again.predict({"x": x}), chosen.predict({"x": x}))


def test_compress_does_not_search_on_a_wrong_conversion():
    data = list(torch.randn(4, 1, 128))
    dense = from_torch(Uneven(), {"x": data[0]}, **IOS18)[0]
    result = milrun.compress(dense, data, require={"psnr": 30}, source=Uneven())
    assert (result.model, result.report.kind, result.config, result.report.sizes) == (dense, "logic", [], [])


def test_compress_keeps_within_a_size_or_says_that_it_cannot():
    data = list(torch.randn(8, 1, 128))
    dense = from_torch(Uneven(), {"x": data[0]}, minimum_deployment_target=ct.target.iOS16)[0]
    result = milrun.compress(dense, data, max_bytes=70_000)
    assert result.report and 60_000 < result.size_bytes <= 70_000
    assert result.model.get_spec().specificationVersion == dense.get_spec().specificationVersion
    assert milrun.compress(dense, data, max_bytes=1000).report.findings[0]["rule"] == "too_large"
    assert (
        milrun.compress(dense, data, max_bytes=70_000, require={"psnr": 70}).report.findings[0]["rule"]
        == "requirement_missed"
    )
    for model, samples, words in [(result.model, data, "compressed weights already"), (dense, data[:1], "two samples")]:
        with pytest.raises(milrun.Error, match=words):
            milrun.compress(model, samples)


@pytest.mark.parametrize("max_bytes", [12_000, 16_000, 22_000, 40_000])
def test_with_a_size_no_model_that_fits_is_better(max_bytes):
    data = list(torch.randn(6, 1, 64))
    result = milrun.compress(converted(layers(), data), data, max_bytes=max_bytes)
    fitting = [float(each["value"]) for each in result.report.sizes if each["bytes"] <= max_bytes]
    assert result and result.size_bytes <= max_bytes and float(chosen_in(result)["value"]) == max(fitting)
    assert result.size_bytes > 0.8 * min(max_bytes, 27_000)


@pytest.mark.parametrize("limit", [20, 33, 45])
def test_with_a_requirement_no_smaller_model_meets_it(limit):
    data = list(torch.randn(8, 1, 64))
    result = milrun.compress(converted(layers(), data), data, require={"psnr": limit})
    assert result and max(smaller_values(result)) < limit <= chosen_in(result)["value"]


def test_with_a_size_the_worst_output_leads():
    data = list(torch.randn(6, 1, 64))
    dense = converted(Formula(lambda x, net: (x + 1, net(x)), layers()), data)
    result = milrun.compress(dense, data, max_bytes=16_000)
    psnrs = [each["psnr"] for each in milrun.parity(result.model, dense, data=data[::2]).metrics.values()]
    assert psnrs == [np.inf, pytest.approx(chosen_in(result)["value"])] and psnrs[1] > max(smaller_values(result))


def relative_error(actual, expected):
    return np.abs(actual - expected).mean() / np.abs(expected).mean()


@pytest.mark.parametrize(
    "require",
    [{"likeness": 0.95}, {"error": (None, 0.05)}, {"likeness": (0.95, 1)}, {"cosine": 0.1, "error": (0, 0.05)}],
)
def test_a_metric_of_ones_own_guides_the_search(require):
    data = list(torch.randn(8, 4, 64))
    dense = converted(layers(), data)
    metrics = {"error": relative_error, "likeness": lambda *pair: 1 - relative_error(*pair)}
    result = milrun.compress(dense, data, require=require, metrics=metrics, threads=1)
    assert result and milrun.parity(result.model, dense, data=data, require=require, metrics=metrics)
    assert chosen_in(result)["metric"] == list(require)[-1]
    assert result.size_bytes < next(each["bytes"] for each in result.report.sizes if each["name"] == "int8")
    errors = [1 - value if "likeness" in require else value for value in smaller_values(result)]
    assert min(errors) > 0.05


def test_the_options_of_parity_reach_the_verdict():
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 32)).eval()
    pictures = [Image.fromarray(each) for each in np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)]
    dense = converted(net, [torch.rand(1, 3, 8, 8)], inputs=[ct.ImageType("x", (1, 3, 8, 8), scale=1 / 255)])
    asked = {"require": {"psnr": 30}, "source": net, "time_limit": 5}
    assert milrun.compress(dense, pictures, preprocess=transforms.ToTensor(), **asked)
    doubled = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0, 0.5)])
    assert milrun.compress(dense, pictures, preprocess=doubled, **asked).report.kind == "preprocessing"
    with pytest.raises(milrun.Error, match="preprocess needs the source"):
        milrun.compress(dense, pictures, preprocess=doubled)

    data = list(torch.randn(4, 1, 64))
    dense = converted(Formula(lambda x, net: (net(x), x * 0), layers(1)), data)
    result = milrun.compress(dense, data, max_bytes=8000, strict=True)
    assert result.report.kind == "warning" and "constant_output" in rules_of(result.report.warnings)


def test_tied_weights_are_compressed_together():
    weight, other = np.random.default_rng(0).standard_normal((2, 64, 96), np.float32)

    def build(x):
        hidden = mb.linear(x=x, weight=mb.const(val=weight, name="0.down"))
        back = mb.linear(x=hidden, weight=mb.const(val=weight.T.copy(), name="1.up"))
        return mb.linear(x=back, weight=mb.const(val=other, name="2.head"))

    dense = from_mil(build, (1, 96))
    assert sorted(len(each.op_names) for each in weights_of(dense)) == [1, 2]
    result = milrun.compress(dense, list(torch.randn(4, 1, 96)), max_bytes=19_000)
    assert result and len(compressed_names(result)) == 3
    assert all(each["bytes"] <= 19_000 for each in result.report.sizes if not each["uniform"])


def test_a_weight_that_has_no_cost_is_compressed_too():
    first, weight = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32) / 8

    def build(x):
        def body(count, value):
            return mb.add(x=count, y=1), mb.linear(x=value, weight=weight)

        x = mb.linear(x=x, weight=first)
        return mb.while_loop(_cond=lambda count, _: mb.less(x=count, y=2), _body=body, loop_vars=(0, x))[1]

    result = milrun.compress(from_mil(build, (1, 64)), list(torch.randn(4, 1, 64)), max_bytes=11_000)
    assert result and len(compressed_names(result)) == 2
    assert all(each["bytes"] < first.nbytes for each in result.report.sizes)


CAUSAL = torch.ones(48, 48).triu(1)
MASKS = {
    "infinite": CAUSAL * torch.finfo().min,
    "huge": CAUSAL * -1e4,
    "with a bias": CAUSAL * -100 + torch.arange(48) / 9,
    "of ones": CAUSAL,
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_left_alone_and_a_learned_table_is_not(mask):
    positions = torch.randn(48, 64)

    def attend(x, project):
        x = project(x + positions)
        scores = x @ x.transpose(0, 1) / 8
        return (scores.softmax(-1) * CAUSAL if mask == "of ones" else (scores + MASKS[mask]).softmax(-1)) @ x

    data = list(torch.randn(4, 48, 64))
    dense = converted(Formula(attend, nn.Linear(64, 64)), data)
    assert sorted(each.elements for each in weights_of(dense)) == [48 * 64, 64 * 64]
    result = milrun.compress(dense, data, require={"cosine": 0.9})
    stored = ct.optimize.coreml.get_weights_metadata(result.model).values()
    assert result and any(each.val.shape == (48, 48) and each.val.dtype == np.float16 for each in stored)


def test_a_model_without_weights_comes_back_as_it_is():
    data = list(torch.randn(4, 8))
    dense = converted(nn.Tanh(), data)
    result = milrun.compress(dense, data, require={"psnr": 30})
    assert result and (result.model, result.config) == (dense, []) and Path(dense.package_path).exists()


@pytest.mark.parametrize("layer", [nn.Conv2d, nn.ConvTranspose2d])
def test_convolutions_stay_on_the_neural_engine(layer):
    torch.manual_seed(0)
    net, data = nn.Sequential(layer(64, 64, 1), nn.ReLU(), layer(64, 64, 1)), list(torch.randn(4, 1, 64, 4, 4))
    for each in net[::2]:  # Outputs of unequal sizes, which no palette serves.
        sizes = torch.randn(64).exp()
        each.weight.data *= sizes[:, None, None, None] if layer is nn.Conv2d else sizes[:, None, None]
    result = milrun.compress(converted(net, data), data, max_bytes=11_000)
    assert "int4" in chosen_in(result)["name"] and milrun.check(result.model).neural_engine.can.share == 1


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, ValueError])
def test_only_the_result_stays_in_the_temporary_folder(ending, tmp_path, monkeypatch):
    data = list(torch.randn(8, 1, 128))
    dense = converted(Uneven(), data)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    palettize = ct.optimize.coreml.palettize_weights

    def end_within_a_mixture(model, config):
        if ending and model is not dense:
            raise ending
        return palettize(model, config)

    monkeypatch.setattr(ct.optimize.coreml, "palettize_weights", end_within_a_mixture)
    if ending:
        with pytest.raises(milrun.Error if ending is ValueError else ending):
            milrun.compress(dense, data, require={"psnr": 45})
        assert not list(folder.iterdir())
    else:
        model = milrun.compress(dense, data, require={"psnr": 45}).model
        assert list(folder.iterdir()) == [Path(model.package_path)]
        model.save(str(tmp_path / "small.mlpackage"))
        assert milrun.parity(tmp_path / "small.mlpackage", dense, data=data, require={"psnr": 45})
    assert milrun.load(dense).predict({"x": data[0]})


def test_threads_may_compress_convert_and_blame_at_once():
    data, net = list(torch.randn(4, 1, 64)), layers(2)
    dense = converted(net, data)
    wrong = Formula(lambda x: x.pow(2).sqrt())
    broken = converted(wrong, data, **FP32)
    jobs = [
        lambda: milrun.compress(dense, data, require={"psnr": 30}).report.verdict,
        lambda: milrun.compress(dense, data, require={"psnr": 40}, source=net).report.verdict,
        lambda: milrun.convert(wrong, data[0], **IOS18).report.verdict,
        lambda: milrun.parity(broken, wrong, data[0], blame=True).stage,
    ]
    before = sys.stderr, logging.root.manager.disable, list(warnings.filters)
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: job(), jobs)) == ["pass", "pass", "pass", "mil_backend::fuse_pow2_sqrt"]
    assert (sys.stderr, logging.root.manager.disable, warnings.filters) == before
