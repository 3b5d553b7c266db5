"""The option rows of variables, control flow, recurrent layers, random numbers and detection."""

import struct
from collections.abc import Callable
from typing import Any

from cl_delegate.tflite import c_structs
from cl_delegate.tflite.option_fields import ACTIVATION, Field, Row

_Read = Callable[[int], bytes]
_TextAt = Callable[[int], str]


def _unpacked(layout: str, read: _Read) -> tuple[Any, ...]:
    return struct.unpack(layout, read(struct.calcsize(layout)))


def _live_variable_name(read: _Read, text_at: _TextAt) -> dict[str, Any]:
    container, shared_name = map(text_at, _unpacked("@PP", read))
    return {"container": container, "shared_name": shared_name}


def _live_composite(read: _Read, text_at: _TextAt) -> dict[str, Any]:
    name, index = _unpacked("@Pi", read)
    return {"name": text_at(name), "decomposition_subgraph_index": index}


def _live_case(read: _Read, text_at: _TextAt) -> dict[str, Any]:
    *indices, count = _unpacked("@20iI", read)
    return {"branch_subgraph_indices": tuple(indices[:count])}


def _indices(*roles: str) -> list[Field]:
    return [Field(f"{role}_subgraph_index") for role in roles]


_ABOUT_COMPOSITE = ("composite_attributes", "composite_attributes_format", "version")

_CLIPS = (ACTIVATION, Field("cell_clip", "f"), Field("proj_clip", "f"))
_ASYMMETRIC, _TIME_MAJOR, _MERGE, _DIAGONAL = (
    Field(name, "?", False)
    for name in (
        "asymmetric_quantize_inputs",
        "time_major",
        "merge_outputs",
        "diagonal_recurrent_tensors",
    )
)

# The C struct has 32-bit seeds.
_RANDOM = Row(
    114,
    (Field("seed", "q"), Field("seed2", "q")),
    from_c_struct=c_structs.in_order(Field("seed"), Field("seed2")),
)

STATEFUL_ROWS = {
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), _RANDOM),
    "SVDF": Row(6, (Field("rank"), ACTIVATION, _ASYMMETRIC)),
    "RNN": Row(7, (ACTIVATION, _ASYMMETRIC)),
    "LSTM": Row(14, (*_CLIPS, Field("kernel_type", "b", members=("FULL", "BASIC")), _ASYMMETRIC)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Row(31, (_TIME_MAJOR, ACTIVATION, _ASYMMETRIC)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Row(
        69, (*_CLIPS, _MERGE, Field("time_major", "?", True), _ASYMMETRIC)
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": Row(70, (_TIME_MAJOR, ACTIVATION, _MERGE, _ASYMMETRIC)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Row(71, (*_CLIPS, _TIME_MAJOR, _ASYMMETRIC, _DIAGONAL)),
    "UNIQUE": Row(80, [Field("idx_out_type", "b", 2, members=("", "", "INT32", "", "INT64"))]),
    "IF": Row(92, _indices("then", "else")),
    "WHILE": Row(93, _indices("cond", "body")),
    "CALL_ONCE": Row(103, _indices("init")),
    "VAR_HANDLE": Row(
        111,
        (Field("container", "text"), Field("shared_name", "text")),
        from_c_struct=_live_variable_name,
    ),
    "STABLEHLO_COMPOSITE": Row(
        21,
        (
            Field("name", "text"),
            *_indices("decomposition"),
            *(Field(name, "unused") for name in _ABOUT_COMPOSITE),
        ),
        second_union=True,
        from_c_struct=_live_composite,
    ),
    "STABLEHLO_CASE": Row(
        23, [Field("branch_subgraph_indices", "ints")], second_union=True, from_c_struct=_live_case
    ),
}
# Custom operators whose options are a FlexBuffers map, keyed by their option type's field names.
CUSTOM_MAPS = (
    "TFLite_Detection_PostProcess",
    "AudioSpectrogram",
    "Mfcc",
    "NumericVerify",
    "aeq.hadamard_rotation",
    "Landmarks2TransformMatrix",
    "TransformTensorBilinear",
)
