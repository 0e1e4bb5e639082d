"""Pipelines that end in Core ML's nonMaximumSuppression, and their stages one by one."""

import subprocess
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
import torchvision
from conversions import FP32, Formula, from_torch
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
        array.dataType = array.DOUBLE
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
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status
    assert ".mlmodel --stage 0 --expected" in result.stdout
