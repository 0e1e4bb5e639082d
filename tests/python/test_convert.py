"""`milrun.convert`."""

import copy
import logging
import subprocess
import sys
from collections import OrderedDict

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import CAN_TRACE, FP32, Formula, from_torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torchvision import transforms

import milrun
from milrun.conversion.repairs import LAST_RESORT, REPAIRS

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def names_of(model):
    description = model.get_spec().description
    return [each.name for each in (*description.input, *description.output)]


def test_a_correct_model_costs_one_conversion(conversions):
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    before = copy.deepcopy(net.state_dict())
    result = milrun.convert(net, torch.randn(2, 4), **IOS18)
    assert result.report and result.repairs == [] and len(conversions) == 1
    assert [op.module for op in milrun.check(result.model).ops if op.type == "linear"] == ["0"]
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


def test_a_warning_that_strict_forbids_is_cured():
    assert milrun.convert(Formula(lambda x: x + 1 / (x.abs() + 300).square()), torch.randn(8), strict=True, **IOS18)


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
    example = torch.tensor([[400.0], [0.5005]])
    result = milrun.convert(net, example, data=[example], **IOS18, **options)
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
    assert on_another_input and "leaves 0% of the multiply-adds" in repair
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


@pytest.mark.parametrize(
    "other",
    [
        lambda x, mask: (x.clamp(-1e9, 1e9), torch.where(x > 1e5, 0.0, x), 1 + x / 1e6),
        lambda x, mask: (x, mask < -1e30),
        lambda x, mask: (x / 1e5 * 1e5).softmax(-1),
    ],
    ids=["bounds and divisors", "the mask itself", "a temperature"],
)
def test_only_what_a_softmax_reads_as_a_mask_is_clamped(other):
    def both(x):
        mask = (x < 0) * torch.finfo().min
        return (x + mask).softmax(-1), other(x, mask)

    result = milrun.convert(Formula(both), torch.randn(4, 8), **IOS18)
    assert result and "small_masks" in [each.rule for each in result.repairs], result
    assert milrun.parity(result.model, Formula(both), torch.eye(4, 8) * 30000 - 1, ignore=["cannot_tell"])


@pytest.fixture
def planted(monkeypatch):
    """A translation and a pass that are wrong."""

    def wrong_silu(context, node):
        context.add(mb.relu(x=context[node.inputs[0]], name=node.name))

    def wrong_pass(_, program):
        for op in program.find_ops(op_type="leaky_relu"):
            with op.enclosing_block as block, mb.set_before_op(op):
                block.replace_uses_of_var_after_op(op, op.outputs[0], mb.relu(x=op.x))

    monkeypatch.setitem(_TORCH_OPS_REGISTRY.name_to_func_mapping, "silu", wrong_silu)
    monkeypatch.setattr(type(PASS_REGISTRY["common::fuse_leaky_relu"]), "apply", wrong_pass)


def case(formula, example=None, **arguments):
    return lambda: (Formula(formula), torch.randn(4, 5) if example is None else example, arguments)


def with_shape(formula, shape):
    return case(formula, inputs=[ct.TensorType("x", shape)])


def needs_script(x):
    while x.abs().sum() > 1:
        x = x / 2
    return x


class Halving(nn.Module):
    def forward(self, x):
        return needs_script(x)


def with_picture():
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8))
    return nn.Conv2d(3, 4, 3), picture, {"preprocess": transform}


def with_cancelling_weights():
    linear = nn.Linear(8, 1, bias=False)
    linear.weight.data = torch.tensor([[1000.1, -1000.2] * 4])
    return linear, 1 + torch.randn(3, 8) * 1e-5, {}


F = nn.functional
EXAMPLES = {
    "padding_by_axis": case(lambda x: F.pad(x[None], (9, 0), "replicate")),
    "matrices_for_vectors": case(lambda x: F.linear(x[0], x)),
    "integer_matmul": case(lambda x: F.linear(x.int(), torch.ones(2, 5, dtype=torch.int32))),
    "no_epsilon": case(lambda x: x.relu().log().isinf(), **FP32),
    "ranges_for_listed_shapes": with_shape(torch.sin, ct.EnumeratedShapes([(size, 5) for size in range(1, 200)])),
    "ranges_from_one": with_shape(lambda x: x[:, 1:3], (ct.RangeDim(0, 9, 4), 5)),
    "image_type": with_picture,
    "ops_at_fp32": case(lambda x: RmsNorm()(x * 3000)),
    "masks_as_they_are": case(lambda x: (x + (x[:, :1] < 0) * -1e5).softmax(-1)),
    "pass_left_out": case(lambda x: F.leaky_relu(x, 0.5)),
    "op_decomposed": case(F.silu),
    "other_frontend": lambda: (Halving(), torch.randn(4, 5), FP32),
    "all_at_fp32": with_cancelling_weights,
}


@pytest.mark.parametrize("rule", [each.rule for each in (*REPAIRS, LAST_RESORT)])
def test_each_repair_mends_its_example(rule, planted):
    module, example, arguments = EXAMPLES[rule]()
    registered = dict(_TORCH_OPS_REGISTRY.name_to_func_mapping), dict(PASS_REGISTRY.passes)
    result = milrun.convert(module, example, **arguments, **IOS18)
    if rule == "other_frontend" and not CAN_TRACE:
        assert result.report.findings[0]["facts"]["line"] == needs_script.__code__.co_firstlineno + 1
        return
    assert result and rule in [each.rule for each in result.repairs], result
    assert registered == (_TORCH_OPS_REGISTRY.name_to_func_mapping, PASS_REGISTRY.passes)


def test_experts_are_chosen_by_scores_at_fp32():
    class Routed(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.experts = nn.Linear(5, 3), nn.Parameter(torch.randn(3, 5, 5))
            self.router.bias.data += 500  # Sigmoids or a large bias leave fp16 few steps between scores.

        def forward(self, x):
            return self.experts[self.router(x).topk(1).indices[:, 0]] @ x[..., None]

    net = Routed()
    result = milrun.convert(net, torch.randn(64, 5), **IOS18)
    assert result and [each.rule for each in result.repairs] == ["rankings_at_fp32"], result
    scope = {"module": net, "example": torch.randn(64, 5)}
    exec(result.script, scope)
    report = milrun.parity(scope["mlmodel"], net, scope["example"], strict=True)
    assert report and report.outputs[0]["error"] < 0.01, report
    assert not milrun.convert(Formula(lambda x: x.topk(2).values), torch.randn(4, 5), **IOS18).repairs


def test_one_of_the_converters_own_passes_that_raises_is_left_out(monkeypatch):
    name = "common::fuse_linear_bias"
    monkeypatch.setattr(type(PASS_REGISTRY[name]), "apply", lambda self, program: 1 / 0)
    result = milrun.convert(nn.Linear(5, 2), torch.randn(4, 5), **IOS18)
    assert result and result.repairs == [f"Left out the pass {name}."], result


def test_three_faults_in_one_model_are_all_mended(planted):
    net = Formula(lambda x: RmsNorm()(F.silu(F.leaky_relu(x, 0.5)) * 3000))
    result = milrun.convert(net, torch.randn(4, 5), data=DataLoader(Stream(), batch_size=None), **IOS18)
    assert len(result.repairs) == 3 and result.repairs[-1].rule == "ops_at_fp32", result
    assert milrun.parity(result.model, net, torch.randn(4, 5))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.randn(3, 4, 5))


def test_nothing_of_the_callers_is_changed(tmp_path):
    pipeline, folder = ct.PassPipeline.DEFAULT, tmp_path / "model.mlpackage"
    inputs, outputs = [ct.TensorType(shape=(2, 16))], [ct.TensorType()]
    before = copy.deepcopy([vars(pipeline), inputs[0].name, outputs[0].name])
    net, x = RmsNorm(), torch.randn(2, 16) * 500
    result = milrun.convert(net, x, pass_pipeline=pipeline, package_dir=folder, inputs=inputs, outputs=outputs, **IOS18)
    assert result.repairs and before == [vars(pipeline), inputs[0].name, outputs[0].name] and inputs[0].dtype is None
    assert milrun.parity(folder, net, x)
    with pytest.raises(milrun.Error, match="package_dir"):
        milrun.convert(net, x, package_dir=folder)
    assert not milrun.convert(net, x, package_dir=tmp_path / "wrong.mlpackage", require={"psnr": (None, 0)})
    assert not (tmp_path / "wrong.mlpackage").exists()


@pytest.mark.parametrize("name", ["coding:utf-7 +AAoAMQAvADAAIw-", "a\n1/0 #", "'''"])
def test_names_stay_text_in_the_script(name):
    net = nn.Sequential(OrderedDict({name: Formula(lambda x: {name: RmsNorm()(x * 3000)})}))
    result = milrun.convert(net, torch.randn(1, 8), inputs=[ct.TensorType(name, (1, 8))])
    exec(
        compile(result.script.encode(), "conversion.py", "exec"), scope := {"module": net, "example": torch.randn(1, 8)}
    )
    assert result and milrun.parity(scope["mlmodel"], net, torch.randn(1, 8))
    with pytest.raises(milrun.Error, match="argument"):
        milrun.convert(net, torch.randn(1, 8), **{"debug=1/0,skip_model_load": True})


def test_a_length_that_rests_on_rounding_is_not_made():
    class Ticks(nn.Module):
        def forward(self, x):
            return torch.linspace(0, x.shape[0], steps=10) + x.sum()

    inputs = [ct.TensorType("x", (ct.RangeDim(2, 2000, 998),), np.float32)]
    result = milrun.convert(Ticks(), torch.zeros(900), inputs=inputs, **IOS18)
    assert milrun.load(result.model).outputs[0].shape == (10,)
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
    result = milrun.convert(scope["module"], scope["example"], inputs=[ct.TensorType(shape=(8,))], **IOS18)
    assert len(result.repairs) == 2 and names_of(result.model) == ["x", "output_0", "output_1"]
    assert "milrun" not in result.script and "def softplus_to_threshold" in result.script
    assert "def within_five_axes" not in result.script and "def recurrent_layers" not in result.script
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


def test_a_cure_gives_its_ops_their_original_constants(conversions):
    linear = nn.Linear(64, 4, bias=False)
    linear.weight.data += torch.tensor([20.0, -20.0] * 32)
    result = milrun.convert(linear, torch.ones(3, 64), **IOS18)
    assert result.report and result.repairs[-1].rule == "ops_at_fp32" and len(conversions) == 2
    tiny = milrun.convert(Formula(lambda x: F.layer_norm(x * 1e-3, [5], eps=1e-12)), torch.randn(4, 5), **IOS18)
    assert tiny and tiny.repairs[-1].endswith("every layer_norm.")


def test_a_conversion_that_raises_logs_nothing(caplog):
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    logger.addHandler(caplog.handler)
    assert not milrun.convert(nn.Linear(8, 4), torch.randn(1, 7))
    logger.error("afterwards")
    logger.removeHandler(caplog.handler)
    assert {each.message for each in caplog.records if each.levelno > logging.INFO} == {"afterwards"}


def obstacle_of(formula, example):
    result = milrun.convert(nn.Sequential(nn.Identity(), Own(formula)), example, **IOS18)
    assert (result.model, result.report.verdict) == (None, "error") and "does not convert" in repr(result), result
    finding = result.report.findings[0]
    assert finding["rule"] == "not_converted"
    assert [finding["facts"][name] for name in ("module", "file")] == ["1", __file__]
    return finding["facts"]["stage"], finding["facts"]["source_op"], finding["facts"]["line"]


class Own(Formula):
    """Export keeps only the lines of functions that are named `forward`."""

    def forward(self, x):
        return self.function(x, *self.layers)


def test_an_obstacle_is_named_by_its_stage_op_module_and_line(monkeypatch):
    line, x = Own.forward.__code__.co_firstlineno + 1, torch.randn(3, 3)
    assert obstacle_of(torch.linalg.eigvalsh, x) == ("Lowering", "aten::linalg_eigvalsh", line)
    assert obstacle_of(lambda x: x + x.numpy().sum(), x) == ("Capture", "", sys._getframe().f_lineno)
    monkeypatch.setitem(_TORCH_OPS_REGISTRY.name_to_func_mapping, "cos", lambda *_: 1 / 0)
    assert obstacle_of(torch.cos, x) == ("The converter", "aten::cos", line)
    refused = milrun.convert(nn.Linear(8, 4), torch.randn(1, 7)).report
    assert refused.findings[0]["rule"] == "source_refuses_inputs" and "1x7" in refused.summary
