"""bfloat16 and float64."""

import copy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from ml_dtypes import bfloat16

import cl_delegate as cld
from cl_delegate.cli.main import main
from cl_delegate.diagnostics.samples import sample_graph
from cl_delegate.graph import Network
from cl_delegate.ops.elementwise.carried_floats import _MOVING_OPERATORS
from cl_delegate.tflite.writer import write_network
from tests.entrances import CONFIGURATIONS, assert_identical, results_of_every_entrance
from tests.processes import run_python
from tests.support import assert_close, case, noise, run_case
from tools.accuracy import run_litert

FLOATS = ["float64", "float32", "float16", "bfloat16"]
INTEGERS = ["int64", "int32", "uint32", "int16", "uint16", "int8", "uint8"]


def hard_numbers(dtype):
    """Random bits, and the neighbours of each limit and of each tie between two results."""
    dtype = np.dtype(dtype)
    if dtype.kind in "bc":
        return noise((41,), dtype)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    random = noise((2001,), f"u{dtype.itemsize}")
    ties = [1 + odd * 2.0**-bits for bits in (1, 8, 11, 24, 25) for odd in (-1, 0, 1, 3)]
    if dtype.kind in "iu":
        edges = [2**top + odd * 2**low for top in range(64) for low in range(top) for odd in (1, 3)]
        edges = [edge + step for edge in (0, *edges) for step in (-1, 0, 1)]
        bits = np.array([edge % 2**64 for edge in (*edges, 2**63)], np.uint64).astype(random.dtype)
        return np.concatenate([random, bits, -bits]).view(dtype)
    with np.errstate(over="ignore"):
        edges = np.outer(np.exp2(np.arange(-155.0, 130)), ties).astype(dtype).ravel()
    bits = np.append(edges, np.array([0, np.inf, np.nan], dtype)).view(random.dtype)
    bits = np.concatenate([bits, bits - 1, bits + 1])
    return np.concatenate([random.view(dtype), bits.view(dtype), -bits.view(dtype)])


def cast_to(types):
    return lambda op, x: [op("CAST", x, result_dtype=dtype) for dtype in types]


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool", "complex64"])
def test_casts_equal_litert_bit_for_bit(source):
    """Once on the device, and once as a constant on the host. A NaN gives the integer 0 here."""
    x = hard_numbers(source)
    carried = ["float64", "bfloat16"]
    types = [*FLOATS, *INTEGERS, "bool", "complex64"] if source in carried else carried
    subject = case(cast_to(types), x)
    with np.errstate(invalid="ignore"):
        expected = [np.where(x == x, y, 0) if y.dtype.kind in "iu" else y for y in subject.oracle()]
    assert_identical(run_case(subject)[0], expected)
    assert_identical(run_case(case(lambda op: cast_to(types)(op, x)))[0], expected)


def test_casts_between_float64_and_uint64():
    integers = hard_numbers("uint64")
    assert_identical(run_case(case(cast_to(["float64"]), integers))[0], [integers.astype(float)])
    x = np.array([-3, -0.5, 1.9, 2.0**63 + 2048, 2.0**64, np.inf, np.nan])
    expected = np.array([0, 0, 1, 2**63 + 2048, 2**64 - 1, 2**64 - 1, 0], np.uint64)
    assert_identical(run_case(case(cast_to(["uint64"]), x))[0], [expected])


def retyped(name, dtype, convert):
    """The operator's sample in that type, and inputs for it. Its floats are small integers."""
    graph, random = copy.deepcopy(sample_graph(name)), np.random.default_rng(0)
    values = dict.fromkeys(v for node in graph.nodes for v in (*node.operands, *node.outputs))
    floats = [value for value in values if value.dtype == np.float32]
    arrays = {value: convert(random.integers(1, 50, value.shape)) for value in floats}
    for value in floats:
        value.dtype, value.data = np.dtype(dtype), None if value.data is None else arrays[value]
    inputs = [arrays.get(value, np.ones(value.shape, value.dtype)) for value in graph.inputs]
    return write_network(Network([graph])), inputs


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("name", sorted(_MOVING_OPERATORS - {"COPY"}))
def test_moving_keeps_every_bit(name, dtype):
    """A run in float32 shows where each element goes. Of the real ones, that would lose bits."""
    numbers = np.random.default_rng(0).standard_normal(50) * (1e300 if dtype == "float64" else 1e30)
    table = np.append(0, numbers[1:]).astype(dtype)
    model, inputs = retyped(name, "float32", lambda k: np.asarray(k, np.float32))
    places = cld.load(model).run(*inputs)
    model, inputs = retyped(name, dtype, lambda k: np.asarray(table[k]))
    expected = [table[y.astype(int)] if y.dtype == np.float32 else y for y in places]
    assert_identical(cld.load(model).run(*inputs), expected)


@pytest.mark.parametrize(
    "name",
    "ATAN2 MAXIMUM MINIMUM LOGISTIC TANH NEG FLOOR ROUND LESS GREATER".split(),  # noqa: SIM905
)
def test_bfloat16_arithmetic_equals_litert(name):
    model, inputs = retyped(name, "bfloat16", lambda k: np.asarray(k / 7 - 3.5, bfloat16))
    expected = run_litert(model, inputs, reference=True)
    for outputs in results_of_every_entrance(model, inputs):
        assert_close(outputs, expected, 0)


def test_each_bfloat16_result_is_rounded_even_when_fused():
    x, y = noise((5, 7)).astype(bfloat16), noise((7,), seed=1).astype(bfloat16)
    subject = case(lambda op, x: op("SUB", op("MUL", op("ADD", x, y), x), y), x)
    outputs, plan = run_case(subject)
    assert_identical(outputs, [(x + y) * x - y])
    assert plan.launches == 1


def both_types(op, x, wide):
    padded = op("PADV2", x, [[0, 0], [1, 2]], np.array(-1e30, bfloat16))
    largest = op("MAXIMUM", op("REVERSE_V2", padded, [0]), noise((8,)).astype(bfloat16))
    turned = op("TRANSPOSE", wide, [1, 0])
    narrow = op("CAST", turned, result_dtype="bfloat16")
    return [largest, turned, narrow, op("CAST", padded, result_dtype="float64")]


BOTH_TYPES = case(
    both_types, (noise((3, 5)) * 1e20).astype(bfloat16), np.pi * noise((2, 7), float) * 1e-20
)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_inputs_outputs_and_constants_in_every_configuration(options):
    for outputs in results_of_every_entrance(BOTH_TYPES.model, BOTH_TYPES.inputs, **options):
        assert_identical(outputs, BOTH_TYPES.oracle())


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("size", [3, 200_000])
def test_resident_results_and_large_transfers(dtype, size):
    x = np.random.default_rng(0).standard_normal((size, 2)).astype(dtype)
    subject = case(lambda op, x: op("SPLIT", 1, op("REVERSE_V2", x, [0]), num_splits=1), x)
    for outputs in results_of_every_entrance(subject.model, [x]):
        assert_identical(outputs, [x[::-1]])
    model = cld.load(subject.model)
    (resident,) = model.run(x, keep_on_gpu=True)
    assert_identical([resident.numpy(), *model.run(resident)], [x[::-1], x])
    assert_identical(model.run(cld.tensor(x)), [x[::-1]])
    assert_identical([cld.cast(resident, "float32").numpy()], [x[::-1].astype(np.float32)])


@pytest.mark.parametrize(("old", "new"), [("float64", "uint16"), ("int16", "bfloat16")])
def test_bitcast(old, new):
    for source, result in ((old, new), (new, old)):
        x = noise((3, 8), "uint8").view(source)
        outputs, _ = run_case(case(lambda op, x, t=result: op("BITCAST", x, result_dtype=t), x))
        assert (outputs[0].dtype, outputs[0].tobytes()) == (np.dtype(result), x.tobytes())


@pytest.mark.parametrize("name", ["STABLEHLO_ADD", "ATAN2", "SIGN", "LESS", "ARG_MAX", "SUM"])
def test_float64_arithmetic_is_refused_by_name(name):
    model, _ = retyped(name, "float64", lambda k: np.asarray(k, float))
    with pytest.raises(cld.UnsupportedError, match=f"{name}.*computes in float32, not float64"):
        cld.load(model)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_branches_and_variables(dtype):
    builder, x = cld.ModelBuilder(), np.array([np.pi, -1e30, 1e-30]).astype(dtype)
    given, condition, branches = builder.input((3,), dtype), builder.input((), "bool"), []
    for describe in (
        lambda op, y: op("REVERSE_V2", y, [0]),
        lambda op, y: op("GATHER", y, [1] * 3),
    ):
        branch = builder.subgraph()
        branches.append(branch.finish(describe(branch.op, branch.input((3,), dtype))))
    indices = {"then_subgraph_index": branches[0], "else_subgraph_index": branches[1]}
    handle = builder.op("VAR_HANDLE", shared_name="kept")
    builder.op("ASSIGN_VARIABLE", handle, builder.op("IF", condition, given, **indices))
    kept = builder.op("READ_VARIABLE", handle, result_dtype=dtype, result_shape=(3,))
    model = cld.load(builder.build(kept))
    assert_identical(model.run(x, np.array(True)), [x[::-1]])
    assert_identical(model.run(x, np.array(False)), [x[[1, 1, 1]]])


def test_half_precision_knows_the_range_of_a_bfloat16_constant():
    def describe(op, x):
        padded = op("PADV2", x, [[0, 1]], np.array(-1e30, bfloat16))
        return op("REVERSE_V2", op("CAST", padded, result_dtype="float32"), [0])

    subject = case(describe, np.ones(3, bfloat16))
    assert_identical(run_case(subject, precision="f16")[0], subject.oracle())


def test_the_command_line_holds_bfloat16_as_float32(tmp_path):
    x = np.float32([1.5, -257.0, 3e38])
    model, given, saved = (str(tmp_path / name) for name in ("m.tflite", "x.npy", "y.npz"))
    Path(model).write_bytes(case(lambda op, x: {"y": op("NEG", x)}, x.astype(bfloat16)).model)
    np.save(given, x)
    for arguments in (["run", model, given, "--output", saved], ["verify", model]):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    assert_identical(list(np.load(saved).values()), [-x.astype(bfloat16).astype(np.float32)])


def test_a_stored_plan_is_restored_in_a_process_that_has_not_met_bfloat16(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(case(cast_to(["bfloat16"]), np.zeros(2)).model)
    cld.load(path, cache_dir=tmp_path, store_plans=True).close()
    printed = run_python(
        f"""
        import sys, numpy as np, cl_delegate as cld
        model = cld.load({str(path)!r}, cache_dir={str(tmp_path)!r}, store_plans=True)
        (y,) = model.run(np.array([1.5, 257.0]))
        print(y.dtype, y.tolist(), "cl_delegate.ops" in sys.modules)
        """
    )
    assert printed.strip() == "bfloat16 [1.5, 256.0] False"
