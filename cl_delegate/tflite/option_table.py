"""The table that maps a file's option fields to the operators' option types."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.tflite import c_structs
from cl_delegate.tflite.option_fields import ACTIVATION, ACTIVATIONS, Field, Row, type_field
from cl_delegate.tflite.stablehlo_options import STABLEHLO_ROWS
from cl_delegate.tflite.stateful_options import STATEFUL_ROWS

_PADDING = Field("padding", "b", members=("SAME", "VALID"))
_STRIDES = (Field("stride_w"), Field("stride_h"))
_FILTER = (Field("filter_width"), Field("filter_height"))
_DILATIONS = (Field("dilation_w_factor", default=1), Field("dilation_h_factor", default=1))
_BIAS_TYPE = type_field("quantized_bias_type")
_POWER_OF_TWO_SCALE = Field("pot_scale_int16", "?", True)
_CORNERS = (Field("align_corners", "?", False), Field("half_pixel_centers", "?", False))
_POOL = Row(5, (_PADDING, *_STRIDES, *_FILTER, ACTIVATION))
_REDUCER = Row(27, [Field("keep_dims", "?", False)])
_MASKS = [Field(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
_OFFSET = Field("offset", "?", False)
_DEPTH_STRIDE, _DEPTH_DILATION = Field("stride_d"), Field("dilation_d_factor", default=1)
_CONV_3D = Row(
    106,
    (_PADDING, _DEPTH_STRIDE, *_STRIDES, ACTIVATION, _DEPTH_DILATION, *_DILATIONS),
    from_c_struct=c_structs.in_order(
        _PADDING, *_STRIDES, _DEPTH_STRIDE, *_DILATIONS, _DEPTH_DILATION, ACTIVATION
    ),
)

BUILTIN_ROWS = {
    "CONV_2D": Row(1, (_PADDING, *_STRIDES, ACTIVATION, *_DILATIONS, _BIAS_TYPE)),
    "DEPTHWISE_CONV_2D": Row(
        2, (_PADDING, *_STRIDES, Field("depth_multiplier"), ACTIVATION, *_DILATIONS)
    ),
    "AVERAGE_POOL_2D": _POOL,
    "MAX_POOL_2D": _POOL,
    "FULLY_CONNECTED": Row(
        8,
        (
            ACTIVATION,
            Field("weights_format", "b", members=("DEFAULT", "SHUFFLED4x16INT8")),
            Field("keep_num_dims", "?", False),
            Field("asymmetric_quantize_inputs", "?", False),
            _BIAS_TYPE,
        ),
    ),
    "LSH_PROJECTION": Row(4, [Field("type", "b", members=("UNKNOWN", "SPARSE", "DENSE"))]),
    "SOFTMAX": Row(9, [Field("beta", "f")]),
    "CONCATENATION": Row(10, (Field("axis"), ACTIVATION)),
    "ADD": Row(11, (ACTIVATION, _POWER_OF_TWO_SCALE)),
    "RESIZE_BILINEAR": Row(
        15, (Field("new_height", "unused"), Field("new_width", "unused"), *_CORNERS)
    ),
    "RESHAPE": Row(17, [Field("new_shape", "ints")]),
    "SPACE_TO_DEPTH": Row(19, [Field("block_size")]),
    "MUL": Row(21, [ACTIVATION]),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), _REDUCER),
    "SUB": Row(28, (ACTIVATION, _POWER_OF_TWO_SCALE)),
    "DIV": Row(29, [ACTIVATION]),
    "SQUEEZE": Row(30, [Field("squeeze_dims", "ints")]),
    "CAST": Row(37, (type_field("in_data_type"), type_field("out_data_type"))),
    "ARG_MAX": Row(40, [type_field("output_type")]),
    "ARG_MIN": Row(57, [type_field("output_type")]),
    "BATCH_MATMUL": Row(
        101, [Field(name, "?", False) for name in ("adj_x", "adj_y", "asymmetric_quantize_inputs")]
    ),
    "STRIDED_SLICE": Row(32, (*_MASKS, _OFFSET)),
    "SPLIT": Row(35, [Field("num_splits")]),
    "TRANSPOSE_CONV": Row(49, (_PADDING, *_STRIDES, ACTIVATION, _BIAS_TYPE)),
    "SHAPE": Row(55, [type_field("out_type")]),
    "PACK": Row(59, (Field("values_count"), Field("axis"))),
    "UNPACK": Row(64, (Field("num"), Field("axis"))),
    "RESIZE_NEAREST_NEIGHBOR": Row(74, _CORNERS),
    "LEAKY_RELU": Row(75, [Field("alpha", "f")]),
    "SPLIT_V": Row(79, [Field("num_splits")]),
    "DEPTH_TO_SPACE": Row(94, [Field("block_size")]),
    "GELU": Row(116, [Field("approximate", "?", False)]),
    "L2_POOL_2D": _POOL,
    "L2_NORMALIZATION": Row(12, [ACTIVATION]),
    "LOCAL_RESPONSE_NORMALIZATION": Row(
        13, (Field("radius"), *(Field(name, "f") for name in ("bias", "alpha", "beta")))
    ),
    "EMBEDDING_LOOKUP_SPARSE": Row(20, [Field("combiner", "b", members=("SUM", "MEAN", "SQRTN"))]),
    "GATHER": Row(23, (Field("axis"), Field("batch_dims"))),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_ALL"), _REDUCER),
    "SPARSE_TO_DENSE": Row(50, [Field("validate_indices", "?", False)]),
    "FAKE_QUANT": Row(
        58,
        (
            Field("min", "f"),
            Field("max", "f"),
            Field("num_bits"),
            Field("narrow_range", "?", False),
        ),
    ),
    "ONE_HOT": Row(61, [Field("axis")]),
    "MIRROR_PAD": Row(77, [Field("mode", "b", members=("REFLECT", "SYMMETRIC"))]),
    "REVERSE_SEQUENCE": Row(87, (Field("seq_dim"), Field("batch_dim"))),
    "CUMSUM": Row(102, (Field("exclusive", "?", False), Field("reverse", "?", False))),
    "CONV_3D": _CONV_3D,
    "CONV_3D_TRANSPOSE": _CONV_3D,
    "BUCKETIZE": Row(115, [Field("boundaries", "floats")], from_c_struct=c_structs.boundaries),
    **STABLEHLO_ROWS,
    **STATEFUL_ROWS,
}
# LiteRT registers no earlier version of these operators.
LEAST_VERSIONS = {"BROADCAST_TO": 2}
# The C structs of older runtimes end before these fields. Each entry gives the operator version
# that introduced the field, and then its offset in bytes.
APPENDED_FIELDS = {
    "CONV_2D": [c_structs.appended(_BIAS_TYPE, 8, 24)],
    "FULLY_CONNECTED": [
        c_structs.appended(_BIAS_TYPE, 11, 12),
        c_structs.AppendedField("quant_spec_size", 15, 24, "i", c_structs.refuse_quant_spec),
    ],
    "STRIDED_SLICE": [c_structs.appended(_OFFSET, 8, 20)],
    "TRANSPOSE_CONV": [c_structs.appended(_BIAS_TYPE, 5, 16)],
}

# MediaPipe's operators store a C struct of 32-bit integers, with the C enumerations.
_C_PADDING = Field("padding", members=("", "SAME", "VALID"))
_C_ACTIVATION = Field("fused_activation_function", members=(*ACTIVATIONS, "", "SIGMOID"))
_C_POOL = (_C_PADDING, *_STRIDES, *_FILTER, _C_ACTIVATION, *[Field("scratch", "unused")] * 4)

CUSTOM_STRUCTS: dict[str, Sequence[Field]] = {
    "Convolution2DTransposeBias": (_C_PADDING, *_STRIDES, _C_ACTIVATION),
    "MaxPoolingWithArgmax2D": _C_POOL,
    "MaxUnpooling2D": _C_POOL,
}


def custom_fields(op: str, stored: bytes) -> dict[str, Any]:
    """Decode a custom operator's struct. As in XNNPACK, missing trailing fields are zero."""
    fields = CUSTOM_STRUCTS[op]
    numbers = struct.unpack_from(f"<{len(fields)}i", stored.ljust(4 * len(fields), b"\0"))
    return {f.name: f.decode(n) for f, n in zip(fields, numbers, strict=True) if f.kind != "unused"}


def c_struct_fields(
    op: str, read: Callable[[int], bytes], text_at: Callable[[int], str]
) -> dict[str, Any]:
    """Decode the `builtin_data` of a LiteRT node.

    `read(size)` returns the struct's first bytes, and `text_at(address)` reads a C string. The
    struct has the row's fields, with enumerations as ints in C's numbering. The fields in
    APPENDED_FIELDS are not read.
    """
    if decode := BUILTIN_ROWS[op].from_c_struct:
        return decode(read, text_at)
    appended = {field.name for field in APPENDED_FIELDS.get(op, ())}
    fields = [f for f in BUILTIN_ROWS[op].fields if f.kind != "unused" and f.name not in appended]
    return c_structs.unpack_fields(fields, read)
