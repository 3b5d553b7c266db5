"""The one table that maps the fields of a file onto the operators' option types."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from cl_delegate.errors import InputError, UnsupportedError, one_of
from cl_delegate.tflite.schema import TENSOR_TYPES


@dataclasses.dataclass(frozen=True)
class Field:
    """`kind` is a format character of `struct`, "ints" for a vector, or "unused"."""

    name: str
    kind: str = "i"
    default: Any = 0
    members: Sequence[str] = ()  # Of an enumeration, by code; "" for a code that is refused.

    def decode(self, stored: Any) -> Any:
        if not self.members:
            return stored
        if not 0 <= stored < len(self.members) or not self.members[stored]:
            raise UnsupportedError(f"its {self.name} has the code {stored}")
        return self.members[stored]

    def encode(self, value: Any) -> Any:
        if not self.members:
            return value
        if not value or value not in self.members:
            raise InputError(f"{self.name} is one of {one_of(filter(None, self.members))}")
        return self.members.index(value)


@dataclasses.dataclass(frozen=True)
class Row:
    """A member of the schema's BuiltinOptions union, with its fields in slot order."""

    union_type: int
    fields: Sequence[Field]


_PADDING = Field("padding", "b", members=("SAME", "VALID"))
_STRIDES = (Field("stride_w"), Field("stride_h"))
_FILTER = (Field("filter_width"), Field("filter_height"))
_DILATIONS = (Field("dilation_w_factor", default=1), Field("dilation_h_factor", default=1))
_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")
_ACTIVATION = Field("fused_activation_function", "b", members=_ACTIVATIONS)
_BIAS_TYPE = Field("quantized_bias_type", "b", members=TENSOR_TYPES)
_POWER_OF_TWO_SCALE = Field("pot_scale_int16", "?", True)
_CORNERS = (Field("align_corners", "?", False), Field("half_pixel_centers", "?", False))
_POOL = Row(5, (_PADDING, *_STRIDES, *_FILTER, _ACTIVATION))
_REDUCER = Row(27, [Field("keep_dims", "?", False)])
_MASKS = [Field(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]

BUILTIN_ROWS = {
    "CONV_2D": Row(1, (_PADDING, *_STRIDES, _ACTIVATION, *_DILATIONS, _BIAS_TYPE)),
    "DEPTHWISE_CONV_2D": Row(
        2, (_PADDING, *_STRIDES, Field("depth_multiplier"), _ACTIVATION, *_DILATIONS)
    ),
    "AVERAGE_POOL_2D": _POOL,
    "MAX_POOL_2D": _POOL,
    "FULLY_CONNECTED": Row(
        8,
        (
            _ACTIVATION,
            Field("weights_format", "b", members=("DEFAULT", "SHUFFLED4x16INT8")),
            Field("keep_num_dims", "?", False),
            Field("asymmetric_quantize_inputs", "?", False),
            _BIAS_TYPE,
        ),
    ),
    "SOFTMAX": Row(9, [Field("beta", "f")]),
    "CONCATENATION": Row(10, (Field("axis"), _ACTIVATION)),
    "ADD": Row(11, (_ACTIVATION, _POWER_OF_TWO_SCALE)),
    "RESIZE_BILINEAR": Row(
        15, (Field("new_height", "unused"), Field("new_width", "unused"), *_CORNERS)
    ),
    "RESHAPE": Row(17, [Field("new_shape", "ints")]),
    "SPACE_TO_DEPTH": Row(19, [Field("block_size")]),
    "MUL": Row(21, [_ACTIVATION]),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), _REDUCER),
    "SUB": Row(28, (_ACTIVATION, _POWER_OF_TWO_SCALE)),
    "DIV": Row(29, [_ACTIVATION]),
    "SQUEEZE": Row(30, [Field("squeeze_dims", "ints")]),
    "STRIDED_SLICE": Row(32, (*_MASKS, Field("offset", "?", False))),
    "SPLIT": Row(35, [Field("num_splits")]),
    "TRANSPOSE_CONV": Row(49, (_PADDING, *_STRIDES, _ACTIVATION, _BIAS_TYPE)),
    "SHAPE": Row(55, [Field("out_type", "b", members=TENSOR_TYPES)]),
    "PACK": Row(59, (Field("values_count"), Field("axis"))),
    "UNPACK": Row(64, (Field("num"), Field("axis"))),
    "RESIZE_NEAREST_NEIGHBOR": Row(74, _CORNERS),
    "LEAKY_RELU": Row(75, [Field("alpha", "f")]),
    "SPLIT_V": Row(79, [Field("num_splits")]),
    "DEPTH_TO_SPACE": Row(94, [Field("block_size")]),
    "GELU": Row(116, [Field("approximate", "?", False)]),
}

# MediaPipe's operators store a C struct of 32-bit integers, with the C enumerations.
_C_PADDING = Field("padding", members=("", "SAME", "VALID"))
_C_ACTIVATION = Field("fused_activation_function", members=(*_ACTIVATIONS, "", "SIGMOID"))
_C_POOL = (_C_PADDING, *_STRIDES, *_FILTER, _C_ACTIVATION, *[Field("scratch", "unused")] * 4)

CUSTOM_STRUCTS: dict[str, Sequence[Field]] = {
    "Convolution2DTransposeBias": (_C_PADDING, *_STRIDES, _C_ACTIVATION),
    "MaxPoolingWithArgmax2D": _C_POOL,
    "MaxUnpooling2D": _C_POOL,
}
