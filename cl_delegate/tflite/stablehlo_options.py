"""The option fields of the operators from StableHLO, which are in the schema's second union."""

import functools

from cl_delegate.tflite import c_structs
from cl_delegate.tflite.option_fields import Field, Row

_row = functools.partial(Row, second_union=True)


def _vectors(*names: str) -> list[Field]:
    return [Field(name, "longs") for name in names]


_SORTED, _VECTOR_AXIS = Field("indices_are_sorted", "?", False), Field("index_vector_dim", "q")
_PADDINGS = _vectors("edge_padding_low", "edge_padding_high", "interior_padding")
_FUNCTIONS = ("UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY")

STABLEHLO_ROWS = {
    "STABLEHLO_BROADCAST_IN_DIM": _row(2, _vectors("broadcast_dimensions")),
    "STABLEHLO_SCATTER": _row(
        7,
        (
            _SORTED,
            *_vectors("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
            _VECTOR_AXIS,
            Field("unique_indices", "?", False),
            Field("update_computation_subgraph_index"),
        ),
        from_c_struct=c_structs.with_body,
    ),
    "STABLEHLO_PAD": _row(10, _PADDINGS, from_c_struct=c_structs.bare_arrays(*_PADDINGS)),
    "STABLEHLO_REDUCE_WINDOW": _row(
        13,
        (
            *_vectors("window_dimensions", "window_strides", "base_dilations", "window_dilations"),
            *_vectors("padding"),
            Field("body_subgraph_index"),
        ),
        from_c_struct=c_structs.with_body,
    ),
    "STABLEHLO_GATHER": _row(
        16,
        (
            *_vectors("offset_dims", "collapsed_slice_dims", "start_index_map"),
            _VECTOR_AXIS,
            *_vectors("slice_sizes"),
            _SORTED,
        ),
    ),
    "STABLEHLO_RNG_BIT_GENERATOR": _row(
        19, [Field("algorithm", "b", members=("DEFAULT", "PHILOX", "THREEFRY"))]
    ),
    "REDUCE_WINDOW": _row(20, [Field("reduce_function", members=_FUNCTIONS)]),
}
