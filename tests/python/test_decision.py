"""A pass means that the model can ship: what fails, what is an error, and what a user may accept."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_mil, from_torch, needs_tracing, rules_of
from coremltools.converters.mil import Builder as mb
from PIL import Image, ImageFilter, ImageOps
from torch import nn
from torchvision import transforms

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


def summary_of(report):
    return report.verdict, report.kind, report.findings[0]["rule"]


def is_accepted(rule, *arguments, **options):
    report = milrun.parity(*arguments, ignore=[rule, "device_may_differ"], strict=True, **options)
    return report and [each["message"][:7] for each in report.warnings if each["rule"] == rule] == ["ignored"]


@pytest.fixture(scope="module")
def refused():
    source, x = nn.ReplicationPad3d(1), torch.rand(1, 2, 3, 3, 3)
    return from_torch(source, {"x": x})[0], source, x


def test_what_core_ml_refuses_fails_unless_it_is_accepted(refused):
    assert summary_of(milrun.parity(*refused)) == ("fail", "refused", "pad_on_leading_axis")
    assert is_accepted("pad_on_leading_axis", *refused) and milrun.parity(*refused, ignore=["refused"])
    wrong = milrun.parity(refused[0], Formula(lambda x, pad: -pad(x), refused[1]), refused[2], ignore=["refused"])
    assert wrong.kind == "logic"


@pytest.mark.parametrize("rule", ["wrong_function", "output_shape", "overflow", "lost_precision", "no_such_rule"])
def test_a_wrong_function_cannot_be_ignored(refused, rule):
    report = milrun.parity(*refused, ignore=[rule])
    assert report.verdict == "error" and rule in report.summary


def test_warnings_reach_pytest_and_junit(refused, tmp_path):
    refused[0].save(path := str(tmp_path / "model.mlpackage"))
    (tmp_path / "test_it.py").write_text(
        f"import milrun\ndef test(): milrun.assert_parity({path!r}, ignore=['refused'])"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--junitxml=pytest.xml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "ParityWarning" in done.stdout and "pad_on_leading_axis" in done.stdout
    assert "pad_on_leading_axis" in ElementTree.parse(tmp_path / "pytest.xml").find(".//property").get("value")

    words = ["parity", path, "--ignore", "pad_on_leading_axis", "--junit", "own.xml"]
    subprocess.run([sys.executable, "-m", "milrun", *words], cwd=tmp_path, capture_output=True, check=True)
    assert "warning pad_on_leading_axis" in ElementTree.parse(tmp_path / "own.xml").find(".//system-out").text


class Remembering(nn.Module):
    def __init__(self, update, is_buffer=True):
        super().__init__()
        self.update = update
        self.register_buffer("memory", torch.zeros(4)) if is_buffer else setattr(self, "memory", torch.zeros(4))

    def forward(self, x):
        self.memory = self.update(self.memory, x)
        return self.memory + x


@pytest.mark.parametrize(("update", "is_buffer"), [(torch.add, True), (torch.maximum, True), (torch.add, False)])
def test_a_buffer_that_the_model_has_lost_fails_on_one_step(update, is_buffer):
    x = torch.tensor([1.0, -2, 3, 0.5])
    model = from_torch(Formula(lambda x: update(torch.zeros(4), x) + x), {"x": x})[0]
    for inputs in (x, None):
        report = milrun.parity(model, Remembering(update, is_buffer), inputs)
        assert (report.kind, report.mistake) == ("logic", "state_left_out") and "'memory'" in report.summary
    assert is_accepted("state_left_out", model, Remembering(update, is_buffer), x)
    assert not milrun.parity(model, Remembering(update, is_buffer), [(2 * x,), (x,)], ignore=["state_left_out"])


class Total(nn.Module):
    def __init__(self, decay=1.0):
        super().__init__()
        self.decay = decay
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.mul_(self.decay).add_(x) * 2


def test_a_state_is_taken_a_further_step_and_a_filled_buffer_is_named():
    traced, x = Total(), torch.arange(4.0)
    model = from_torch(traced, {"x": x}, states=[ct.StateType(ct.TensorType(shape=(4,)), "total")], **IOS18)[0]
    assert milrun.parity(model, Total(), x, strict=True)
    later = milrun.parity(model, Total(0.5), x)
    assert later.kind == "logic" and later.findings[0]["facts"]["step"] == 1
    traced.total += x  # As tracing leaves it.
    filled = milrun.parity(model, traced, x)
    assert (filled.mistake, filled.culprit) == ("state_starts_otherwise", None) and "'total'" in filled.hints[0]


def flexible(source, sizes, traced_at=16):
    return from_torch(source, {"x": torch.randn(1, traced_at)}, inputs=[ct.TensorType("x", (1, sizes))], **IOS18)


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda x: x.topk(4).values, ct.RangeDim(2, 32)),
        (lambda x: x.topk(4).values, ct.RangeDim(2, 32, 16)),
        (lambda x: x + torch.arange(2000.0)[: x.shape[1]], ct.RangeDim(2, 3000, 16)),
        (lambda x: x + torch.arange(20.0)[torch.ones_like(x[0]).cumsum(0).long() - 1], ct.RangeDim(2, 32, 16)),
    ],
    ids=["default", "lower end", "far upper end", "index at the upper end"],
)
def test_a_shape_at_which_the_model_cannot_run_fails_whatever_the_inputs(function, sizes):
    model, traced = flexible(Formula(function), sizes)
    x = torch.randn(1, 16)
    for source in (Formula(function), traced, None):
        for given in ({"inputs": x}, {"data": [x]}, {}):
            assert summary_of(milrun.parity(model, source, **given, time_limit=0)) == (
                "fail",
                "shape",
                "cannot_run_at_shape",
            )
    assert milrun.parity(model, traced, x, ignore=["cannot_run_at_shape"])


@needs_tracing
def test_a_sample_that_the_model_cannot_run_is_not_accepted():
    source = Formula(lambda x: x.topk(min(4, int(x.shape[1]))).values)
    model = flexible(source, ct.RangeDim(2, 32, 16))[0]
    assert milrun.parity(model, source, torch.randn(1, 3), ignore=["cannot_run_at_shape"]).kind == "shape"


@needs_tracing
def test_a_size_that_was_frozen_fails_though_the_example_is_right():
    source, x = Formula(lambda x: x / int(x.shape[1])), torch.randn(1, 16)
    report = milrun.parity(flexible(source, ct.RangeDim(2, 32, 16))[0], source, x)
    assert report.kind == "logic" and report.inputs[0]["x"].shape != x.shape


def test_drawn_values_that_the_users_inputs_never_have_are_only_a_warning():
    model = flexible(Formula(torch.abs), ct.RangeDim(2, 32, 16))[0]
    report = milrun.parity(model, Formula(lambda x: x + 0), torch.rand(1, 16))
    assert report and rules_of(report.warnings) == ["fails_on_unusual_inputs"]


def test_ranges_that_go_together_in_a_way_the_model_cannot_say_are_no_fault():
    class Extended(nn.Module):
        def forward(self, past, new, mask):
            return torch.cat([past, new], 1) * mask

    example = {"past": torch.randn(1, 3), "new": torch.randn(1, 2), "mask": torch.ones(1, 5)}
    inputs = [ct.TensorType(name, (1, ct.RangeDim(1, 8, x.shape[1]))) for name, x in example.items()]
    assert milrun.parity(from_torch(Extended(), example, inputs=inputs)[0], Extended(), example)


@pytest.mark.parametrize("highest", [1024, 2**31 - 1])
def test_large_ranges_that_inputs_share_are_no_fault(highest):
    class Masked(nn.Module):
        def forward(self, picture, mask):
            return (picture * mask).reshape(-1, picture.shape[2] * picture.shape[3]).mean(1)

    example = {"picture": torch.rand(1, 3, 8, 8), "mask": torch.rand(1, 1, 8, 8)}
    inputs = [
        ct.TensorType(name, (*x.shape[:2], *(ct.RangeDim(2, highest, 8) for _ in "hw"))) for name, x in example.items()
    ]
    assert milrun.parity(from_torch(Masked(), example, inputs=inputs, **FP32)[0], Masked(), example)


def test_an_input_that_fp16_rounds_too_much_fails_and_convert_keeps_it_at_fp32():
    source, x = Formula(lambda x: torch.sin(x)), 1000 + torch.rand(64, generator=torch.Generator().manual_seed(0))
    inputs = [ct.TensorType("x", x.shape, np.float16)]
    model = from_torch(source, {"x": x}, inputs=inputs, **IOS18)[0]
    report = milrun.parity(model, source, x)
    assert summary_of(report) == ("fail", "precision", "rounded_input") and report.op_selector
    assert next(each["facts"] for each in report.findings if each["rule"] == "needs_fp32_inputs") == {"inputs": ["x"]}
    assert milrun.parity(model, source, x.half().float()) and is_accepted("rounded_input", model, source, x)
    assert milrun.parity(model, source, data=[x]).kind == "precision"

    result = milrun.convert(source, x, inputs=inputs, **IOS18)
    assert result and milrun.load(result.model).inputs[0].dtype == "fp32" and "all of it" not in str(result)


def test_token_ids_in_an_fp16_input_are_cured_by_an_fp32_input():
    source, ids = Formula(lambda x, table: table(x.long()), nn.Embedding(5000, 4)), torch.tensor([[101, 4001, 2593]])
    options = {"inputs": [ct.TensorType("x", ids.shape)], **IOS18}
    report = milrun.parity(from_torch(source, {"x": ids}, **options)[0], source, ids)
    assert report.findings[0]["rule"] == "rounded_input" and "needs_fp32_inputs" in rules_of(report.findings)
    result = milrun.convert(source, ids, **options)
    assert result and "all of it" not in str(result)


def test_an_output_that_is_all_random_is_an_error():
    def build(x):
        return mb.relu(x=x, name="mean"), mb.add(x=x, y=mb.random_normal(shape=[8]), name="drawn")

    model, source, x = from_mil(build, (8,)), Formula(lambda x: (x.relu(), x + torch.randn(8))), torch.randn(8)
    report = milrun.parity(model, source, x)
    assert summary_of(report) == ("error", None, "no_value_compared") and "'drawn'" in report.summary
    assert is_accepted("no_value_compared", model, source, x)
    wrong = Formula(lambda x: (x.abs(), x + torch.randn(8)))
    assert milrun.parity(model, wrong, x, ignore=["no_value_compared"]).kind == "logic"


def test_outputs_that_are_empty_in_every_sample_are_an_error():
    source = Formula(lambda x: x[x > 5])
    model = from_torch(source, {"x": torch.arange(8.0)}, **FP32)[0]
    assert summary_of(milrun.parity(model, source, data=[torch.zeros(8)] * 2)) == ("error", None, "no_value_compared")
    assert milrun.parity(model, source, data=[torch.zeros(8), torch.arange(8.0)])


@pytest.fixture(scope="module")
def on_pictures():
    torch.manual_seed(0)
    source = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(2)).eval()
    image = ct.ImageType("x", (1, 3, 16, 16), scale=1 / 255)
    return from_torch(source, {"x": torch.rand(1, 3, 16, 16)}, inputs=[image], **IOS18)[0], source


def picture(seed=0, brightest=256):
    return Image.fromarray(np.random.default_rng(seed).integers(0, brightest, (16, 16, 3), dtype=np.uint8))


def test_normalized_tensors_are_no_pixels_through_any_door(on_pictures):
    data = [torch.randn(1, 3, 16, 16) for _ in range(4)]
    assert summary_of(milrun.parity(*on_pictures, data[0])) == ("error", None, "no_pixels")
    assert summary_of(milrun.parity(*on_pictures, data=[picture(), *data])) == ("error", None, "no_pixels")
    assert summary_of(milrun.compress(on_pictures[0], data, require={"psnr": 20}).report) == (
        "error",
        None,
        "no_pixels",
    )
    assert is_accepted("no_pixels", *on_pictures, data[0])


@pytest.mark.parametrize(
    ("step", "is_a_colour_map"),
    [
        (lambda each: each, True),
        (transforms.Compose([transforms.Resize(20, Image.Resampling.BICUBIC), transforms.CenterCrop(16)]), True),
        (ImageOps.autocontrast, False),
        (transforms.Compose([transforms.Resize(20), transforms.CenterCrop(16), ImageOps.equalize]), False),
        (ImageOps.mirror, False),
        (lambda each: each.filter(ImageFilter.BLUR), False),
    ],
)
def test_preprocessing_is_held_to_each_picture(on_pictures, step, is_a_colour_map):
    preprocess = transforms.Compose([step, transforms.ToTensor()])
    for given in ({"inputs": picture(1, 128)}, {"data": [Image.new("RGB", (16, 16), "grey"), picture(1, 128)]}):
        report = milrun.parity(*on_pictures, **given, preprocess=preprocess)
        assert report if is_a_colour_map else "more to this picture" in report.summary and report.verdict == "error"


def test_a_folder_holds_every_picture_that_pillow_opens_and_their_labels(on_pictures, tmp_path):
    for i, name in enumerate(["a.png", "b.webp", "c.bmp", "d.tiff", "e.gif", "f.jpg"]):
        picture(i).convert("CMYK" if name == "f.jpg" else "RGB").save(tmp_path / name)
    opened = milrun.parity(*on_pictures, data=[Image.open(file) for file in sorted(tmp_path.iterdir())])
    for name in ("a.txt", "b.xml", "labels.CSV", "README", "Thumbs.db"):
        (tmp_path / name).write_text("cat")
    np.save(tmp_path / "c.npy", 3)
    (tmp_path / "again").symlink_to(tmp_path)
    report = milrun.parity(*on_pictures, data=tmp_path)
    assert report and report.samples == 6 and json.dumps(report.metrics) == json.dumps(opened.metrics)

    (tmp_path / "g.webp").write_bytes((tmp_path / "b.webp").read_bytes()[:40])
    report = milrun.parity(*on_pictures, data=tmp_path)
    assert summary_of(report) == ("error", None, "unreadable_samples") and "'g.webp'" in report.summary
