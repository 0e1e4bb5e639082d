import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import coremltools as ct
import numpy as np
import pytest
import torch
from conversions import accumulator, from_mil, image_inverter, two_functions
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from numpy.testing import assert_array_equal
from PIL import Image

import milrun

X = np.array([[-1, 2, -3], [4, -5, 6]], np.float32)
Y = np.array([[1, 3, 1], [5, 1, 7]], np.float32)


@pytest.fixture(scope="module")
def converted():
    return from_mil(lambda x: mb.add(x=mb.relu(x=x, name="positive"), y=1.0, name="y"), (2, 3))


@pytest.fixture(scope="module")
def model(converted):
    return milrun.load(converted)


def test_loads_a_path_and_describes_it(converted, tmp_path):
    converted.save(str(tmp_path / "m.mlpackage"))
    model = milrun.load(tmp_path / "m.mlpackage", kernels="reference", threads=1)
    assert model.inputs == (milrun.Feature("x", "array", "fp32", (2, 3)),)
    assert (model.functions, model.states) == (("main",), ())
    assert_array_equal(model.predict({"x": X})["y"], Y, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        X.astype(np.float64),
        X.astype(np.int64),
        X.astype(">f4"),
        np.asfortranarray(X),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X.tolist(),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X).T.contiguous().T.bfloat16(),
    ],
    ids=["fp64", "int64", "big-endian", "column-major", "unaligned", "list", "needs-gradient", "strided-bfloat16"],
)
def test_takes_any_form_of_array(model, x):
    assert_array_equal(model.predict({"x": x})["y"], Y, strict=True)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "'x' is missing"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({"x": X.T}, r"shape \[3, 2\]"),
        ({"x": "text"}, "it is a str"),
        ({"x": None}, "it is a NoneType"),
        ({"x": X * 1j}, "complex64"),
        ({"x": [[1], [2, 3]]}, "not an array"),
        ({"x": np.zeros((1,) * 12)}, "rank"),
        (X, "dictionary"),
    ],
)
def test_refuses_a_wrong_input_and_goes_on_working(model, inputs, words):
    with pytest.raises(milrun.Error, match=words):
        model.predict(inputs)
    assert_array_equal(model.predict({"x": X})["y"], Y)


def test_refuses_a_wrong_model_or_option(converted, tmp_path):
    for model, options, words in [
        (tmp_path / "absent.mlpackage", {}, "absent.mlpackage"),
        (3, {}, "not a int"),
        (converted, {"precision": "half"}, "declared, fp32, fp64"),
        (converted, {"function": "other"}, "main"),
        (converted, {"threads": -1}, "threads"),
    ]:
        with pytest.raises(milrun.Error, match=words):
            milrun.load(model, **options)


def test_outputs_share_no_memory_with_inputs_weights_or_later_runs():
    weight = np.arange(12, dtype=np.float32)

    def build(x):
        return mb.reshape(x=x, shape=[6], name="view"), mb.identity(x=weight, name="weight"), mb.relu(x=x, name="y")

    model = milrun.load(from_mil(build, (2, 3)))
    x = X.copy()
    first = model.predict({"x": x})
    for output in model.predict({"x": x}).values():
        output[...] = 9
    assert_array_equal(x, X)
    assert_array_equal(first["y"], Y - 1)
    assert_array_equal(model.predict({"x": x})["weight"], weight)


def test_gives_intermediate_values(model):
    assert list(model.predict({"x": X}, intermediates=True)) == ["y", "positive"]
    assert_array_equal(model.predict({"x": X}, intermediates=["positive"])["positive"], Y - 1)
    with pytest.raises(milrun.Error, match="no value 'absent'"):
        model.predict({"x": X}, intermediates=["absent"])


@pytest.mark.parametrize(("precision", "dtype"), [("declared", np.float16), ("fp32", np.float32), ("fp64", np.float64)])
def test_each_precision_rounds_as_it_says(precision, dtype):
    converted = from_mil(lambda x: mb.real_div(x=x, y=np.float16(3), name="y"), mb.TensorSpec((1,), types.fp16))
    y = milrun.load(converted, precision=precision).predict({"x": [1]})["y"]
    assert_array_equal(y, np.array([1 / 3], dtype), strict=True)


def test_states_are_separate_and_can_be_read_and_written():
    model = milrun.load(accumulator())
    state, other = model.make_state(), model.make_state()
    assert_array_equal(state.read_state("total"), [0, 0])
    state.write_state("total", [10, 20])
    assert_array_equal(model.predict({"x": [1, 2]}, state)["y"], [11, 22])
    assert_array_equal(model.predict({"x": [1, 2]}, other)["y"], [1, 2])
    assert_array_equal(state.read_state("total"), np.float16([11, 22]), strict=True)
    assert [model.predict({"x": [3, 3]})["y"][0] for _ in range(2)] == [3, 6]
    with pytest.raises(milrun.Error, match="no state 'sum'; it has: total"):
        state.read_state("sum")
    with pytest.raises(milrun.Error, match=r"shape \[3\]"):
        state.write_state("total", [1, 2, 3])


def test_chooses_among_functions(tmp_path):
    path = two_functions(tmp_path)
    assert sorted(milrun.load(path).functions) == ["double", "square"]
    assert_array_equal(milrun.load(path).predict({"x": [3, 4]})["y"], [9, 16])
    assert_array_equal(milrun.load(ct.models.MLModel(path, function_name="double")).predict({"x": [3, 4]})["y"], [6, 8])


def test_images_go_in_and_come_out_in_rgb_order():
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    model = milrun.load(image_inverter())
    assert_array_equal(model.predict({"x": Image.fromarray(pixels)})["y"], 255 - pixels, strict=True)
    palette = Image.fromarray(pixels).quantize(6)
    assert_array_equal(model.predict({"x": palette})["y"], 255 - np.asarray(palette.convert("RGB")))


def test_threads_share_a_model_and_take_turns_on_a_state(model):
    stateful = milrun.load(accumulator())
    state = stateful.make_state()

    def work(i):
        stateful.predict({"x": [1, 2]}, state)
        return model.predict({"x": np.full((2, 3), i)})["y"][1, 2]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(500))) == list(range(1, 501))
    assert_array_equal(state.read_state("total"), [500, 1000])


@pytest.fixture
def ctrl_c():
    """A process that a script starts in the background ignores SIGINT, and so do its children."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c")
def test_another_thread_can_interrupt_a_prediction():
    def build(x):
        return mb.while_loop(
            _cond=lambda a: mb.less(x=mb.reduce_max(x=a), y=1.0), _body=lambda a: mb.matmul(x=a, y=a), loop_vars=(x,)
        )

    model = milrun.load(from_mil(build, (256, 256)), threads=1)
    # The timer needs the GIL, and on zeros the loop would go on for minutes.
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.predict({"x": np.zeros((256, 256))})
    assert all(output.min() == 1 for output in model.predict({"x": np.ones((256, 256))}).values())
