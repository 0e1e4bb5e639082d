"""Pipelines that end in Core ML's nonMaximumSuppression, and their stages one by one."""

import subprocess
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
import torchvision
from conversions import FP32, Formula, from_torch, rules_of
from numpy.testing import assert_allclose, assert_array_equal

import milrun

BOXES, CLASSES = 40, 3
MILRUN = Path(__file__).parents[2] / "build/milrun"


def network(x):
    return x[:, 4:] * 0.5, x[:, :4] * 0.5


def cells(seed=0):
    return 2 * torch.rand(BOXES, 4 + CLASSES, generator=torch.Generator().manual_seed(seed))


def suppression(inputs, rows=(0, -1), per_class=True, threshold=0.6):
    spec = ct.proto.Model_pb2.Model(specificationVersion=6)
    spec.description.input.extend(inputs)
    for name, width in (("confidence", CLASSES), ("coordinates", 4)):
        array = spec.description.output.add(name=name).type.multiArrayType
        array.dataType = array.FLOAT32
        if isinstance(rows, int):
            array.shape[:] = rows, width
        elif name == "coordinates":
            array.shapeRange.sizeRanges.add(lowerBound=rows[0], upperBound=rows[1])
            array.shapeRange.sizeRanges.add(lowerBound=width, upperBound=width)
    nms = spec.nonMaximumSuppression
    nms.confidenceInputFeatureName, nms.coordinatesInputFeatureName = "scores", "boxes"
    nms.confidenceOutputFeatureName, nms.coordinatesOutputFeatureName = "confidence", "coordinates"
    nms.iouThresholdInputFeatureName, nms.confidenceThresholdInputFeatureName = "iou", "least"
    nms.iouThreshold, nms.confidenceThreshold, nms.pickTop.perClass = 0.3, threshold, per_class
    return spec


def pipeline(*stages, thresholds=("iou", "least")):
    """As exporters write it: the thresholds are inputs of the pipeline alone, and are not marked as optional."""
    spec = ct.proto.Model_pb2.Model(specificationVersion=stages[0].specificationVersion)
    spec.description.input.extend(stages[0].description.input)
    for name in thresholds:
        spec.description.input.add(name=name).type.doubleType.SetInParent()
    spec.description.output.extend(stages[-1].description.output)
    spec.pipeline.models.extend(stages)
    spec.pipeline.names.extend(["network", "nms"][: len(stages)])
    return spec


@pytest.fixture(scope="module")
def converted():
    outputs = [ct.TensorType(name) for name in ("scores", "boxes")]
    options = {"outputs": outputs, "minimum_deployment_target": ct.target.iOS17, **FP32}
    return from_torch(Formula(network), {"x": cells()}, **options)[0]


@pytest.fixture
def save(tmp_path):
    def write(spec):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.mlmodel").write_bytes(spec.SerializeToString())
        return path

    return write


@pytest.fixture
def detector(converted, save):
    first = converted.get_spec()
    return lambda **options: save(pipeline(first, suppression(first.description.output, **options)))


def by_torchvision(x, iou=0.3, least=0.6, per_class=True):
    scores, boxes = network(x)
    scores, boxes = scores[scores.amax(1) >= least], boxes[scores.amax(1) >= least]
    best, kind = scores.max(1)
    kept = torchvision.ops.batched_nms(
        torchvision.ops.box_convert(boxes, "cxcywh", "xyxy"), best, kind * per_class, iou
    )
    return {"confidence": scores[kept].numpy(), "coordinates": boxes[kept].numpy()}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_array_equal(actual[name], expected[name], strict=True)


@pytest.mark.parametrize("kernels", ["tuned", "reference"])
@pytest.mark.parametrize("per_class", [True, False])
def test_keeps_the_boxes_that_torchvision_keeps(detector, per_class, kernels):
    model = milrun.load(detector(per_class=per_class), kernels=kernels)
    counts = set()
    for seed, given in enumerate([{}, {}, {"iou": 0.05}, {"iou": 1.0, "least": 0.0}, {"least": 0.9}, {"least": 2}]):
        expected = by_torchvision(cells(seed), per_class=per_class, **given)
        assert_same(model.predict({"x": cells(seed), **given}), expected)
        counts.add(len(expected["confidence"]))
    assert {0, BOXES} < counts


@pytest.mark.parametrize("threshold", [0.6, 2])
@pytest.mark.parametrize("rows", [2, 50, (1, 3), (45, -1), (0, 10**12)])
def test_cuts_or_pads_to_the_rows_that_the_outputs_declare(detector, rows, threshold):
    lowest, highest = (rows, rows) if isinstance(rows, int) else rows
    kept = {name: x[: None if highest < 0 else highest] for name, x in by_torchvision(cells(), least=threshold).items()}
    padded = {name: np.pad(x, ((0, max(lowest - len(x), 0)), (0, 0))) for name, x in kept.items()}
    assert_same(milrun.load(detector(rows=rows, threshold=threshold)).predict({"x": cells()}), padded)


@pytest.mark.parametrize("batch", [None, (1,)])
def test_runs_alone_with_no_shapes_or_a_batch_axis(converted, save, batch):
    spec = suppression(converted.get_spec().description.output)
    for feature in spec.description.input:
        array = feature.type.multiArrayType
        array.shape[:] = () if batch is None else (*batch, *array.shape)
    scores, boxes = (x if batch is None else x[None] for x in network(cells()))
    assert_same(milrun.load(save(spec)).predict({"scores": scores, "boxes": boxes}), by_torchvision(cells()))


def test_a_pipeline_may_leave_the_thresholds_out(converted, save):
    first = converted.get_spec()
    model = milrun.load(save(pipeline(first, suppression(first.description.output), thresholds=())))
    assert_same(model.predict({"x": cells()}), by_torchvision(cells()))


def test_a_stage_that_cannot_work_is_refused(converted, save):
    spec = suppression(converted.get_spec().description.output)
    spec.description.input[1].type.multiArrayType.shape[:] = 4, BOXES
    with pytest.raises(milrun.Error, match=r"coordinates \[N, 4\].*'boxes' is \[4, 40\]"):
        milrun.load(save(spec))
    spec.nonMaximumSuppression.confidenceInputFeatureName = "absent"
    with pytest.raises(milrun.Error, match="confidence input 'absent'"):
        milrun.load(save(spec))


def test_the_whole_is_judged_and_its_text_runs(detector, tmp_path):
    path = detector()
    milrun.assert_parity(path, lambda x, *_: by_torchvision(torch.as_tensor(x)), {"x": cells()})
    subprocess.run([MILRUN, "inspect", path, "--output", tmp_path / "whole.mil"], check=True)
    assert_same(milrun.load(tmp_path / "whole.mil").predict({"x": cells()}), by_torchvision(cells()))


def test_parity_judges_one_stage(detector, converted):
    path = detector()
    milrun.assert_parity(path, Formula(network), cells(), stage=0)
    assert milrun.parity(path, Formula(lambda x: network(x + 0.1)), cells(), stage="network").kind == "logic"
    for reference in (converted, detector(threshold=0.9)):
        milrun.assert_parity(path, reference, cells(), stage=0)
    assert milrun.parity(path, detector(per_class=False), network(cells()), stage="nms").verdict == "fail"
    assert "0 (network), 1 (nms)" in milrun.parity(path, stage=2).summary
    assert "no pipeline" in milrun.parity(converted, stage=0).summary


def test_a_stage_runs_beside_one_that_cannot_and_inside_another_pipeline(converted, save):
    legacy = ct.proto.Model_pb2.Model(specificationVersion=4)
    legacy.neuralNetwork.SetInParent()
    path = save(pipeline(pipeline(converted.get_spec(), legacy, thresholds=()), thresholds=()))
    with pytest.raises(milrun.Error, match="stage 0: pipeline stage 1: it is a legacy"):
        milrun.load(path)
    assert_allclose(milrun.load(path, stage="0/0").predict({"x": cells()})["boxes"], network(cells())[1])
    assert milrun.check(path, stage="0/0").ops == milrun.check(converted).ops
    statuses = [subprocess.run([MILRUN, "check", path, *flags]).returncode for flags in ([], ["--stage", "0/0"])]
    assert statuses == [2, 0]


def test_the_command_repeats_the_stage_in_its_rerun(detector, tmp_path):
    np.savez(tmp_path / "in.npz", x=cells())
    for shift, status in ((0, 0), (1, 1)):
        scores, boxes = network(cells() + shift)
        np.savez(tmp_path / "out.npz", scores=scores, boxes=boxes)
        command = [MILRUN, "parity", detector(), "--stage", "0", "--inputs", "in.npz", "--expected", "out.npz"]
        command.append("--verbose")
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status
    assert ".mlmodel --stage 0 --expected" in " ".join(result.stdout.replace("\\\n", "").split())


# --- What Core ML's validator says of them.

ARRAY = ct.proto.FeatureTypes_pb2.ArrayFeatureType


def array_of(feature):
    return feature.type.multiArrayType


def arrays(*features, **fields):
    for feature in features:
        for name, value in fields.items():
            array_of(feature).ClearField(name)
            array_of(feature).MergeFrom(ARRAY(**{name: value}))


def ranges(*bounds):
    return {"sizeRanges": [{"lowerBound": lowest, "upperBound": highest} for lowest, highest in bounds]}


def as_exporters_do(nms):
    for output, width in zip(nms.description.output, (CLASSES, 4), strict=True):
        arrays(output, shape=[], shapeRange=ranges((0, -1), (width, width)))


def labelled(nms, count, kind="stringClassLabels"):
    labels = range(count)
    getattr(nms.nonMaximumSuppression, kind).vector.extend(map(str, labels) if "string" in kind else labels)


def threshold_input(nms, **kind):
    nms.description.input.add(name="iou", type=kind)


def outputs_of(nms):
    return nms.description.output


SUPPRESSIONS = {
    "as it is": (lambda nms: None, []),
    "ranges and labels": (lambda nms: (as_exporters_do(nms), labelled(nms, CLASSES)), []),
    "no output shapes, so any labels": (lambda nms: (arrays(*outputs_of(nms), shape=[]), labelled(nms, 7)), []),
    "doubles at an old version": (
        lambda nms: (arrays(*nms.description.input, *outputs_of(nms), dataType=ARRAY.DOUBLE), at_version(nms, 3)),
        [],
    ),
    "a threshold input": (lambda nms: threshold_input(nms, doubleType={}), []),
    "a confidence above 1": (lambda nms: setattr(nms.nonMaximumSuppression, "confidenceThreshold", 25), []),
    "two enumerated inputs": (
        lambda nms: [
            arrays(each, enumeratedShapes={"shapes": [{"shape": [rows, width]} for rows in (BOXES, 8)]})
            for each, width in zip(nms.description.input, (CLASSES, 4), strict=True)
        ],
        [],
    ),
    "fp16": (
        lambda nms: (arrays(*nms.description.input, *outputs_of(nms), dataType=ARRAY.FLOAT16), at_version(nms, 8)),
        ["suppression_dtype"],
    ),
    "one double": (lambda nms: arrays(outputs_of(nms)[1], dataType=ARRAY.DOUBLE), ["suppression_dtype"]),
    "fp32 at an old version": (lambda nms: at_version(nms, 4), ["suppression_dtype"]),
    "no version": (lambda nms: at_version(nms, 0), ["no_version", "suppression_dtype"]),
    "too few labels": (lambda nms: labelled(nms, 2), ["suppression_labels"]),
    "numbers beyond the range": (
        lambda nms: (as_exporters_do(nms), labelled(nms, 4, "int64ClassLabels")),
        ["suppression_labels"],
    ),
    "a shape beside ranges": (
        lambda nms: arrays(outputs_of(nms)[0], shapeRange=ranges((0, -1), (3, 3))),
        ["suppression_shapes"],
    ),
    "ranges beside a shape": (
        lambda nms: arrays(outputs_of(nms)[0], shape=[], shapeRange=ranges((0, -1), (3, 3))),
        ["suppression_shapes"],
    ),
    "a batch axis": (lambda nms: arrays(outputs_of(nms)[0], shape=[1, 5, 3]), ["suppression_shapes"]),
    "a percentage": (lambda nms: setattr(nms.nonMaximumSuppression, "iouThreshold", 45), ["suppression_threshold"]),
    "a negative confidence": (
        lambda nms: setattr(nms.nonMaximumSuppression, "confidenceThreshold", -1),
        ["suppression_threshold"],
    ),
    "a whole threshold": (lambda nms: threshold_input(nms, int64Type={}), ["suppression_features"]),
    "a stray input": (
        lambda nms: nms.description.input.add(name="z", type={"doubleType": {}}),
        ["suppression_features"],
    ),
    "a stray output": (lambda nms: outputs_of(nms).add(name="z", type={"doubleType": {}}), ["suppression_features"]),
    "an optional threshold": (lambda nms: threshold_input(nms, doubleType={}, isOptional=True), ["optional_input"]),
    "an input with no shape": (lambda nms: arrays(nms.description.input[0], shape=[]), ["input_without_shape"]),
    "updatable": (lambda nms: setattr(nms, "isUpdatable", True), ["updatable"]),
}


def at_version(spec, version):
    spec.specificationVersion = version


@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_a_suppression_is_held_to_the_validator_alone_and_as_a_stage(converted, save, name):
    change, rules = SUPPRESSIONS[name]
    nms = suppression(converted.get_spec().description.output, rows=5)
    change(nms)
    assert rules_of(milrun.check(save(nms)).findings) == rules

    inner = pipeline(converted.get_spec(), nms)
    del inner.description.output[2:]
    path = save(pipeline(inner, thresholds=()))
    in_stage = [each for each in milrun.check(path).findings if "in stage 0/1," in each.message]
    assert rules_of(in_stage) == rules


def stage_of(whole, number):
    return whole.pipeline.models[number].description


def rename_stages(whole, *names):
    whole.pipeline.names[:] = names


def make_optional(feature, **fill):
    feature.type.isOptional = True
    arrays(feature, **fill)


PIPELINES = {
    "as it is": (lambda whole: None, []),
    "no names": (rename_stages, []),
    "an optional threshold": (lambda whole: make_optional(whole.description.input[1]), []),
    "an optional array": (lambda whole: make_optional(whole.description.input[0]), []),
    "a version below its stages'": (lambda whole: at_version(whole, 5), []),
    "a fixed shape into ranges": (
        lambda whole: arrays(stage_of(whole, 1).input[0], shapeRange=ranges((1, 99), (3, 3))),
        [],
    ),
    "another dtype in": (lambda whole: arrays(whole.description.input[0], dataType=ARRAY.DOUBLE), ["stage_mismatch"]),
    "another dtype out": (lambda whole: arrays(whole.description.output[0], dataType=ARRAY.DOUBLE), ["stage_mismatch"]),
    "another shape out": (lambda whole: arrays(whole.description.output[0], shape=[6, 3]), ["stage_mismatch"]),
    "no shape between stages": (lambda whole: arrays(stage_of(whole, 0).output[0], shape=[]), ["stage_mismatch"]),
    "no outputs": (lambda whole: whole.description.ClearField("output"), ["stage_mismatch"]),
    "a threshold that nothing gives": (
        lambda whole: (threshold_input(whole.pipeline.models[1], doubleType={}), whole.description.input.pop(1)),
        ["stage_mismatch"],
    ),
    "a default value": (
        lambda whole: make_optional(whole.description.input[0], floatDefaultValue=0),
        ["optional_input"],
    ),
    "one name": (lambda whole: rename_stages(whole, "network"), ["stage_names"]),
    "one name twice": (lambda whole: rename_stages(whole, "same", "same"), ["stage_names"]),
    "no version": (lambda whole: at_version(whole, 0), ["no_version"]),
    "updatable": (lambda whole: setattr(whole, "isUpdatable", True), ["updatable"]),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_is_held_to_the_validator_but_a_stage_of_it_is_not(converted, save, name):
    change, rules = PIPELINES[name]
    first = converted.get_spec()
    whole = pipeline(first, suppression(first.description.output, rows=5))
    change(whole)
    check = milrun.check(path := save(whole))
    assert rules_of(check.findings) == rules and bool(check) == (not rules)
    assert milrun.check(path, stage=0).findings == []


def test_a_network_that_gives_fp16_cannot_feed_a_suppression(converted, save):
    options = {
        "outputs": [ct.TensorType("scores"), ct.TensorType("boxes")],
        "minimum_deployment_target": ct.target.iOS17,
    }
    halves = from_torch(Formula(network), {"x": cells()}, **options)[0].get_spec()
    arrays(*halves.description.output, dataType=ARRAY.FLOAT16)
    (finding,) = milrun.check(save(pipeline(halves, suppression(converted.get_spec().description.output)))).findings
    assert "stage 1's input 'scores' is fp32[40, 3], but is given fp16[40, 3]" in finding.message


def test_a_detector_needs_the_systems_of_its_newest_stage(converted, save):
    first = converted.get_spec()
    whole = pipeline(first, suppression(first.description.output))
    whole.specificationVersion = whole.pipeline.models[1].specificationVersion = 5
    needs = [milrun.check(save(whole), stage=stage).needs for stage in (None, "nms")]
    assert [(each.ios, each.macos) for each in needs] == [("17", "14"), ("14", "11")]


# --- The layout of the boxes.


def grid_boxes(scale=1.0, size=0.4, side=8):
    centres = (torch.cartesian_prod(torch.arange(side), torch.arange(side)) + 0.5) / side
    return scale * torch.cat([centres, size * (0.2 + 0.8 * torch.rand_like(centres))], 1)


def clusters(*boxes):
    return torch.tensor(boxes).repeat(50, 1) + 0.005 * torch.randn(50 * len(boxes), 4)


def corners(boxes):
    return torchvision.ops.box_convert(boxes, "cxcywh", "xyxy")


LAYOUTS = {
    "corners": (lambda: corners(grid_boxes()), True),
    "corners in pixels": (lambda: corners(grid_boxes(640, side=40)), True),
    "corners, and rows of zeros": (lambda: torch.cat([corners(grid_boxes()), torch.zeros(36, 4)]), True),
    "a few corners": (lambda: corners(grid_boxes(side=2)), False),
    "sizes": (grid_boxes, False),
    "sizes in pixels": (lambda: grid_boxes(640), False),
    "sizes beyond every centre": (lambda: grid_boxes(size=9), False),
    "two large objects": (lambda: clusters([0.2, 0.2, 0.35, 0.35], [0.5, 0.5, 0.9, 0.9]), False),
}


@pytest.mark.parametrize("score", [0.9, 0.0])
@pytest.mark.parametrize("name", LAYOUTS)
def test_corners_are_told_from_sizes_even_if_no_box_is_kept(converted, save, name, score):
    torch.manual_seed(0)
    make, are_corners = LAYOUTS[name]
    boxes = make()
    nms = suppression(converted.get_spec().description.output)
    for feature in nms.description.input:
        array_of(feature).shape[0] = len(boxes)
    report = milrun.parity(save(nms), None, {"scores": score * torch.rand(len(boxes), CLASSES), "boxes": boxes})
    assert [each["op"] for each in report.warnings if each["rule"] == "corner_boxes"] == ["nms"] * are_corners
