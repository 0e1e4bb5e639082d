"""Verdicts over data sets: metrics, requirements, other sources, and language models."""

import re

import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
from conversions import FP32, Formula, accumulator, from_mil, from_torch, quantized, rules_of
from coremltools.converters.mil import Builder as mb
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import milrun

IOS18 = {"minimum_deployment_target": ct.target.iOS18}


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 40)).eval()


@pytest.fixture(scope="module")
def dense(net):
    return from_torch(net, {"x": torch.randn(1, 64)}, **IOS18)[0]


@pytest.fixture(scope="module")
def int4(dense):
    return quantized(dense)


@pytest.fixture(scope="module")
def rows():
    return torch.randn(60, 1, 64, generator=torch.Generator().manual_seed(1))


def outputs_of(model, source, samples):
    loaded = milrun.load(model)
    got = np.concatenate([next(iter(loaded.predict({"x": x}).values())) for x in samples]).astype(np.float64)
    return got, torch.cat([source(x) for x in samples]).detach().double().numpy()


def softmax(x):
    return np.exp(x - x.max(-1, keepdims=True)) / np.exp(x - x.max(-1, keepdims=True)).sum(-1, keepdims=True)


def plain_metrics(got, expected, to_probabilities=softmax):
    p, q = to_probabilities(expected), to_probabilities(got)
    return {
        "psnr": 20 * np.log10(np.abs(expected).max() / np.sqrt(np.mean((got - expected) ** 2))),
        "cosine": np.mean((got * expected).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(expected, axis=-1)),
        "top1": np.mean(got.argmax(-1) == expected.argmax(-1)),
        "kl": np.mean((p * np.log(p / q)).sum(-1)),
    }


def four_metrics(report):
    (metrics,) = report.metrics.values()
    return {name: metrics[name] for name in ("psnr", "cosine", "top1", "kl")}


def test_each_metric_equals_a_plain_computation_and_changed_labels_are_named(net, int4, rows):
    report = milrun.parity(
        int4, net, data=list(rows), metrics={"l1": lambda got, expected: np.abs(got - expected).mean()}
    )
    got, expected = outputs_of(int4, net, rows)
    (metrics,) = report.metrics.values()
    assert (report.kind, report.samples) == ("compression", 60)
    assert four_metrics(report) == pytest.approx(plain_metrics(got, expected), rel=1e-5)
    assert metrics["l1"] == pytest.approx(np.abs(got - expected).mean(), rel=1e-5)

    changed = np.flatnonzero(got.argmax(-1) != expected.argmax(-1))
    assert f"{len(changed)} of 60 labels change" in report.summary and len(changed) > 1
    assert metrics["changed"] == [
        {"sample": f"sample {i}", "source": str(expected[i].argmax()), "model": str(got[i].argmax())} for i in changed
    ]

    by_sample = (softmax(expected) * np.log(softmax(expected) / softmax(got))).sum(-1)
    half = 2.001 * by_sample.std(ddof=1) / np.sqrt(60)
    assert metrics["spread"]["kl"]["interval"] == pytest.approx(
        [by_sample.mean() - half, by_sample.mean() + half], rel=1e-4
    )
    assert metrics["spread"]["kl"]["worst"] == pytest.approx(by_sample.max(), rel=1e-4)
    worst = (np.abs(got - expected).max(-1) / np.abs(expected).max(-1)).argmax()
    assert report.data["decisive"] == f"sample {worst}" and np.array_equal(report.inputs[0]["x"], rows[worst])


def test_probabilities_get_no_second_softmax_and_masks_distort_nothing(net, rows):
    source = nn.Sequential(net, nn.Softmax(-1))
    model = quantized(from_torch(source, {"x": rows[0]}, **IOS18)[0])
    plain = plain_metrics(*outputs_of(model, source, rows), lambda p: p / p.sum(-1, keepdims=True))
    assert four_metrics(milrun.parity(model, source, data=list(rows), time_limit=0)) == pytest.approx(plain, rel=1e-4)

    source = Formula(lambda x, net: net(x).masked_fill(torch.arange(40) >= 30, -1e4), net)
    model = quantized(from_torch(source, {"x": rows[0]}, **IOS18)[0])
    plain = plain_metrics(*(each[:, :30] for each in outputs_of(model, source, rows)))
    assert four_metrics(milrun.parity(model, source, data=list(rows), time_limit=0)) == pytest.approx(plain, rel=1e-5)


def test_two_logits_near_the_boundary_are_held_to_their_usual_size():
    classifier = Formula(lambda x: torch.cat([x[:, :1] * 1.1 - x[:, 1:], x[:, 1:] - x[:, :1] * 1.1], 1))
    model = from_torch(classifier, {"x": torch.ones(1, 2)}, **IOS18)[0]
    clear, undecided = [torch.tensor([[3.0 + i, 1.0]]) for i in range(3)], torch.tensor([[3.0, 3.3125]])
    assert milrun.parity(model, classifier, undecided, time_limit=0).kind == "precision"
    assert milrun.parity(model, classifier, data=[*clear, undecided])
    off_there = Formula(lambda x: classifier(x) + 0.1 * (x[:, 1:] > 3))
    assert not milrun.parity(model, off_there, data=[*clear, undecided], time_limit=0)


def test_require_replaces_the_budget_and_excuses_no_fault(net, int4, rows):
    (name,) = milrun.parity(int4, net, rows[0], time_limit=0).metrics
    assert milrun.parity(int4, net, data=list(rows), require={"kl": 0.01, "psnr": 20})
    missed = milrun.parity(int4, net, data=list(rows), require={name: {"top1": 1.0}})
    assert (missed.kind, missed.findings[0]["rule"], missed.requirements[0]["met"]) == (
        "compression",
        "requirement_missed",
        False,
    )
    assert (
        milrun.parity(
            int4, net, data=list(rows), require={"l1": (None, 1e-9)}, metrics={"l1": lambda a, b: abs(a - b).max()}
        ).verdict
        == "fail"
    )

    wrong = Formula(lambda x, net: net(x) * 1.02, net)
    assert milrun.parity(int4, wrong, data=list(rows), require={"top1": 0.0}).kind == "logic"
    assert milrun.parity(int4, wrong, rows[0], require={"top1": 0.0}).kind == "logic"
    for require in ({"top5": 1}, {"other": {"kl": 1}}, {"kl": "small"}):
        assert milrun.parity(int4, net, data=list(rows), require=require).verdict == "error"


def test_a_fault_in_one_sample_of_many_is_found(net, dense, rows):
    odd = Formula(lambda x, net: net(x) + (x[0, 0] == rows[41, 0, 0]), net)
    for require in (None, {"top1": 0.5}):
        report = milrun.parity(dense, odd, data=iter(rows), require=require)
        assert (report.kind, report.data["decisive"]) == ("logic", "sample 41")


def test_one_sample_says_little_of_a_compressed_model(net, int4, rows):
    assert rules_of(milrun.parity(int4, net, rows[0], budget=0.5).warnings) == ["one_sample"]
    assert milrun.parity(int4, net, data=list(rows), budget=0.5, strict=True)


def test_every_form_of_data_gives_the_same(net, dense, rows, tmp_path):
    for i, x in enumerate(rows):
        np.savez(tmp_path / f"{i:02}.npz", x=x.numpy())
    labelled = TensorDataset(rows[:, 0], torch.arange(60))
    forms = [
        (x for x in rows),
        [{"x": x, "label": 1} for x in rows],
        tmp_path,
        sorted(tmp_path.iterdir()),
        DataLoader(labelled),
        DataLoader(labelled, batch_size=8),
    ]
    first = milrun.parity(dense, net, data=list(rows))
    assert first and first.samples == 60 and first.trials <= 4
    for data in forms:
        report = milrun.parity(dense, net, data=data)
        assert report.samples == 60 and four_metrics(report) == four_metrics(first)


def test_what_cannot_be_read_is_named_and_counted(net, dense, rows):
    data = [rows[0], torch.ones(3), "missing.npz", None, {"y": rows[1]}, rows[1]]
    report = milrun.parity(dense, net, data=data)
    assert (report.verdict, report.samples, report.data["unreadable"]) == ("error", 2, 4)
    assert report.findings[0]["facts"]["samples"] == ["sample 1", "missing.npz", "sample 3", "sample 4"]
    accepted = milrun.parity(dense, net, data=data, ignore=["unreadable_samples"])
    assert accepted and accepted.warnings[0]["facts"] == report.findings[0]["facts"] | {"ignored": True}

    def failing():
        yield rows[0]
        raise OSError("the disk is gone")

    for data, words in [
        ([], "no sample"),
        ([torch.ones(3)], "has shape [3]"),
        (failing(), "disk is gone"),
        (rows, "iterable of samples"),
    ]:
        report = milrun.parity(dense, net, data=data)
        assert report.verdict == "error" and words in report.summary


def test_data_that_ends_early_is_no_pass_though_its_bad_sample_is_accepted(net, dense, rows):
    class Short(list):
        def __len__(self):
            return 9

    def failing():
        yield rows[0]
        raise OSError("the disk is gone")

    for make, words in [(lambda: Short(rows[:3]), "3 of 9"), (failing, "disk is gone")]:
        report = milrun.parity(dense, net, data=make(), ignore=["unreadable_samples"])
        assert (report.verdict, report.findings[0]["rule"]) == ("error", "data_ended_early") and words in report.summary
        assert milrun.parity(dense, net, data=make(), ignore=["unreadable_samples", "data_ended_early"])


def test_ctrl_c_gives_a_partial_report_that_is_no_pass(net, dense, rows):
    def interrupted():
        yield from rows[:7]
        raise KeyboardInterrupt

    report = milrun.parity(dense, net, data=interrupted())
    assert (report.verdict, report.partial, report.samples) == ("error", True, 7) and four_metrics(report)["psnr"] > 50


def test_each_sample_starts_from_a_fresh_state():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x)

    source = Total()
    report = milrun.parity(accumulator(), source, data=[[(torch.ones(2) * i,), (torch.ones(2),)] for i in range(9)])
    assert report and four_metrics(report)["psnr"] == np.inf and not source.total.any()


@pytest.mark.parametrize("fit", ["crop", "stretch", "pad"])
def test_pictures_are_turned_upright_and_fitted_as_pillow_does(fit, tmp_path):
    model = from_torch(
        Formula(lambda x: x + 0.0), {"x": torch.zeros(1, 3, 12, 12)}, inputs=[ct.ImageType("x", (1, 3, 12, 12))], **FP32
    )[0]
    pixels = np.random.default_rng(0).integers(0, 256, (24, 48, 3), dtype=np.uint8)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(
            file := tmp_path / f"{orientation}.{'png' if orientation % 2 else 'jpg'}", exif=exif, subsampling=0
        )
        upright = ImageOps.exif_transpose(Image.open(file))
        resize = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}[fit]
        wanted = np.asarray(resize(upright, (12, 12), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
        for sample in (file, Image.open(file)):
            report = milrun.parity(model, lambda x: x, data=[sample], fit=fit)
            assert report and np.abs(report.inputs[0]["x"][0] - wanted).max() <= 1


def test_weights_are_ranked_by_what_they_cost(rows):
    torch.manual_seed(0)
    first, second = nn.Linear(64, 64), nn.Linear(64, 64)
    source = Formula(lambda x, first, second: first(x).tanh() * 0.01 + second(x).tanh(), first, second)
    dense = from_torch(source, {"x": rows[0]}, **IOS18)[0]
    report = milrun.parity(quantized(dense), source, rows[0])
    assert [cost["module"] for cost in report.costs] == ["layers.1", "layers.0"] and report.module == "layers.1"
    assert report.costs[0]["error"] > 30 * report.costs[1]["error"] > 0 and report.costs[0]["bytes"] == 64 * 32 + 64 * 4
    assert len(milrun.parity(quantized(dense), dense, rows[0], budget=1, explain=True).costs) == 2


def test_another_package_is_a_source(net, dense, int4, rows, tmp_path):
    dense.save(path := str(tmp_path / "dense.mlpackage"))
    assert milrun.parity(dense, path, data=list(rows))
    assert milrun.parity(int4, dense, data=list(rows)).kind == "compression"

    def release(slope):
        return from_mil(lambda x: mb.tanh(x=mb.leaky_relu(x=mb.sin(x=x), alpha=slope, name="act"), name="y"), (32,))

    report = milrun.parity(release(0.2), release(0.1))
    assert (report.kind, report.culprit) == ("logic", "act") and "0.1" in report.hints[-1]


def test_an_onnx_split_with_uneven_pieces_is_judged_from_its_file(tmp_path):
    names = list("abcd")
    described = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [10] if name == "x" else [None])
        for name in ["x", *names]
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Split", ["x"], names, num_outputs=4)], "split", described[:1], described[1:]
    )
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9),
        path := tmp_path / "split.onnx",
    )

    def split(sizes):
        return from_mil(lambda x: mb.split(x=x, split_sizes=sizes, axis=0, name="pieces"), (10,))

    assert milrun.parity(split([3, 3, 3, 1]), path)
    report = milrun.parity(split([3, 3, 2, 2]), path)
    assert (report.kind, report.culprit_type) == ("shape", "split") and "split_rule" in rules_of(report.findings)


class Decoder(nn.Module):
    """Its state is the embedding of every token so far."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 64), nn.Linear(64, 50)
        self.register_buffer("cache", torch.zeros(16, 64))

    def forward(self, input_ids, causal_mask):
        end, new = causal_mask.shape[-1], self.embed(input_ids[0])
        self.cache[end - input_ids.shape[-1] : end] = new
        return self.head(new + (new @ self.cache[:end].T / 8 + causal_mask[0, 0]).softmax(-1) @ self.cache[:end])[None]


def test_a_language_model_is_judged_on_a_text_through_its_cache():
    torch.manual_seed(0)
    source, tokens = Decoder().eval(), torch.randint(50, (41,))
    count, end = ct.RangeDim(1, 16), ct.RangeDim(1, 16)
    inputs = [
        ct.TensorType("input_ids", (1, count), np.int32),
        ct.TensorType("causal_mask", (1, 1, count, end), np.float16),
    ]
    states = [ct.StateType(ct.TensorType(shape=(16, 64), dtype=np.float16), "cache")]
    with torch.no_grad():
        example = {"input_ids": tokens[None, :2], "causal_mask": torch.zeros(1, 1, 2, 5)}
        model = quantized(from_torch(source, example, inputs=inputs, states=states, **IOS18)[0])
        windows = [tokens[start : min(start + 16, 40)] for start in (0, 16, 32)]
        logits = torch.cat(
            [source(each[None], torch.full((1, 1, len(each), len(each)), -np.inf).triu(1))[0] for each in windows]
        )
        source.cache.zero_()

    assert [[len(ids) for ids in sample.next_tokens] for sample in milrun.text_samples(model, tokens)] == [
        [14, 1, 1]
    ] * 2 + [[6, 1, 1]]
    report = milrun.text_parity(model, source, tokens, require={"kl": 0.1})
    (metrics,) = report.metrics.values()
    assert report and "perplexity" in report.summary and "of 40 top tokens" in report.summary
    assert metrics["source_perplexity"] == pytest.approx(
        nn.functional.cross_entropy(logits, tokens[1:]).exp().item(), rel=1e-5
    )
    assert metrics["perplexity"] == pytest.approx(metrics["source_perplexity"], rel=0.1)
    assert np.average(metrics["by_position"]["kl"], weights=[3] * 8 + [2] * 8) == pytest.approx(metrics["kl"])


@pytest.mark.parametrize("limit", [0, 1e-9])
def test_the_time_limit_cuts_the_search_short_and_never_the_verdict(net, dense, rows, limit):
    wrong = Formula(lambda x, net: -net(x), net)
    whole, cut = (milrun.parity(dense, wrong, rows[0], time_limit=seconds) for seconds in (None, limit))
    assert (cut.verdict, cut.kind, cut.summary) == (whole.verdict, whole.kind, whole.summary)
    assert whole.culprit and not cut.culprit and "time_limit" in cut.hints[-1]


def test_progress_shows_on_a_terminal_only(net, dense, rows, capsys, monkeypatch):
    monkeypatch.setattr("milrun.base.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("milrun.base.progress._SECONDS_BETWEEN", 0)
    milrun.parity(dense, net, data=list(rows))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    milrun.parity(dense, net, data=list(rows))
    assert re.search(r"\[#{10}\.{10}\] 30 of 60, \d+ s left", capsys.readouterr().err)
