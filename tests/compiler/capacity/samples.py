"""Graphs over [batch, length, 4] whose answers would change if padding leaked into them."""

import numpy as np

import cl_delegate as cld
from tests.support import scale, weights


def model_of(describe, shape=(2, 6, 4), dtype="float32"):
    builder = cld.ModelBuilder()
    return builder.build(describe(builder.op, builder.input(shape, dtype)))


def size(op, x, axis=1):
    return op("STRIDED_SLICE", op("SHAPE", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def pack(op, *sizes):
    return op("PACK", *sizes, values_count=len(sizes))


def to_float(op, x):
    return op("CAST", x, out_data_type="FLOAT32")


def image(op, x):
    return op("EXPAND_DIMS", op("COS", x), 2)  # A cosine makes no padding zero.


def attention(op, x):
    def heads(seed):
        rows = op("FULLY_CONNECTED", x, weights(8, 4, seed=seed), weights(8))
        split = op("RESHAPE", rows, pack(op, size(op, x, 0), -1, 2, 4))
        return op("TRANSPOSE", split, [0, 2, 1, 3])

    steps = op("RANGE", 0, size(op, x), 1)
    is_later = op("GREATER", steps, op("EXPAND_DIMS", steps, 1))
    scores = op("BATCH_MATMUL", heads(1), heads(2), adj_y=True)
    scores = op("ADD", scores, op("MUL", to_float(op, is_later), -2.0))
    mixed = op("TRANSPOSE", op("BATCH_MATMUL", op("SOFTMAX", scores), heads(3)), [0, 2, 1, 3])
    mixed = op("RESHAPE", mixed, pack(op, size(op, x, 0), -1, 8))
    centred = op("SUB", mixed, op("MEAN", mixed, [2], keep_dims=True))
    power = op("MEAN", op("SQUARE", centred), [2], keep_dims=True)
    return op("MUL", centred, op("RSQRT", op("ADD", power, 1e-3)))


def reductions(op, x):
    low, flags = op("SUB", x, 9.0), op("GREATER", x, -1.0)
    return [
        *(op(name, x, [1]) for name in ("SUM", "MEAN", "REDUCE_PROD")),
        op("MEAN", x, [0, 1, 2], keep_dims=True),
        op("REDUCE_MAX", low, [-2]),
        op("REDUCE_MIN", op("NEG", low), [0, 1]),
        op("REDUCE_ALL", flags, [1]),
        op("REDUCE_ANY", op("LOGICAL_NOT", flags), [1]),
    ]


def searches(op, x):
    low = op("TRANSPOSE", op("SUB", x, 9.0), [0, 2, 1])
    integers = op("CAST", low, out_data_type="INT32")
    return [op("ARG_MAX", low, 2), op("ARG_MIN", op("NEG", integers), 2), *op("TOPK_V2", low, 1)]


def along_the_length(op, x):
    rows = op("TRANSPOSE", x, [0, 2, 1])
    return [
        op("SOFTMAX", rows, beta=-2.0),
        op("LOG_SOFTMAX", rows),
        op("L2_NORMALIZATION", rows),
        op("CUMSUM", x, 1, reverse=True),
        op("BATCH_MATMUL", x, op("EXP", x), adj_x=True),
    ]


def length_as_data(op, x):
    length = size(op, x)
    root = op("SQRT", to_float(op, length))
    return [
        op("DIV", x, root),
        op("SHAPE", x),
        op("GREATER", length, 3),
        op("FILL", pack(op, length, 2), root),
        op("SUM", op("REVERSE_V2", x, [1]), [1]),
        op("SUM", op("RANGE", length, op("MUL", length, 3), 2), [0]),
        op("ONE_HOT", [0, 2], length, 1.0, 0.5, axis=-1),
    ]


def slices(op, x):
    table, whole = weights(16, 4), {"begin_mask": 1, "end_mask": 3}
    return [
        op("STRIDED_SLICE", x, [0, -1], [0, 0], [1, 1], shrink_axis_mask=2, **whole),
        op("STRIDED_SLICE", x, [0, -3], [0, 0], [1, 2], **whole),
        op("STRIDED_SLICE", x, [0, -1], [0, 0], [1, -1], **whole),
        op("STRIDED_SLICE", x, [0, 0, 1], [0, 4, 3], [1, 1, 1], ellipsis_mask=1),
        op("ADD", x, op("SLICE", table, [0, 0], pack(op, size(op, x), -1), result_shape=(None, 4))),
        op(
            "SLICE",
            table,
            pack(op, op("SUB", 16, size(op, x)), 1),
            pack(op, size(op, x), 2),
            result_shape=(None, 2),
        ),
        op("GATHER", x, op("SUB", size(op, x), 1), axis=1),
        op("REVERSE_V2", x, [1]),
    ]


def joins(op, x):
    token = op("BROADCAST_TO", weights(1, 4), pack(op, size(op, x, 0), 1, 4))
    up_to_four = op("FLOOR_MOD", op("NEG", size(op, x)), 4)
    amounts = pack(op, [0, 0], pack(op, 0, up_to_four), [0, 0])
    return [
        op("CONCATENATION", token, x, axis=1),
        op("CONCATENATION", x, token, op("NEG", x), axis=1),
        op("PAD", x, [[0, 0], [1, 2], [0, 1]]),
        op("PADV2", x, amounts, 5.0),
        op("SUM", op("TILE", x, [1, 2, 1]), [1]),
        op("PACK", *op("SPLIT", 2, x, num_splits=2), values_count=2, axis=1),
    ]


def merged_axes(op, x):
    columns = op("RESHAPE", op("TRANSPOSE", x, [2, 0, 1]), [-1])
    rows = op("FULLY_CONNECTED", x, weights(3, 2), None)
    return [columns, op("SOFTMAX", columns), rows, op("CUMSUM", rows, 0)]


def convolutions(op, x):
    x = op("CONV_2D", image(op, x), weights(4, 3, 1, 4), weights(4), dilation_h_factor=2)
    x = op("CONV_2D", x, weights(4, 5, 1, 4), weights(4), stride_h=2)
    return op("DEPTHWISE_CONV_2D", x, weights(1, 4, 1, 4), weights(4), stride_h=3)


def pools(op, x):
    x, window = op("SUB", image(op, x), 2.0), {"filter_width": 1, "filter_height": 3}
    return [
        op(name, x, stride_h=stride, **window)
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for stride in (1, 2)
    ]


def upsampling(op, x):
    shape = pack(op, size(op, x, 0), op("MUL", size(op, x), 2), 1, 3)
    return op("TRANSPOSE_CONV", shape, weights(3, 4, 1, 4), image(op, x), stride_h=2)


def quantized(op, x):
    steps = {"result_dtype": "int8", "result_quantization": scale(1 / 64, 9)}
    x = op("QUANTIZE", image(op, x), **steps)
    pooled = op("MAX_POOL_2D", x, filter_width=1, filter_height=3, stride_h=2)
    return [op("PAD", x, [[0, 0], [0, 2], [0, 0], [0, 0]]), pooled, op("REDUCE_MIN", x, [1])]


# Right at every length.
PROVABLE = [
    attention,
    reductions,
    searches,
    along_the_length,
    length_as_data,
    slices,
    joins,
    merged_axes,
    convolutions,
    pools,
    upsampling,
    quantized,
]

# Each with the lengths up to 12 at which one plan can serve.
PARTLY_PROVABLE = {
    "thirds": (lambda op, x: op("RESHAPE", x, [2, -1, 12]), [3, 6, 9, 12]),
    "window": (
        lambda op, x: op("CONV_2D", image(op, x), weights(4, 5, 1, 4), weights(4), padding="VALID"),
        range(5, 13),
    ),
    "element": (lambda op, x: op("SLICE", x, [0, 3, 0], [2, 1, 4]), range(4, 13)),
    "squeeze": (lambda op, x: op("SQUEEZE", x), range(2, 13)),
    "largest": (lambda op, x: op("TOPK_V2", op("TRANSPOSE", x, [0, 2, 1]), 3), range(3, 13)),
    "interleaved": (lambda op, x: op("RESHAPE", x, [2, 4, -1]), [12]),
}

UNPROVABLE = {
    "resize": lambda op, x: op("RESIZE_BILINEAR", image(op, x), [4, 1]),
    "mirror": lambda op, x: op("MIRROR_PAD", x, [[0, 0], [1, 1], [0, 0]]),
    "halves": lambda op, x: op("SPLIT", 1, x, num_splits=2),
    "flat index": lambda op, x: op("ARG_MAX", op("RESHAPE", x, [-1]), 0),
    "flat slice": lambda op, x: op("SLICE", op("RESHAPE", x, [-1]), [0], [9]),
    "integer mean": lambda op, x: op("MEAN", op("CAST", x, out_data_type="INT32"), [1]),
    "even weights": lambda op, x: op("SOFTMAX", op("TRANSPOSE", x, [0, 2, 1]), beta=0.0),
    "no rule": lambda op, x: op("MATRIX_DIAG", op("TRANSPOSE", x, [0, 2, 1])),
    "axis from a length": lambda op, x: op("SUM", x, op("FLOOR_MOD", size(op, x), np.int32(2))),
}
