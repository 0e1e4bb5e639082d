"""`milrun check`, and `--precision ane` on the command line."""

import numpy as np


def write(folder, inputs, statement):
    (folder / "m.mil").write_text(f"program(1.3) {{ func main<ios18>({inputs}) {{ {statement}; }} -> (y); }}")
    return "m.mil"


def test_only_a_refusal_fails(milrun, tmp_path, fixed):
    assert milrun("check", fixed / "model.mlpackage").returncode == 0
    assert milrun("check", "missing.mlpackage").returncode == 2

    model = write(tmp_path, "tensor<fp16, [2]> x", "fp16 y = matmul(x = x, y = x)")
    result = milrun("check", model)
    assert result.returncode == 1 and result.stdout.startswith("REFUSED m.mil") and "rank 2" in result.stdout
    report = milrun.json("check", model)
    (finding,) = report["findings"]
    assert [finding[key] for key in ("rule", "severity", "op", "grade")] == ["rank_1_matmul", "refused", "y", "A"]
    assert report["format"] == 1 and finding["message"] in " ".join(result.stdout.split())

    joined = "tensor<fp16, [2]> y = concat(values = (x, z), axis = int32(0))"
    model = write(tmp_path, "tensor<fp16, [2]> x, tensor<fp16, [0]> z", joined)
    assert milrun("check", model).returncode == 0
    report = milrun.json("check", model)
    assert [finding["severity"] for finding in report["findings"]] == ["warning"]
    (op,) = report["ops"]
    assert (op["name"], op["type"], op["neural_engine"]) == ("y", "concat", False) and "empty" in op["reason"]


def test_an_estimate_runs_and_says_that_it_is_one(milrun, tmp_path):
    model = write(
        tmp_path, "tensor<fp16, [1, 2]> x", "tensor<fp16, [1, 1]> y = matmul(x = x, y = x, transpose_y = bool(true))"
    )
    np.savez(tmp_path / "in.npz", x=np.float16([[128, 160]]))
    for precision, expected in (("declared", 41984), ("ane", np.inf)):
        result = milrun("run", model, "--inputs", "in.npz", "--output", "out.npz", "--precision", precision)
        assert np.load(tmp_path / "out.npz")["y"].item() == expected
        assert ("an estimate" in result.stderr) == (precision == "ane")


def test_the_oldest_systems_are_named(milrun, tmp_path):
    model = write(tmp_path, "tensor<fp16, [2]> x", "tensor<fp16, [2]> y = relu(x = x)")
    assert "needs    iOS 18 or macOS 15, at least" in milrun("check", model).stdout
    needs = milrun.json("check", model)["needs"]
    assert (needs["ios"], needs["macos"], needs["specification_version"]) == ("18", "15", 9)
