"""A small graph for each operator of the registry, to show its kernels without a model."""

from typing import Any

import numpy as np

from cl_delegate.diagnostics import language_samples, quantized_samples, stateful_samples
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv import winograd
from cl_delegate.ops.conv.excitation import EXCITATION
from cl_delegate.ops.conv.problem import EXPANDED, SEPARABLE
from cl_delegate.ops.matmul.attention import ATTENTION
from cl_delegate.ops.reduce.row_statistics import ROW_STATISTICS

_IMAGE = (1, 8, 8, 8)
_STRIDES = {"stride_w": 2, "stride_h": 2}
_WINDOW = _STRIDES | {"filter_width": 2, "filter_height": 2}
_CROP: dict[str, Any] = {"output_height": 4, "output_width": 4}


# Maps an internal operator to a model operator that decomposes into it.
_MADE_BY = {
    **dict.fromkeys(("ARG_SORT", "SORT_RUNS", "MERGE_RUNS"), "TOPK_V2"),
    **dict.fromkeys(("SCAN", "SLIDE"), "CUMSUM"),
    **dict.fromkeys(("FLAT_INDEX", "SCATTER_ROWS"), "SCATTER_ND"),
    **dict.fromkeys(("FFT_ROWS", "FFT_COLUMNS"), "RFFT2D"),
    "FIND_KEY": "HASHTABLE_LOOKUP",
    "HADAMARD_PASS": "aeq.hadamard_rotation",
    "HASH_PROJECTION": "LSH_PROJECTION",
    **dict.fromkeys((winograd.INTO_BLOCKS, winograd.FROM_BLOCKS), "CONV_2D"),
    ROW_STATISTICS: "L2_NORMALIZATION",
}
# Maps a fused operator to the sequence of operators that it is fused from.
_FUSED_FROM = {
    SEPARABLE: ("DEPTHWISE_CONV_2D", "CONV_2D"),
    EXPANDED: ("CONV_2D", "DEPTHWISE_CONV_2D"),
    ATTENTION: ("BATCH_MATMUL", "SOFTMAX", "BATCH_MATMUL"),
    EXCITATION: ("MEAN", "FULLY_CONNECTED", "FULLY_CONNECTED", "MUL"),
}


def _input(*shape: int, dtype: Any = np.float32) -> Value:
    return Value("operand", shape, np.dtype(dtype))


def _weights(*shape: int) -> Value:
    return Value.constant(sample_array(shape, np.dtype(np.float32)))


def _ints(numbers: Any) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def _recipes(x: Value) -> dict[str, tuple[list[Value], dict[str, Any]]]:
    """Return inputs and options for the operators that need more than copies of `x`."""
    kernel, bias = _weights(8, 3, 3, 8), _weights(8)
    reducers: tuple[str, ...] = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    reducers += ("REDUCE_ANY", "REDUCE_ALL")
    segments = [f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")]
    ids, pairs, number = _input(8, dtype="i4"), _input(8, 2, dtype="i4"), _input()
    vector, matrix, borders = _input(8), _input(8, 8), _ints([[0, 0], [1, 1], [1, 1], [0, 0]])
    volume, cube = _input(1, 8, 8, 8, 8), _weights(3, 3, 3, 8, 8)
    pools = ("L2_POOL_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MaxPoolingWithArgmax2D")
    return {
        "CONV_2D": ([x, kernel, bias], _STRIDES),
        "DEPTHWISE_CONV_2D": ([x, _weights(1, 3, 3, 8), bias], _STRIDES),
        "FULLY_CONNECTED": ([x, _weights(8, 8), bias], {}),
        "TRANSPOSE_CONV": ([_ints([1, 16, 16, 8]), kernel, x, bias], _STRIDES),
        "Convolution2DTransposeBias": ([x, kernel, bias], _STRIDES),
        "MaxUnpooling2D": ([x, x], _WINDOW),
        **dict.fromkeys(pools, ([x], _WINDOW)),
        **dict.fromkeys((*reducers, "ARG_MAX", "ARG_MIN", "EXPAND_DIMS"), ([x, _ints([1])], {})),
        **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([x, _ints([5, 12])], {})),
        **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), ([x, borders], {})),
        **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), ([x], {"block_size": 2})),
        "SOFTMAX": ([x], {"beta": 1.0}),
        "CONCATENATION": ([x, x], {"axis": 3}),
        "PACK": ([x, x], {"values_count": 2}),
        "UNPACK": ([x], {"num": 1}),
        "SPLIT": ([_ints(1), x], {"num_splits": 2}),
        "SPLIT_V": ([x, _ints([3, 5]), _ints(1)], {"num_splits": 2}),
        "RESHAPE": ([x, _ints([16, 32])], {}),
        "TRANSPOSE": ([x, _ints([0, 3, 1, 2])], {}),
        "BROADCAST_TO": ([x, _ints([2, 8, 8, 8])], {}),
        "SLICE": ([x, _ints([0, 1, 1, 0]), _ints([1, 4, 4, 8])], {}),
        "STRIDED_SLICE": ([x, _ints([0, 0]), _ints([1, 8]), _ints([1, 2])], {}),
        **dict.fromkeys(("SELECT", "SELECT_V2"), ([_input(*_IMAGE, dtype=bool), x, x], {})),
        "DEQUANTIZE": ([Value("x", _IMAGE, np.dtype(np.float16))], {}),
        "NumericVerify": ([_input(*_IMAGE, dtype="f2"), x], {}),
        "DENSIFY": ([_weights(8)], {}),
        "Resampler": ([x, _input(1, 8, 8, 2)], {}),
        "Landmarks2TransformMatrix": (
            [_input(1, 8, 3)],
            _CROP | {"subset_idxs": (0, 2, 5), "right_rotation_idx": 1, "scale_x": 1, "scale_y": 1},
        ),
        "TransformTensorBilinear": ([x, _input(1, 4, 4)], _CROP),
        "TransformLandmarks": ([_input(1, 8, 2), _input(1, 4, 4)], {}),
        "BUCKETIZE": ([x], {"boundaries": (-0.5, 0.0, 0.5)}),
        "RFFT2D": ([x, _ints([8, 8])], {}),
        **dict.fromkeys(("REAL", "IMAG", "COMPLEX_ABS"), ([_input(8, 8, dtype="c8")], {})),
        "CONV_3D": ([volume, cube, bias], _STRIDES | {"stride_d": 2}),
        "CONV_3D_TRANSPOSE": (
            [_ints([1, 16, 16, 16, 8]), cube, volume, bias],
            _STRIDES | {"stride_d": 2},
        ),
        "STABLEHLO_PAD": ([matrix, number], {"interior_padding": (1, 0)}),
        "STABLEHLO_BROADCAST_IN_DIM": ([vector], {"broadcast_dimensions": (1,)}),
        "STABLEHLO_GATHER": (
            [matrix, ids],
            {"offset_dims": (1,), "collapsed_slice_dims": (0,), "start_index_map": (0,)}
            | {"index_vector_dim": 1, "slice_sizes": (1, 8)},
        ),
        "STABLEHLO_SCATTER": (
            [matrix, ids, _input(8, 8)],
            {"update_window_dims": (1,), "inserted_window_dims": (0,), "index_vector_dim": 1}
            | {"scatter_dims_to_operand_dims": (0,)},
        ),
        "REDUCE_WINDOW": ([matrix, number, *[_ints([2, 2])] * 3], {"reduce_function": "ADD"}),
        "STABLEHLO_REDUCE_WINDOW": ([matrix, number], {"window_dimensions": (2, 2)}),
        "STABLEHLO_RNG_BIT_GENERATOR": ([_input(2, dtype="u8")], {}),
        "HASHTABLE_LOOKUP": ([ids, _ints(range(0, 16, 2)), _weights(8, 8)], {}),
        "LSH_PROJECTION": ([_weights(8, 8), pairs, vector], {"type": "SPARSE"}),
        "aeq.hadamard_rotation": ([matrix], {"hadamard_size": 8}),
        "AudioSpectrogram": ([_input(64, 1)], {"window_size": 16, "stride": 8}),
        "Mfcc": (
            [_input(1, 8, 33), _ints([16000])],
            {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
            | {"filterbank_channel_count": 8, "dct_coefficient_count": 4},
        ),
        "ADD_N": ([x, x, x], {}),
        "FAKE_QUANT": ([x], {"min": -1.0, "max": 1.0, "num_bits": 8}),
        "LOCAL_RESPONSE_NORMALIZATION": ([x], {"radius": 2, "bias": 1, "alpha": 1, "beta": 0.5}),
        "GATHER": ([x, ids], {"axis": 1}),
        "GATHER_ND": ([x, pairs], {}),
        "EMBEDDING_LOOKUP": ([ids, _weights(8, 8)], {}),
        "EMBEDDING_LOOKUP_SPARSE": ([ids, pairs, _ints([8, 8]), vector, _weights(8, 8)], {}),
        "REVERSE_SEQUENCE": ([matrix, ids], {"seq_dim": 1}),
        "SCATTER_ND": ([pairs, matrix, _ints([8, 8, 8])], {}),
        "SPARSE_TO_DENSE": ([pairs, _ints([8, 8]), vector, number], {}),
        **dict.fromkeys(segments, ([matrix, ids, _ints(4)], {})),
        "SEGMENT_SUM": ([matrix, _ints([0, 0, 1, 1, 1, 2, 4, 4])], {}),
        "DYNAMIC_UPDATE_SLICE": ([matrix, _input(2, 8), _input(2, dtype="i4")], {}),
        "TOPK_V2": ([_input(1, 1000), _ints(5)], {}),
        "CUMSUM": ([_input(8, 1000), _ints(1)], {}),
        "RANGE": ([_ints(0), _ints(8), _ints(1)], {}),
        "FILL": ([_ints([8, 8]), number], {}),
        "ONE_HOT": ([ids, _ints(8), number, _input()], {}),
        "MATRIX_SET_DIAG": ([matrix, vector], {}),
        "BROADCAST_ARGS": ([_ints([8, 1]), _ints([8])], {}),
        "TILE": ([x, _ints([1, 2, 2, 1])], {}),
        "REVERSE_V2": ([x, _ints([1])], {}),
        "DILATE": ([matrix, _ints([2, 1]), number], {}),
        "SPACE_TO_BATCH_ND": ([x, _ints([2, 2]), _ints([[1, 1], [1, 1]])], {}),
        "BATCH_TO_SPACE_ND": ([_input(4, 8, 8, 8), _ints([2, 2]), _ints([[1, 1], [1, 1]])], {}),
    }


def _sample_node(op: str, x: Value) -> Node:
    operator = REGISTRY[op]
    count = operator.inputs if isinstance(operator.inputs, int) else operator.inputs[0]
    inputs, fields = _recipes(x).get(op, ([x] * count, {}))
    node = Node(op, list(inputs), [], operator.options(**fields) if operator.options else b"", 0)
    types = [np.dtype(operator.types[0])] * (2 if op in ("SPLIT", "SPLIT_V") else 1)
    types = list(operator.result_types(node)) if operator.result_types else types
    node.outputs = [Value(f"y{i}", _IMAGE, dtype) for i, dtype in enumerate(types)]
    if hasattr(node.options, "callees"):
        terms, total = [_input(), _input()], _input()
        node.callees = [Graph([Node("STABLEHLO_ADD", [*terms], [total])], terms, [total])]
    return node


def sample_graph(op: str, variant: str | None = None) -> Graph:
    if own := (quantized_samples.GRAPHS | stateful_samples.GRAPHS | language_samples.GRAPHS).get(
        op
    ):
        return own()
    op = _MADE_BY.get(op, op)
    operator = REGISTRY[op]
    needs_panels = variant in ("batch_pipelined", "attention_pipelined")
    dtype = np.dtype("float32" if operator.converts else operator.types[0])
    x = Value("x", (1, 1, 64, 64) if needs_panels else _IMAGE, dtype)
    nodes: list[Node] = []
    for part in _FUSED_FROM.get(op, [op]):
        nodes.append(node := _sample_node(part, x))
        if len(nodes) > 1:
            node.inputs[0] = nodes[-2].output
        if (op, part) == (EXCITATION, "MEAN"):
            node.inputs[1] = _ints([1, 2])
        if part == "BATCH_MATMUL" and len(nodes) == 1 and needs_panels:
            node.options = type(node.options)(adj_y=True)
        if part == "CONV_2D" and (part != op or variant == "pointwise"):
            node.inputs[1] = _weights(8, 1, 1, 8)
        if part == "CONV_2D" and (part != op or variant in ("pointwise", winograd.VARIANT)):
            node.options = type(node.options)(stride_w=1, stride_h=1)
    inputs = dict.fromkeys(value for value in nodes[0].operands if value.data is None)
    return Graph(nodes, list(inputs), nodes[-1].outputs)
