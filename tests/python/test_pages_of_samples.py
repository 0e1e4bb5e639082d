"""The parts of a page that a data set adds, in headless Chromium. `scripts/test-pages` runs this."""

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import from_torch, quantized
from PIL import Image
from test_pages import HOSTILE, read
from torch import nn

import milrun

SHAPE = (1, 3, 8, 8)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 64), nn.GELU(), nn.Linear(64, 64)).eval()


@pytest.fixture(scope="module")
def dense(net):
    inputs = [ct.ImageType("image", SHAPE, scale=2 / 255, bias=[-1] * 3)]
    return from_torch(net, {"image": torch.rand(SHAPE)}, inputs=inputs, minimum_deployment_target=ct.target.iOS18)[0]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{i}.png")
    return tmp_path / "photos"


def page_of(report, folder):
    (folder / "page.html").write_text(report.to_html())
    return folder / "page.html"


def test_a_data_set_shows_its_metrics_its_worst_pictures_and_its_costliest_weights(net, dense, photos, tmp_path):
    broken = HOSTILE.replace("/", "") + ".png"
    (photos / broken).write_bytes(b"no picture")
    report = milrun.parity(quantized(dense), net, data=photos, require={"kl": 1e-9})
    seen = read(
        page_of(report, tmp_path),
        """
        seen.limits = texts("#metrics text").filter((text) => text.startsWith("required"));
        seen.bars = texts("#metrics figure:first-child rect title").map((text) => parseInt(text));
        seen.changes = all("#metrics .changes li").length;
        seen.worst = texts(".sample code");
        seen.corner = [...all(".sample canvas")[0].getContext("2d").getImageData(0, 0, 1, 1).data];
        seen.problems = texts("#worst .changes code");
        seen.modules = texts("#costs tr[tabindex] td:first-child");
        """,
    )
    (metrics,) = report.metrics.values()
    assert len(seen["limits"]) == 1 and sum(seen["bars"]) == 30
    assert seen["changes"] == len(metrics["changed"]) > 0
    assert seen["corner"] == [*Image.open(photos / seen["worst"][0]).getpixel((0, 0)), 255]
    assert seen["problems"] == [broken]
    assert seen["modules"] == [cost["module"] for cost in report.costs] and sorted(seen["modules"]) == ["1", "3"]


def test_compress_shows_size_against_quality(dense, photos, tmp_path):
    report = milrun.compress(dense, photos, require={"psnr": 40}).report
    seen = read(page_of(report, tmp_path), 'seen.dots = texts("#sizes title"); seen.labels = texts("#sizes text");')
    assert [dot.split(":")[0] for dot in seen["dots"]] == [each["name"] for each in report.sizes]
    assert "required" in seen["labels"] and sum(label.startswith("chosen") for label in seen["labels"]) == 1


@pytest.mark.parametrize("result", ["text", "boxes", "picture"])
def test_an_apps_two_results_stand_side_by_side(net, result, tmp_path):
    def run(photo):
        y = net(torch.rand(SHAPE))[0]
        found = {
            "boxes": y[:4].abs()[None] * 9 + torch.tensor([0, 0, 3, 3]),
            "scores": y[:1] * 0 + 0.9,
            "labels": [HOSTILE],
        }
        return {"text": f"{HOSTILE} {y[0]:.7f}", "boxes": found, "picture": y[:48].reshape(3, 4, 4) + 0.5}[result]

    model = from_torch(net, {"x": torch.rand(SHAPE)})[0]
    page = page_of(milrun.app_parity(run, {net: model}, [Image.new("RGB", (8, 8))]), tmp_path)
    shown = {"text": "mark", "boxes": "canvas + svg rect", "picture": "canvas"}[result]
    assert read(page, f'seen.count = document.querySelectorAll(".sides {shown}").length;')["count"] == 2
