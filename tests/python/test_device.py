"""`milrun.check`, the Neural Engine's limit on sums, and what `milrun.convert` does about both."""

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import Formula, from_torch, needs_tracing, rules_of
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
from torch import nn

import milrun
from milrun.lowering import mil_rewrites

IOS17 = {"minimum_deployment_target": ct.target.iOS17}
IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@needs_tracing
def test_check_names_the_module_and_places_each_op():
    net = nn.Sequential(nn.Conv3d(1, 2, 1), nn.ReflectionPad3d(1), Formula(lambda x: x.tan().relu()))
    check = milrun.check(from_torch(net, {"x": torch.randn(1, 1, 3, 3, 3)}, **IOS18)[0])
    (finding,) = check.findings
    assert not check and (finding.rule, finding.severity, finding.module) == ("pad_on_leading_axis", "refused", "1")
    assert [(op.type, op.neural_engine) for op in check.ops if op.splits] == [("tan", False)]
    assert check.neural_engine.can.share == 1 and repr(check).startswith("REFUSED")


def test_check_foresees_the_warnings_about_outputs():
    def findings(net, **options):
        return rules_of(milrun.check(from_torch(net, {"x": torch.rand(1, 3, 2, 2)}, **options)[0]).findings)

    image = {"outputs": [ct.ImageType("y")]}
    assert findings(nn.Sigmoid(), **image) == ["dark_image"]
    assert findings(Formula(lambda x: x.sigmoid() * 255), **image) == []

    logits, labels = nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), ct.ClassifierConfig(["cat", "dog"])
    assert findings(logits, classifier_config=labels) == ["scores_are_no_probabilities"]
    assert findings(nn.Sequential(logits, nn.Softmax(1)), classifier_config=labels) == []


@pytest.mark.parametrize(("ios", "macos"), [("15", "12"), ("16", "13"), ("17", "14"), ("18", "15"), ("26", "26")])
def test_check_names_the_oldest_systems(ios, macos):
    model = from_torch(nn.ReLU(), {"x": torch.rand(2)}, minimum_deployment_target=getattr(ct.target, f"iOS{ios}"))[0]
    needs = milrun.check(model).needs
    assert (needs.ios, needs.macos) == (ios, macos)


def test_check_looks_at_every_enumerated_shape():
    def findings(*lengths):
        inputs = [ct.TensorType("x", listed(*lengths))]
        pairs = Formula(lambda x: x.reshape(-1, 8))
        return milrun.check(from_torch(pairs, {"x": torch.rand(2, 4)}, inputs=inputs, **IOS18)[0]).findings

    assert findings(2, 4, 6) == []
    (finding,) = findings(2, 4, 5, 7)
    assert finding.rule == "listed_shape_cannot_run" and "when input 'x' is [5, 4]" in finding.message
    assert rules_of(findings(3, 4, 5)) == ["default_cannot_run"]


def up_and_down():
    """Its sum climbs to twice its input, and ends at once that."""
    net = nn.Linear(3, 1, bias=False)
    net.weight.data = torch.tensor([[1.0, 1, -1]])
    return net


def test_a_sum_that_only_the_neural_engine_overflows_is_cured():
    net, x = up_and_down(), torch.full((1, 3), 20000.0)
    plain = from_torch(net, {"x": x}, **IOS18)[0]
    assert rules_of(milrun.parity(plain, net, x).warnings) == ["sum_near_limit"]
    assert milrun.parity(plain, net, x, precision="ane").kind == "overflow"
    assert milrun.parity(milrun.convert(net, x, **IOS18).model, net, x, precision="ane", strict=True)


def test_an_audit_names_the_tightest_op_and_any_other_near_the_limit():
    model = from_torch(Formula(lambda x: (x * 3).relu() * 0.5), {"x": torch.ones(2)}, **IOS18)[0]
    ample, near = (milrun.parity(model, None, torch.full((2,), x)) for x in (1.0, 8000.0))
    counts = [text.count("to the fp16 limit") for text in (str(near), ample.to_text(True), near.to_text(True))]
    assert counts[0] == counts[1] == 1 < counts[2]


def test_one_large_sum_is_found_among_many_samples():
    net, samples = up_and_down(), [torch.rand(1, 3) + 1 for _ in range(40)]
    model = from_torch(net, {"x": samples[0]}, **IOS18)[0]
    assert milrun.parity(model, net, data=samples, strict=True)
    samples[23] = torch.full((1, 3), 16384.0)  # fp16 makes no error here, so it is not among the worst.
    report = milrun.parity(model, net, data=samples)
    assert report and rules_of(report.warnings) == ["sum_near_limit"] and report.op_selector


def assert_mended(net, example, rules, **options):
    """A plain conversion breaks `rules`, or raises if there are none, and the repaired one breaks nothing."""
    example = example if isinstance(example, tuple) else (example,)
    named = {f"x{i}": each for i, each in enumerate(example)}
    if rules:
        assert set(rules_of(milrun.check(from_torch(net, named, **options)[0]).findings)) == set(rules)
    else:
        with pytest.raises(ValueError, match=r"(?i)enumerated"):
            from_torch(net, named, **options)
    result = milrun.convert(net, example, **options)
    assert result.report and milrun.check(result.model).findings == []
    return result


@pytest.mark.parametrize(
    ("net", "shape", "rules"),
    [
        (nn.ReflectionPad3d((1, 2, 0, 1, 2, 1)), (1, 2, 3, 4, 5), ["pad_on_leading_axis"]),
        (nn.ReplicationPad2d((7, 1, 0, 4)), (1, 2, 1, 2), ["pad_too_wide"]),
        (nn.ReplicationPad3d((0, 0, 1, 0, 5, 3)), (1, 1, 2, 3, 2), ["pad_on_leading_axis", "pad_too_wide"]),
        (Formula(lambda x: (x[0] @ x, x[1] @ x.T)), (3, 3), ["rank_1_matmul"]),
    ],
)
def test_refused_ops_are_written_in_others(net, shape, rules):
    assert_mended(net, torch.randn(shape), rules, **IOS18)


@pytest.mark.parametrize("product", [lambda x: x[0, 0] @ x, lambda x: x @ x[0, 0]])
def test_products_with_vectors_that_the_converter_gets_wrong_end_in_a_model_that_loads(product):
    result = milrun.convert(Formula(product), torch.randn(2, 3, 3), **IOS18)
    assert result.report and milrun.check(result.model)


def test_an_int32_linear_stays_exact():
    weight, bias, x = np.int32([[40001, 3], [-7, 1]]), np.int32([1, 2]), np.int32([1001, 5])
    program = mb.program([mb.TensorSpec((2,), types.int32)], opset_version=ct.target.iOS18)(
        lambda x: mb.linear(x=x, weight=weight, bias=bias, name="y")
    )
    assert rules_of(milrun.check(ct.convert(program, **IOS18)).findings) == ["int32_linear"]
    model = mil_rewrites.convert_rewriting(program, [mil_rewrites.integer_matmul], **IOS18)
    assert milrun.check(model) and milrun.load(model).predict({"x": x})["y"].tolist() == (weight @ x + bias).tolist()


def test_the_script_repeats_a_mend_and_a_cure_and_registers_nothing():
    net = Formula(lambda x: ((nn.functional.linear(x[0], x) * 300).square() + 1).sqrt())
    x, passes = torch.randn(4, 4), dict(PASS_REGISTRY.passes)
    result = milrun.convert(net, x, outputs=[ct.TensorType("y")], **IOS18)
    scope = {"module": net, "example": (x,)}
    exec(result.script, scope)
    assert len(result.repairs) == 2 and "milrun" not in result.script and passes == PASS_REGISTRY.passes
    assert milrun.parity(scope["mlmodel"], net, x, strict=True)
    assert [each.name for each in milrun.load(scope["mlmodel"]).outputs] == ["y"]


class Both(nn.Module):
    def forward(self, a, b):
        return a[:, 1:].sum() + b.sum()


def listed(*lengths, **options):
    return ct.EnumeratedShapes([(length, 4) for length in lengths], **options)


@pytest.mark.parametrize(
    ("first", "second", "target", "rules"),
    [
        (listed(2, 6), (ct.RangeDim(1, 8), 4), IOS18, ["mixed_flexibility"]),
        (listed(*range(1, 130)), (2, 4), IOS18, ["too_many_shapes"]),
        ((ct.RangeDim(0, 8, 2), 4), (2, 4), IOS18, ["range_from_zero"]),
        (listed(2, 6), listed(2, 3), IOS17, []),
        (listed(2, 6), listed(2, 3, 4), IOS18, []),
    ],
)
def test_refused_shapes_give_way_to_ones_that_take_the_same_inputs(first, second, target, rules):
    inputs = [ct.TensorType("a", first), ct.TensorType("b", second)]
    before = [repr(each.shape) for each in inputs]
    result = assert_mended(Both(), (torch.rand(2, 4), torch.rand(2, 4)), rules, inputs=inputs, **target)
    assert milrun.parity(result.model, Both(), (torch.rand(6, 4), torch.rand(2, 4)))
    assert [repr(each.shape) for each in inputs] == before
