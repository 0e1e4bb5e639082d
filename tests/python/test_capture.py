"""`milrun.convert` takes a module as its user calls it, and a pass covers more than the example."""

import copy
import json
import sys
from dataclasses import dataclass

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import CAN_TRACE, FP32, Formula
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.optimize.torch import quantization
from torch import nn

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def features_of(result):
    assert result, result
    model = milrun.load(result.model)
    return [each.name for each in model.inputs], [each.name for each in model.outputs]


def outputs_of(result, *values):
    model = milrun.load(result.model)
    return model.predict({each.name: value for each, value in zip(model.inputs, values, strict=True)})


class Skipping(nn.Module):
    def forward(self, ids, mask=None, places=None, *, doubles=False, **more):
        y = ids * (1 if mask is None else mask) + (0 if places is None else places) + sum(more.values())
        return {"logits": y * (1 + doubles), "states": (y.sin(), None, y.cos())}


def test_keywords_may_skip_parameters_and_hold_flags():
    x, y = torch.randn(2, 3), torch.randn(2, 3)
    example = {"extra": x * y, "places": y, "doubles": True, "ids": x, "mask": None}
    result = milrun.convert(Skipping(), example, data=[example], **FP32)
    assert features_of(result) == (["ids", "places", "extra"], ["logits", "states_0", "states_2"])
    np.testing.assert_allclose(outputs_of(result, y, x, x)["logits"], 2 * (y + 2 * x), rtol=1e-5)


@dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


class Nested(nn.Module):
    def forward(self, pair, table, *rest):
        return Pair(pair.left - pair.right, table["a"][1] * table["a"][0] - rest[0] / rest[1])


def test_arguments_may_be_nested_or_variable():
    a, b, c, d, e = torch.rand(5, 3) + 1
    result = milrun.convert(Nested(), (Pair(a, b), {"a": [c, d]}, e, 2.0), **FP32)
    inputs = ["pair_left", "pair_right", "table_a_0", "table_a_1", "input_2", "input_3"]
    assert features_of(result) == (inputs, ["left", "right"])
    np.testing.assert_allclose(outputs_of(result, a, b, c, d, e, [4.0])["right"], c * d - e / 4, rtol=1e-5)


class Difference(nn.Module):
    def forward(self, a, b):
        return {"scores": a - b, "boxes": a.sin(), "a": a, "same": a}


def test_inputs_and_outputs_go_by_their_names_in_any_order():
    a, b = torch.randn(2, 3), torch.randn(3)
    inputs = [ct.TensorType("b", b.shape), ct.TensorType("a", a.shape)]
    outputs = [ct.TensorType(name) for name in ("boxes", "scores", None, "copy")]
    result = milrun.convert(Difference(), (a, b), inputs=inputs, outputs=outputs, **FP32)
    assert features_of(result) == (["a", "b"], ["scores", "boxes", "a_output", "copy"])
    np.testing.assert_allclose(outputs_of(result, a, b)["scores"], a - b, rtol=1e-5)


@pytest.mark.parametrize("is_exported", [False, True])
def test_bfloat16_weights_are_widened_in_a_copy(is_exported):
    net, ids = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 4)).bfloat16(), torch.tensor([[1, 2, 3]])
    result = milrun.convert(torch.export.export(net, (ids,)) if is_exported else net, ids, **IOS18)
    assert result and net[1].weight.dtype == torch.bfloat16
    assert milrun.parity(result.model, copy.deepcopy(net).float(), ids + 5)


def test_an_example_of_size_one_can_be_flexible():
    net, sizes = nn.Linear(8, 4), (ct.RangeDim(1, 16, 1), ct.RangeDim(1, 9, 1), 8)
    result = milrun.convert(net, torch.randn(1, 1, 8), inputs=[ct.TensorType("x", sizes)], **IOS18)
    assert result and milrun.parity(result.model, net, torch.randn(3, 7, 8))


def test_an_exported_program_keeps_its_shapes_and_its_example():
    class Halves(nn.Module):
        def forward(self, x, y):
            return x.reshape(2, -1).sum(0) / y.shape[0] + y

    size = torch.export.Dim("size", min=2, max=32)
    program = torch.export.export(Halves(), (torch.rand(8), torch.rand(4)), dynamic_shapes=[{0: 2 * size}, {0: size}])
    result = milrun.convert(program, **IOS18)
    assert result and milrun.parity(result.model, Halves(), (torch.rand(64), torch.rand(32)))


def with_lengths(formula):
    inputs = [ct.TensorType("x", (1, ct.RangeDim(1, 40, 8), 4))]
    return milrun.convert(Formula(formula), torch.randn(1, 8, 4), inputs=inputs, **IOS18)


ASSUMED = {
    "x.shape[1] == 8": lambda x: x.sum(1) / int(x.shape[1]),
    "x.shape[1] <= 16": lambda x: x * 0.5 if x.shape[1] > 16 else x.sin(),
    "x.shape[1] != 1": lambda x: x.cos() if x.shape[1] == 1 else x.sin(),
    "x.shape[1] != 23": lambda x: x.cos() if x.shape[1] == 23 else x.sin(),
}


@pytest.mark.parametrize("assumption", ASSUMED)
def test_what_export_assumed_of_a_size_is_told_with_its_line(assumption):
    report = with_lengths(ASSUMED[assumption]).report
    assert (report.verdict, report.mistake, report.culprit) == ("fail", "assumed_by_export", None), report
    (facts,) = (each["facts"] for each in report.findings if each["rule"] == "assumed_by_export")
    line = ASSUMED[assumption].__code__.co_firstlineno
    assert (facts["assumption"], facts["file"], facts["line"]) == (assumption, __file__, line)


def test_an_assumption_that_changes_nothing_is_no_failure():
    result = with_lengths(lambda x: x[:, :100].sin() if x.shape[1] < 20 else x.sin())
    assert result and not result.report.warnings


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x / x.abs().max().item(),
        lambda x: x * 2 if x.sum() > 0 else -x,
        lambda x: x.cos() if x.min().item() < 0 else x,
        lambda x: x.narrow(1, (x.sum() < 0).long() - 3, 2),
        lambda x: x.cos() if 0 in x.clamp(min=0) else x,
    ],
)
def test_no_value_of_the_example_is_frozen(formula):
    example = torch.rand(1, 8)
    result = milrun.convert(Formula(formula), example, **FP32)
    assert result and milrun.parity(result.model, Formula(formula), -3 * example)


def refusing(x):
    if (x > 1e3).any():
        raise ValueError("too large")
    if x.min().item() < -1e3:
        raise ValueError("too small")
    return x.sin()


def only_eager(x):
    if torch.compiler.is_exporting():
        raise RuntimeError("not under export")
    return x.cos()


def test_a_path_on_which_the_module_refuses_its_input_is_left_out():
    assert milrun.convert(Formula(refusing), torch.rand(8), **FP32)


@pytest.mark.parametrize("rare", [only_eager, lambda x: x.reshape(json.loads(json.dumps(x.argmax().item() * 0 + 8)))])
def test_a_path_that_raises_only_under_export_is_not_left_out(rare):
    module = Formula(lambda x: rare(x) if (x > 1e3).all() else x.sin())
    result = milrun.convert(module, torch.rand(8), **FP32)
    assert not result or milrun.parity(result.model, module, torch.rand(8) + 2e3)


def test_a_module_that_behaves_otherwise_under_export_is_not_blamed_on_the_converter(conversions):
    def two_faced(x):
        return x.cos() if torch.compiler.is_exporting() or torch.jit.is_tracing() else x.sin()

    result = milrun.convert(Formula(two_faced), torch.rand(8))
    assert result.report.findings[-1]["rule"] == "capture_blamed" and len(conversions) <= 2, result


def test_a_value_that_leaves_torch_is_not_traced():
    result = milrun.convert(Formula(lambda x: x + torch.from_numpy(np.sign(x.numpy()))), torch.rand(8))
    assert result.model is None and result.report.findings[0]["facts"]["line"] == sys._getframe().f_lineno - 1


def test_what_only_export_refuses_is_traced_where_torch_can():
    result = milrun.convert(Formula(lambda x: x * torch.arange(8.0).numpy().std()), torch.rand(8))
    assert bool(result) == CAN_TRACE and ("other_frontend" in [each.rule for each in result.repairs]) == CAN_TRACE


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))
        self.register_buffer("last", torch.zeros(8))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.total, self.last = self.total + x.sin(), x
        self.calls += 1
        return self.total * 2


def test_a_buffer_that_a_later_step_shows_is_a_state():
    net, x = nn.Sequential(Running()), torch.rand(8)
    result = milrun.convert(net, x, **IOS18)
    assert result and len(milrun.load(result.model).states) == 1 and not net[0].total.any()
    assert milrun.parity(result.model, net, [(x,), (-x,), (x,)])
    assert milrun.convert(net, x, minimum_deployment_target=ct.target.iOS17).report.mistake == "state_left_out"


class Cached(nn.Module):
    """As in Apple's recipe, the mask's width says where the new keys go."""

    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 1, 2, 16, 4))

    def forward(self, x, causal_mask):
        end = causal_mask.shape[-1]
        self.keys[1, :, :, end - x.shape[2] : end] = x.tanh()
        past = self.keys[1, :, :, :end]
        return nn.functional.scaled_dot_product_attention(x, past, past, causal_mask)


def test_a_cache_is_written_where_the_sizes_say():
    def step(count, end):
        return torch.randn(1, 2, count, 4), torch.full((count, end), -torch.inf).triu(end - count + 1)[None, None]

    count, end = ct.RangeDim(1, 16, 1), ct.RangeDim(1, 16, 1)
    inputs = [ct.TensorType("x", (1, 2, count, 4)), ct.TensorType("causal_mask", (1, 1, count, end))]
    states = [ct.StateType(ct.TensorType(shape=(2, 1, 2, 16, 4)), "keys")]
    result = milrun.convert(Cached(), [step(3, 3), step(1, 4)], inputs=inputs, states=states, **IOS18)
    assert result, result
    assert milrun.parity(result.model, Cached(), [step(5, 5), step(1, 6), step(10, 16)])


def test_weights_that_coremltools_own_optimizer_marked_are_compressed():
    net = nn.Sequential(nn.Linear(64, 64))
    config = quantization.PostTrainingQuantizerConfig.from_dict({"global_config": {"weight_dtype": "int8"}})
    result = milrun.convert(quantization.PostTrainingQuantizer(net, config).compress(), torch.randn(1, 64), **IOS18)
    assert result and result.model._mil_program.find_ops(op_type="constexpr_blockwise_shift_scale"), result


class Masked(nn.Module):
    def forward(self, x, attention_mask):
        return x.cos() * attention_mask.float().ceil()


@pytest.mark.parametrize("op", ["ceil", "cos"], ids=["a padded mask", "other values"])
def test_a_fault_that_the_example_hides_is_found(monkeypatch, op):
    def ones(context, node):
        context.add(mb.pow(x=context[node.inputs[0]], y=0.0, name=node.name))

    monkeypatch.setitem(_TORCH_OPS_REGISTRY.name_to_func_mapping, op, ones)
    example = torch.zeros(1, 6), torch.ones(1, 6, dtype=torch.int32)
    result = milrun.convert(Masked(), example, **FP32)
    assert result.report.kind == "logic" and milrun.parity(result.model, Masked(), example)
