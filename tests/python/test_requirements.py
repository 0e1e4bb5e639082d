"""What a requirement measures, and whose budget it replaces."""

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_torch, quantized, rules_of
from torch import nn

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return list(torch.randn(12, 1, 64))


def int4(source, example, *names):
    outputs = [ct.TensorType(name) for name in names] or None
    return quantized(from_torch(source, {"x": example}, outputs=outputs, **IOS18)[0])


def predictions(model, samples):
    loaded = milrun.load(model)
    return np.concatenate([next(iter(loaded.predict({"x": x}).values())) for x in samples]).astype(np.float64)


@pytest.mark.parametrize("metric", ["top1", "kl", "cosine"])
@pytest.mark.parametrize("ending", [lambda boxes: boxes, torch.sigmoid])
def test_a_box_keeps_its_budget_until_it_is_named(rows, metric, ending):
    source = Formula(
        lambda x, a, b, c: (b(x).softmax(-1), ending(c(a(x)))), nn.Linear(64, 64), nn.Linear(64, 40), nn.Linear(64, 4)
    )
    source.layers[2].weight.data *= 4
    model, loose = int4(source, rows[0], "scores", "box"), {metric: 9 if metric == "kl" else 0}
    report = milrun.parity(model, source, data=rows, require=loose, time_limit=0)
    assert report.kind == "compression" and report.findings[0]["facts"]["output"] == "box"
    assert "budget_kept" in rules_of(report.findings)
    assert milrun.parity(model, source, data=rows, require={**loose, "box": {"psnr": 10}})


def test_the_only_scores_lose_their_budget_beside_an_activation(rows):
    source = Formula(lambda x, a, b: (a(x) * 2, b(x).relu()), nn.Linear(64, 64), nn.Linear(64, 8))
    report = milrun.parity(int4(source, rows[0], "logits", "features"), source, data=rows, require={"kl": 1})
    assert report and [each["output"] for each in report.requirements] == ["logits"]


def test_a_requirement_that_gets_no_value_is_an_error(rows):
    source = Formula(lambda x: (x * 2, x[x > 100]))
    outputs = [ct.TensorType("twice"), ct.TensorType("found")]
    model = from_torch(source, {"x": rows[0]}, outputs=outputs)[0]
    assert milrun.parity(model, source, data=rows, require={"twice": {"psnr": 200}}).verdict == "fail"
    for require in ({"found": {"psnr": 0}}, {"perplexity": 9}, {"top1": 0}):
        report = milrun.parity(model, source, data=rows, require=require)
        assert (report.verdict, report.findings[0]["rule"]) == ("error", "requirement_not_evaluated")
        assert "twice:psnr" in report.summary
        assert milrun.parity(model, source, data=rows, require=require, ignore=["requirement_not_evaluated"])


def test_a_requirement_lifts_no_tolerance_and_is_missed_by_what_is_not_a_number(rows):
    source = nn.Sequential(nn.Linear(64, 8))
    asked = (from_torch(source, {"x": rows[0]})[0], source)
    assert milrun.parity(*asked, data=rows, require={"psnr": 10}, atol=1e-9, time_limit=0).kind == "precision"
    metrics = {"some": lambda got, _: np.nan if got[0, 0] > 0 else 1}
    for name in ("some", "each_some"):
        assert milrun.parity(*asked, data=rows, metrics=metrics, require={name: 0}, time_limit=0).verdict == "fail"


def test_a_requirement_does_not_drop_the_unusual_draws():
    model = from_torch(nn.ReLU6(), {"x": torch.zeros(4)})[0]
    assert milrun.parity(model, nn.ReLU(), require={"psnr": 40}).kind == "logic"


@pytest.mark.parametrize(
    ("ending", "axis"),
    [
        (lambda y: y, 1),
        (lambda y: nn.functional.interpolate(y, scale_factor=2, mode="bilinear"), 1),
        (lambda y: y.permute(0, 2, 3, 1), 3),
        (lambda y: y.flatten(2), 1),
        (lambda y: y.flatten(2).transpose(1, 2), 2),
        (lambda y: y.sigmoid(), 1),
    ],
)
def test_top1_and_kl_go_along_the_classes_of_a_segmentation(ending, axis):
    torch.manual_seed(0)
    source, samples = Formula(lambda x, head: ending(head(x)), nn.Conv2d(512, 6, 1)), list(torch.randn(3, 1, 512, 6, 6))
    model = int4(source, samples[0])
    got, expected = torch.tensor(predictions(model, samples)), source(torch.cat(samples)).detach().double()
    (metrics,) = milrun.parity(model, source, data=samples, time_limit=0).metrics.values()
    assert metrics["top1"] == pytest.approx((got.argmax(axis) == expected.argmax(axis)).double().mean().item())
    kl = (expected.softmax(axis) * (expected.log_softmax(axis) - got.log_softmax(axis))).sum(axis).mean()
    assert metrics["kl"] == pytest.approx(kl.item(), rel=1e-3) and metrics["top1"] < 1


@pytest.mark.parametrize(
    "ending", [lambda y: torch.cat([y[:, :32], y[:, 32:] * 300 - 3000], 1), lambda y: torch.cat([y, y - 2000])]
)
def test_values_that_all_differ_are_no_mask(rows, ending):
    source = Formula(lambda x, layer: ending(layer(x)), nn.Linear(64, 64))
    model = quantized(from_torch(source, {"x": rows[0]}, **IOS18, **FP32)[0])
    got, expected = predictions(model, rows), torch.cat([source(x) for x in rows]).detach().double().numpy()
    (metrics,) = milrun.parity(model, source, data=rows, time_limit=0).metrics.values()
    assert metrics["psnr"] == pytest.approx(
        20 * np.log10(abs(expected).max() / np.sqrt(np.mean((got - expected) ** 2))), rel=1e-4
    )


def test_the_worst_row_is_reported_and_may_be_required():
    torch.manual_seed(0)
    source, batches = nn.Sequential(nn.Linear(64, 64)), list(torch.randn(3, 16, 64))
    model = int4(source, batches[0])
    cosines = torch.cosine_similarity(torch.tensor(predictions(model, batches)), source(torch.cat(batches)), dim=-1)
    worst, mean = cosines.min().item(), cosines.mean().item()
    report = milrun.parity(model, source, data=batches, require={"cosine": (worst + mean) / 2})
    (metrics,) = report.metrics.values()
    assert report and metrics["spread"]["cosine"]["worst_row"] == pytest.approx(worst) and "worst row" in str(report)
    assert not milrun.parity(model, source, data=batches, require={"each_cosine": (worst + mean) / 2}, time_limit=0)
    assert milrun.parity(model, source, data=batches, require={"each_cosine": worst - 1e-6})


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (8, 2.365), (12, 2.201)])
def test_intervals_use_students_t(rows, count, t):
    source = nn.Sequential(nn.Linear(64, 64))
    (metrics,) = milrun.parity(int4(source, rows[0]), source, data=rows[:count], time_limit=0).metrics.values()
    spread = metrics["spread"]["cosine"]
    error = np.std(spread["by_sample"], ddof=1) / np.sqrt(count)
    assert (metrics["cosine"] - spread["interval"][0]) / error == pytest.approx(t, abs=1e-3)
