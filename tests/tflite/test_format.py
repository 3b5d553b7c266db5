"""The reader and the writer, against the schema bindings that LiteRT ships."""

import dataclasses
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.compiler.passes.specialization import specialize
from cl_delegate.graph import Graph, Network, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.tflite import schema
from cl_delegate.tflite.option_table import BUILTIN_ROWS, CUSTOM_STRUCTS
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.stateful_options import CUSTOM_MAPS
from cl_delegate.tflite.writer import write_network
from tests.support import Case, case, check, compile_case, noise, weights
from tests.tflite.editing import edited, setting

SMALL = case(
    lambda op, x: op(
        "SOFTMAX",
        op(
            "CONV_2D",
            op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]]),
            weights(2, 1, 1, 3),
            weights(2),
        ),
    ),
    (1, 2, 2, 3),
)


def names_by_code(enumeration):
    codes = {code: name for name, code in vars(enumeration).items() if name[0] != "_"}
    return [codes[code] for code in sorted(codes)]


def test_codes_equal_the_schemas():
    for ours, theirs in [
        (schema.BUILTIN_OPERATORS, generated.BuiltinOperator),
        (schema.TENSOR_TYPES, generated.TensorType),
    ]:
        assert all(a == b for a, b in zip(ours, names_by_code(theirs), strict=False))


def test_every_option_type_has_a_row():
    with_options = {
        name for name, operator in REGISTRY.items() if operator.options and not operator.internal
    }
    assert with_options == BUILTIN_ROWS.keys() | CUSTOM_STRUCTS.keys() | set(CUSTOM_MAPS)


@pytest.mark.parametrize("op", BUILTIN_ROWS)
@given(st.data())
def test_options_round_trip_and_mean_the_same_to_litert(op, data):
    kinds = {
        "i": st.integers(-9, 9),
        "?": st.booleans(),
        "f": st.floats(-9, 9, width=32),
        "q": st.integers(-9, 9),
        "ints": st.tuples(st.integers(0, 9)),
        "longs": st.tuples(st.integers(0, 9)),
        "floats": st.tuples(st.floats(-9, 9, width=32)),
        "text": st.sampled_from(["a", "name"]),
    }
    fields = [field for field in BUILTIN_ROWS[op].fields if field.kind != "unused"]
    chosen = {
        f.name: data.draw(
            st.sampled_from(list(filter(None, f.members))) if f.members else kinds[f.kind]
        )
        for f in fields
    }
    options, value = REGISTRY[op].options(**chosen), Value("x", (), np.dtype("f4"))
    model = write_network(Network([Graph([Node(op, [], [value], options)], [], [value])]))
    assert read_network(model).graphs[0].nodes[0].options == options
    operator = generated.ModelT.InitFromPackedBuf(model, 0).subgraphs[0].operators[0]
    unused = {field.name for field in BUILTIN_ROWS[op].fields if field.kind == "unused"}
    found = {
        name: v.decode() if isinstance(v, bytes) else v
        for k, v in vars(operator.builtinOptions or operator.builtinOptions2).items()
        if v is not None and (name := re.sub("([A-Z])", r"_\1", k).lower()) not in unused
    }
    assert {k: np.ravel(v).tolist() for k, v in found.items()} == {
        f.name: np.ravel(f.encode(chosen[f.name])).tolist() for f in fields
    }


def index_vector(numbers):
    vector = generated.Uint16VectorT()
    vector.values = numbers
    return generated.SparseIndexVector.Uint16Vector, vector


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
def test_sparse_weights(block):
    rows, columns = 6 // block[0], 8 // block[1]
    kept = noise((rows, columns)) > 0
    blocks = weights(rows, columns, *block) * kept[..., None, None]
    dense = blocks.transpose(0, 2, 1, 3).reshape(6, 8)
    subject = case(
        lambda op, x: op("FULLY_CONNECTED", x, op("DENSIFY", dense), None),
        (3, 8),
        expected=lambda x: [x @ dense.T],
    )

    def make_sparse(model, graph, first_index=None):
        tensor = graph.tensors[graph.operators[0].inputs[0]]
        model.buffers[tensor.buffer].data = blocks[kept].ravel().view(np.uint8)
        levels = [generated.DimensionMetadataT() for _ in range(4)]
        levels[0].denseSize, levels[2].denseSize, levels[3].denseSize = rows, *block
        indices = np.nonzero(kept)[1].tolist()
        indices[0] = first_index or indices[0]
        levels[1].format = generated.DimensionType.SPARSE_CSR
        levels[1].arraySegmentsType, levels[1].arraySegments = index_vector(
            [0, *np.cumsum(kept.sum(1)).tolist()]
        )
        levels[1].arrayIndicesType, levels[1].arrayIndices = index_vector(indices)
        tensor.sparsity = generated.SparsityParametersT()
        tensor.sparsity.traversalOrder, tensor.sparsity.blockMap = [0, 1, 2, 3], [0, 1]
        tensor.sparsity.dimMetadata = levels

    check(dataclasses.replace(subject, model=edited(subject.model, make_sparse)))
    with pytest.raises(cld.ModelError, match="sparse indices"):
        cld.load(edited(subject.model, lambda *parts: make_sparse(*parts, first_index=99)))


def test_dynamic_range_weights_equal_their_dequantized_model():
    stored, scales = noise((5, 7), "int8"), np.linspace(0.01, 0.02, 5, dtype=np.float32)
    subject = case(lambda op, x: op("FULLY_CONNECTED", x, stored * scales[:, None], None), (3, 7))
    network = read_network(subject.model)
    compact = Value.constant(stored)
    compact.quantization = cld.Quantization(tuple(scales), (0,) * 5)
    network.graphs[0].nodes[0].inputs[1] = compact
    check(Case(write_network(network), subject.inputs, subject.oracle()))


def test_weights_after_the_flatbuffer_and_appended_metadata():
    moved = []

    def move_weights(model, graph):
        buffer = model.buffers[graph.tensors[graph.operators[1].inputs[1]].buffer]
        moved.append(bytes(buffer.data))
        buffer.data, buffer.offset, buffer.size = None, 4097, len(moved[0])

    model = edited(SMALL.model, move_weights).ljust(4097, b"\0") + moved[0] + b"PK metadata"
    check(Case(model, SMALL.inputs, SMALL.oracle()))


@pytest.mark.parametrize(
    ("edit", "error", "cause"),
    [
        (
            setting("operators.1.builtinOptions.strideW", 0),
            cld.ModelError,
            r"node 1 \(CONV_2D\): its stride is 0",
        ),
        (setting("operators.0.inputs", [0, 99]), cld.ModelError, "tensor 99"),
        (setting("operators.0.inputs", [5, 1]), cld.ModelError, "used before"),
        (setting("operators.1.inputs", [2]), cld.ModelError, "1 inputs"),
        (setting("operators.1.outputs", [0]), cld.ModelError, "overwrites"),
        (setting("tensors.3.shape", [2, 1, 1, 4]), cld.ModelError, "24 bytes"),
        (setting("tensors.0.shape", [1, 2, 2, 4]), cld.ModelError, "does not fit"),
        (setting("tensors.0.shape", [1, -2, 2, 3]), cld.ModelError, "its shape"),
        (setting("tensors.0.shape", [2**30, 2**30, 2, 3]), cld.UnsupportedError, "elements"),
        (setting("tensors.3.type", 11), cld.UnsupportedError, "COMPLEX128"),
        (setting("tensors.3.type", 99), cld.UnsupportedError, "TYPE_99"),
        (setting("tensors.3.externalBuffer", 1), cld.UnsupportedError, "another file"),
        (
            setting("operators.1.builtinOptions.fusedActivationFunction", 5),
            cld.UnsupportedError,
            "code 5",
        ),
    ],
)
def test_a_bad_model_names_its_fault(edit, error, cause):
    with pytest.raises(error, match=cause):
        cld.load(edited(SMALL.model, edit))


def test_every_unsupported_node_is_listed_at_once():
    def replace_operators(model, graph):
        first, _, last = model.operatorCodes
        first.builtinCode = first.deprecatedBuiltinCode = generated.BuiltinOperator.CUSTOM
        first.customCode, last.builtinCode = "PAD\x1b[2J", 9999

    with pytest.raises(cld.UnsupportedError) as raised:
        cld.load(edited(SMALL.model, replace_operators))
    assert [reason.partition(": this")[0] for reason in raised.value.reasons] == [
        r"node 0 (CUSTOM:PAD\x1b[2J)",
        "node 2 (BUILTIN_9999)",
    ]


def test_an_option_field_from_the_future_is_refused():
    model = case(lambda op, x: op("FULLY_CONNECTED", x, weights(2, 3), None), (1, 3)).model
    with pytest.raises(cld.UnsupportedError, match="slot 5"):
        cld.load(edited(model, setting("operators.0.builtinOptions.quantSpec", [1])))


def test_every_truncation_is_a_model_error():
    for length in range(len(SMALL.model) - 16):
        with pytest.raises(cld.ModelError):
            read_network(SMALL.model[:length])


@settings(max_examples=1000)
@given(
    st.dictionaries(
        st.integers(8, len(SMALL.model) - 1), st.integers(0, 255), min_size=1, max_size=3
    )
)
def test_a_damaged_file_plans_or_gives_an_error_of_ours(changes):
    model = bytes(changes.get(index, byte) for index, byte in enumerate(SMALL.model))
    try:
        graph = read_network(model).graphs[0]
        specialize(graph, [value.shape for value in graph.inputs])
        plan = compile_case(Case(model, graph.inputs)).plan()
    except cld.Error as error:
        assert str(error)
    else:
        assert plan.launches <= len(plan.operations)


@pytest.mark.parametrize(
    ("describe", "cause"),
    [
        (lambda op, x: op("SKIP_GRAM", x), "not a supported operator"),
        (lambda op, x: op("RELU", x, alpha=1), "no option alpha"),
        (lambda op, x: op("ADD", x, np.ones(3)), "float64"),
        (lambda op, x: op("ADD", x, weights(4)), "do not broadcast"),
        (lambda op, x: op("ADD", x, x, fused_activation_function="relu"), "one of NONE, RELU"),
        (lambda op, x: op("ADD", x, cld.ModelBuilder().input([3])), "another ModelBuilder"),
    ],
)
def test_the_builder_refuses_mistakes(describe, cause):
    with pytest.raises(cld.InputError, match=cause):
        case(describe, (2, 3))
