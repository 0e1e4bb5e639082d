"""`app_parity` and `convert_app`: the user's own code around several models."""

import copy
import json

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import Formula, from_torch, quantized, rules_of, words_of
from PIL import Image
from torch import nn

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


def converted(module, *shape, **options):
    return from_torch(module, {"x": torch.randn(*shape)}, **IOS18, **options)[0]


class Sampler:
    """Denoises in a loop, and decodes the result."""

    def __init__(self, gain=1):
        torch.manual_seed(0)
        self.step = nn.Sequential(nn.Linear(32, 32), nn.Tanh()).eval()
        self.decoder = Formula(
            lambda x, a: a(x * gain * (x * gain).square().mean().rsqrt()).sigmoid(), nn.Linear(32, 48)
        )

    def __call__(self, item):
        x = torch.randn(1, 32) + item + np.random.rand()
        for _ in range(4):
            x = x - self.step(x) / 4
        return self.decoder(x).reshape(3, 4, 4)

    def models(self):
        return {each: converted(each, 1, 32) for each in (self.step, self.decoder)}


def test_both_runs_get_the_same_random_numbers_and_each_call_is_a_sample():
    app = Sampler()
    report = milrun.app_parity(app, app.models(), [0, 1, 2], strict=True)
    assert report and report.samples == 3, report
    assert {name: each.samples for name, each in report.models.items()} == {"step": 12, "decoder": 3}
    assert json.loads(report.to_json())["app"]["models"]["step"]["verdict"] == "pass"
    assert "forward" not in vars(app.step)


@pytest.mark.parametrize("require", [None, {"psnr": 0}])
def test_a_wrong_model_is_named_and_no_metric_excuses_it(require):
    app = Sampler()
    wrong = copy.deepcopy(app.step)
    wrong[1] = nn.Softsign()
    report = milrun.app_parity(app, {**app.models(), app.step: converted(wrong, 1, 32)}, [0, 1], require=require)
    assert (report.kind, report.app["cause"], report.module) == ("logic", "step", "1"), report
    assert "the model of step" in report.summary and "part at call 1 of step" in words_of(report)


def test_a_metric_replaces_the_budget_inside_and_a_miss_is_traced_to_one_model():
    app = Sampler()
    models = app.models()
    models[app.step] = quantized(converted(app.step, 1, 32), threshold=64)
    assert milrun.app_parity(app, models, [0, 1]).kind == "compression"
    assert milrun.app_parity(app, models, [0, 1], require={"psnr": 25})
    missed = milrun.app_parity(app, models, [0, 1], require={"psnr": 70})
    assert missed.findings[0]["rule"] == "requirement_missed" and missed.app["cause"] == "step", missed
    own = {"gap": lambda ours, theirs: (ours - theirs).abs().max()}
    assert not milrun.app_parity(app, models, [0], metrics=own, require={"gap": (None, 1e-4)})


def test_an_overflow_is_named_by_app_parity_and_mended_by_convert_app():
    app = Sampler(gain=1000)
    report = milrun.app_parity(app, app.models(), [0, 1], require={"psnr": 30})
    assert (report.kind, report.app["cause"]) == ("overflow", "decoder"), report
    assert milrun.app_parity(app, app.models(), [0], require={"psnr": 0}).kind == "overflow"
    result = milrun.convert_app(app, {"a": app.step, "b": app.decoder}, [0, 1], require={"psnr": 40}, **IOS18)
    assert result and result.conversions["b"].repairs and not result.conversions["a"].repairs, result
    assert milrun.app_parity(app, {app.step: result.models["a"], app.decoder: result.models["b"]}, [2, 3])


def test_convert_app_keeps_a_model_at_fp32_if_the_app_magnifies_its_rounding():
    app = Sampler()

    def run(item):
        return app.decoder((app.step(torch.randn(1, 32)) * 3000).sin())

    result = milrun.convert_app(run, {"step": app.step, "decoder": app.decoder}, [0, 1], **IOS18)
    assert (
        result
        and "FLOAT32" in result.conversions["step"].script
        and "FLOAT32" not in result.conversions["decoder"].script
    )


def test_shapes_settings_and_nested_results_follow_the_calls():
    class Scaled(nn.Module):
        def forward(self, x, repeats, *, time):
            return {"all": (x.repeat(1, repeats) * time, None), "flag": "kept"}

    net = Scaled()

    def run(length):
        result = net(torch.rand(length, 2), 3, time=length / 7)
        return result["flag"], result["all"][0]

    result = milrun.convert_app(run, {"net": net}, [2, 9, 5], **IOS18)
    inputs = milrun.load(result.models["net"]).inputs
    assert result and [each.name for each in inputs] == ["x", "time"] and inputs[0].size_ranges[0] == (2, 9), result


def test_a_near_tie_in_the_apps_own_code_is_a_warning_and_other_words_fail():
    net = Formula(lambda x: x + 1)

    def run(item):
        return f"<b>class {net(item).argmax()}"

    model = converted(net, 8)
    report = milrun.app_parity(run, {net: model}, [torch.tensor([0.5, 0.5001, *[0.0] * 6])])
    assert report and rules_of(report.warnings) == ["result_near_tie"], report
    assert "<b>" not in report.to_html() and '["0",true]' in report.to_html()
    assert milrun.app_parity(run, {net: converted(Formula(lambda x: 1 - x), 8)}, [torch.rand(8)]).kind == "logic"


def test_an_output_that_the_model_lacks_is_not_taken_from_pytorch():
    both, first = Formula(lambda x: (x.sin(), x.cos())), Formula(torch.sin)
    models = {both: converted(first, 8)}
    assert milrun.app_parity(lambda x: both(x)[0], models, [torch.rand(8)])
    assert not milrun.app_parity(lambda x: both(x)[1], models, [torch.rand(8)])


@pytest.mark.parametrize(("scale", "passes"), [(1 / 255, True), (1 / 200, False)])
def test_an_image_input_gets_the_items_picture(scale, passes):
    net, picture = nn.Conv2d(3, 4, 3), Image.effect_noise((9, 8), 60).convert("RGB")

    def run(item):
        return net(torch.tensor(np.asarray(item) / 255, dtype=torch.float32).permute(2, 0, 1)[None])

    model = converted(net, 1, 3, 8, 9, inputs=[ct.ImageType("x", (1, 3, 8, 9), scale=scale)])
    report = milrun.app_parity(run, {net: model}, [picture])
    assert bool(report) == passes == ("scale and bias of image 'x'" not in words_of(report))


def test_what_could_not_be_judged_is_no_pass():
    app = Sampler()
    models = app.models()
    counter = iter(range(99))
    for run, data, options in (
        (lambda item: item, [0], {}),
        (lambda item: app(item) and None, [0], {}),
        (lambda item: [app(item)][1:], [0], {}),
        (app, [0, "no number"], {}),
        (app, [], {}),
        (app, [0], {"require": {"wer": 0}}),
        (app, [0], {"require": {"psrn": 0}}),
        (lambda item: app(item) + next(counter), [0], {}),
    ):
        assert milrun.app_parity(run, models, data, **options).verdict == "error"


def test_boxes_are_matched_by_label_place_and_score():
    pytest.importorskip("scipy")

    def found(*rows):
        return [
            {
                "boxes": [[x, 0, x + 100, 100] for x, _, _ in rows],
                "scores": [s for _, s, _ in rows],
                "labels": [n for *_, n in rows],
            }
        ]

    expected = found((0, 0.9, 1), (200, 0.501, 2), (400, 0.004, 3))
    assert milrun.matched_boxes(found((201, 0.499, 2), (1, 0.9, 1), (700, 0.01, 3)), expected) == 1
    assert milrun.matched_boxes(found((0, 0.9, 2), (200, 0.501, 2)), expected) == 0.5
    assert milrun.matched_boxes(found((0, 0.1, 1)), expected) == 0
    assert milrun.matched_boxes(found(), found()) is None


def test_word_error_rate_and_psnr():
    assert milrun.picture_psnr(np.full((4, 4), 0.6), np.full((4, 4), 0.5)) == pytest.approx(20)
    pytest.importorskip("jiwer")
    assert milrun.word_error_rate(["a b x d"], ["a b c d"]) == 0.25
