"""Images and classifiers: what lies between the app and the program."""

import re

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import Formula, from_torch, rules_of
from PIL import Image
from torch import nn
from torchvision import transforms

import milrun

SHAPE = (1, 3, 16, 16)
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
USUAL = {"scale": 1 / (255 * 0.226), "bias": list(-MEAN / DEVIATION)}
IMAGENET = transforms.Compose(
    [transforms.Resize(20), transforms.CenterCrop(16), transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
)
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))


def with_image(module, image=None, shape=SHAPE, options=None, **preprocessing):
    inputs = [image or ct.ImageType("image", shape, **preprocessing)]
    options = {"minimum_deployment_target": ct.target.iOS17, **(options or {})}
    return from_torch(module, {"image": torch.rand(shape)}, inputs=inputs, **options)[0]


def printed_image_type(report):
    return eval(re.search(r"ct\.ImageType\(.*\)", report.summary)[0])


@pytest.mark.parametrize(
    "wrong",
    [{}, {"scale": 1 / 255}, {**USUAL, "color_layout": ct.colorlayout.BGR}, {**USUAL, "bias": list(-MEAN)}],
    ids=["no scale", "no normalization", "BGR", "bias not divided"],
)
def test_a_wrong_image_type_fails_and_the_printed_one_passes(net, wrong):
    report = milrun.parity(with_image(net, **wrong), net, PICTURE, preprocess=IMAGENET)
    assert (report.kind, report.culprit) == ("preprocessing", None)
    assert milrun.parity(with_image(net, printed_image_type(report)), net, PICTURE, preprocess=IMAGENET, strict=True)


def test_one_scale_for_three_deviations_is_measured_against_the_budget(net):
    model = with_image(net, **USUAL)
    report = milrun.parity(model, net, PICTURE, preprocess={"image": IMAGENET}, budget=0.05)
    expected = net(transforms.Normalize(MEAN, DEVIATION)(transforms.ToTensor()(PICTURE))[None]).detach().numpy()
    (got,) = milrun.load(model).predict({"image": PICTURE}).values()
    error = np.abs(got - expected).max() / np.abs(expected).max()
    assert report and report.hints == [] and report.outputs[0]["error"] == pytest.approx(error, rel=0.01)
    tight = milrun.parity(model, net, PICTURE, preprocess=IMAGENET, budget=0.9 * float(error))
    assert tight.findings[0]["rule"] == "coarse_preprocessing"
    exact = with_image(net, printed_image_type(tight))
    assert milrun.parity(exact, net, PICTURE, preprocess=IMAGENET, budget=0.9 * float(error))


def test_a_scale_for_each_colour_is_still_known_after_compression(net):
    dense = with_image(net, scale=[[[1 / (255 * each)]] for each in DEVIATION], bias=USUAL["bias"])
    int8 = ct.optimize.coreml.OptimizationConfig(ct.optimize.coreml.OpLinearQuantizerConfig(weight_threshold=100))
    small = ct.optimize.coreml.linear_quantize_weights(dense, int8)
    assert "batch_norm" in str(small._mil_program)
    assert milrun.parity(small, net, PICTURE, budget=0.05)
    assert milrun.parity(small, net, PICTURE, budget=0.05, preprocess=IMAGENET)


def test_a_swap_of_colours_fails_even_on_a_grey_picture(net):
    model = with_image(net, scale=1 / 255, color_layout=ct.colorlayout.BGR)
    assert milrun.parity(model, net, PICTURE.convert("L"), preprocess=transforms.ToTensor()).kind == "preprocessing"


def test_a_source_that_wants_bgr_gets_it_printed(net):
    def caffe(picture):
        return np.asarray(picture, np.float32)[:, :, ::-1].transpose(2, 0, 1) - np.array([104, 117, 123])[:, None, None]

    image = printed_image_type(milrun.parity(with_image(net), net, preprocess=caffe))
    assert (image.color_layout, image.scale, image.bias) == (ct.colorlayout.BGR, 1, [-104, -117, -123])


def test_the_model_may_normalize_with_its_own_ops(net):
    normalizing = Formula(
        lambda x, net: net(
            (x - torch.tensor(MEAN).float()[:, None, None]) / torch.tensor(DEVIATION).float()[:, None, None]
        ),
        net,
    )
    assert milrun.parity(with_image(normalizing, scale=1 / 255), net, PICTURE, preprocess=IMAGENET)


def test_grey_images_have_one_bias():
    net, grey = nn.Conv2d(1, 2, 3), {"shape": (1, 1, 16, 16), "color_layout": ct.colorlayout.GRAYSCALE}
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5], [0.5])])
    image = printed_image_type(milrun.parity(with_image(net, **grey), net, preprocess=transform))
    assert image.bias == -1 and milrun.parity(with_image(net, image, grey["shape"]), net, preprocess=transform)


@pytest.mark.parametrize(
    ("preprocess", "words"),
    [
        (lambda picture: transforms.ToTensor()(picture) ** 2.2, "more than a scale and a bias"),
        (lambda picture: picture.no_such_method(), "raises on a PIL image"),
        (lambda picture: torch.ones(7), "channels first or last"),
        ({"photo": IMAGENET}, "image inputs are: image"),
    ],
)
def test_a_preprocessing_that_cannot_be_fitted_is_an_error(net, preprocess, words):
    report = milrun.parity(with_image(net), net, PICTURE, preprocess=preprocess)
    assert report.verdict == "error" and words in report.summary


def test_without_preprocess_a_pass_says_what_it_took_on_trust(net):
    model = with_image(net, scale=0.5)
    reports = [milrun.parity(model, net, picture) for picture in (PICTURE, PIXELS, {"image": PIXELS})]
    assert all(report and report.outputs == reports[0].outputs and not report.warnings for report in reports)
    assert "taken on trust" in str(reports[0]) and "scale=0.5" in reports[0].hints[0]
    for normalized in (IMAGENET(PICTURE)[None], torch.rand(SHAPE)):
        assert milrun.parity(model, net, normalized).findings[0]["rule"] == "no_pixels"


@pytest.mark.parametrize(("peak", "rule"), [(1, "dark_image"), (255, "same_function")])
def test_an_8_bit_image_output_should_reach_beyond_1(peak, rule):
    net = Formula(lambda x: x.sigmoid() * peak)
    model = with_image(net, scale=1 / 255, options={"outputs": [ct.ImageType("painted")]})
    report = milrun.parity(model, net)
    assert (report.findings[0]["rule"], bool(report), report.warnings) == (rule, peak > 1, [])


@pytest.mark.parametrize(("last", "rules"), [(nn.Identity(), ["scores_are_no_probabilities"]), (nn.Softmax(1), [])])
def test_a_classifier_should_give_probabilities(net, last, rules):
    net = nn.Sequential(net, last)
    model = with_image(net, options={"classifier_config": ct.ClassifierConfig(list("abcde"))}, scale=0.1)
    report = milrun.parity(model, net, PICTURE)
    assert report and rules_of(report.warnings) == rules
