"""What holds for every model: see docs/architecture.md. MILRUN_EXAMPLES sets how many are tried in all."""

import os
import tempfile
from pathlib import Path

import coremltools as ct
import numpy as np
import planted
import pytest
import torch
from conversions import Formula, from_torch, quantized, rules_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from planted import FORMS, KIND_OF, command, shard_reports, write_folder

import milrun

EXAMPLES = int(os.environ.get("MILRUN_EXAMPLES", 400))
STATUS = {"pass": 0, "fail": 1, "error": 2}


def examples(share):
    count = max(round(EXAMPLES * share), 2)
    return settings(
        max_examples=count, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
    )


@pytest.fixture
def fresh_folder(tmp_path):
    """Each example gets a folder of its own, which takes the place of the last one's."""
    held = []

    def make():
        held[:] = [tempfile.TemporaryDirectory(dir=tmp_path)]
        return Path(held[0].name)

    return make


def outcome(report):
    fields = report if isinstance(report, dict) else vars(report)
    means = {
        (output, metric): float(measured[metric])
        for output, measured in fields["metrics"].items()
        for metric in measured["spread"]
    }
    return fields["verdict"], fields["kind"], fields["samples"], means


@examples(0.24)
@given(planted.models(), planted.samples(), planted.asked, st.data())
def test_order(fresh_folder, model, samples, asked, choices):
    folder = fresh_folder()
    files = model.save(folder)
    arrays = [model.sample(*each) for each in samples] + [OSError()] * choices.draw(st.sampled_from([0, 0, 0, 1]))
    first = milrun.parity(*files, data=write_folder(arrays, folder), **asked.options())
    shuffled = write_folder(choices.draw(st.permutations(arrays)), folder)
    assert outcome(milrun.parity(*files, data=shuffled, **asked.options())) == outcome(first)
    for leader in range(1, len(arrays)):
        turned = FORMS["list"](arrays[leader:] + arrays[:leader], folder)
        assert outcome(milrun.parity(*files, data=turned, **asked.options())) == outcome(first)

    shards = shard_reports(folder, *files, shuffled, asked, choices.draw(st.integers(1, min(len(arrays), 4))))
    status, merged = command(folder, "merge", *choices.draw(st.permutations(shards)))
    assert (status, outcome(merged)) == (STATUS[first.verdict], outcome(first))


@examples(0.24)
@given(
    planted.models(tuple(KIND_OF)), planted.samples(("usual", "undecided"), 0), planted.asked, planted.forms, st.data()
)
def test_monotony(fresh_folder, model, samples, asked, form, choices):
    folder = fresh_folder()
    files = model.save(folder)
    odd = model.sample(choices.draw(st.integers(0, 999)), "odd")
    alone = milrun.parity(*files, odd, time_limit=0)
    # Four bits may hide an overflow's share of the error, or make a lesser failure of it.
    assert alone.kind == KIND_OF[model.fault] or (
        model.fault == "square" and alone.kind in ("precision", "compression", None)
    )
    if alone.kind != KIND_OF[model.fault]:
        return

    arrays = [model.sample(*each) for each in samples]
    arrays.insert(choices.draw(st.integers(0, len(arrays))), odd)
    report = milrun.parity(*files, data=FORMS[form](arrays, folder), **asked.options())
    assert (report.verdict, report.kind) == ("fail", alone.kind)
    shards = shard_reports(folder, *files, write_folder(arrays, folder), asked, min(len(arrays), 3))
    status, merged = command(folder, "merge", *shards)
    assert (status, merged["kind"]) == (1, alone.kind)


@examples(0.24)
@given(planted.models(), planted.samples(), planted.asked, planted.forms)
def test_one_door(fresh_folder, model, samples, asked, form):
    folder = fresh_folder()
    files = model.save(folder)
    arrays = [model.sample(*each) for each in samples]
    as_inputs = milrun.parity(*files, np.concatenate(arrays), **asked.options())
    assert outcome(milrun.parity(*files, data=FORMS[form](arrays, folder), **asked.options())) == outcome(as_inputs)
    data = write_folder(arrays, folder, with_extras=True)
    status, report = command(folder, "parity", files[0], "--reference", files[1], "--data", data, *asked.words())
    assert (status, outcome(report)) == (STATUS[as_inputs.verdict], outcome(as_inputs))

    # One verdict for all would satisfy the above.
    is_sound = not model.levels and model.extra in (None, "empty") and all(kind != "odd" for _, kind in samples)
    if is_sound and not asked.require and not asked.strict:
        assert as_inputs


@examples(0.24)
@given(planted.models((None,)), planted.samples(("usual",), 2), planted.requirements, planted.forms, st.data())
def test_accounting(fresh_folder, model, samples, require, form, choices):
    folder = fresh_folder()
    files = model.save(folder)
    arrays = [model.sample(*each) for each in samples]
    gap = choices.draw(st.sampled_from([None, None, "sample", "shard", "requirement"]))
    if gap == "sample":
        arrays.insert(
            choices.draw(st.integers(0, len(arrays))), choices.draw(st.sampled_from([OSError(), IndexError()]))
        )
    if gap == "requirement":
        unmeasured = [("", "perplexity", 1e9), ("logits", "topp1", 0), ("other", "psnr", 0)]
        require = [
            *require,
            choices.draw(st.sampled_from(unmeasured + [("extra", "psnr", 0)] * (model.extra == "empty"))),
        ]
    asked = planted.Asked(require)
    if gap == "shard":
        shards = shard_reports(folder, *files, write_folder(arrays, folder), asked, 2)
        (folder / "other").mkdir()
        other = shard_reports(folder / "other", *files, write_folder([x + 1 for x in arrays], folder), asked, 2)
        assert command(folder, "merge", shards[0], *choices.draw(st.sampled_from([[], shards[:1], other[1:]])))[0] == 2
        return

    for each in FORMS if gap == "sample" else [form]:
        report = milrun.parity(*files, data=FORMS[each](arrays, folder), **asked.options())
        assert not (report and gap)
    if not report:
        return
    assert report.samples == len(arrays)
    met = {(each["output"], each["metric"], each["limit"]) for each in report.requirements if each["met"]}
    assert all(("logits", metric, limit) in met for _, metric, limit in require)
    # Only a metric that measures a size can stand in for its budget.
    if model.extra == "size" and ("", "psnr") not in [each[:2] for each in require]:
        loaded, source = map(milrun.load, files)
        pairs = [(loaded.predict({"x": x})["extra"], source.predict({"x": x})["extra"]) for x in arrays]
        peak = max(np.abs(expected).max() for _, expected in pairs)
        assert all(np.abs(got - expected).max() <= 0.0201 * peak for got, expected in pairs)


def squares(top=None):
    torch.manual_seed(0)
    return Formula(lambda x, layer: layer((x * x).clamp(max=top or 1e30).repeat(1, 8)), torch.nn.Linear(64, 64)).eval()


def arrays_for(samples):
    return [planted.Model(0, "fp16", 0, "square", None).sample(*each) for each in samples]


@examples(0.02)
@given(planted.samples(("usual", "usual", "odd"), 2), planted.requirements, planted.forms)
def test_one_door_through_convert(fresh_folder, samples, require, form):
    arrays, options = arrays_for(samples), planted.Asked([each for each in require if not each[0]]).options()
    result = milrun.convert(squares(), arrays[0], data=FORMS[form](arrays, fresh_folder()), require=options["require"])
    assert outcome(result.report) == outcome(milrun.parity(result.model, squares(), data=arrays, **options))
    assert result or require


@examples(0.02)
@given(
    st.sampled_from([None, 30]),
    planted.samples(("usual", "usual", "usual", "odd"), 4),
    planted.requirements,
    planted.forms,
)
def test_one_door_through_compress(fresh_folder, top, samples, require, form):
    arrays, options = arrays_for(samples), planted.Asked([each for each in require if not each[0]]).options()
    dense = from_torch(squares(top), {"x": torch.zeros(1, planted.WIDTH)}, minimum_deployment_target=ct.target.iOS16)[0]
    result = milrun.compress(dense, FORMS[form](arrays, fresh_folder()), source=squares(), require=options["require"])
    assert outcome(result.report) == outcome(milrun.parity(result.model, squares(), data=arrays, **options))
    assert not (result and any(kind == "odd" for _, kind in samples))


@examples(0.04)
@given(
    st.integers(0, 999),
    st.sampled_from([None, "int8", "int4"]),
    st.sampled_from([1, 1, 1.0003, 1.2]),
    st.booleans(),
    planted.forms,
)
def test_resolution(fresh_folder, seed, weights, factor, has_norm, form):
    """Rounding and compression are never called a difference, and never hide one."""
    torch.manual_seed(seed)
    norm = torch.nn.BatchNorm1d(64) if has_norm else torch.nn.LayerNorm(8)
    norm.weight.data.uniform_(0.5, 2)
    layers = torch.nn.Conv1d(64, 64, 1), norm, torch.nn.Linear(512, 10)
    net, source = (
        Formula(
            lambda x, a, b, c, by=each: c(by * b(a(x.reshape(1, 8, 8).repeat(1, 8, 1))).sin().flatten(1)), *layers
        ).eval()
        for each in (1, factor)
    )
    arrays = list(torch.randn(5, 1, 64).numpy())
    model = from_torch(net, {"x": torch.tensor(arrays[0])}, minimum_deployment_target=ct.target.iOS18)[0]
    model = quantized(model, weights) if weights else model
    report = milrun.parity(
        model, source, data=FORMS[form](arrays, fresh_folder()), require={"cosine": 0.5}, time_limit=0
    )
    assert report.kind == ("logic" if factor > 1.1 else None)
    assert ("small_difference" in rules_of(report.warnings)) == (factor == 1.0003) or not report


@examples(0.05)
@given(
    st.sampled_from([None, 30]),
    planted.samples(("usual", "usual", "odd"), 1),
    st.sampled_from([None, {"gap": (None, 1e9)}]),
    st.data(),
)
def test_whole(top, samples, require, choices):
    """An app that hands on a model's outputs gets that model's verdict."""
    source, items = squares(), [torch.tensor(each) for each in arrays_for(samples)]
    model = from_torch(squares(top), {"x": torch.zeros(1, planted.WIDTH)}, minimum_deployment_target=ct.target.iOS16)[0]
    alone = milrun.parity(model, source, data=items, time_limit=0)
    options = {"metrics": {"gap": lambda *_: 0}, "require": require, "time_limit": 0}
    for ordered in (items, choices.draw(st.permutations(items))):
        report = milrun.app_parity(lambda item: source(item), {source: model}, ordered, **options)
        assert (report.verdict, report.kind, report.samples) == (alone.verdict, alone.kind, len(items))
        assert report.app["cause"] == (None if alone else "source")


SIZE_TESTS = {
    "above": lambda size, mark: size > mark,
    "equal": lambda size, mark: size == mark,
    "multiple": lambda size, mark: size % mark == 0,
    "squared": lambda size, mark: size * size // 4 < mark,
}


@examples(0.025)
@given(st.sampled_from(sorted(SIZE_TESTS)), st.integers(1, 14), st.integers(1, 5), st.integers(1, 6), st.data())
def test_reach(test, mark, lowest, more, data):
    """`convert` passes a branch on a size just if the model is right at every size that it declares."""
    sizes = range(lowest, lowest + more + 1)
    net = Formula(lambda x: x.sin() if SIZE_TESTS[test](x.shape[0], mark) else x.cos())
    usual = data.draw(st.sampled_from(sizes))
    inputs = [ct.TensorType("x", (ct.RangeDim(sizes[0], sizes[-1], usual), 3))]
    result = milrun.convert(net, torch.linspace(-2, 2, 3 * usual).reshape(usual, 3), inputs=inputs)
    assert bool(result) == (len({SIZE_TESTS[test](size, mark) for size in sizes}) == 1), result
    if result:
        assert milrun.parity(result.model, net, data=[torch.linspace(-3, 1, 3 * each).reshape(-1, 3) for each in sizes])
    else:
        assert result.report.mistake == "assumed_by_export"
