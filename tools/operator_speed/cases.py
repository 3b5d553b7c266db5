"""The cases that are timed. An operator has several where the shape decides how it runs."""

from typing import Any

from cl_delegate.ops import REGISTRY
from tools.operator_speed.case import (
    SCALE,
    Case,
    Operand,
    floats,
    indices,
    quantized,
    state,
    table,
    weights,
)

MAP, PHOTO, TOKENS = floats(1, 256, 256, 64), floats(1, 1080, 1920, 3), floats(8, 512, 1024)
MATRIX, VECTOR, LOGITS = floats(2048, 2048), floats(1 << 22), floats(1, 1 << 18)
BYTES, NUMBER = quantized(1, 256, 256, 64), floats()
_BORDERS = [[0, 0], [1, 1], [1, 1], [0, 0]]


def _strides(stride: int) -> dict[str, Any]:
    return {"stride_w": stride, "stride_h": stride}


def _window(size: int, stride: int, padding: str = "SAME") -> dict[str, Any]:
    return _strides(stride) | {"filter_width": size, "filter_height": size, "padding": padding}


def _elementwise() -> list[Case]:
    def typed(dtype: str) -> Operand:
        return Operand(MAP.shape, dtype)

    special = [
        Case("FAKE_QUANT", "", MAP, min=-1.0, max=1.0, num_bits=8),
        Case("BITCAST", "", MAP, result_dtype="int32"),
        Case("CAST", "", MAP, result_dtype="int32"),
        Case("QUANTIZE", "", MAP, result_dtype="int8", result_quantization=SCALE),
        Case("DEQUANTIZE", "", BYTES),
        Case("ADD_N", "", MAP, MAP, MAP),
        Case("STABLEHLO_CLAMP", "", NUMBER, MAP, NUMBER),
        Case("NumericVerify", "", typed("float16"), MAP),
        Case("BUCKETIZE", "", MAP, boundaries=[i / 16 - 1 for i in range(32)]),
        *(Case(op, "", typed("bool"), MAP, MAP) for op in ("SELECT", "SELECT_V2")),
        *(Case(op, "", typed("complex64")) for op in ("REAL", "IMAG", "COMPLEX_ABS")),
    ]
    listed = {case.op for case in special}
    plain = [
        Case(op, "", *[MAP if operator.converts else typed(operator.types[0])] * operator.inputs)
        for op, operator in REGISTRY.items()
        if operator.expression and not operator.internal and op not in listed
        if isinstance(operator.inputs, int)
    ]
    return [
        *special,
        *plain,
        Case("ADD", "3 channels", PHOTO, floats(3)),
        Case("MUL", "1 channel", floats(1, 2048, 2048, 1), NUMBER),
        Case("MUL", "outer", floats(2048, 1), floats(1, 2048)),
        Case("ADD", "int8", BYTES, BYTES),
        Case("MUL", "int8", BYTES, BYTES),
        Case("LOGISTIC", "int8", BYTES),
    ]


def _movement() -> list[Case]:
    blocks, crops = [2, 2], [[0, 0], [0, 0]]
    return [
        Case("TRANSPOSE", "matrix", MATRIX, [1, 0]),
        Case("TRANSPOSE", "to planes", MAP, [0, 3, 1, 2]),
        Case("TRANSPOSE", "photo to planes", PHOTO, [0, 3, 1, 2]),
        Case("TRANSPOSE", "planes to photo", floats(1, 3, 1080, 1920), [0, 2, 3, 1]),
        Case("TRANSPOSE", "heads", floats(8, 512, 16, 64), [0, 2, 1, 3]),
        Case("RESHAPE", "", MAP, [2048, 2048]),
        Case("EXPAND_DIMS", "", TOKENS, 0),
        Case("SQUEEZE", "", MAP),
        Case("SLICE", "", table(8, 512, 3072), [0, 0, 1024], [8, 512, 1024]),
        Case("STRIDED_SLICE", "", table(8, 512, 2048), [0, 0, 0], [8, 512, 2048], [1, 1, 2]),
        *(Case(op, "", MAP, _BORDERS) for op in ("PAD", "MIRROR_PAD")),
        Case("PADV2", "3 channels", PHOTO, _BORDERS, NUMBER),
        Case("STABLEHLO_PAD", "", floats(1024, 2048), NUMBER, interior_padding=(1, 0)),
        Case("DILATE", "", floats(1024, 1024), [2, 2], NUMBER),
        Case("CONCATENATION", "", MAP, MAP, axis=3),
        Case("CONCATENATION", "3 channels", PHOTO, PHOTO, axis=3),
        Case("CONCATENATION", "of 16", *[floats(1, 128, 128, 16)] * 16, axis=3),
        Case("PACK", "", MATRIX, MATRIX, values_count=2, axis=2),
        Case("UNPACK", "", PHOTO, num=3, axis=3),
        Case("SPLIT", "", 2, TOKENS, num_splits=2),
        Case("SPLIT_V", "", TOKENS, [1, 1023], 2, num_splits=2),
        Case("TILE", "", floats(1, 128, 128, 64), [1, 2, 2, 1]),
        Case("BROADCAST_TO", "", floats(2048, 1), [2048, 2048]),
        Case(
            "STABLEHLO_BROADCAST_IN_DIM",
            "",
            floats(2048),
            broadcast_dimensions=(1,),
            result_shape=MATRIX.shape,
        ),
        Case("FILL", "", [2048, 2048], NUMBER),
        Case("RANGE", "", 0, 1 << 23, 1),
        Case("REVERSE_V2", "", MATRIX, [1]),
        Case("REVERSE_SEQUENCE", "", TOKENS, indices(8, below=512), seq_dim=1),
        *(Case(op, "", MAP, block_size=2) for op in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")),
        Case("SPACE_TO_BATCH_ND", "", MAP, blocks, crops),
        Case("BATCH_TO_SPACE_ND", "", floats(4, 128, 128, 64), blocks, crops),
        Case("ONE_HOT", "", indices(4096, below=1024), 1024, NUMBER, NUMBER, axis=-1),
        Case("MATRIX_DIAG", "", floats(2048)),
        Case("MATRIX_SET_DIAG", "", MATRIX, floats(2048)),
    ]


def _reductions() -> list[Case]:
    flags, long = Operand(TOKENS.shape, "bool"), floats(64, 1 << 16)
    window: dict[str, Any] = {"window_dimensions": (3, 3), "body_subgraph_index": "STABLEHLO_ADD"}
    window["result_shape"] = (2046, 2046)
    return [
        *(Case(op, "rows", TOKENS, [2]) for op in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MIN")),
        *(Case(op, "rows", flags, [2]) for op in ("REDUCE_ANY", "REDUCE_ALL")),
        Case("SUM", "columns", MATRIX, [0]),
        Case("SUM", "tall columns", floats(1 << 18, 16), [0]),
        Case("SUM", "vector", VECTOR, [0]),
        Case("SUM", "3 channels", PHOTO, [3]),
        Case("REDUCE_MAX", "long rows", long, [1]),
        Case("REDUCE_MAX", "all", MAP, [0, 1, 2, 3]),
        Case("MEAN", "pixels", MAP, [1, 2]),
        Case("MEAN", "planes", floats(1, 64, 256, 256), [2, 3]),
        Case("MEAN", "int8", BYTES, [1, 2]),
        Case("ARG_MAX", "rows", floats(4096, 1000), 1),
        Case("ARG_MAX", "a batch of classes", floats(32, 1000), 1),
        Case("ARG_MAX", "21 classes", floats(1, 512, 512, 21), 3),
        Case("ARG_MAX", "vocabulary", LOGITS, 1),
        Case("ARG_MIN", "columns", MATRIX, 0),
        Case("SOFTMAX", "rows", TOKENS, beta=1.0),
        Case("SOFTMAX", "vocabulary", LOGITS, beta=1.0),
        Case("SOFTMAX", "2 classes", floats(1, 1024, 1024, 2), beta=1.0),
        Case("SOFTMAX", "int8", quantized(4096, 1000), beta=1.0),
        Case("LOG_SOFTMAX", "long rows", long),
        Case("L2_NORMALIZATION", "", TOKENS),
        Case("LOCAL_RESPONSE_NORMALIZATION", "", MAP, radius=2, bias=1.0, alpha=1.0, beta=0.75),
        Case("CUMSUM", "rows", MATRIX, 1),
        Case("CUMSUM", "columns", MATRIX, 0),
        Case("CUMSUM", "vector", VECTOR, 0),
        Case("REDUCE_WINDOW", "", MATRIX, NUMBER, [3, 3], [1, 1], [1, 1], reduce_function="ADD"),
        Case("STABLEHLO_REDUCE_WINDOW", "", MATRIX, NUMBER, **window),
        Case("TOPK_V2", "5 of each row", floats(1024, 1000), 5),
        Case("TOPK_V2", "vocabulary", LOGITS, 40),
        Case("TOPK_V2", "a whole sort", floats(1 << 18), 1 << 18),
    ]


def _indexing() -> list[Case]:
    rows, ids, few = floats(16384, 256), indices(16384, below=8192), indices(16384, below=8)
    words, pairs = table(16384, 256), indices(1 << 18, 2, below=2048)
    ordered = indices(16384, below=8192, is_sorted=True)
    gather: dict[str, Any] = {"offset_dims": (1,), "collapsed_slice_dims": (0,)}
    gather |= {"start_index_map": (0,), "index_vector_dim": 1, "slice_sizes": (1, 256)}
    scatter: dict[str, Any] = {"update_window_dims": (1,), "inserted_window_dims": (0,)}
    scatter |= {"index_vector_dim": 1, "scatter_dims_to_operand_dims": (0,)}
    scatter |= {"update_computation_subgraph_index": "STABLEHLO_ADD"}
    bags = indices(16384, 2, below=1024)
    return [
        Case("GATHER", "rows", words, ids),
        Case("GATHER", "columns", table(2048, 2048), indices(2048, below=2048), axis=1),
        Case("GATHER_ND", "", table(2048, 2048), pairs),
        Case("STABLEHLO_GATHER", "", words, ids, **gather),
        Case("EMBEDDING_LOOKUP", "", ids, words),
        Case("EMBEDDING_LOOKUP_SPARSE", "", ids, bags, [1024, 1024], floats(16384), rows),
        Case("HASHTABLE_LOOKUP", "", ids, list(range(16384)), words),
        Case("LSH_PROJECTION", "", weights(64, 8), indices(4096, 2, below=999), type="SPARSE"),
        Case("SCATTER_ND", "elements", pairs, floats(1 << 18), [2048, 2048]),
        Case("SCATTER_ND", "rows", indices(16384, 1, below=8192), rows, [8192, 256]),
        Case("STABLEHLO_SCATTER", "", rows, ids, rows, result_shape=rows.shape, **scatter),
        Case("SPARSE_TO_DENSE", "", pairs, [2048, 2048], floats(1 << 18), NUMBER),
        Case("SEGMENT_SUM", "", rows, ordered.data(0)),
        *(
            Case(f"UNSORTED_SEGMENT_{kind}", "", rows, ids, 8192)
            for kind in ("SUM", "PROD", "MAX", "MIN")
        ),
        Case("UNSORTED_SEGMENT_SUM", "8 segments", rows, few, 8),
        Case("DYNAMIC_UPDATE_SLICE", "", TOKENS, floats(8, 1, 1024), indices(3, below=512)),
        Case("WHERE", "", Operand((1024, 1024), "bool"), result_shape=(None, 2)),
        Case("UNIQUE", "", indices(1 << 16, below=4096), result_shape=(None,)),
    ]


def _images() -> list[Case]:
    small, boxes = floats(1, 128, 128, 64), [floats(4096, 4), floats(4096), 100, 0.5, 0.0]
    detection: dict[str, Any] = {f"{axis}_scale": 5.0 for axis in "yxhw"} | {"num_classes": 90}
    detection |= {"nms_iou_threshold": 0.5, "max_detections": 100, "max_classes_per_detection": 1}
    crop: dict[str, Any] = {"output_width": 128, "output_height": 128}
    around: dict[str, Any] = {"subset_idxs": (0, 2, 5, 7), "right_rotation_idx": 1}
    around |= {"scale_x": 1.0, "scale_y": 1.0}
    anchors = [floats(1, 1917, 4), floats(1, 1917, 91), weights(1917, 4)]
    return [
        *(
            Case(op, "", MAP, **_window(3, 2))
            for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D", "MaxPoolingWithArgmax2D")
        ),
        Case("MAX_POOL_2D", "13 wide", floats(1, 40, 40, 512), **_window(13, 1)),
        Case("AVERAGE_POOL_2D", "pyramid", floats(1, 96, 96, 512), **_window(48, 48, "VALID")),
        Case("AVERAGE_POOL_2D", "global", MAP, **_window(256, 1, "VALID")),
        Case("AVERAGE_POOL_2D", "int8", BYTES, **_window(3, 2)),
        Case("AVERAGE_POOL_2D", "int8 global", BYTES, **_window(256, 1, "VALID")),
        Case("MaxUnpooling2D", "", small, small, **_window(2, 2)),
        Case("RESIZE_BILINEAR", "", small, [256, 256]),
        Case("RESIZE_BILINEAR", "photo", floats(1, 540, 960, 3), [1080, 1920]),
        Case("RESIZE_BILINEAR", "int8", quantized(*small.shape), [256, 256]),
        Case("RESIZE_NEAREST_NEIGHBOR", "", small, [256, 256]),
        Case("Resampler", "", MAP, floats(1, 256, 256, 2)),
        Case("Landmarks2TransformMatrix", "", floats(1, 468, 3), **crop, **around),
        Case("TransformTensorBilinear", "", table(*MAP.shape), floats(1, 4, 4), **crop),
        Case("TransformLandmarks", "", floats(1, 468, 3), floats(1, 4, 4)),
        Case("NON_MAX_SUPPRESSION_V4", "", *boxes),
        Case("NON_MAX_SUPPRESSION_V5", "", *boxes, 0.5),
        Case("TFLite_Detection_PostProcess", "", *anchors, **detection),
    ]


def _products() -> list[Case]:
    small, volume, same = floats(1, 64, 64, 64), floats(1, 16, 32, 32, 32), _strides(1)
    square, cube, bias = weights(64, 3, 3, 64), weights(3, 3, 3, 32, 32), weights(64)
    up: dict[str, Any] = _strides(2) | {"terms": 64 * 9 // 4}
    deep: dict[str, Any] = same | {"stride_d": 1, "terms": 27 * 32}
    return [
        Case("CONV_2D", "", small, square, bias, terms=576, **same),
        Case("CONV_2D", "groups of 2", small, weights(64, 3, 3, 2), bias, terms=18, **same),
        Case("DEPTHWISE_CONV_2D", "", MAP, weights(1, 3, 3, 64), bias, terms=9, **same),
        Case("DEPTHWISE_CONV_2D", "multiplier", small, weights(1, 3, 3, 256), weights(256), **same),
        Case("DEPTHWISE_CONV_2D", "9 wide", small, weights(1, 9, 9, 64), bias, terms=81, **same),
        Case("FULLY_CONNECTED", "", floats(512, 1024), weights(1024, 1024), None, terms=1024),
        Case("FULLY_CONNECTED", "vector", floats(1, 2048), weights(2048, 2048), None),
        Case("BATCH_MATMUL", "", floats(16, 256, 64), floats(16, 64, 256), terms=64),
        Case("TRANSPOSE_CONV", "", [1, 128, 128, 64], square, small, bias, **up),
        Case("Convolution2DTransposeBias", "", small, square, bias, **up),
        Case("CONV_3D", "", volume, cube, weights(32), **deep),
        Case("CONV_3D_TRANSPOSE", "", list(volume.shape), cube, volume, weights(32), **deep),
    ]


def _sequences() -> list[Case]:
    steps, step = floats(1, 64, 256), floats(1, 256)
    matrix, hidden = weights(256, 256), state(1, 256)
    gates = [*[matrix] * 8, *[None] * 3, *[weights(256)] * 4, None, None]
    cell = [matrix, matrix, weights(256), hidden]
    both_lstms = [*gates, *gates, *[hidden] * 4, *[None] * 9]
    lstm: dict[str, Any] = {"fused_activation_function": "TANH", "terms": 2048}
    rnn = lstm | {"terms": 512}
    mel: dict[str, Any] = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    mel |= {"filterbank_channel_count": 40, "dct_coefficient_count": 13}
    return [
        Case("RFFT2D", "frames", floats(2048, 1, 2048), [1, 2048]),
        Case("RFFT2D", "short frames", floats(16384, 1, 256), [1, 256]),
        Case("RFFT2D", "one signal", floats(1, 1 << 20), [1, 1 << 20]),
        Case("RFFT2D", "image", floats(4, 1024, 1024), [1024, 1024]),
        Case("AudioSpectrogram", "", floats(480000, 1), window_size=400, stride=160),
        Case("Mfcc", "", floats(1, 3000, 257), [16000], **mel),
        Case("aeq.hadamard_rotation", "", TOKENS, hadamard_size=1024),
        Case("LSTM", "", step, *gates, hidden, hidden, **lstm),
        Case("UNIDIRECTIONAL_SEQUENCE_LSTM", "", steps, *gates, hidden, hidden, **lstm),
        Case("BIDIRECTIONAL_SEQUENCE_LSTM", "", steps, *both_lstms, time_major=False, **lstm),
        Case("RNN", "", step, *cell, **rnn),
        Case("UNIDIRECTIONAL_SEQUENCE_RNN", "", steps, *cell, **rnn),
        Case("BIDIRECTIONAL_SEQUENCE_RNN", "", steps, *cell, *cell, *[None] * 3, **rnn),
        Case("SVDF", "", step, matrix, weights(256, 32), None, state(1, 8192), rank=1),
        Case("RANDOM_UNIFORM", "", [2048, 2048], seed=1),
        Case("RANDOM_STANDARD_NORMAL", "", [2048, 2048], seed=1),
        Case("MULTINOMIAL", "", LOGITS, 1, seed=1),
        Case("STABLEHLO_RNG_BIT_GENERATOR", "", Operand((2,), "uint64"), result_shape=(1 << 22,)),
    ]


_FAMILIES = (_elementwise, _movement, _reductions, _indexing, _images, _products, _sequences)
CASES = {case.name: case for family in _FAMILIES for case in family()}
