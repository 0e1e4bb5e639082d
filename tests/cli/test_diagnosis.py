"""What the harness says about real conversions: cause, module, fix and reduced case."""

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
import torch
from case_folders import Program, convert, make_case, write_case
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, *inputs):
        return self.formula(*inputs)


def buried(formula):
    """A network whose module `2.1` is the formula."""
    middle = nn.Sequential(nn.Linear(8, 8), Formula(formula))
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), middle, nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))


def rms_norm_of_large_values(x):
    x = x * 2000
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3)


def test_the_printed_op_selector_fixes_an_overflow(milrun):
    network, example = buried(rms_norm_of_large_values), torch.randn(4, 8)
    report = milrun.judge(make_case(milrun.folder / "plain", network, example))
    assert (report["kind"], report["culprit_type"], report["module"]) == ("overflow", "pow", "2.1")
    assert report["source_op"]["file"].endswith("test_diagnosis.py")
    assert report["source_op"]["line"] == rms_norm_of_large_values.__code__.co_firstlineno + 2
    assert len(report["keep_fp32"]) <= 4

    options = eval(f"dict({report['op_selector']})", {"ct": ct})
    assert milrun.judge(make_case(milrun.folder / "fixed", network, example, **options))["verdict"] == "pass"


def test_an_overflow_in_every_layer_is_cured_by_sparing_little_else(milrun):
    def layer():
        return nn.Sequential(
            *(each for _ in range(2) for each in (nn.Linear(8, 8), nn.ELU())), Formula(rms_norm_of_large_values)
        )

    network = nn.Sequential(*(layer() for _ in range(32)))
    report = milrun.judge(make_case(milrun.folder / "deep", network, torch.randn(4, 8)))
    assert report["kind"] == "overflow"
    assert report["keep_fp32"]
    assert not [name for name in report["keep_fp32"] if name.startswith("linear")]


@pytest.mark.parametrize(
    "move",
    [lambda x: x.transpose(0, 1), lambda x: x.view(4, 2, 4).transpose(0, 1).relu().transpose(1, 2).flatten(0, 1)],
    ids=["renamed", "merged"],
)
def test_the_printed_op_selector_spares_transposes_that_the_converter_has_renamed(milrun, move):
    network = buried(lambda x: move((x * 1000).square()).cumsum(0).sqrt().reshape(4, 8) / 1000)
    example = torch.randn(4, 8)
    report = milrun.judge(make_case(milrun.folder / "plain", network, example))
    options = eval(f"dict({report['op_selector']})", {"ct": ct})
    assert milrun.judge(make_case(milrun.folder / "fixed", network, example, **options))["verdict"] == "pass"


def test_a_constant_that_overflowed_is_named_with_a_fix(milrun):
    network, example = buried(lambda x: (x + (x < -1).float() * torch.finfo().min).softmax(-1)), torch.randn(4, 8)
    report = milrun.judge(make_case(milrun.folder / "plain", network, example))
    assert (report["kind"], report["culprit_type"]) == ("logic", "mul")
    assert "constant y is infinite" in report["hints"][-1]

    options = eval(f"dict({report['fixes'][0]['code']})", {"ct": ct})
    assert milrun.judge(make_case(milrun.folder / "fixed", network, example, **options))["verdict"] == "pass"


def relu_through_a_view(x):
    x.view(-1).relu_()
    return x


@pytest.mark.parametrize(
    ("formula", "kind", "source_op"),
    [
        (lambda x: x / x.std(-1, correction=3, keepdim=True), "logic", "aten::std"),
        (relu_through_a_view, "logic", "aten::relu_"),
        (rms_norm_of_large_values, "overflow", "aten::pow"),
    ],
)
def test_reduce_leaves_a_small_case_that_fails_the_same_way(milrun, formula, kind, source_op):
    case = make_case(milrun.folder / "case", buried(formula), torch.randn(4, 8))
    report = milrun.judge(case)
    assert (report["kind"], report["module"], report["source_op"]["name"]) == (kind, "2.1", source_op)

    assert milrun("reduce", *milrun.files(case), "--output", "reduced").returncode == 0
    reduced = milrun.folder / "reduced"
    assert sum(op.type != "const" for op in Program(reduced).block.operations) <= 7
    assert ct.models.MLModel(str(reduced / "model.mlpackage"), skip_model_load=True).get_spec().description.output
    assert [result["kind"] for result in milrun.json("test", reduced)["cases"]] == [kind]


@pytest.mark.parametrize("precision", [ct.precision.FLOAT16, ct.precision.FLOAT32])
def test_reduce_keeps_the_failure_of_an_attention_whose_mask_hides_a_whole_row(milrun, precision):
    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, (x[:, :, :1] > -3).expand(-1, -1, 4))

    example = torch.randn(1, 4, 8).clamp(-2, 2)
    example[0, 2, 0] = -4
    network = torch.nn.Sequential(Formula(attend), torch.nn.Linear(8, 8))
    options = {"compute_precision": precision, "minimum_deployment_target": ct.target.iOS16}
    case = make_case(milrun.folder / "case", network, example, **options)
    assert milrun.judge(case)["module"] == "0"
    assert milrun("reduce", *milrun.files(case), "--output", "reduced").returncode == 0
    assert [result["kind"] for result in milrun.json("test", milrun.folder / "reduced")["cases"]] == ["logic"]


def test_reduce_writes_nothing_for_a_model_that_passes(milrun, fixed):
    result = milrun("reduce", *milrun.files(fixed), "--output", "reduced")
    assert result.returncode == 2
    assert not (milrun.folder / "reduced").exists()


def test_a_source_saved_after_its_conversion_still_names_modules_that_have_weights(milrun):
    network, example = buried(torch.relu), torch.randn(4, 8)
    case = make_case(milrun.folder / "case", network, example)
    network[3].bias.data[0] += 0.5
    traced = torch.jit.trace(network, example)
    ct.convert(traced, inputs=[ct.TensorType(shape=example.shape)], convert_to="milinternal")
    traced.save(str(case / "model.pt"))
    report = milrun.judge(case)
    assert (report["kind"], report["module"]) == ("logic", "3")
    assert "'3.bias'" in report["hints"][0]


def int4(model):
    config = cto.OpLinearQuantizerConfig(dtype="int4", weight_threshold=64)
    return cto.linear_quantize_weights(model, cto.OptimizationConfig(config))


def pruned(model):
    config = cto.OpMagnitudePrunerConfig(target_sparsity=0.5, weight_threshold=64)
    return cto.prune_weights(model, cto.OptimizationConfig(config))


def palettized(model):
    config = cto.OpPalettizerConfig(mode="uniform", nbits=4, weight_threshold=64)
    return cto.palettize_weights(model, cto.OptimizationConfig(config))


@pytest.mark.parametrize("compress", [int4, pruned, palettized])
def test_compression_explains_only_its_own_error(milrun, compress):
    norm = nn.BatchNorm2d(16)
    nn.init.uniform_(norm.weight, 0.5, 2)
    network = nn.Sequential(nn.Conv2d(8, 16, 3), norm, nn.LeakyReLU(0.3), nn.Conv2d(16, 8, 3))
    example = torch.randn(1, 8, 7, 7)
    traced, model = convert(network, example, minimum_deployment_target=ct.target.iOS18)
    case = write_case(milrun.folder / "right", traced, compress(model), example)
    assert milrun.judge(case)["kind"] == "compression"

    network[2].negative_slope = 0.7
    torch.jit.trace(network, example).save(str(case / "model.pt"))
    report = milrun.judge(case)
    assert (report["kind"], report["module"]) == ("logic", "2")


def test_drawn_shapes_find_a_size_that_tracing_froze(milrun):
    class Mean(nn.Module):
        def forward(self, x):
            return x.sum(1) / int(x.shape[1])

    inputs = [ct.TensorType(name="in0", shape=(2, ct.RangeDim(1, 32, default=8)))]
    case = make_case(milrun.folder / "case", Mean(), torch.randn(2, 8), inputs=inputs)
    torch.jit.script(Mean()).save(str(case / "model.pt"))
    assert milrun.judge(case)["kind"] == "logic"
    report = milrun.json("parity", case / "model.mlpackage", "--torch", case / "model.pt")
    assert report["kind"] == "logic"
    assert np.load(milrun.folder / "model.failing.npz")["in0"].shape != (2, 8)


def test_the_source_gets_the_dtypes_that_it_was_traced_with(milrun):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 3)

        def forward(self, ids, keep):
            return torch.where(keep.unsqueeze(-1), self.table(ids), nn.functional.one_hot(ids, 5)[:, :3].float())

    inputs = [ct.TensorType(name="in0", shape=(6,), dtype=np.int32), ct.TensorType(name="in1", shape=(6,), dtype=bool)]
    case = make_case(milrun.folder / "case", Lookup(), torch.arange(6) % 5, torch.arange(6) > 2, inputs=inputs)
    report = milrun.json("parity", case / "model.mlpackage", "--torch", case / "model.pt")
    assert (report["verdict"], report["warnings"]) == ("pass", [])


def test_an_image_input_reaches_the_source_scaled(milrun):
    image = ct.ImageType(name="in0", shape=(1, 3, 6, 6), scale=1 / 57.0, bias=[-2.1, -2.0, -1.8])
    case = make_case(
        milrun.folder / "case", nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 3)), torch.rand(1, 3, 6, 6), inputs=[image]
    )
    assert milrun.json("parity", case / "model.mlpackage", "--torch", case / "model.pt")["verdict"] == "pass"


def test_a_fault_that_only_reaches_the_output_through_state_is_located(milrun):
    class Total(nn.Module):
        def __init__(self, decay):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))
            self.decay = Formula(lambda x: x * decay)

        def forward(self, x):
            before = self.total.tanh() + x
            self.total.add_(self.decay(x))
            return before

    states = [ct.StateType(ct.TensorType(shape=(4,)), name="total")]
    case = make_case(
        milrun.folder / "case", Total(0.3), torch.zeros(4), states=states, minimum_deployment_target=ct.target.iOS18
    )
    words = ["parity", case / "model.mlpackage", "--torch", case / "model.pt"]
    assert milrun.json(*words)["verdict"] == "pass"
    torch.jit.trace(Total(0.4), torch.zeros(4)).save(str(case / "model.pt"))
    report = milrun.json(*words)
    assert (report["kind"], report["culprit_type"], report["module"]) == ("logic", "mul", "decay")
