"""Writes tests/fixtures/: one tiny model of each form, by coremltools, and arrays and images by numpy and Pillow."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import onnx
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Operation, get_new_symbol, input_type, types
from coremltools.converters.mil.mil.ops.defs._op_reqs import register_op
from coremltools.models.neural_network import NeuralNetworkBuilder
from PIL import Image

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
MODELS: dict[str, Callable[[], Any]] = {}


def model(make: Callable[[], Any]) -> Callable[[], Any]:
    MODELS[make.__name__] = make
    return make


def convert(body: Callable[..., Any], specs: list[Any], target: Any = ct.target.iOS18, **options: Any) -> Any:
    options.setdefault("compute_precision", ct.precision.FLOAT32)
    program = mb.program(input_specs=specs, opset_version=target)(body)
    if "outputs" in options:  # Only the PyTorch and TensorFlow front ends pass these on.
        program.functions["main"].set_output_types(options["outputs"])
    return ct.convert(program, minimum_deployment_target=target, skip_model_load=True, **options)


def spec(*shape: Any, dtype: Any = types.fp32) -> Any:
    return mb.TensorSpec(shape=shape, dtype=dtype)


@model
def running_total() -> Any:
    def body(x: Any, total: Any) -> Any:
        updated = mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))
        return mb.identity(x=updated, name="y")

    return convert(body, [spec(2, dtype=types.fp16), mb.StateTensorSpec((2,), dtype=types.fp16)])


@model
def two_functions() -> Any:
    """Both use the same weights, and neither is called main."""
    weights = np.arange(12, dtype=np.float32)
    descriptor = ct.utils.MultiFunctionDescriptor()
    parts = {
        "shift": convert(lambda x: mb.add(x=x, y=weights, name="y"), [spec(1)]),
        "scale": convert(lambda x: mb.mul(x=x, y=weights, name="y"), [spec(1)]),
    }
    for name, part in parts.items():
        descriptor.add_function(part.package_path, src_function_name="main", target_function_name=name)
    descriptor.default_function_name = "shift"
    return descriptor


def classifier(labels: list[Any]) -> Any:
    return convert(lambda x: mb.mul(x=x, y=0.5), [spec(1, 3)], classifier_config=ct.ClassifierConfig(labels))


@model
def text_labels() -> Any:
    return classifier(["cat", "émeu", "</script>"])


@model
def integer_labels() -> Any:
    return classifier([7, -1, 2**53 + 1])


@model
def ranged() -> Any:
    shape = ct.Shape((1, ct.RangeDim(2, 4, default=3)))
    inputs = [ct.TensorType("x", shape=shape, dtype=np.float32)]
    return convert(lambda x: mb.cumsum(x=x, axis=1, name="y"), [spec(1, get_new_symbol())], inputs=inputs)


@model
def enumerated() -> Any:
    inputs = [
        ct.TensorType("b", shape=ct.EnumeratedShapes([(1,), (2,)]), dtype=np.float32),
        ct.TensorType("a", shape=ct.EnumeratedShapes([(2,), (4,)]), dtype=np.float32),
    ]
    specs = [spec(get_new_symbol()), spec(get_new_symbol())]
    return convert(lambda b, a: mb.concat(values=[b, a], axis=0, name="y"), specs, inputs=inputs)


@model
def optional() -> Any:
    inputs = [
        ct.TensorType("x", shape=(2,), dtype=np.float32),
        ct.TensorType("bias", shape=(2,), dtype=np.float32, default_value=np.full(2, 2.5, np.float32)),
    ]
    return convert(lambda x, bias: mb.add(x=x, y=bias, name="y"), [spec(2), spec(2)], inputs=inputs)


def image_type(name: str, layout: Any, **options: Any) -> Any:
    return ct.ImageType(name, color_layout=layout, **options)


@model
def bgr_image() -> Any:
    """Shows the tensor that the program gets, after the scale and bias that the converter adds."""
    inputs = [image_type("image", ct.colorlayout.BGR, shape=(1, 3, 2, 3), scale=2.0, bias=[0.5, 0.25, 0.125])]
    return convert(lambda image: mb.identity(x=image, name="y"), [spec(1, 3, 2, 3)], inputs=inputs)


@model
def gray_image() -> Any:
    shape = ct.Shape((1, 1, ct.RangeDim(1, 8, default=2), ct.RangeDim(2, 16, default=3)))
    inputs = [image_type("image", ct.colorlayout.GRAYSCALE, shape=shape)]
    specs = [spec(1, 1, get_new_symbol(), get_new_symbol())]
    return convert(lambda image: mb.identity(x=image, name="y"), specs, inputs=inputs)


@model
def brighten() -> Any:
    return convert(
        lambda photo: mb.mul(x=photo, y=1.26, name="image"),
        [spec(1, 3, 2, 3)],
        inputs=[image_type("photo", ct.colorlayout.RGB, shape=(1, 3, 2, 3))],
        outputs=[image_type("image", ct.colorlayout.RGB)],
    )


@model
def image_pipeline() -> Any:
    return ct.utils.make_pipeline(brighten(), bgr_image())


@model
def pipeline() -> Any:
    """Its stages differ in opset, reuse a name, and each has weights. The last reads the first's input."""
    weights = np.arange(12, dtype=np.float32)

    def first(x: Any) -> Any:
        return mb.add(x=mb.mul(x=x, y=weights, name="inner"), y=1.0, name="middle")

    def second(middle: Any, x: Any) -> Any:
        inner = mb.sub(x=mb.cast(x=middle, dtype="fp16"), y=(weights * 2).astype(np.float16), name="inner")
        return mb.mul(x=mb.cast(x=inner, dtype="fp32"), y=x, name="y")

    stages = convert(first, [spec(1)], ct.target.iOS15), convert(second, [spec(12), spec(1)])
    return ct.utils.make_pipeline(*stages)


@model
def loop() -> Any:
    """The Collatz sequence from x, for four steps."""

    def body(x: Any) -> Any:
        def step(i: Any, value: Any, seen: Any) -> Any:
            is_even = mb.equal(x=mb.squeeze(x=mb.mod(x=value, y=2.0)), y=0.0)
            value = mb.cond(
                pred=is_even,
                _true_fn=lambda: mb.mul(x=value, y=0.5),
                _false_fn=lambda: mb.add(x=mb.mul(x=value, y=3.0), y=1.0),
            )
            return mb.add(x=i, y=1), value, mb.list_write(ls=seen, index=i, value=value)

        start = (0, x, mb.make_list(init_length=4, elem_shape=(1,), dtype="fp32"))
        seen = mb.while_loop(_cond=lambda i, value, seen: mb.less(x=i, y=4), _body=step, loop_vars=start)[2]
        return mb.list_gather(ls=seen, indices=[0, 1, 2, 3], name="y")

    return convert(body, [spec(1)])


@model
def compressed() -> Any:
    """One op keeps its data in attributes, the other in inputs, with 3-bit indices."""

    def body(x: Any) -> Any:
        quantized = mb.constexpr_affine_dequantize(
            quantized_data=np.arange(-6, 6, dtype=np.int8), zero_point=np.int8(2), scale=np.float32(0.5), axis=0
        )
        indices = (np.arange(12) % 8).astype(types.np_uint3_dtype)
        palettized = mb.constexpr_lut_to_dense(indices=indices, lut=np.arange(0, 80, 10, np.float32).reshape(1, 8, 1))
        return mb.add(x=mb.mul(x=x, y=quantized), y=palettized, name="y")

    return convert(body, [spec(1)])


@model
def custom_layer() -> Any:
    @register_op(is_custom_op=True)
    class swirl(Operation):
        input_spec = input_type.InputSpec(x=input_type.TensorInputType(type_domain=(types.fp32,)))
        bindings = {"class_name": "Swirl", "input_order": ["x"], "parameters": []}  # noqa: RUF012

        def type_inference(self) -> Any:
            return self.x.sym_type

    return convert(lambda x: mb.swirl(x=x, name="y"), [spec(2)], ct.target.iOS15)


def write_models() -> None:
    for name, make in MODELS.items():
        made, path = make(), str(FIXTURES / f"{name}.mlpackage")
        if isinstance(made, ct.utils.MultiFunctionDescriptor):
            ct.utils.save_multifunction(made, path)
        else:
            made.save(path)

    vector = ct.models.datatypes.Array(2)
    legacy = NeuralNetworkBuilder([("x", vector)], [("y", vector)])
    legacy.add_activation("relu", "RELU", "x", "y")
    (FIXTURES / "legacy.mlmodel").write_bytes(legacy.spec.SerializeToString())

    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(onnx.helper.make_model(graph, producer_name="pytorch"), FIXTURES / "relu.onnx")


def write_arrays() -> None:
    """Every entry of `layouts.npz` is 0, 1, ... 23 in shape (2, 3, 4)."""
    counting = np.arange(24).reshape(2, 3, 4)
    arrays = {code: counting.astype(code) for code in ["<f2", ">f4", "<f8", "i1", ">i2", "<i4", ">i8", "u1", "<u8"]}
    arrays["fortran"] = np.asfortranarray(counting.astype(">f8"))
    with zipfile.ZipFile(FIXTURES / "layouts.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for index, (name, array) in enumerate(arrays.items()):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, version=(1 + index % 3, 0))
    np.savez(FIXTURES / "positional.npz", np.array([1, 2]), np.array([True, False]))
    np.savez(FIXTURES / "pickled.npz", ragged=np.array([[1], [2, 3]], dtype=object))
    np.savez(FIXTURES / "labels.npz", labels=np.array(["cat", "émeu"]))
    np.save(FIXTURES / "complex.npy", np.zeros(2, np.complex64))
    np.save(FIXTURES / "scalar.npy", np.float64(3))


def write_images() -> None:
    """The colour PNG files hold 0, 13, 26, ... in row-major order, and the grey ones 0, 50, 100, ..."""
    color = Image.fromarray((np.arange(18, dtype=np.uint8) * 13).reshape(2, 3, 3))
    color.save(FIXTURES / "rgb.png")
    color.quantize(6).save(FIXTURES / "palette.png")
    color.putalpha(100)
    color.save(FIXTURES / "alpha.png")
    levels = (np.arange(6, dtype=np.uint8) * 50).reshape(2, 3)
    Image.fromarray(levels).save(FIXTURES / "gray.png")
    Image.fromarray(levels).convert("LA").save(FIXTURES / "gray_alpha.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save(FIXTURES / "gray16.png")
    Image.new("RGB", (3, 2), (200, 100, 50)).save(FIXTURES / "progressive.jpg", quality=100, progressive=True)


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    write_models()
    write_arrays()
    write_images()
