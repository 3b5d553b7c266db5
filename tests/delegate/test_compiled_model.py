"""`cld.CompiledModel` and `cld.TensorBuffer` beside LiteRT's own."""

import math

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert

import cl_delegate as cld
from cl_delegate.cl import CLCommandQueue
from tests.delegate.test_interpreter import assert_same, parameters_of
from tests.runtime.variables import SHAPE, assign, initialized, read
from tests.support import case, noise
from tools import accuracy

KEY = "serving_default"


def two_by_two():
    """Its names are in neither alphabetical order."""
    b = cld.ModelBuilder()
    z, a = b.input((2, 3), name="z"), b.input((2, 3), name="a")
    return b.build({"y": b.op("SUB", z, a), "b": b.op("NEG", a)})


MODEL = two_by_two()


def contents(buffers):
    details = [buffer.get_tensor_details() for buffer in buffers]
    return [
        b.read(math.prod(d["shape"]), d["dtype"]) for b, d in zip(buffers, details, strict=True)
    ]


def description(model):
    seen = [model.get_signature_list(), model.get_signature_index("absent")]
    for index in range(model.get_num_signatures()):
        signature = model.get_signature_by_index(index)
        key = signature["key"]
        seen += [signature, model.get_signature_index(key), model.get_input_tensor_details(key)]
        seen += [model.get_output_tensor_details(key)]
        seen += [model.get_input_buffer_requirements(0, index)["buffer_size"]]
        seen += [model.get_output_buffer_requirements(0, index)["buffer_size"]]
    return seen


def script(kind):
    with kind.from_buffer(MODEL, litert.HardwareAccelerator.CPU) as model:
        seen = [model.is_fully_accelerated()]
        for rows in (2, 4):
            model.resize_input_tensor(0, [rows, 3], strict=False)
            model.resize_input_tensor_by_name(KEY, "a", [rows, 3], strict=False)
            inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
            inputs[0].write(noise((3, rows)).T)
            inputs[1].write(noise((3 * rows,)))
            inputs[1].write(np.float32([7, 8]))
            model.run_by_index(0, inputs, outputs)
            seen += [description(model), contents(outputs), outputs[0].get_tensor_details()]
            named = {name: model.create_output_buffer_by_name(KEY, name) for name in "by"}
            zeros = model.create_input_buffer_by_name(KEY, "z")
            zeros.write(np.zeros((rows, 3), np.float32))
            model.run_by_name(KEY, {"a": outputs[0], "z": zeros}, named)
            seen += [contents(named.values()), named["b"].read(2, np.float32)]
            seen += [inputs[1].read(8, np.uint8)]
    return seen


def test_a_script_changes_only_its_import():
    assert_same(script(cld.CompiledModel), script(litert.CompiledModel))


@pytest.mark.parametrize("name", ["CompiledModel", "TensorBuffer"])
def test_it_has_literts_methods(name):
    ours, theirs = getattr(cld, name), getattr(litert, name)
    for member in (member for member in vars(theirs) if not member.startswith("_")):
        if isinstance(getattr(theirs, member), property):
            assert isinstance(getattr(ours, member), property)
        else:
            expected = parameters_of(getattr(theirs, member))
            assert parameters_of(getattr(ours, member))[: len(expected)] == expected


@pytest.mark.parametrize("name", ["face_detection_short_range", "lyra_quantizer"])
def test_descriptions_of_real_models(shared, name):
    path = str(accuracy.model_path(name))
    assert_same(
        *(description(kind.from_file(path)) for kind in (cld.CompiledModel, litert.CompiledModel))
    )


def test_one_models_output_feeds_the_next_without_a_copy(monkeypatch):
    first = cld.CompiledModel.from_buffer(MODEL)
    second = cld.CompiledModel.from_buffer(case(lambda op, x: op("ABS", x), (6,)).model)
    inputs, middle = first.create_input_buffers(0), first.create_output_buffers(0)
    last = second.create_output_buffers(0)
    for seed in range(2):
        z, a = noise((2, 3), seed=seed), noise((2, 3), seed=seed + 2)
        inputs[0].write(z)
        inputs[1].write(cld.tensor(a))
        with monkeypatch.context() as patch:
            if seed:  # The first turn builds the reshape's plan.
                patch.delattr(CLCommandQueue, "read_buffer")
                patch.delattr("pyopencl.enqueue_copy")
            first.run_by_index(0, inputs, middle)
            second.run_by_index(0, middle[:1], last)
        np.testing.assert_array_equal(last[0], np.abs(z - a).ravel())


def test_buffers_over_host_memory_and_literts_own():
    model, theirs = cld.CompiledModel.from_buffer(MODEL), litert.CompiledModel.from_buffer(MODEL)
    z, y = np.zeros((2, 3), np.float32), np.zeros(6, np.float32)
    inputs = [cld.TensorBuffer.create_from_host_memory(z), theirs.create_input_buffers(0)[1]]
    outputs = [cld.TensorBuffer.create_from_host_memory(y), theirs.create_output_buffers(0)[1]]
    for number in (1, 2):
        z[...] = 10 * number
        inputs[1].write(np.full(6, number, np.float32))
        model.run_by_index(0, inputs, outputs)
        assert (y.tolist(), outputs[1].read(1, np.float32)) == ([9 * number] * 6, -number)
    with pytest.raises(cld.UnsupportedError, match="cannot use a TensorBuffer of cl-delegate"):
        theirs.run_by_index(0, inputs, outputs)


def test_state_lasts_between_runs():
    b = initialized()
    assign(b, b.op("ADD", read(b), b.input(SHAPE)))
    model = cld.CompiledModel.from_buffer(b.build(b.op("NEG", read(b))))
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(np.full(SHAPE, 2, np.float32))
    for expected in (-3, -5):
        model.run_by_index(0, inputs, outputs)
        assert outputs[0].read(6, np.float32).tolist() == [expected] * 6


def test_options():
    def result(*arguments, **keywords):
        subject = case(lambda op, x: op("EXP", op("SOFTMAX", op("TANH", x))), (2, 3))
        model = cld.CompiledModel.from_buffer(subject.model, *arguments, **keywords)
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(subject.inputs[0])
        model.run_by_index(0, inputs, outputs)
        return contents(outputs)[0].tolist()

    exact = litert.Options(litert.HardwareAccelerator.GPU, gpu_options=litert.GpuOptions(True))
    assert result() == result(options=exact, precision="f16") != result(precision="f16")
    with pytest.raises(cld.UnsupportedError, match="needs LiteRT"):
        result(litert.HardwareAccelerator.NPU)
    with pytest.raises(cld.InputError, match="as keywords"):
        result(options=cld.Options())


def buffers(model):
    return model.create_input_buffers(0), model.create_output_buffers(0)


def with_buffers_from_before_a_resize(model):
    old = buffers(model)
    for index in range(2):
        model.resize_input_tensor(index, [4, 3], strict=False)
    model.run_by_index(0, *old)


def after_destroy(model):
    buffer = buffers(model)[0][0]
    buffer.destroy()
    buffer.read(1, np.float32)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda model: type(model).from_file("absent.tflite"),
        lambda model: type(model).from_buffer(MODEL, 1, None, litert.Options()),
        lambda model: buffers(model)[0][0].write(np.zeros(7, np.float32)),
        lambda model: buffers(model)[0][0].write(np.zeros(6)),
        lambda model: buffers(model)[0][0].write([0.0] * 6),
        lambda model: buffers(model)[0][0].read(7, np.float32),
        lambda model: model.run_by_index(0, buffers(model)[0][:1], buffers(model)[1]),
        lambda model: model.run_by_name(KEY, dict(zip("za", buffers(model)[0], strict=True)), {}),
        lambda model: model.resize_input_tensor(0, [4, 3]),
        lambda model: model.resize_input_tensor_by_name(KEY, "absent", [4, 3]),
        lambda model: model.create_input_buffer_by_name(KEY, "absent"),
        with_buffers_from_before_a_resize,
        after_destroy,
    ],
)
def test_errors_are_also_literts(mistake):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        mistake(litert.CompiledModel.from_buffer(MODEL))
    with pytest.raises(theirs.type) as ours:
        mistake(cld.CompiledModel.from_buffer(MODEL))
    assert isinstance(ours.value, cld.Error)
