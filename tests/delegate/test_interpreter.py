"""`cld.Interpreter` beside LiteRT's own."""

import inspect

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import cl_delegate as cld
from tests.delegate.samples import LARGE, SUBJECT, Watcher
from tests.entrances import assert_identical, interpreter_of, litert, run
from tests.runtime.variables import SHAPE, assign, initialized, read
from tests.support import assert_close, noise
from tools import accuracy

COMPRESS = "experimental_compress_quantization_zero_points"


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(
            ours,
            theirs,
            rtol=0,
            atol=1e-5 * np.abs(theirs).max(initial=0) * (ours.dtype.kind == "f"),
        )
    else:
        assert ours == theirs


def script(interpreter_type):
    interpreter = interpreter_type(model_content=SUBJECT.model, num_threads=2)
    seen = [interpreter.get_tensor_details(), interpreter.get_signature_list()]
    seen += [interpreter._get_ops_details(), interpreter._get_full_signature_list()]
    source = interpreter.get_input_details()[0]["index"]
    for shape in ((1, 5, 6, 4), (3, 2, 7, 4)):
        interpreter.resize_tensor_input(source, shape)
        # A common recipe for batches resizes an output too.
        interpreter.resize_tensor_input(interpreter.get_output_details()[0]["index"], shape)
        seen += [interpreter.get_input_details(), interpreter.get_output_details()]
        interpreter.allocate_tensors()
        results = [detail["index"] for detail in interpreter.get_output_details()]
        interpreter.set_tensor(source, noise(shape))
        interpreter.invoke()
        seen += [
            interpreter.get_output_details(),
            [interpreter.get_tensor(index) for index in results],
        ]
        interpreter.tensor(source)()[...] = noise(shape, seed=1)
        interpreter.reset_all_variables()
        interpreter.invoke()
        seen.append(interpreter.tensor(results[0])().copy())
    runner = interpreter.get_signature_runner()
    return [
        *seen,
        runner(input0=noise((2, 3, 3, 4))),
        runner.get_input_details(),
        runner.get_output_details(),
    ]


def test_a_script_changes_only_its_import():
    assert_same(script(cld.Interpreter), script(Interpreter))


@pytest.mark.parametrize(
    "name", ["hand_landmark_sparse", "mobilenet_v2_int8", "lyra_quantizer", "minilm_l6_dynrange"]
)
def test_details_of_real_models(shared, name):
    ours, theirs = (
        kind(model_path=accuracy.model_path(name)) for kind in (cld.Interpreter, Interpreter)
    )
    for method in (
        "get_tensor_details",
        "get_input_details",
        "get_output_details",
        "get_signature_list",
        "_get_full_signature_list",
        "_get_ops_details",
        "num_subgraphs",
    ):
        assert_same(getattr(ours, method)(), getattr(theirs, method)())


def allocated(kind):
    interpreter = kind(model_content=SUBJECT.model)
    interpreter.allocate_tensors()
    return interpreter


def with_a_held_view(kind):
    interpreter = allocated(kind)
    row = interpreter.tensor(interpreter.get_output_details()[0]["index"])()[0]
    interpreter.invoke()
    return row


def with_too_many_channels(kind):
    interpreter = allocated(kind)
    interpreter.resize_tensor_input(0, [1, 5, 6, 7])
    interpreter.allocate_tensors()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda kind: kind(),
        lambda kind: kind(model_path="absent.tflite"),
        lambda kind: kind(model_content=b"not a model at all"),
        lambda kind: kind(model_content=SUBJECT.model, num_threads=0),
        lambda kind: kind(model_content=SUBJECT.model).invoke(),
        lambda kind: kind(model_content=SUBJECT.model).set_tensor(0, SUBJECT.inputs[0]),
        lambda kind: kind(model_content=SUBJECT.model).get_tensor(0),
        lambda kind: allocated(kind).set_tensor(0, SUBJECT.inputs[0].astype(float)),
        lambda kind: allocated(kind).set_tensor(0, SUBJECT.inputs[0][0]),
        lambda kind: allocated(kind).get_tensor(999),
        lambda kind: allocated(kind).get_tensor_details(3),
        lambda kind: allocated(kind).resize_tensor_input(0, [2, 5, 6, 4], strict=True),
        lambda kind: allocated(kind).get_signature_runner("absent"),
        lambda kind: allocated(kind).get_signature_runner()(other=SUBJECT.inputs[0]),
        with_too_many_channels,
        with_a_held_view,
        lambda kind: kind(model_content=SUBJECT.model, experimental_op_resolver_type=2),
    ],
)
def test_errors_are_also_literts(mistake):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        mistake(Interpreter)
    with pytest.raises(theirs.type) as ours:
        mistake(cld.Interpreter)
    assert isinstance(ours.value, cld.Error)


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, getattr(p.default, "name", p.default)) for p in parameters]


def test_it_takes_all_that_literts_takes():
    assert parameters_of(cld.Interpreter)[:-1] == parameters_of(Interpreter)
    assert parameters_of(cld.load_delegate) == parameters_of(litert.load_delegate)
    assert {kind.name: kind.value for kind in cld.OpResolverType} == {
        kind.name: kind.value for kind in OpResolverType
    }
    for name, member in vars(Interpreter).items():
        if not name.startswith("_"):
            ours = getattr(cld.Interpreter, name)
            assert isinstance(member, property) or parameters_of(ours) == parameters_of(member)
    positional = None, SUBJECT.model, [], 2, OpResolverType.BUILTIN_REF, *[True] * 6
    assert_close(run(cld.Interpreter(*positional), SUBJECT.inputs), SUBJECT.oracle())


def test_zero_points_are_compressed_on_request(shared):
    path, request = accuracy.model_path("mobilenet_v2_int8"), {COMPRESS: True}
    ours, theirs = (kind(path, **request) for kind in (cld.Interpreter, Interpreter))
    assert getattr(ours, COMPRESS)
    assert_same(ours.get_tensor_details(), theirs.get_tensor_details())


def preserving(model):
    return Interpreter(None, model, None, None, OpResolverType.BUILTIN_REF, True)


def computed_tensors(interpreter):
    return [index for node in interpreter._get_ops_details() for index in node["outputs"]]


def test_every_intermediate_is_that_of_the_latest_run():
    ours = cld.Interpreter(model_content=SUBJECT.model, experimental_preserve_all_tensors=True)
    theirs = preserving(SUBJECT.model)
    for seed in range(2):
        found = []
        for interpreter in (ours, theirs):
            run(interpreter, [noise((1, 5, 6, 4), seed=seed)])
            interpreter.set_tensor(0, noise((1, 5, 6, 4), seed=9))
            found.append(list(map(interpreter.get_tensor, computed_tensors(theirs))))
        assert_close(*found)


def test_an_intermediate_is_computed_on_request_or_refused():
    ours, theirs = cld.Interpreter(model_content=SUBJECT.model), preserving(SUBJECT.model)
    first, second = computed_tensors(theirs)[1:3]
    for seed in range(2):
        for interpreter in (ours, theirs):
            run(interpreter, [noise((1, 5, 6, 4), seed=seed)])
        assert_close([ours.get_tensor(first)], [theirs.get_tensor(first)])
    ours.set_tensor(0, noise((1, 5, 6, 4), seed=9))
    assert_close([ours.get_tensor(first)], [theirs.get_tensor(first)])
    with pytest.raises(ValueError, match="input may have changed"):
        ours.get_tensor(second)


def test_intermediates_of_a_model_with_state_must_be_preserved():
    b = initialized()
    assign(b, b.op("ADD", read(b), b.input(SHAPE)))
    model = b.build(b.op("NEG", b.op("EXP", read(b))))
    ours = cld.Interpreter(model_content=model, experimental_preserve_all_tensors=True)
    theirs, forgetful = preserving(model), cld.Interpreter(model_content=model)
    exponential = computed_tensors(theirs)[-2]
    for seed in range(2):
        assert_close(*(run(kind, [noise(SHAPE, seed=seed)]) for kind in (ours, theirs)))
        assert_close([ours.get_tensor(exponential)], [theirs.get_tensor(exponential)])
    run(forgetful, [noise(SHAPE)])
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        forgetful.get_tensor(exponential)


def test_a_held_view_of_an_input_works_until_a_resize():
    interpreter = allocated(cld.Interpreter)
    view, output = interpreter.tensor(0)(), interpreter.get_output_details()[0]["index"]
    for _ in range(3):
        view[...] = SUBJECT.inputs[0]
        interpreter.invoke()
    assert_close([interpreter.get_tensor(output)], SUBJECT.oracle()[:1])
    interpreter.resize_tensor_input(0, [3, 2, 7, 4])
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="reference to a view of tensor 0"):
        interpreter.invoke()


@pytest.mark.parametrize("shares_host_memory", [False, True])
@pytest.mark.parametrize("is_delegate", [False, True])
def test_large_tensors_belong_to_whoever_gets_them(pretend, shares_host_memory, is_delegate):
    """On a discrete GPU, inputs move to pinned memory, and outputs are given away in it."""
    pretend(shares_host_memory=shares_host_memory)
    interpreter = (
        interpreter_of(LARGE.model, cld.GpuDelegate())
        if is_delegate
        else cld.Interpreter(model_content=LARGE.model)
    )
    output, kept = interpreter.get_output_details()[0]["index"], []
    for seed, size in enumerate([*[40_000] * 6, *[50_000] * 3, 40_000]):
        x = noise((size,), seed=seed)
        (spoiled,) = run(interpreter, [x])
        spoiled[...] = 0
        kept.append((interpreter.get_tensor(output), -x))
        np.testing.assert_array_equal(interpreter.get_tensor(0), x)
        if seed == 4:
            interpreter.tensor(0)()[...] = 2 * x
            interpreter.invoke()
            kept.append((interpreter.tensor(output)().copy(), -2 * x))
    for found, expected in kept:
        np.testing.assert_array_equal(found, expected)


def test_a_delegate_of_this_package_gives_its_options():
    half = run(cld.Interpreter(model_content=SUBJECT.model, precision="f16"), SUBJECT.inputs)
    delegates = [cld.GpuDelegate(precision="f16")]
    assert_identical(run(cld.Interpreter(None, SUBJECT.model, delegates), SUBJECT.inputs), half)
    for others in ([Watcher()], [cld.GpuDelegate(exclude_nodes=[1])]):
        with pytest.raises(cld.UnsupportedError, match="LiteRT's"):
            cld.Interpreter(None, SUBJECT.model, others)
    with pytest.raises(cld.InputError, match="either"):
        cld.Interpreter(None, SUBJECT.model, delegates, precision="f32")
