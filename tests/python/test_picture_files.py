"""A picture gives a model the same values from the command line, from a data set and through Pillow."""

import io
import subprocess
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import milrun

SIDE = 32
END = b"\xff\xd9"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By colour layout; each gives back what its program sees."""
    paths = {}
    for layout, channels in (("RGB", 3), ("GRAYSCALE", 1), ("GRAYSCALE_FLOAT16", 1)):
        shape = (1, channels, SIDE, SIDE)
        options = {
            "inputs": [ct.ImageType("x", shape, color_layout=ct.colorlayout[layout])],
            "outputs": [ct.TensorType("y", dtype=np.float32)],
            "minimum_deployment_target": ct.target.iOS16,
        }
        paths[layout] = str(tmp_path_factory.mktemp("models") / "model.mlpackage")
        from_torch(Formula(torch.relu), {"x": torch.zeros(shape)}, **options, **FP32)[0].save(paths[layout])
    return paths


def on_command_line(model, picture):
    output = picture.with_suffix(".npz")
    command = [Path(__file__).parents[2] / "build/milrun", "run", model, "--input", f"x={picture}", "--output", output]
    result = subprocess.run(command, capture_output=True, text=True)
    return np.load(output)["y"] if result.returncode == 0 else (result.returncode, result.stderr)


def jpeg(progressive):
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", progressive=progressive)
    return file.getvalue()


def with_stray_bytes(contents):
    return contents.replace(b"\xff\xdb", b"stray\xff\xdb", 1)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "flaw",
    [
        lambda whole: whole[:-2] + bytes(range(1, 40)) + END,
        lambda whole: whole + b"trailer",
        lambda whole: whole.replace(b"JFIF\0\1", b"JFIF\0\3"),
        with_stray_bytes,
    ],
)
def test_a_jpeg_with_a_harmless_flaw_gives_the_same_pixels(models, tmp_path, flaw, progressive):
    (whole := tmp_path / "whole.jpg").write_bytes(jpeg(progressive))
    (flawed := tmp_path / "flawed.jpg").write_bytes(flaw(jpeg(progressive)))
    assert_array_equal(on_command_line(models["RGB"], flawed), on_command_line(models["RGB"], whole), strict=True)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "cut", [lambda whole: whole[:-60], lambda whole: whole[:-60] + END, lambda whole: with_stray_bytes(whole)[:-60]]
)
def test_a_truncated_jpeg_is_refused_whatever_else_is_wrong(models, tmp_path, cut, progressive):
    (picture := tmp_path / "cut.jpg").write_bytes(cut(jpeg(progressive)))
    status, message = on_command_line(models["RGB"], picture)
    assert status == 2 and "JPEG image is truncated" in message


@pytest.mark.parametrize("layout", ["RGB", "GRAYSCALE", "GRAYSCALE_FLOAT16"])
def test_16_bits_are_scaled_alike_everywhere_and_kept_for_fp16(models, tmp_path, layout):
    levels = np.linspace(0, 65535, SIDE * SIDE).astype(np.uint16).reshape(SIDE, SIDE)
    Image.fromarray(levels).save(picture := tmp_path / "deep.png")
    seen = on_command_line(models[layout], picture)
    if layout == "GRAYSCALE_FLOAT16":
        assert_allclose(seen[0, 0], levels / 257, rtol=2**-11)
    else:
        assert_array_equal(seen[0, 0], np.rint(levels / 257))

    big_endian = Image.frombytes("I;16B", levels.shape, levels.astype(">u2").tobytes())
    for image in (Image.open(picture), big_endian):
        assert_array_equal(milrun.load(models[layout]).predict({"x": image})["y"], seen)
    for sample in (picture, Image.open(picture)):
        milrun.assert_parity(models[layout], lambda _: seen, data=[sample], atol=0)
