"""`parity --data` on a folder of photos, its shards, and `merge`."""

import json
import shlex
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import coremltools as ct
import numpy as np
import pytest
import torch
from case_folders import convert
from PIL import Image
from torch import nn

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10, bias=False), nn.Softmax(1))
    image = ct.ImageType("photo", (1, 3, 16, 16), scale=1 / 32, bias=[-4] * 3)
    options = {
        "minimum_deployment_target": ct.target.iOS18,
        "classifier_config": ct.ClassifierConfig(list("abcdefghij")),
    }
    traced, dense = convert(net, torch.rand(1, 3, 16, 16), inputs=[image], **options)
    traced.save(str(folder / "net.pt"))
    dense.save(str(folder / "dense.mlpackage"))
    palette = ct.optimize.coreml.OptimizationConfig(ct.optimize.coreml.OpPalettizerConfig("uniform", 3))
    ct.optimize.coreml.palettize_weights(dense, palette).save(str(folder / "small.mlpackage"))

    (folder / "photos/more").mkdir(parents=True)
    chance = np.random.default_rng(0)
    for i in range(30):
        picture = Image.fromarray(chance.integers(0, 256, (4, 4, 3), dtype=np.uint8)).resize(
            tuple(chance.integers(9, 70, 2))
        )
        mode, suffix = [("RGB", "jpg"), ("RGBA", "png"), ("L", "JPEG"), ("P", "png")][i % 4]
        picture.convert(mode).save(folder / "photos" / ("more" if i % 3 else "") / f"{i}.{suffix}")
    (folder / "photos/.DS_Store").write_text("")
    (folder / "photos/broken.jpg").write_bytes((folder / "photos/0.jpg").read_bytes()[:300])
    return folder


def on_photos(files):
    models = [files / "small.mlpackage", "--reference", files / "dense.mlpackage"]
    return ["parity", *models, "--data", files / "photos", "--ignore", "unreadable_samples"]


def test_photos_of_mixed_sizes_and_formats_against_both_sources(milrun, files):
    report = milrun.json("parity", files / "dense.mlpackage", "--torch", files / "net.pt", "--data", files / "photos")
    assert (report["verdict"], report["samples"], report["data"]["problems"][0]["sample"]) == (
        "error",
        30,
        "broken.jpg",
    )
    assert report["data"]["unreadable"] == 1

    words = on_photos(files)
    report = milrun.json(*words, "--require", "top1=1", "--require", "kl=5", "--junit", "junit.xml")
    (metrics,) = report["metrics"].values()
    assert report["kind"] == "compression" and f"{len(metrics['changed'])} of 30 labels change" in report["summary"]
    assert metrics["changed"][0]["source"] in "abcdefghij"
    cases = ElementTree.parse(milrun.folder / "junit.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [True, True, False] and float(
        cases[0].get("time")
    ) > 0

    report = milrun.json(*words)
    assert milrun(*shlex.split(report["rerun"])[1:]).returncode == 1
    assert f"'{report['data']['decisive']}'" in report["summary"] and not list(milrun.folder.glob("*.npz"))
    report = milrun.json(*words, "--failing-inputs", "worst.npz")
    assert "--inputs worst.npz" in report["rerun"] and milrun(*shlex.split(report["rerun"])[1:]).returncode == 1
    assert "METRIC=LIMIT" in milrun(*words, "--require", "top1>0.9").stderr


def test_shards_merge_into_the_report_of_the_whole(milrun, files):
    words = on_photos(files)
    ((name, whole),) = milrun.json(*words, "--time-limit", 0)["metrics"].items()
    for factor, verdict in ((1.001, "pass"), (0.999, "fail")):
        require = ["--require", f"kl={whole['kl'] * factor}", "--time-limit", 0]
        statuses = {milrun(*words, *require, "--shard", f"{i}/3", "--json", f"{i}.json").returncode for i in range(3)}
        merged = milrun.json("merge", "0.json", "1.json", "2.json", "--html", "merged.html")
        assert statuses == {0, 1} and (merged["verdict"], merged["samples"], merged["data"]["unreadable"]) == (
            verdict,
            30,
            1,
        )
        assert all(
            merged["metrics"][name][each] == pytest.approx(whole[each]) for each in ("psnr", "cosine", "top1", "kl")
        )
    assert "only 2 of 3 shards" in milrun("merge", "0.json", "1.json").stderr
    assert "twice" in milrun("merge", "0.json", "1.json", "1.json").stderr
    assert milrun("merge", "merged.html").returncode == 2


def test_shards_of_case_folders_merge(milrun):
    for i in (1, 2):
        milrun("test", ROOT / "examples", "--shard", f"{i}/2", "--json", f"{i}.json")
    assert milrun("merge", "1.json", "2.json").stdout.endswith("2 passed, 0 failed\n")
    assert "only 1 of 2 shards" in milrun("merge", "2.json").stderr
    milrun("test", ROOT / "examples", "--shard", "2/2", "--precision", "fp32", "--json", "2.json")
    assert "other cases or options" in milrun("merge", "1.json", "2.json").stderr


@pytest.mark.parametrize(
    "change",
    [["--precision", "fp32"], ["--budget", "0.5"], ["--fit", "pad"], ["--strict"], ["--seed", "1"], "model", "source"],
    ids=str,
)
def test_shards_of_other_runs_are_refused(milrun, files, change):
    def shard(index, model="dense", source="dense", *more):
        for name, taken in (("model", model), ("source", source)):
            (link := milrun.folder / f"{name}.mlpackage").unlink(missing_ok=True)
            link.symlink_to(files / f"{taken}.mlpackage")
        words = ["model.mlpackage", "--reference", "source.mlpackage", "--data", files / "photos/more", *more]
        milrun("parity", *words, "--time-limit", 0, "--shard", f"{index}/2", "--json", f"{index}.json")
        return milrun("merge", "1.json", "2.json")

    shard(1)
    assert shard(2).returncode == 0
    other = shard(2, **{change: "small"}) if isinstance(change, str) else shard(2, "dense", "dense", *change)
    assert other.returncode == 2 and "not of one run" in other.stderr


@pytest.mark.parametrize(("run", "verdict", "kind"), [("right", "pass", None), ("overflow", "fail", "overflow")])
def test_shards_that_version_0_1_wrote_merge(milrun, run, verdict, kind):
    """In the second run, a missed requirement stands in the report where the shard's overflow should."""
    shards = sorted((ROOT / "tests/cli/reports").glob(f"{run}-*.json"))
    merged = milrun.json("merge", *shards)
    assert (merged["verdict"], merged["kind"], merged["samples"]) == (verdict, kind, 8)
    by_shard = [json.loads(each.read_text())["metrics"]["y"]["top1"] for each in shards]
    assert merged["metrics"]["y"]["top1"] == pytest.approx(np.mean(by_shard)) and merged["requirements"][0]["met"]


def test_shards_of_case_folders_that_version_0_1_wrote_merge(milrun):
    assert milrun("merge", *(ROOT / "tests/cli/reports").glob("cases-*.json")).stdout.endswith("2 passed, 0 failed\n")


def test_a_picture_that_the_command_cannot_read_is_called_by_its_format(milrun, files):
    (milrun.folder / "data").mkdir()
    for suffix in ("webp", "bmp", "tiff", "gif"):
        Image.new("RGB", (16, 16)).save(milrun.folder / f"data/picture.{suffix}")
    problems = milrun.json("parity", files / "dense.mlpackage", "--data", "data")["data"]["problems"]
    assert len(problems) == 4 and all(f"a {each['sample'][8:]} image" in each["message"].lower() for each in problems)


def test_ctrl_c_gives_a_partial_report(milrun):
    ops = "".join(f"tensor<fp32, [500000]> x{i + 1} = tan(x = x{i});" for i in range(30))
    (milrun.folder / "slow.mil").write_text(
        f"program(1.3) {{ func main<ios17>(tensor<fp32, [500000]> x0) {{ {ops} }} -> (x30); }}"
    )
    (milrun.folder / "data").mkdir()
    np.save(milrun.folder / "data/0.npy", np.full(500000, 1e-3, np.float32))
    for i in range(1, 500):
        (milrun.folder / f"data/{i}.npy").symlink_to("0.npy")
    process = subprocess.Popen(
        [ROOT / "build/milrun", "parity", "slow.mil", "--data", "data", "--json", "report.json"],
        cwd=milrun.folder,
        stdout=subprocess.PIPE,
        text=True,
    )
    status = Path(f"/proc/{process.pid}/status")
    while not int(status.read_text().split("SigCgt:")[1].split()[0], 16) & signal.SIGINT:
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert "partial" in process.communicate()[0] and process.returncode == 2
    assert json.loads((milrun.folder / "report.json").read_text())["partial"]


def test_failing_inputs_never_overwrite_another_models(milrun):
    reruns = []
    for size in (4, 5, 4):
        (folder := milrun.folder / str(size)).mkdir(exist_ok=True)
        floats = f"tensor<fp16, [{size}]>"
        body = f"{floats} a = mul(x = x, y = fp16(60000)); {floats} y = mul(x = a, y = a);"
        (folder / "model.mil").write_text(f"program(1.3) {{ func main<ios17>({floats} x) {{ {body} }} -> (y); }}")
        reruns.append(milrun.json("parity", folder / "model.mil")["rerun"])
    assert [milrun(*shlex.split(rerun)[1:]).returncode for rerun in reruns] == [1, 1, 1]
    assert sorted(file.name for file in milrun.folder.glob("*.npz")) == ["model-2.failing.npz", "model.failing.npz"]
