import json
import pickle

import coremltools as ct
import pytest
import torch
from conversions import FP32, captured, from_torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import register_pass
from torch import nn

import milrun

torch.manual_seed(0)
X = torch.randn(4, 6)
NETWORK = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 2)).eval()
WRONG = "planted::tanh_to_sigmoid"


@register_pass(namespace="planted")
class tanh_to_sigmoid(AbstractGraphPass):
    def apply(self, prog):
        block = prog.functions["main"]
        for op in block.find_ops(op_type="tanh"):
            with (
                block,
                mb.scope(
                    *(mb_scope(source, names) for source, names in op.scopes.items() if "PASS" not in source.name)
                ),
            ):
                block.replace_uses_of_var_after_op(op, op.outputs[0], mb.sigmoid(x=op.x, before_op=op))
            block.remove_ops([op])


def mb_scope(source, names):
    return ct.converters.mil.mil.scope.ScopeInfo(source, names)


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x):
        return self.formula(x)


def blamed(module, **options):
    def convert():
        fresh = {name: value() if callable(value) else value for name, value in options.items()}
        return from_torch(module, {"x": X}, **fresh)[0]

    return milrun.parity(convert(), module, X, blame=convert)


@pytest.mark.parametrize("position", [0, 1, 40, 62, len(ct.PassPipeline.DEFAULT.passes)])
def test_a_wrong_pass_is_named_wherever_it_stands_and_a_pipeline_avoids_it(position):
    def pipeline():
        planted = ct.PassPipeline.DEFAULT
        planted.insert_pass(position, WRONG)
        return planted

    report = pickle.loads(pickle.dumps(blamed(NETWORK, pass_pipeline=pipeline)))
    assert report.stage == json.loads(report.to_json())["stage"] == WRONG
    assert f'remove_passes(["{WRONG}"])' in str(report)
    assert milrun.parity(from_torch(NETWORK, {"x": X}, pass_pipeline=report.pass_pipeline)[0], NETWORK, X)


@pytest.mark.parametrize("pipeline", ["frontend_pytorch", "backend_mlprogram"])
def test_so_is_one_in_the_pipelines_that_a_user_cannot_set(pipeline, monkeypatch):
    table = ct.PassPipeline._PIPELINE_NAME_TO_PASSES
    monkeypatch.setitem(table, pipeline, [WRONG, *table[pipeline]])
    report = blamed(NETWORK, **FP32)
    assert (report.stage, report.pass_pipeline) == (WRONG, None)


def test_a_wrong_translation_is_the_frontends():
    report = blamed(Formula(lambda x: torch.nn.functional.softplus(x, threshold=0.5)))
    assert (report.kind, report.stage, report.pass_pipeline) == ("logic", "frontend", None)


@pytest.mark.parametrize("capture", [lambda module, _: module, captured, torch.export.export])
def test_a_plain_conversion_is_repeated_from_the_saved_model(capture, tmp_path):
    module = Formula(lambda x: x % 1)
    from_torch(module, {"x": X})[0].save(str(tmp_path / "model.mlpackage"))
    report = milrun.parity(tmp_path / "model.mlpackage", capture(module, (X,)), X.numpy(), blame=True)
    assert report.stage == "common::noop_elimination"
    assert report.stage not in report.pass_pipeline.passes


def test_nothing_is_blamed_where_converting_again_does_not_repeat_the_fault():
    other = from_torch(nn.Sequential(nn.Linear(6, 2)), {"x": X})[0]
    for convert, words in ((True, "without this fault"), (lambda: 1 / 0, "ZeroDivisionError")):
        report = milrun.parity(other, NETWORK, X, blame=convert)
        assert (report.verdict, report.stage) == ("fail", None)
        assert words in report.hints[-1]


def test_a_pass_is_not_converted_again():
    assert milrun.parity(from_torch(NETWORK, {"x": X})[0], NETWORK, X, blame=pytest.fail).stage is None
