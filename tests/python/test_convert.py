"""`milrun.convert`."""

import copy
import logging
import subprocess
import sys

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import FP32, Formula, from_torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from PIL import Image
from torch import nn
from torchvision import transforms

import milrun
from milrun.lowering.arithmetic import REWRITES
from milrun.lowering.capture import Rewriting

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def conversions(monkeypatch):
    """The calls of `ct.convert` so far."""
    calls, convert = [], ct.convert
    monkeypatch.setattr(
        ct, "convert", lambda *arguments, **options: calls.append(options) or convert(*arguments, **options)
    )
    return calls


def names_of(model):
    description = model.get_spec().description
    return [each.name for each in (*description.input, *description.output)]


def test_a_correct_model_costs_one_conversion(conversions):
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    before = copy.deepcopy(net.state_dict())
    result = milrun.convert(net, torch.randn(2, 4), **IOS18)
    assert result.report and result.repairs == [] and len(conversions) == 1
    assert net.training and all(torch.equal(before[name], value) for name, value in net.state_dict().items())


class RmsNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


def test_a_cure_covers_like_layers_and_holds_on_larger_inputs(conversions):
    net = nn.Sequential(
        RmsNorm(), nn.Linear(16, 16), Formula(lambda x: x * 2000), RmsNorm(), nn.Linear(16, 16), RmsNorm()
    )
    result = milrun.convert(net, torch.randn(4, 16), **IOS18)
    assert len(conversions) == 2 and "100% of the multiply-adds at fp16" in result.repairs[0]
    assert milrun.parity(result.model, net, torch.randn(4, 16) * 1000, strict=True)  # Now the first norm is at risk.


def test_an_overflow_that_the_outputs_bear_is_cured_too():
    net, x = Formula(lambda x: x + 1 / (x.abs() + 300).square()), torch.randn(8)
    result = milrun.convert(net, x, **IOS18)
    assert result.repairs and milrun.parity(result.model, net, x, strict=True)


def test_a_cure_holds_on_all_the_samples():
    def both(x):
        return (x[0] * x[0]).sqrt() + x[1].exp().log()

    net, samples = Formula(both), [torch.tensor([[400.0], [1]]), torch.tensor([[1.0], [20]]), torch.ones(2, 1)]
    model = from_torch(net, {"x": samples[0]}, **IOS18)[0]
    selector = milrun.parity(model, net, data=samples).op_selector
    assert milrun.parity(
        eval(f"from_torch(net, {{'x': samples[0]}}, {selector}, **IOS18)")[0], net, data=samples, strict=True
    )


def beside_an_overflow(raised, **options):
    """`raised` adds 1000, where fp16's step is 0.5. So 0.5005 happens to come back as it was, and 0.3 does not."""
    net = Formula(lambda x: ((x[:1] * x[:1]).sqrt(), raised(x[1:]).abs() - 1000))
    result = milrun.convert(net, torch.tensor([[400.0], [0.5005]]), **IOS18, **options)
    assert result.report
    return result.repairs[-1], milrun.parity(result.model, net, torch.tensor([[400.0], [0.3]]))


def test_a_cure_does_not_rest_on_lucky_rounding_where_that_costs_no_product():
    repair, on_another_input = beside_an_overflow(lambda y: y + 1000)
    assert on_another_input and "chance" not in repair


def test_a_cure_that_rests_on_lucky_rounding_is_not_offered_unless_that_is_accepted():
    weight, bias = torch.ones(1, 1), torch.tensor([1000.0])

    def raised(y):
        return nn.functional.linear(y, weight, bias)

    repair, on_another_input = beside_an_overflow(raised)
    assert on_another_input and "all of it at fp32" in repair
    repair, on_another_input = beside_an_overflow(raised, ignore=["cure_by_chance"])
    assert not on_another_input and repair.startswith("Kept")


def test_a_mask_of_finfo_min_and_an_overflow_behind_it_are_both_repaired():
    def attend(x):
        keep = (torch.arange(8) < 5).to(x.dtype) * (x[0] == x[0])
        return RmsNorm()(500 * (x + (1 - keep) * torch.finfo(torch.float32).min).softmax(-1) * 8)

    net, x = Formula(attend), torch.randn(4, 8)
    result = milrun.convert(net, x, **IOS18)
    assert result.report and milrun.parity(result.model, net, torch.randn(4, 8))
    selector = milrun.parity(from_torch(net, {"x": x}, **IOS18)[0], net, x).op_selector
    assert milrun.parity(eval(f"from_torch(net, {{'x': x}}, {selector}, **IOS18)")[0], net, x)


def spelled_out_attention(x, mask):
    scores = x @ x.transpose(1, 2) + mask
    weights = (scores - scores.amax(-1, True)).exp()
    return weights / weights.sum(-1, True) @ x


def repair_of_mask(attend, example):
    """Judged on an input with a row that is all masked."""
    net = Formula(lambda x: attend(x, (x < 0) * torch.finfo().min))
    result = milrun.convert(net, example, **IOS18)
    assert result and milrun.parity(result.model, net, torch.rand(1, 4, 4) - torch.eye(4)[:, :1])
    assert len(result.repairs) == 1, result
    return result.repairs[0]


@pytest.mark.parametrize(
    "attend",
    [
        lambda x, mask: (x @ x.transpose(1, 2) + mask).softmax(-1) @ x,
        lambda x, mask: nn.functional.scaled_dot_product_attention(x, x, x, mask),
    ],
    ids=["softmax", "fused"],
)
def test_a_clamped_mask_still_gives_an_even_row_where_all_is_masked(attend):
    assert "Clamped" in repair_of_mask(attend, torch.rand(1, 4, 4) - torch.ones(4, 4).triu(1))


def test_a_mask_that_cannot_be_clamped_stays_at_fp32():
    assert "at fp32" in repair_of_mask(spelled_out_attention, torch.rand(1, 4, 4) - torch.ones(4, 4).triu())


def repairs_of_mask_and_overflow(value):
    net = Formula(lambda x: RmsNorm()(4000 * x.masked_fill(torch.ones(4, 8).triu(2) > 0, value).softmax(-1)))
    result = milrun.convert(net, torch.randn(4, 8), **IOS18)
    assert result
    return " ".join(result.repairs)


def test_a_mask_is_clamped_though_an_overflow_is_the_culprit():
    repairs = repairs_of_mask_and_overflow(torch.finfo().min)
    assert "Clamped" in repairs and "softmax" not in repairs


def test_a_mask_that_is_infinite_in_the_source_is_not_said_to_be_clamped():
    assert "Clamped" not in repairs_of_mask_and_overflow(-torch.inf)


def test_a_large_bound_is_not_taken_for_a_mask():
    net = Formula(lambda x: ((x + (x < 0) * torch.finfo().min).softmax(-1), x.clamp(-1e9, 1e9)))
    result = milrun.convert(net, torch.randn(4, 8), **IOS18)
    assert "Clamped" in result.repairs[0]
    assert milrun.parity(result.model, net, torch.eye(4, 8) * 30000)


def write_through_view(x):
    y = x.clone()
    y.view(-1).relu_()
    return y


def masked_write(x):
    flags = x > 0
    flags[x.abs() > 1] = False
    return flags


def masked_values(x):
    y, mask = x.clone(), torch.tensor([True, False, True, False])
    y[mask] = x[:2] * 2
    return y


BUGS = {
    "a pass": (lambda x: x.int().float().bool(), "pass common::cast_optimization"),
    "the frontend": (write_through_view, "torch.export"),
    "a decomposition": (lambda x: nn.functional.softplus(x, threshold=0.5), "decomposition"),
    "an op that raises": (lambda x: torch.lerp(x, x.cos(), x.sin()).xlogy(x.exp()), "decomposition"),
    "a decomposition into primitives": (lambda x: x.var(), "decomposition"),
    "a rewrite": (lambda x: x.argmax(), "Wrote aten::argmax"),
    "an op that was folded": (lambda x: x + torch.full_like(x.int(), 2.5), "aten::full_like"),
    "a folded op with no rewrite": (lambda x: x + torch.arange(0.5, 5, dtype=torch.int64), "aten::arange"),
    "an op on constants": (lambda x: x + nn.functional.softplus(torch.ones(5), threshold=0.5), "aten::softplus"),
    "a rewrite of an op that raises": (lambda x: x.diagonal() + x.diagonal(1), "Wrote aten::diagonal"),
    "linspace": (lambda x: torch.linspace(0, x.abs().sum(), steps=10), ""),
    "tensor_split": (lambda x: x.flatten()[:10].tensor_split(4), ""),
    "index_put of bools": (masked_write, ""),
    "index_put of rows": (masked_values, ""),
}


@pytest.mark.parametrize(("formula", "words"), BUGS.values(), ids=BUGS)
def test_a_converter_bug_is_repaired_for_other_inputs_too(formula, words):
    registered = dict(_TORCH_OPS_REGISTRY.name_to_func_mapping)
    net = Formula(formula)
    result = milrun.convert(net, torch.randn(4, 5), **FP32, **IOS18)
    assert result.report and words in " ".join(result.repairs), result
    assert all(milrun.parity(result.model, net, torch.randn(4, 5) * 30**i) for i in range(2))
    assert registered == _TORCH_OPS_REGISTRY.name_to_func_mapping


F = nn.functional
IMAGE = torch.arange(2 * 7 * 9.0).reshape(1, 2, 7, 9).sin() * 9
GRID = torch.arange(-2, 3)
CALLS = {
    "linspace": lambda: (torch.linspace(-1, torch.tensor(998), 10), torch.linspace(0.5, -2, 7, dtype=torch.int64)),
    "sum": lambda: IMAGE.sum(2, keepdim=True, dtype=torch.int64),
    "cumprod": lambda: IMAGE.cumprod(1, dtype=torch.int32),
    "full_like": lambda: (torch.full_like(GRID, 2.5), torch.full_like(GRID > 0, -1)),
    "argmin": lambda: (IMAGE.argmin(), IMAGE.argmin(keepdim=True)),
    "atan2": lambda: torch.atan2(GRID, GRID[:, None]),
    "clamp": lambda: GRID.clamp(GRID.flip(0), GRID * 0),
    "reciprocal": lambda: GRID.reciprocal(),
    "logcumsumexp": lambda: (IMAGE * 1000).logcumsumexp(2),
    "narrow": lambda: (IMAGE.narrow(3, -2, 2), IMAGE.narrow(-2, 1, 3)),
    "diagonal": lambda: [IMAGE.diagonal(offset, *axes) for offset in (-3, 0, 1) for axes in ((2, 3), (-1, 1))],
    "pad": lambda: (F.pad(GRID, (0, 1), value=2.5), F.pad(GRID > 0, (1, 1), "constant", 0.5), F.pad(GRID, (1, 0))),
    "instance_norm": lambda: F.instance_norm(IMAGE, GRID[:2] * 1.0, GRID[3:] * 1.0, use_input_stats=False),
    "avg_pool2d": lambda: [
        *(
            F.avg_pool2d(IMAGE, (4, 3), step, pad, True, counts)
            for step in (2, 3)
            for pad in (0, 1)
            for counts in (True, False)
        ),
        F.avg_pool2d(IMAGE.long(), 3),
    ],
    "max_pool2d": lambda: [F.max_pool2d(IMAGE, (4, 2), step, pad, ceil_mode=True) for step in (2, 3) for pad in (0, 1)],
    "conv_transpose2d": lambda: F.conv_transpose2d(IMAGE, IMAGE[0, :, None], GRID[:2] * 1.0, 2, (0, 2), (2, 1), 2, 3),
    "_upsample_bilinear2d_aa": lambda: [
        torch._C._nn._upsample_bilinear2d_aa(IMAGE, size, corners, None)
        for size in ([3, 4], [9, 5])
        for corners in (False, True)
    ],
    "tensor_split": lambda: (*IMAGE.tensor_split(4, 3), *IMAGE.tensor_split([1, 5], 2)),
    "index_put": lambda: (GRID.index_put((GRID > 0,), GRID[:2]), GRID.index_put((GRID != 1,), GRID[0], True)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_rewrite_computes_what_its_op_does(name):
    results = []
    with Rewriting(**{name: lambda *given, **more: results.append(REWRITES[name](*given, **more)) or results[-1]}):
        rewritten = CALLS[name]()
    assert results and not any(result is NotImplemented for result in results)
    torch.testing.assert_close(rewritten, CALLS[name](), atol=1e-4, rtol=1e-5)


def test_every_rewrite_is_tested():
    assert {REWRITES[name] for name in CALLS} == set(REWRITES.values())


@pytest.mark.parametrize("size", [900, 998])  # The first comes out right by luck.
def test_linspace_with_a_run_time_end_gets_a_static_shape(monkeypatch, size):
    def as_a_range(context, node):
        """The lowering that once gave 11 elements."""
        end = mb.cast(x=context[node.inputs[1]], dtype="fp32")
        ticks = mb.range_1d(start=0.0, end=end, step=mb.real_div(x=end, y=9.0))
        context.add(mb.concat(values=[ticks, mb.expand_dims(x=end, axes=[0])], axis=0, name=node.name))

    monkeypatch.setitem(_TORCH_OPS_REGISTRY.name_to_func_mapping, "linspace", as_a_range)

    class Ticks(nn.Module):
        def forward(self, x):
            return torch.linspace(0, x.shape[0], steps=10) + x.sum()

    inputs = [ct.TensorType("x", (ct.RangeDim(2, 2000, 998),), np.float32)]
    result = milrun.convert(Ticks(), torch.zeros(size), inputs=inputs, **IOS18)
    assert result.repairs and milrun.load(result.model).outputs[0].shape == (10,)
    assert milrun.parity(result.model, Ticks(), data=[torch.zeros(size) for size in range(2, 2000, 37)])


def test_the_names_stay_and_the_script_needs_no_milrun(tmp_path):
    definition = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.softplus(x, threshold=0.5), (x * 300).square().mean().sqrt()
module, example = Net(), torch.linspace(-2, 2, 8)
"""
    exec(definition, scope := {})
    plain = ct.convert(torch.jit.trace(scope["module"], scope["example"]), inputs=[ct.TensorType(shape=(8,))], **IOS18)
    result = milrun.convert(scope["module"], scope["example"], inputs=[ct.TensorType(shape=(8,))], **IOS18)
    assert len(result.repairs) == 2 and names_of(result.model) == names_of(plain) and "milrun" not in result.script
    (tmp_path / "again.py").write_text(f"{definition}{result.script}\nmlmodel.save('again.mlpackage')\n")
    subprocess.run([sys.executable, "-E", "again.py"], cwd=tmp_path, check=True, capture_output=True)
    assert milrun.parity(tmp_path / "again.mlpackage", scope["module"], torch.randn(8))


def test_preprocess_gives_the_right_image_type():
    net, picture = (
        nn.Conv2d(3, 4, 3),
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)),
    )
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, (0.2, 0.25, 0.5))])
    image = ct.ImageType("photo", (1, 3, 8, 8))
    result = milrun.convert(net, picture, preprocess=transform, inputs=[image], **IOS18)
    assert result.report and "bias=[-2.5" in result.script and image.scale == 1
    assert result.report.outputs[0]["error"] < 2e-3, "each colour has its own scale"


def test_fp32_everywhere_says_what_it_costs():
    linear = nn.Linear(8, 1, bias=False)
    linear.weight.data = torch.tensor([[1000.1, -1000.2] * 4])
    result = milrun.convert(linear, 1 + torch.randn(3, 8) * 1e-5, **IOS18)
    assert result.report and "Neural Engine" in result.repairs[-1]


def test_no_op_is_rewritten_where_the_rounded_weights_are_at_fault(conversions):
    linear = nn.Linear(64, 4, bias=False)
    linear.weight.data += torch.tensor([20.0, -20.0] * 32)
    result = milrun.convert(linear, torch.ones(3, 64), **IOS18)
    assert result.report and "all of it at fp32" in result.repairs[-1] and len(conversions) == 2


def test_a_remedy_that_raises_logs_nothing(caplog):
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    logger.addHandler(caplog.handler)
    assert not milrun.convert(Formula(lambda x: x.std(1, correction=-2)), torch.randn(4, 5), **FP32, **IOS18)
    logger.error("afterwards")
    logger.removeHandler(caplog.handler)
    assert set(caplog.messages) == {"afterwards"}


def test_what_cannot_be_repaired_comes_back_as_a_failure():
    result = milrun.convert(Formula(lambda x: torch.linalg.eigvalsh(x @ x.T)), torch.randn(3, 3), **IOS18)
    assert (result.model, result.report.verdict) == (None, "error") and "No remedy" in repr(result)
    result = milrun.convert(
        Formula(lambda x: x + x.numpy().sum() if not x.requires_grad else x),
        torch.randn(3),
        data=[torch.randn(3)],
        **IOS18,
    )
    assert result.model is not None and result.report.verdict == "fail"
