"""Files as users bring them, and files meant to do harm."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"


def program(statements, inputs=""):
    return f"program(1.3) {{ func main<ios18>({inputs}) {{ {statements} }} -> (y); }}"


def assert_refused(result, *words):
    assert result.returncode == 2, result.stderr
    assert result.stderr.count("error:") == 1
    for word in words:
        assert word in result.stderr


def test_an_inspected_program_can_be_edited_and_run(milrun, tmp_path):
    text = milrun("inspect", FIXTURES / "two_functions.mlpackage").stdout
    (tmp_path / "edited.mil").write_text(text.replace("= add(", "= sub("))
    assert milrun("run", "edited.mil", "--input", f"x={FIXTURES}/scalar.npy", "--output", "out.npz").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], 3 - np.arange(12))


def test_an_image_goes_in_and_comes_out(milrun, tmp_path):
    milrun("run", FIXTURES / "brighten.mlpackage", "--input", f"photo={FIXTURES}/rgb.png", "--output", "out.png")
    wanted = np.minimum(np.round(np.asarray(Image.open(FIXTURES / "rgb.png")) * 1.26), 255)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out.png")), wanted)


def test_numpy_reads_a_classifiers_labels(milrun, tmp_path):
    np.savez(tmp_path / "in.npz", [[0.1, 0.7, 0.2]])
    milrun("run", FIXTURES / "text_labels.mlpackage", "--inputs", "in.npz", "--output", "out.npz")
    outputs = np.load(tmp_path / "out.npz")
    assert outputs["classLabel"].tolist() == ["émeu"]
    assert outputs["classLabel_probs.keys"].tolist() == ["cat", "émeu", "</script>"]


def write_zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.mlmodel", bytes(1 << 20))
        archive.getinfo("model.mlmodel").file_size = 1 << 40


HOSTILE = {
    "--max-tensor-size": program(
        "tensor<fp32, [65536, 65536, 64]> y = fill(shape = tensor<int32, [3]>([65536, 65536, 64]));"
    ),
    "--max-memory": program("tensor<fp32, ?> y = fill(shape = tensor<int32, [2]>([1000000, 1000]));"),
    "--max-loop-iterations": program(
        "fp32 y = while_loop(loop_vars = fp32(0))"
        " (fp32 i) { bool go = equal(x = i, y = i); } -> (go) (fp32 i) { } -> (i);"
    ),
    "--max-nesting": program("fp32 y = cond(pred = bool(true)) () {" * 100_000),
    "--max-unpacked-size": None,
}


@pytest.mark.parametrize("limit", HOSTILE)
def test_a_hostile_model_ends_at_a_limit_within_2_gb(tmp_path, limit):
    model = tmp_path / "model"
    if HOSTILE[limit] is None:
        write_zip_bomb(model)
    else:
        model.write_text(HOSTILE[limit])
    result = subprocess.run(
        [ROOT / "build/milrun", "run", model, "--threads", "1", "--output", tmp_path / "out.npz"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert_refused(result, "limit", limit)
    assert not (tmp_path / "out.npz").exists()


def test_a_terminal_is_shown_progress_while_a_case_runs_into_its_timeout(tmp_path):
    (tmp_path / "model.mil").write_text(HOSTILE["--max-loop-iterations"])
    (tmp_path / "source.json").write_text(json.dumps({"expect": "runs"}))
    command = [ROOT / "build/milrun", "test", tmp_path, "--timeout", "1", "--max-loop-iterations", str(10**15)]
    screen, terminal = os.openpty()
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, check=False)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # That is how a terminal ends. One read may get only a part.
        while part := os.read(screen, 1000):
            shown += part
    assert shown.endswith(b" s] 1 of 1 cases\r\x1b[K")
    os.close(screen)
    assert result.stdout.endswith("0 passed, 1 failed\n")
    assert subprocess.run(command, capture_output=True, check=False).stderr == b""


def test_limits_can_be_moved(milrun):
    run = ["run", FIXTURES / "loop.mlpackage", "--output", "out.npz"]
    assert milrun(*run, "--max-loop-iterations", 4, "--max-nesting", 2, "--max-tensor-size", "1MB").returncode == 0
    assert_refused(milrun(*run, "--max-loop-iterations", 3), "limit", "iterations")
    assert_refused(milrun(*run, "--max-nesting", 1), "limit of 1 ")
    assert_refused(milrun(*run, "--max-tensor-size", 8), "limit of 8 bytes")


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--inputs", "inputs.npz", "--output", "./inputs.npz"],
        ["run", "--inputs", "inputs.npz", "--inputs", "out.1.npz", "--output", "out.npz"],
        ["run", "--output", "model.mlpackage/Manifest.json"],
        ["inspect", "--output", "model.mlpackage/Manifest.json"],
        ["parity", "--torch", "model.pt", "--html", "model.pt"],
        ["bench", "--inputs", "inputs.npz", "--json", "inputs.npz"],
    ],
)
def test_an_output_that_is_an_input_is_refused(milrun, tmp_path, fixed, words):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    shutil.copytree(fixed, tmp_path, dirs_exist_ok=True)
    shutil.copy(fixed / "inputs.npz", tmp_path / "out.1.npz")
    before = contents()
    assert_refused(milrun(words[0], "model.mlpackage", *words[1:]), "also an input")
    assert contents() == before


def test_a_public_file_must_do_what_its_label_says(milrun, tmp_path):
    def passes(model, expect, y=None):
        folder = tmp_path / "case"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "model.mil").write_text(model)
        (folder / "source.json").write_text(json.dumps({"expect": expect}))
        if y is not None:
            np.savez(folder / "expected.npz", y=y)
        return milrun("test", folder).stdout.endswith("1 passed, 0 failed\n")

    good = program("fp32 y = sqrt(x = fp32(100));")
    assert passes(good, "runs", 10.009)
    assert not passes(good, "runs", 10.011)
    assert not passes(good, "refused")
    assert passes("program(", "refused")
    assert not passes("program(", "runs")


def test_hostile_names_stay_text_in_reports(milrun, tmp_path):
    name = "]]></script><b>'$(x)"
    (tmp_path / "m.mil").write_text(program(f'fp32 "{name}" = sqrt(x = x);', "fp32 x").replace("(y)", f'("{name}")'))
    np.savez(tmp_path / "in.npz", x=4.0)
    np.savez(tmp_path / "wanted.npz", 3.0)
    files = ["--inputs", "in.npz", "--expected", "wanted.npz", "--junit", "r.xml", "--html", "r.html"]
    assert milrun("parity", "m.mil", *files).returncode == 1
    assert name in "".join(ElementTree.parse(tmp_path / "r.xml").getroot().itertext())
    assert "</script><b>" not in (tmp_path / "r.html").read_text()


def test_a_source_that_cannot_load_is_named_for_what_it_is(milrun, tmp_path):
    import coremltools as ct
    import torch

    class Halves(torch.nn.Linear):
        def forward(self, x):
            first, second = super().forward(x).chunk(2, dim=1)
            return first * second

    source = torch.jit.trace(Halves(4, 4).eval(), torch.ones(1, 4))
    ct.convert(source, inputs=[ct.TensorType("x", (1, 4))], skip_model_load=True).save(str(tmp_path / "m.mlpackage"))
    source.save(tmp_path / "edited.pt")
    torch.save(source.state_dict(), tmp_path / "weights.pt")
    assert_refused(milrun("parity", "m.mlpackage", "--torch", "edited.pt"), "edited.pt", "before converting")
    assert_refused(milrun("parity", "m.mlpackage", "--torch", "weights.pt"), "state_dict", "torch.jit.trace")


def test_a_source_may_bring_torchvisions_ops(milrun, tmp_path):
    import torch
    import torchvision

    boxes = torch.tensor([[0.0, 0, 1, 1]])
    torch.jit.trace(lambda x: x + torchvision.ops.nms(x, x[:, 0], 0.5), boxes).save(str(tmp_path / "nms.pt"))
    (tmp_path / "m.mil").write_text(program("", "tensor<fp32, [1, 4]> y"))
    np.savez(tmp_path / "in.npz", y=boxes.numpy())
    parity = ["parity", "m.mil", "--torch", "nms.pt", "--inputs", "in.npz"]
    assert_refused(milrun(*parity), "torchvision::nms", "--torch-library")
    assert milrun(*parity, "--torch-library", Path(torchvision.__file__).with_name("_C.so")).returncode == 0
