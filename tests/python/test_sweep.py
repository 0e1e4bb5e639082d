import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY

import milrun
from milrun.sweep import _flags, _judge, _plan, _run, _workers
from milrun.sweep._call import FRONTENDS, Operand, TorchCall


class Sweep:
    def __init__(self, folder):
        self.output, self.baseline = folder / "output", folder / "baseline.json"

    def __call__(self, only, *words, calls=4):
        return _run.sweep(
            _flags.parse([str(word) for word in ["--output", self.output, "--only", only, "--calls", calls, *words]])
        )

    @property
    def summary(self):
        return json.loads((self.output / "sweep.json").read_text())


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path)


@pytest.fixture
def translate(monkeypatch):
    """Replaces the frontend's translation of an op by a function of its first input."""

    def replace(op, function):
        def translation(context, node):
            context.add(mb.identity(x=function(context[node.inputs[0]]), name=node.name))

        monkeypatch.setitem(_TORCH_OPS_REGISTRY.name_to_func_mapping, op, translation)

    return replace


def test_a_finding_is_a_case_folder_with_a_script_that_fails(sweep):
    assert sweep("var", calls=12) == 1
    (finding,) = sweep.summary["findings"]
    assert (finding["key"], finding["stage"], finding["kernels_checked_by"]) == ("var logic", "frontend", "libtorch")
    assert finding["operators"] == ["var", "var.unbiased"]
    folder = sweep.output / finding["folder"]
    script = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert "ParityError: FAIL (logic)" in script.stderr
    assert (
        subprocess.run(
            [Path(__file__).parents[2] / "build/milrun", "test", sweep.output], capture_output=True
        ).returncode
        == 0
    )


def test_a_baseline_lets_only_new_findings_fail_and_tells_what_is_gone(sweep, translate, monkeypatch):
    translate("cos", lambda x: mb.sin(x=x))
    assert sweep("cos,tanh", "--write-baseline", sweep.baseline) == 1
    assert sweep("cos,tanh", "--baseline", sweep.baseline) == 0

    translate("tanh", lambda x: mb.sigmoid(x=x))
    assert sweep("cos,tanh", "--baseline", sweep.baseline) == 1
    assert [each["key"] for each in sweep.summary["findings"] if each["new"]] == ["tanh logic"]

    monkeypatch.undo()
    assert (sweep("tanh", "--baseline", sweep.baseline), sweep.summary["gone"]) == (0, [])
    assert (sweep("cos", "--baseline", sweep.baseline), sweep.summary["gone"]) == (0, ["cos logic"])
    assert not list(sweep.output.glob("findings/*"))


def test_a_known_finding_does_not_hide_a_second_fault_of_its_op(sweep, translate):
    translate("cos", lambda x: (mb.sin if x.rank == 1 else mb.cos)(x=x))
    assert sweep("cos", "--write-baseline", sweep.baseline, calls=8) == 1
    assert sweep.summary["outcomes"]["pass"] > 0
    translate("cos", lambda x: mb.sin(x=x))
    assert sweep("cos", "--baseline", sweep.baseline, calls=8) == 1


def test_a_baseline_holds_when_calls_come_in_another_order(sweep, translate, monkeypatch):
    translate("cos", lambda x: (mb.sin if x.rank == 1 else mb.cos)(x=x))
    assert sweep("cos", "--write-baseline", sweep.baseline, calls=8) == 1
    monkeypatch.setattr(_workers, "calls_of", lambda *unit: itertools.islice(_plan.calls_of(*unit), 2, None))
    assert sweep("cos", "--baseline", sweep.baseline, calls=8) == 0
    translate("cos", lambda x: mb.sin(x=x))
    assert sweep("cos", "--baseline", sweep.baseline, calls=8) == 1


@pytest.mark.parametrize("release", ["eb0f984", "0a2e3ef"])
def test_the_baseline_of_an_earlier_release_still_works(sweep, translate, release):
    """Each wrote its file with `--only var,all,cos,nn.functional.softplus --calls 12`."""
    old = Path(__file__).with_name("baselines") / f"{release}.json"
    assert sweep("var", "--baseline", old, "--write-baseline", sweep.baseline, calls=12) == 0
    assert [each["key"] for each in sweep.summary["findings"]] == ["var logic"]
    assert sweep.summary["gone"] == []

    translate("cos", lambda x: mb.sin(x=x))
    translate("all", lambda x: mb.cast(x=mb.reduce_min(x=mb.abs(x=mb.cast(x=x, dtype="fp32"))), dtype="bool"))
    for baseline in (old, sweep.baseline):
        assert sweep("cos,all", "--baseline", baseline, calls=2) == 1
        assert [(each["key"], each["new"]) for each in sweep.summary["findings"]] == [("cos logic", True)]
        assert sweep.summary["gone"] == ["all logic"]


def test_what_core_ml_refuses_is_set_aside_and_ends_no_operator(sweep, translate):
    def with_refused_op(function):
        def translation(x):
            x = mb.cast(x=x, dtype="fp32")
            padded = mb.pad(x=mb.reshape(x=x, shape=[-1, 1, 1]), pad=[1, 0, 0, 0, 0, 0], mode="replicate")
            return mb.add(x=function(x=x), y=mb.relu(x=mb.sub(x=mb.reduce_max(x=padded), y=100.0)))

        return translation

    translate("cos", with_refused_op(mb.cos))
    translate("sin", with_refused_op(mb.cos))
    sweep("cos,sin,tanh", calls=2)
    for operator in sweep.summary["operators"][:2]:
        assert {each["kind"] for each in operator["reasons"]} == {"pad_on_leading_axis"}
        assert operator["outcomes"]["set aside"] == 2
    call = next(_plan.calls_of("cos", 0))
    assert not _workers._is_hopeless(call, [_judge.Judge({}).result(call)] * 3)


def test_a_call_of_which_no_value_was_compared_is_set_aside(translate):
    translate("cos", lambda x: mb.random_uniform(shape=list(x.shape)))
    result = _judge.Judge({}).result(TorchCall("cos", ("return $a.cos()",), {"a": Operand.of(torch.ones(3))}))
    assert (result.outcome, result.kind) == ("set aside", "no_value_compared")


def test_a_crash_costs_one_call(sweep, translate, tmp_path):
    def crash_once(x):
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return mb.cos(x=x)

    translate("cos", crash_once)
    assert sweep("cos") == 0
    (operator,) = sweep.summary["operators"]
    crashes = [each["calls"] for each in operator["reasons"] if "SIGKILL" in each["reason"]]
    assert (sweep.summary["calls"], crashes) == (4, [1])


def test_the_plainest_call_is_tried_before_an_operator_is_given_up():
    first = next(_plan.calls_of("nn.functional.avg_pool2d", 0))
    assert (first.frontend, first.precision, first.flexible_axes) == (FRONTENDS[0], "fp32", {})
    assert "=" not in "".join(first.lines)


def test_a_sweep_that_was_cut_short_goes_on_to_the_same_result(sweep):
    sweep("cos,lgamma")
    whole, file = sweep.summary, sweep.output / "calls/cos.jsonl"
    lines = file.read_text().splitlines()
    file.write_text("\n".join(lines[:3]) + "\n" + lines[3][:20])
    (sweep.output / "sweep.json").unlink()
    assert (sweep("cos,lgamma", "--seconds", 0), sweep.summary["finished"], sweep.summary["calls"]) == (0, False, 6)
    sweep("cos,lgamma")
    assert file.read_text().splitlines()[:3] == lines[:3]
    assert sweep.summary["operators"] == whole["operators"]
    assert whole["operators"][1]["outcomes"]["unsupported"] == 4


def test_what_the_converter_says_stays_text_on_the_page(sweep, translate):
    def refuse(x):
        raise ValueError("<script>$rows</script>")

    translate("sin", refuse)
    sweep("sin,cos", calls=2)
    page = (sweep.output / "sweep.html").read_text()
    assert "&lt;script&gt;$rows" in page
    assert "<script>" not in page


def test_a_sweep_that_compared_nothing_is_an_error(sweep):
    with pytest.raises(milrun.Error, match="nothing was compared"):
        sweep("lgamma,rand_like,empty_like")
    assert [each["name"] for each in sweep.summary["operators"]] == ["lgamma"]


def test_mistakes_are_named(sweep):
    with pytest.raises(milrun.Error, match=r"nn\.functional\.gelu"):
        sweep("gelu")
    sweep.baseline.write_text("[]")
    with pytest.raises(milrun.Error, match="not a baseline"):
        sweep("cos", "--baseline", sweep.baseline)
    assert not sweep.output.exists()


def test_shards_share_out_all_units_and_calls_follow_from_the_seed():
    shards = [_plan.choose_units([], 0, (index, 3)) for index in (1, 2, 3)]
    assert sorted(itertools.chain(*shards)) == sorted(_plan.choose_units([], 1, (0, 1)))
    for unit in ("add", "nn.Linear", "graphs.0"):
        first, again, other = (list(itertools.islice(_plan.calls_of(unit, seed), 5)) for seed in (0, 0, 1))
        assert first == again != other


def test_a_graph_is_cut_down_to_the_steps_that_a_pass_gets_wrong():
    lines = (
        "t0 = $a.relu()",
        "t1 = torch.nn.functional.conv1d(t0, $w0)",
        "t2 = $w1 / t1",
        "t3 = t2.tanh()",
        "return t3",
    )
    shapes = {"a": (1, 2, 3), "w0": (2, 2, 1), "w1": (2, 1)}
    operands = {name: Operand.of(1 + torch.rand(shape)) for name, shape in shapes.items()}
    fault = _judge.Judge({}).result(TorchCall("graphs", lines, operands, ("w0", "w1"), precision="fp16")).fault
    assert (fault["stage"], len(fault["call"]["lines"])) == ("common::fuse_conv_scale", 3)


def test_a_converter_that_edits_its_sources_weights_is_judged_against_the_original():
    lines = ("t0 = torch.nn.functional.conv1d($a, $w0)", "t1 = t0 - $w1", "return t1")
    shapes = {"a": (1, 2, 3), "w0": (2, 2, 1), "w1": (1, 2, 1)}
    operands = {name: Operand.of(1 + torch.rand(shape)) for name, shape in shapes.items()}
    assert _judge.Judge({}).result(TorchCall("graphs", lines, operands, ("w0", "w1"))).outcome == "pass"


def test_pytest_spreads_it_over_workers_and_the_command_reports_on_that(sweep):
    flags = ["--output", str(sweep.output), "--only", "var,cos", "--calls", "12"]
    words = ["-m", "pytest", "-q", "-n", "2", "--pyargs", "milrun.sweep", f"--milrun-sweep={' '.join(flags)}"]
    tests = subprocess.run([sys.executable, *words], cwd=sweep.output.parent, capture_output=True, text=True)
    assert "2 failed, 1 passed" in tests.stdout
    command = subprocess.run(
        [sys.executable, "-m", "milrun", "sweep", *flags, "--seconds", "0"], capture_output=True, text=True
    )
    assert (command.returncode, command.stdout.splitlines()[-1]) == (1, "1 findings, 1 new, 0 gone")
