import copy
import html
import json
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from conversions import CAN_TRACE, FP32, accumulator, captured, from_mil, from_torch, needs_tracing
from coremltools.converters.mil import Builder as mb
from numpy.testing import assert_array_equal
from torch import nn

import milrun
from milrun.judging.fields import ParityFields

torch.manual_seed(0)
X = torch.randn(4, 6)


class Fraction(nn.Module):
    """coremltools 9.0 takes a floor division by 1 for a no-op, so its `x % 1` gives zeros."""

    def forward(self, x):
        return x % 1


def network(middle):
    torch.manual_seed(0)
    layers = OrderedDict(first=nn.Linear(6, 6), body=nn.Sequential(nn.BatchNorm1d(6), middle), last=nn.Linear(6, 2))
    return nn.Sequential(layers).eval()


def forms_of(module, folder):
    exported = torch.export.export(module, (X,))
    torch.export.save(exported, folder / "model.pt2")
    forms = {"module": module, "exported": exported, "pt2": folder / "model.pt2", "function": lambda x: module(x)}
    if CAN_TRACE:
        forms |= {"traced": torch.jit.trace(module, X), "scripted": torch.jit.script(module), "pt": folder / "model.pt"}
        forms["traced"].save(forms["pt"])
    return forms


def saved(module, folder):
    from_torch(module, {"x": X}, **FP32)[0].save(str(folder / "model.mlpackage"))
    return folder / "model.mlpackage", forms_of(module, folder)


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    return saved(network(nn.Tanh()), tmp_path_factory.mktemp("right"))


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    return saved(network(Fraction()), tmp_path_factory.mktemp("wrong"))


FORMS = ["module", "traced", "scripted", "exported", "pt", "pt2", "function"]
FORMS = [each for each in FORMS if CAN_TRACE or each not in ("traced", "scripted", "pt")]


@pytest.mark.parametrize("form", FORMS)
def test_a_right_conversion_passes_and_its_source_runs_at_fp64(right, form):
    report = milrun.assert_parity(right[0], right[1][form], X.numpy())
    assert (report.verdict, report.kind, report.culprit, report.module) == ("pass", None, None, None)
    assert 0 < report.outputs[0]["source_error"] < 1e-5


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_conversion_fails_at_its_module(wrong, form):
    report = milrun.parity(wrong[0], wrong[1][form], {"x": X})
    assert (report.verdict, report.kind, report.module) == ("fail", "logic", "body.1")
    assert report.culprit
    assert (report.source_op["name"], report.source_op["file"]) == ("aten::remainder", __file__)


@pytest.mark.parametrize("capture", [captured, torch.export.export])
def test_a_source_that_refuses_all_drawn_inputs_gets_its_own_examples(capture):
    class Choosy(nn.Module):
        def forward(self, x):
            return x + 0 * torch.linalg.cholesky(x.reshape(6, 6)).sum()

    converted = from_mil(lambda x: mb.identity(x=x), (36,))
    report = milrun.assert_parity(converted, capture(Choosy(), (torch.eye(6).flatten(),)))
    assert_array_equal(report.inputs[0]["x"], np.eye(6).flatten())


def test_a_wrong_output_that_is_an_input_has_no_culprit():
    report = milrun.parity(from_mil(lambda x: x, (4, 6)), lambda x: x * torch.zeros(()), X)
    assert (report.kind, report.culprit) == ("logic", None)
    assert "the output is an input" in report.hints[0]


def test_the_report_is_the_json_and_shows_itself(wrong):
    with pytest.raises(AssertionError, match="logic") as raised:
        milrun.assert_parity(wrong[0], wrong[1]["module"])
    report = pickle.loads(pickle.dumps(raised.value)).report
    assert not report
    fields = json.loads(report.to_json())
    assert fields == {name: getattr(report, name) for name in fields}
    assert set(fields) <= set(ParityFields.__annotations__)
    assert report.summary[:20] in str(report)
    assert html.escape(report.to_html()) in report._repr_html_()
    assert milrun.parity(wrong[0], wrong[1]["module"], report.inputs).summary == report.summary


@needs_tracing
def test_a_fresh_conversion_knows_its_modules_without_a_source():
    class Square(nn.Module):
        def forward(self, x):
            return (x * x).sqrt()

    converted, _ = from_torch(nn.Sequential(OrderedDict(scale=nn.Sequential(nn.ReLU(), Square()))), {"x": X})
    report = milrun.parity(converted, inputs=X.abs() * 1000)
    assert (report.kind, report.module) == ("overflow", "scale.1")


def test_a_function_of_arrays_is_a_source():
    converted = from_mil(lambda a, b: (mb.sub(x=a, y=b, name="d"), mb.add(x=a, y=b, name="s")), (3,), (3,))

    def source(b, a):
        assert type(a) is np.ndarray
        a += b
        return {"s": a, "d": a - 2 * b}

    inputs = {"a": np.float32([1, 2, 3]), "b": np.float32([4, 6, 8])}
    assert milrun.parity(converted, source, inputs)
    assert_array_equal(inputs["a"], [1, 2, 3])
    assert milrun.parity(converted, lambda x, y: (y - x, x + y)).kind == "logic"
    assert milrun.parity(converted, lambda x, y: (x - y + 0.01, x + y), inputs, atol=0.1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 3)

    def forward(self, ids, mask):
        states = self.table(ids).masked_fill(mask[..., None], 0)
        return {"states": states, "loss": None, "more": (states.sum(), [nn.functional.one_hot(ids, 7)])}


class Flat(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids, mask):
        result = self.inner(ids, mask)
        return result["states"], result["more"][0], result["more"][1][0]


def test_the_source_gets_its_own_dtypes_and_may_nest_its_outputs():
    tagger = Tagger()
    inputs = {"ids": torch.tensor([[1, 6, 3]]), "mask": torch.tensor([[False, True, False]])}
    converted, traced = from_torch(Flat(tagger), inputs)
    as_core_ml = {"ids": inputs["ids"].int().numpy(), "mask": inputs["mask"].float().numpy()}
    for source, given in [
        (tagger, inputs),
        (tagger, tuple(inputs.values())),
        (tagger, as_core_ml),
        (traced, as_core_ml),
    ]:
        assert len(milrun.assert_parity(converted, source, given).outputs) == 3


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.calls = []

    def forward(self, x):
        self.calls.append(x)
        self.total[:1] += x[:1]
        self.total[1:].add_(x[1:])
        x.zero_()
        return self.total


def test_steps_share_a_state_that_the_caller_never_sees():
    source, steps = Accumulator(), [(torch.tensor([1.0, 2.0]),), (torch.tensor([0.5, 4.0]),)]
    report = milrun.assert_parity(accumulator(), source, steps)
    assert [(output["step"], output["source_error"]) for output in report.outputs] == [(0, 0), (1, 0)]
    assert (source.total.tolist(), source.calls, source.training) == ([0, 0], [], True)
    assert steps[1][0].tolist() == [0.5, 4]


def test_a_module_in_training_is_judged_in_evaluation_and_left_as_it_was(right):
    module = copy.deepcopy(right[1]["module"]).train()
    before = copy.deepcopy(module.state_dict())
    assert milrun.parity(right[0], module, X)
    assert milrun.parity(right[0], lambda x: module(x), X)
    assert all(each.training for each in module.modules())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_an_exported_boolean_index_put_passes_but_its_failed_conversion_does_not(tmp_path):
    class Put(nn.Module):
        def forward(self, x):
            y = x.clone()
            y[x > 0] = 2.0
            return y

    torch.export.save(torch.export.export(Put(), (X,)), tmp_path / "model.pt2")
    assert milrun.parity(from_torch(Put(), {"x": X})[0], tmp_path / "model.pt2", X)
    for nothing in (None, tmp_path / "never-saved.mlpackage"):
        assert milrun.parity(nothing, tmp_path / "model.pt2", X).verdict == "error"


@pytest.mark.parametrize(
    ("source", "inputs", "words"),
    [
        (lambda x: 1 / 0, X, "ZeroDivisionError"),
        (lambda x: "text", X, "it is a str"),
        (lambda x: (), X, "output"),
        (3, X, "not a int"),
        ("absent.pt", X, "no source file absent.pt"),
        (__file__, X, "not a TorchScript module"),
        (None, (X, X), "2 inputs were given"),
    ],
)
def test_what_cannot_be_judged_is_never_a_pass(right, source, inputs, words):
    with pytest.raises(milrun.ParityError, match=words.replace(" ", r"\s+")):
        milrun.assert_parity(right[0], source, inputs)


def test_ctrl_c_in_the_source_reaches_the_caller(right):
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        milrun.parity(right[0], interrupted, X)


def test_the_command_runs_sources_on_the_users_torch(wrong, tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "milrun", "parity", wrong[0], *words]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert run("--torch", wrong[1]["pt" if CAN_TRACE else "pt2"], "--json", "report.json").returncode == 1
    assert json.loads((tmp_path / "report.json").read_text())["module"] == "body.1"
    refused = run("--ops")
    assert refused.returncode == 2
    assert "needs libtorch" in refused.stderr
