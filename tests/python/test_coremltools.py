import copy
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import accumulator, from_mil, from_torch, image_inverter, two_functions
from coremltools.converters.mil import Builder as mb
from numpy.testing import assert_array_equal
from PIL import Image

import milrun


@pytest.fixture(autouse=True)
def patched():
    modules = [vars(ct.models.model), vars(ct.models._compiled_model)]
    before = [dict(members) for members in modules]
    milrun.patch_coremltools()
    yield
    for members, saved in zip(modules, before, strict=True):
        members.update(saved)


def test_predicts_one_input_or_a_batch_after_the_package_is_gone(tmp_path):
    from_mil(lambda x: mb.relu(x=x, name="y"), (2,)).save(path := str(tmp_path / "m.mlpackage"))
    model = copy.deepcopy(ct.models.MLModel(path))
    shutil.rmtree(path)
    assert_array_equal(model.predict({"x": np.int32([-1, 2])})["y"], np.float32([0, 2]), strict=True)
    assert [each["y"].tolist() for each in model.predict([{"x": [1, -1]}, {"x": [-3, 3]}])] == [[1, 0], [0, 3]]
    with pytest.raises(RuntimeError, match=r"Unable to compute the prediction.*shape \[3\]"):
        model.predict({"x": [1, 2, 3]})


def test_other_code_sees_no_mac():
    assert (sys.platform, platform.system()) == ("linux", "Linux")
    assert (ct.utils._is_macos(), ct.utils._macos_version()) == (False, ())


def test_state_and_fp16_come_back_as_fp32():
    model = accumulator()
    state = model.make_state()
    state.write_state("total", np.float32([1, 2]))
    assert_array_equal(model.predict({"x": np.float16([1, 1])}, state)["y"], np.float32([2, 3]), strict=True)
    assert_array_equal(state.read_state("total"), np.float32([2, 3]), strict=True)
    with pytest.raises(RuntimeError, match="make_state"):
        model.predict({"x": [1, 1]})


def test_runs_the_chosen_function(tmp_path):
    path = two_functions(tmp_path)
    assert_array_equal(ct.models.MLModel(path).predict({"x": [3, 4]})["y"], [9, 16])
    assert_array_equal(ct.models.MLModel(path, function_name="double").predict({"x": [3, 4]})["y"], [6, 8])


@pytest.mark.parametrize(("layout", "given", "returned"), [("BGR", "RGB", "RGBA"), ("GRAYSCALE", "L", "L")])
def test_images_come_back_as_images(layout, given, returned):
    image = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)).convert(given)
    negative = image_inverter(ct.colorlayout[layout]).predict({"x": image})["y"]
    assert negative.mode == returned
    assert_array_equal(negative.convert(given), 255 - np.asarray(image))


@pytest.mark.parametrize("labels", [["cat", "dog"], [10, 20]])
def test_a_classifier_gives_a_label_and_scores(labels):
    model = from_mil(lambda x: mb.relu(x=x), (1, 2), classifier_config=ct.ClassifierConfig(labels))
    outputs = model.predict({"x": [[0.25, 0.75]]})
    assert outputs == {"classLabel": labels[1], "classLabel_probs": {labels[0]: 0.25, labels[1]: 0.75}}
    assert type(outputs["classLabel"]) is type(labels[1])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_legacy_model_converts_quietly_and_is_refused_at_predict():
    model = ct.convert(mb.program([mb.TensorSpec((2,))])(lambda x: mb.relu(x=x)), convert_to="neuralnetwork")
    with pytest.raises(milrun.Error, match="not an ML Program"):
        model.predict({"x": [1, 2]})


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_that_core_ml_refuses_warns_and_runs():
    from_mil(lambda x: mb.matmul(x=x, y=x), (2, 2))
    with pytest.warns(RuntimeWarning, match="Core ML refuses the model; this matmul has a vector"):
        model = from_mil(lambda x: mb.matmul(x=np.float32([1, 10]), y=x, name="y"), (2, 2))
    assert_array_equal(model.predict({"x": np.float32([[1, 2], [3, 4]])})["y"], [31, 42])


def test_a_package_that_does_not_load_warns_at_once(tmp_path):
    from_mil(lambda x: mb.linear(x=x, weight=np.eye(8, dtype=np.float32)), (1, 8)).save(str(tmp_path / "m.mlpackage"))
    next(tmp_path.rglob("weight.bin")).write_bytes(b"")
    with pytest.warns(RuntimeWarning, match=r"does not load.*weight\.bin"):
        model = ct.models.MLModel(str(tmp_path / "m.mlpackage"))
    with pytest.raises(milrun.Error, match=r"weight\.bin"):
        model.predict({"x": np.ones((1, 8))})


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_dtypes_that_apples_binding_does_not_take_warn():
    model = from_mil(lambda x: mb.relu(x=x, name="y"), (2,))
    for dtype in (np.float16, np.float32, np.float64, np.int32):
        model.predict({"x": np.ones(2, dtype)})
    for dtype, advised in (("int64", "int32"), ("uint8", "int32"), ("bool", "float32")):
        with pytest.warns(RuntimeWarning, match=f"'x' is {dtype}, .*Cast it to {advised}") as caught:
            assert_array_equal(model.predict({"x": np.ones(2, dtype)})["y"], [1, 1])
        assert caught[0].filename == __file__


def test_a_broken_kernel_fails_coremltools_own_test_under_xdist(tmp_path):
    library = Path(milrun._native.__file__).parents[2] / "libbroken_kernel.so"
    (tmp_path / "breaker.py").write_text(f"import ctypes; ctypes.CDLL({str(library)!r})")
    test = "coremltools.converters.mil.mil.ops.tests.iOS14.test_elementwise_binary"
    options = ["--milrun", "-n1", "-pbreaker", "-pno:cacheprovider", "-rf", "-k", "smoke and (maximum or minimum)"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", test]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "of the tests that reached predict, 1 passed and 1 failed" in output
    assert ["maximum" in line for line in output.splitlines() if line.startswith("FAILED")] == [True]
    assert "Not equal to tolerance" in output


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (
            (1, ct.RangeDim(3, 5)),
            r"wants \[1, 3\.\.5\]; Size \(9\) of dimension \(1\) is not in allowed range \(3\.\.5\)",
        ),
        (ct.EnumeratedShapes([(1, 3), (1, 4)]), r"MultiArray Shape \(1 x 9\) was not in enumerated set of allowed"),
    ],
)
def test_a_wrong_shape_is_refused_in_core_mls_words_too(shape, words):
    model, _ = from_torch(torch.nn.ReLU(), {"x": torch.ones(1, 3)}, inputs=[ct.TensorType("x", shape)])
    with pytest.raises(RuntimeError, match=words):
        model.predict({"x": np.ones((1, 9))})


@pytest.mark.parametrize("form", ["range", "enumerated", "image"])
def test_a_static_program_under_a_flexible_description_is_named_as_the_cause(form):
    model = image_inverter() if form == "image" else from_mil(lambda x: mb.relu(x=x), (1, 3, 2, 3))
    spec, edits = model.get_spec(), ct.models.neural_network.flexible_shape_utils
    if form == "range":
        edits.set_multiarray_ndshape_range(spec, "x", [1, 3, 2, 2], [1, 3, 8, 8])
    elif form == "enumerated":
        edits.add_multiarray_ndshape_enumeration(spec, "x", [(1, 3, 4, 4)])
    else:
        edits.update_image_size_range(spec, "x", edits.NeuralNetworkImageSizeRange((2, 8), (2, 8)))
    model = ct.models.MLModel(spec, weights_dir=model.weights_dir)
    for side, words in ((4, r"description allows, but its program was converted for .*RangeDim"), (9, "model wants")):
        with pytest.raises(RuntimeError, match=words):
            model.predict({"x": Image.new("RGB", (side, side)) if form == "image" else np.ones((1, 3, side, side))})


def test_the_plugin_asks_nothing_of_pluggy_that_version_1_0_lacks():
    old_pluggy = """
import pytest
new = pytest.hookimpl
pytest.hookimpl = lambda hookwrapper=False, tryfirst=False: new(hookwrapper=hookwrapper, tryfirst=tryfirst)
import milrun._pytest_plugin"""
    subprocess.run([sys.executable, "-c", old_pluggy], check=True)


def test_only_coremltools_own_tests_of_legacy_models_are_skipped(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import milrun.running.coremltools_proxy as m\ndef test_legacy_smoke(): raise m.NotAnMLProgramError('legacy')"
    )
    test = "coremltools.test.neural_network.test_numpy_nn_layers::SimpleTest::test_tiny_upsample_linear_mode"
    command = [sys.executable, "-m", "pytest", "--milrun", "-pno:cacheprovider", "test_own.py", "--pyargs", test]
    assert "1 failed, 1 skipped" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
