"""Mistakes that the converter repeats faithfully are named, against the module and against its trace."""

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, captured, from_torch, needs_tracing, rules_of
from torch import nn

import milrun


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def conversion(module, examples, inputs):
    def convert():
        return ct.convert(captured(module, examples, inputs), inputs=inputs, **FP32)

    return convert


def assert_named(rule, convert, module, inputs):
    report = milrun.parity(convert(), module, inputs, blame=convert)
    assert (report.verdict, report.mistake, report.culprit, report.stage) == ("fail", rule, None, None), report
    assert report.findings[1]["rule"] == rule and f"milrun explain {rule}" in str(report) and report.fixes
    return report


def assert_fails_unless_accepted(mistake, *arguments):
    report, accepted = (milrun.parity(*arguments, ignore=ignore) for ignore in ([], [mistake]))
    assert (report.verdict, report.kind, report.mistake) == ("fail", "logic", mistake)
    assert accepted and rules_of(accepted.warnings) == [mistake]


@needs_tracing
def test_training_mode():
    net, x = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.ReLU()), torch.randn(2, 4, 20)
    convert = conversion(net, x, [ct.TensorType("x", x.shape)])
    assert_named("traced_in_training_mode", convert, net, x)
    model, traced = convert(), torch.jit.trace(net, x, check_trace=False)
    assert_fails_unless_accepted("traced_in_training_mode", model, traced, x)
    assert milrun.parity(model, net.eval(), x).mistake == "traced_in_training_mode"


def test_running_statistics_that_the_converter_ignores_are_not_the_users_mistake():
    net, x = nn.InstanceNorm1d(4, track_running_stats=True).eval(), torch.randn(2, 4, 20) + 3
    report = milrun.parity(*from_torch(net, {"x": x}, **FP32), x)
    assert (report.kind, report.mistake, report.source_op["name"]) == ("logic", None, "aten::instance_norm")


def test_a_norm_without_running_statistics_is_not_in_training():
    net, x = nn.BatchNorm1d(4, track_running_stats=False), torch.randn(2, 4, 20)
    assert milrun.parity(*from_torch(net, {"x": x}, **FP32), x, strict=True)


class Masking(nn.Module):
    def forward(self, values, mask):
        return values.tanh() * mask


def test_inputs_named_in_another_order():
    net, examples = Masking(), (torch.randn(2, 4), torch.rand(2, 4))
    convert = conversion(net, examples, [ct.TensorType(name, (2, 4)) for name in ("mask", "values")])
    assert_named("misnamed_inputs", convert, net, {"values": examples[0], "mask": examples[1]})
    assert_fails_unless_accepted("misnamed_inputs", convert(), captured(net, examples))

    examples = (torch.randn(2, 4), torch.rand(4))
    model = conversion(net, examples, [ct.TensorType("mask", (2, 4)), ct.TensorType("values", (4,))])()
    report = milrun.parity(model, net, {"values": examples[0], "mask": examples[1]})
    assert (report.verdict, report.mistake) == ("error", "misnamed_inputs")


class Refiner(nn.Module):
    def forward(self, x, rounds):
        for _ in range(int(rounds)):
            x = x + x.sin()
        return x


@needs_tracing
def test_a_loop_frozen_by_tracing():
    net, examples = Refiner(), (torch.randn(4), torch.tensor([30], dtype=torch.int32))
    convert = conversion(net, examples, [ct.TensorType("x", (4,)), ct.TensorType("rounds", (1,), np.int32)])
    report = assert_named("frozen_by_tracing", convert, net, (examples[0], torch.tensor([1])))
    assert "test_mistakes.py" in report.hints[0] and "'rounds'" in report.hints[0]
    assert rules_of(milrun.parity(convert(), torch.jit.trace(net, examples)).warnings) == ["unread_input"]


@needs_tracing
def test_a_branch_frozen_by_tracing():
    net, x = Formula(lambda x: x.exp() if x.sum() > 0 else x.cos()), torch.rand(8)
    assert_named("frozen_by_tracing", conversion(net, x, [ct.TensorType("x", (8,))]), net, -x)


def test_a_branch_on_a_size_frozen_by_either_capture():
    net, inputs = (
        Formula(lambda x: x.cos() if x.shape[0] > 4 else x.sin()),
        [ct.TensorType("x", (ct.RangeDim(1, 8, 3), 4))],
    )
    assert_named("frozen_by_tracing", conversion(net, torch.randn(3, 4), inputs), net, torch.randn(5, 4))


@needs_tracing
@pytest.mark.parametrize(
    "formula", [lambda x: x / len(x), lambda x: x.reshape(int(x.shape[0]), 2, 2)], ids=["wrong", "stuck"]
)
def test_a_size_frozen_by_tracing(formula):
    net, inputs = Formula(formula), [ct.TensorType("x", (ct.RangeDim(1, 8, 3), 4))]
    assert_named("frozen_by_tracing", conversion(net, torch.randn(3, 4), inputs), net, torch.randn(5, 4))


@needs_tracing
def test_a_model_must_run_at_a_shape_that_it_allows_whatever_the_source_does():
    net, inputs = Formula(lambda x: x.reshape(3, 2, 2)), [ct.TensorType("x", (ct.RangeDim(1, 8, 3), 4))]
    model, traced = from_torch(net, {"x": torch.randn(3, 4)}, inputs=inputs)
    assert [milrun.parity(model, source).kind for source in (net, traced, None)] == ["shape"] * 3


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(4))

    def forward(self, x):
        self.level = 0.5 * self.level + x
        return self.level.tanh()


def test_a_buffer_that_is_no_state():
    net, x = Smoother(), torch.randn(4)
    convert = conversion(Formula(torch.tanh), x, [ct.TensorType("x", (4,))])
    assert "'level'" in assert_named("state_left_out", convert, net, [(x,), (x,)]).hints[0]
    assert_fails_unless_accepted("state_left_out", convert(), net, x)


@pytest.mark.parametrize(("shape", "kind"), [((2, 3, 4), "shape"), ((2, 3, 3), "logic")])
def test_an_output_that_is_only_transposed(shape, kind):
    x = torch.randn(shape)
    convert = conversion(Formula(lambda x: x.exp().transpose(1, 2)), x, [ct.TensorType("x", shape)])
    report = milrun.parity(convert(), Formula(torch.exp), x, blame=convert)
    assert (report.kind, report.stage) == (kind, None)
    assert report.findings[1]["facts"]["order"] == [0, 2, 1] and report.findings[-1]["rule"] == "capture_blamed"
