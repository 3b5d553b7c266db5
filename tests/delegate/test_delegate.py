"""CL_DELEGATE_TEST_RUNTIME names another interpreter module, such as tflite_runtime's."""

import copy
import dataclasses
import gc
import subprocess
import sys
import warnings

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.delegate import abi, bridge, gpu_delegate, self_check
from cl_delegate.delegate.appended_options import has_version
from cl_delegate.graph import Graph, Network, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.runtime.session import Session
from cl_delegate.tflite.option_table import APPENDED_FIELDS, BUILTIN_ROWS
from cl_delegate.tflite.writer import write_network
from tests.delegate.samples import SUBJECT, Watcher
from tests.entrances import RUNTIME, interpreter_of, reference_of, run
from tests.support import assert_close, case, noise, weights
from tools import accuracy


def check_delegated(subject=SUBJECT, **options):
    delegate = cld.GpuDelegate(**options)
    expected = subject.expected or run(reference_of(subject.model), subject.inputs)
    assert_close(run(interpreter_of(subject.model, delegate), subject.inputs), expected)
    return delegate.report


@pytest.mark.parametrize(
    ("options", "partitions", "declined"),
    [
        ({"require_whole_graph": True}, 1, {}),
        ({"exclude_operators": ["TANH"]}, 3, {3: "excluded", 6: "excluded"}),
        ({"exclude_nodes": [4]}, 2, {0: "constant for node 4", 4: "excluded"}),
        (
            {"exclude_nodes": [3, 6], "min_partition_size": 2},
            2,
            {3: "excl", 6: "excl", 7: "min_partition_size"},
        ),
        (
            {"exclude_nodes": [6], "max_delegated_partitions": 1},
            1,
            {6: "excl", 7: "max_delegated_partitions"},
        ),
    ],
)
def test_partitions_and_the_report(options, partitions, declined):
    report = check_delegated(**options)
    assert (report.partitions, len(report.claimed)) == (partitions, 8 - len(declined))
    assert [node.index for node in report.declined] == list(declined)
    assert all(
        declined[node.index] in node.reason and node.reason in str(report)
        for node in report.declined
    )


def test_wrong_options_and_unmet_demands():
    for wrong in (
        {"exclude_operators": "ADD"},
        {"exclude_operators": ["add"]},
        {"min_partition_size": 0},
        {"threads": 1},
    ):
        with pytest.raises(cld.InputError):
            cld.GpuDelegate(**wrong)
    with pytest.raises((RuntimeError, ValueError), match=r"node 3 \(TANH\): it is excluded"):
        check_delegated(exclude_nodes=[3], require_whole_graph=True)
    with pytest.raises((RuntimeError, ValueError), match="names 99"):
        check_delegated(exclude_nodes=[99])


# LiteRT shows a delegate no options of these, or not their body.
HIDDEN_OPTIONS = ("STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW", "STABLEHLO_BROADCAST_IN_DIM")


@pytest.mark.parametrize("op", [op for op in BUILTIN_ROWS if op not in HIDDEN_OPTIONS])
@pytest.mark.parametrize("turn", [0, 1])
def test_live_options_equal_the_files(op, turn):
    absent = [
        field.name
        for field in APPENDED_FIELDS.get(op, ())
        if not has_version(RUNTIME, op, field.since_version)
    ]
    fields = [f for f in BUILTIN_ROWS[op].fields if f.kind != "unused" and f.name not in absent]
    samples = {
        "i": lambda i: i + 2,
        "?": lambda i: (i + turn) % 2 == 0,
        "f": lambda i: 0.25,
        "q": lambda i: i + 2,
        "ints": lambda i: (3, 1),
        "longs": lambda i: (3, 1),
        "floats": lambda i: (0.5, 2.0),
        "text": lambda i: f"text{i}",
    }
    chosen = {
        f.name: (list(filter(None, f.members)) * 3)[1 + turn] if f.members else samples[f.kind](i)
        for i, f in enumerate(fields)
    }
    options, value = REGISTRY[op].options(**chosen), Value("x", (), np.dtype("f4"))
    model = write_network(
        Network(
            [Graph([Node(op, [value], [dataclasses.replace(value)], options)], [value], [value])]
        )
    )
    watcher = Watcher()
    interpreter_of(model, watcher)
    assert watcher.graph.nodes[0].options == options


class StaticDelegate(Watcher):
    """Allows no resize, as tflite-runtime 2.14's XNNPACK. LiteRT then redoes every delegate."""

    def __init__(self):
        super().__init__()
        abi.ffi.cast("Delegate*", self._pointer).flags = 0
        self.offers = 0

    def claim(self, context):
        self.offers += 1
        return [], None


@pytest.mark.parametrize("options", [{"exclude_nodes": [4]}, {"require_whole_graph": True}])
def test_a_graph_that_is_offered_again_keeps_its_claims(options):
    """Intermediate tensors then have stale shapes, and another interpreter may be newer."""
    delegate, static = cld.GpuDelegate(**options), StaticDelegate()
    interpreter, plain = (
        interpreter_of(SUBJECT.model, delegate, static),
        reference_of(SUBJECT.model),
    )
    reports = [delegate.report]
    newer = interpreter_of(SUBJECT.model, delegate)
    reports.append(delegate.report)
    before = copy.deepcopy(reports)
    for shape in [(1, 5, 6, 4), (2, 3, 3, 4), (2, 70, 70, 4), (1, 2, 2, 4)]:
        x = noise(shape)
        assert_close(run(interpreter, [x]), run(plain, [x]))
        assert_close(run(newer, [x]), run(plain, [x]))
    assert static.offers == 4
    assert reports == before


def test_variables_outlast_an_offer_that_is_repeated():
    builder = cld.ModelBuilder()
    writer = builder.subgraph()
    kept = writer.input((1,), name="kept")
    writer.op("ASSIGN_VARIABLE", writer.op("VAR_HANDLE"), kept)
    writer.finish({"negated": writer.op("NEG", kept)}, signature="keep")
    found = builder.op("READ_VARIABLE", builder.op("VAR_HANDLE"), result_shape=(1,))
    model = builder.build({"sum": builder.op("ADD", builder.input((2,)), found)})
    delegate = cld.GpuDelegate(require_whole_graph=True)
    interpreter = interpreter_of(model, delegate, StaticDelegate())
    interpreter.get_signature_runner("keep")(kept=np.float32([5]))
    for size in (2, 3, 4):
        assert run(interpreter, [np.ones(size, np.float32)])[0].tolist() == [6] * size


@pytest.mark.parametrize("options", [{}, {"exclude_operators": ["TANH"]}])
def test_resizes_signatures_and_two_interpreters(options):
    """The large size takes the path on which outputs are handed over."""
    delegate, plain = cld.GpuDelegate(**options), reference_of(SUBJECT.model)
    first, second = (interpreter_of(SUBJECT.model, delegate) for _ in range(2))
    for seed, shape in enumerate([(2, 70, 70, 4), (2, 70, 70, 4), (1, 3, 3, 4), (3, 70, 70, 4)]):
        x, other = noise(shape, seed=seed), noise((1, 2, 9, 4), seed=seed)
        expected = run(plain, [x])
        assert_close(run(first, [x]), expected)
        named = second.get_signature_runner()(input0=other)
        assert_close([named["scaled"], named["middle"]], run(plain, [other]))
        gc.collect()
        first.allocate_tensors()
        assert_close(
            [first.tensor(d["index"])().copy() for d in first.get_output_details()], expected
        )


def test_shape_arithmetic_whole_or_in_parts():
    def describe(op, x):
        batch = op("STRIDED_SLICE", op("SHAPE", x), [0], [1], [1], shrink_axis_mask=1)
        return op("TANH", op("RESHAPE", op("RELU", x), op("PACK", batch, -1, values_count=2)))

    subject = dataclasses.replace(case(describe, (1, 3, 4)), inputs=[noise((5, 3, 4))])
    assert not check_delegated(subject).declined
    assert [
        node.operator for node in check_delegated(subject, exclude_operators=["TANH"]).declined
    ] == ["TANH"]


def test_pooling_indices_never_cross_to_litert():
    def describe(op, x):
        window = {
            "filter_height": 2,
            "filter_width": 2,
            "stride_h": 2,
            "stride_w": 2,
            "padding": "VALID",
        }
        return op("MaxUnpooling2D", *op("MaxPoolingWithArgmax2D", op("NEG", x), **window), **window)

    subject = case(describe, weights(1, 4, 4, 3))
    subject.expected = run(interpreter_of(subject.model), subject.inputs)
    for index in (1, 2):
        assert [node.index for node in check_delegated(subject, exclude_nodes=[index]).claimed] == [
            0
        ]


def test_a_registered_operator():
    cld.register_operator(
        "Gain",
        source="args.dst.WriteRow(args.gain * args.src0.ReadRow(row, s), row, s);",
        scalars=lambda shapes, options: {"gain": options[0] / 2},
    )
    subject = case(
        lambda op, x: op("Gain", x, custom_options=b"\5"), (3, 5), expected=lambda x: [2.5 * x]
    )
    assert [node.operator for node in check_delegated(subject).claimed] == ["Gain"]


@pytest.mark.parametrize("error", [ZeroDivisionError("planted"), KeyboardInterrupt("planted")])
@pytest.mark.parametrize("place", ["__init__", "context_for", "run"])
def test_an_exception_in_a_callback_reaches_the_caller(monkeypatch, place, error):
    def fail(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Session, place, fail)
        with pytest.raises((RuntimeError, ValueError), match=f"{type(error).__name__}: planted"):
            check_delegated()
    check_delegated()


def test_memory_goes_with_the_interpreter():
    gc.collect()
    before = len(bridge._kernels), len(bridge._claimers)
    interpreter = interpreter_of(SUBJECT.model, cld.GpuDelegate(exclude_nodes=[3]))
    assert len(bridge._kernels) == before[0] + 2
    del interpreter
    gc.collect()
    assert (len(bridge._kernels), len(bridge._claimers)) == before


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "del delegate, interpreter",
        "del interpreter, delegate, view",
        "sys.keep = view; raise SystemExit",
    ],
)
def test_any_order_of_teardown(tmp_path, ending):
    (tmp_path / "model").write_bytes(SUBJECT.model)
    program = f"""
import gc, sys, cl_delegate
from {RUNTIME} import Interpreter
delegate = cl_delegate.GpuDelegate(chaining=False)
interpreter = Interpreter(sys.argv[1], experimental_delegates=[delegate])
interpreter.allocate_tensors()
interpreter.invoke()
view = interpreter.tensor(0)()
{ending}
gc.collect()"""
    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "model"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr


@pytest.fixture
def unchecked():
    self_check._failure.cache_clear()
    yield
    self_check._failure.cache_clear()


@pytest.mark.parametrize(
    "shifted", ["tensors", "recommended_num_threads", "GetNodeAndRegistration", "dims", "name"]
)
def test_a_changed_abi_is_an_error(unchecked, monkeypatch, shifted):
    """The test acts as if the field had moved by a word."""
    offsetof = abi.ffi.offsetof
    monkeypatch.setattr(
        abi.ffi, "offsetof", lambda kind, name: offsetof(kind, name) - 8 * (name == shifted)
    )
    with pytest.raises(cld.UnsupportedError, match="C interface of"):
        check_delegated()


def test_an_unknown_version_is_checked_in_a_child(unchecked, monkeypatch):
    monkeypatch.setattr(self_check, "TESTED_VERSIONS", {})
    check_delegated()
    self_check._failure.cache_clear()
    monkeypatch.setattr(self_check, "_CHILD", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(cld.UnsupportedError, match="crashed"):
        check_delegated()


def test_without_a_gpu(environment, monkeypatch):
    monkeypatch.setattr(cld.cl.CLDevice, "all", list)
    with pytest.warns(RuntimeWarning, match="claims nothing"):
        assert not check_delegated(case(lambda op, x: op("RELU", x), (3,)), device="gpu").claimed
    monkeypatch.setattr(environment.device, "is_cpu", True)
    monkeypatch.setattr(gpu_delegate, "_warned_of_cpu", False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert check_delegated().claimed and check_delegated().claimed
    assert sum("XNNPACK is likely faster" in str(warning.message) for warning in caught) == 1


def test_a_cache_folder(tmp_path):
    check_delegated(cache_dir=tmp_path / "cache")
    assert list((tmp_path / "cache/programs").glob("*.bin"))


@pytest.mark.parametrize("name", accuracy.MODELS)
@pytest.mark.optimized
def test_vision_models_are_claimed_whole(shared, name):
    model = accuracy.model_path(name).read_bytes()
    interpreter = interpreter_of(model, cld.GpuDelegate(require_whole_graph=True))
    for photo in accuracy.PHOTOS:
        x = accuracy.photo_input(name, photo, tuple(interpreter.get_input_details()[0]["shape"]))
        assert (
            accuracy.faults(name, False, run(interpreter, [x]), run(interpreter_of(model), [x]))
            == []
        )
