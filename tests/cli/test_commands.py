"""The command line's contract: exit statuses, files and messages."""

import json
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest


def test_the_linspace_bug_is_caught_and_explained(milrun, buggy):
    result = milrun("parity", *milrun.files(buggy))
    assert result.returncode == 1
    assert "11 elements against 10" in result.stdout
    assert "element 9 (998) is extra" in result.stdout
    assert "culprit  range_1d 'below_end_cast_fp16'" in result.stdout
    assert "aten::linspace" in result.stdout


def test_its_twin_passes_with_every_op_checked(milrun, fixed):
    report = milrun.judge(fixed, "--ops")
    assert [report[key] for key in ("format", "verdict", "kind", "culprit", "module")] == [1, "pass", None, None, None]
    assert report["kernels"]["compared"] > 5
    assert report["kernels"]["skipped"] == 0


def test_run_at_fp32_starts_from_the_stored_fp16_constants(milrun, buggy):
    model, inputs = buggy / "model.mlpackage", buggy / "inputs.npz"
    words = ["--output", "out.npz", "--precision", "fp32", "--save", "step_cast_fp16"]
    assert milrun("run", model, "--inputs", inputs, *words).returncode == 0
    saved = np.load(milrun.folder / "out.npz")
    step = np.float32(998) * np.float32(np.float16(1 / 9))
    assert saved["step_cast_fp16"] == step
    np.testing.assert_array_equal(saved["ticks"], np.append(np.arange(10, dtype=np.float32) * step, 998))


def test_later_steps_go_to_numbered_files_and_serve_as_expected_outputs(milrun, fixed):
    np.savez(milrun.folder / "short.npz", samples=np.where(np.arange(1000) < 10, 1.0, -1.0))
    steps = [fixed / "model.mlpackage", "--inputs", fixed / "inputs.npz", "--inputs", "short.npz"]
    assert milrun("run", *steps, "--output", "out.npz").returncode == 0
    assert np.load(milrun.folder / "out.npz")["ticks"][-1] == 998
    assert np.load(milrun.folder / "out.1.npz")["ticks"][-1] == 9
    assert milrun("parity", *steps, "--expected", "out.npz").returncode == 0
    np.savez(milrun.folder / "out.1.npz", ticks=np.arange(10.0) * 2)
    assert "at step 1" in milrun("parity", *steps, "--expected", "out.npz").stdout


def test_save_all_keeps_every_ops_result(milrun, buggy):
    milrun("run", buggy / "model.mlpackage", "--inputs", buggy / "inputs.npz", "--output", "out.npz", "--save-all")
    saved = np.load(milrun.folder / "out.npz")
    assert saved["count"] == 999
    assert saved["below_end_cast_fp16"].shape == (10,)


def test_inspect_points_out_an_unknown_shape(milrun, buggy, fixed):
    text = milrun("inspect", buggy / "model.mlpackage").stdout
    assert "samples: fp32[1000]" in text
    assert "range_1d: 1" in text
    assert "leaves this shape unknown" in text
    assert "leaves this shape unknown" not in milrun("inspect", fixed / "model.mlpackage").stdout


def test_drawn_inputs_that_fail_are_saved_with_a_command_that_repeats_the_failure(milrun, buggy):
    first = milrun.json("parity", buggy / "model.mlpackage", "--torch", buggy / "model.pt")
    assert first["kind"] == "shape"
    assert "--inputs model.failing.npz" in first["rerun"]
    assert milrun.json(*shlex.split(first["rerun"])[1:])["summary"] == first["summary"]


def test_bench_gives_times_and_a_profile(milrun, fixed):
    times = milrun.json("bench", fixed / "model.mlpackage", "--seconds", "0")
    assert 0 < times["min_ms"] <= times["median_ms"]
    assert times["load_ms"] > 0
    assert "reduce_sum" in {op["type"] for op in times["ops"]}


@pytest.fixture
def suite(milrun, buggy, fixed):
    """Three cases, of which the last has a wrong label."""
    root = milrun.folder / "suite"
    for name, case in [("a", buggy), ("b", fixed), ("c", buggy)]:
        shutil.copytree(case, root / name)
    (root / "c/case.json").write_text(json.dumps({"verdict": "fail", "kind": "logic", "unknown key": 1}))
    return root


def test_a_suite_counts_its_cases(milrun, suite):
    result = milrun("test", suite, "--junit", "junit.xml")
    assert result.returncode == 1
    assert result.stdout.endswith("culprit right in 1 of 1 cases that label one\n2 passed, 1 failed\n")
    cases = ElementTree.parse(milrun.folder / "junit.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [False, False, True]


@pytest.mark.parametrize("shards", [("1/2", "2/2"), ("0/2", "1/2")])
def test_shards_share_the_cases_out(milrun, suite, shards):
    names = [case["name"] for shard in shards for case in milrun.json("test", suite, "--shard", shard)["cases"]]
    assert sorted(names) == [str(suite / name) for name in "abc"]
    assert milrun("test", suite, "--shard", "3/2").returncode == 2


def test_a_suite_of_nothing_is_an_error(milrun):
    result = milrun("test", milrun.folder)
    assert result.returncode == 2
    assert "case.json" in result.stderr


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def save_inputs(**arrays):
    return lambda case: np.savez(case / "inputs.npz", **arrays)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda case: shutil.rmtree(case / "model.mlpackage"), ["model.mlpackage"]),
        (lambda case: truncate(next(case.rglob("*.mlmodel"))), ["model.mlpackage", "truncated"]),
        (lambda case: (case / "model.pt").unlink(), ["no source file", "model.pt"]),
        (lambda case: truncate(case / "model.pt"), ["model.pt", "truncated"]),
        (lambda case: truncate(case / "inputs.npz"), ["inputs.npz"]),
        (lambda case: shutil.copy(case / "case.json", case / "inputs.npz"), ["inputs.npz"]),
        (save_inputs(), ["samples", "missing"]),
        (save_inputs(sample=np.ones(1000)), ["'sample'", "samples"]),
        (save_inputs(samples=np.ones(999)), ["[999]", "[1000]"]),
    ],
)
def test_bad_files_give_status_2_and_one_message(milrun, fixed, damage, words):
    case = shutil.copytree(fixed, milrun.folder / "case")
    damage(case)
    result = milrun("parity", *milrun.files(case), "--json", "report.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("error: ") == 1
    assert all(word in result.stderr for word in words), result.stderr
    assert json.loads((milrun.folder / "report.json").read_text())["verdict"] == "error"
