"""HASHTABLE_LOOKUP, and LSH_PROJECTION's locality-sensitive hashing."""

import dataclasses
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    ceil_div,
    only_variant,
    refuse_if,
    require,
    require_rank,
    same_shape,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import slice_call

_SEED_BYTES = 4
_CHUNK = 16  # The rows that a work item hashes for one seed.
# FarmHash switches to another algorithm for inputs longer than this many bytes.
_LONGEST_SHORT_TEXT = 64


@dataclasses.dataclass(frozen=True)
class ProjectionOptions:
    type: str = "UNKNOWN"


def _lookup_shapes(node: Node) -> list[Shape]:
    wanted, keys, rows = node.operands
    for value, role in ((wanted, "lookups"), (keys, "keys")):
        require_rank(value, 1, role)
        require(value.dtype == np.int32, f"its {role} are {value.dtype}, not int32")
    require(rows.shape[:1] == keys.shape, f"its {keys.size} keys do not fit values of {rows.shape}")
    require(keys.size, "its table is empty")
    return [wanted.shape + rows.shape[1:], wanted.shape]


def _look_up(node: Node, builder: Decomposition) -> list[Value]:
    _lookup_shapes(node)
    wanted, keys, rows = node.operands
    places = builder("FIND_KEY", wanted, keys)
    return [
        builder("GATHER", rows, places),
        builder.cast(builder("GREATER_EQUAL", places, 0), np.uint8),
    ]


def _lookup_types(node: Node) -> list[np.dtype[np.generic]]:
    return [node.input(2).dtype, np.dtype(np.uint8)]


def _project(node: Node, builder: Decomposition) -> Value:
    seeds, items, weights = node.input(0), node.input(1), node.optional(2)
    require(node.options.type != "UNKNOWN", "its type is neither SPARSE nor DENSE")
    require_rank(seeds, 2, "seeds")
    require(seeds.channels <= 32, f"its hashes have {seeds.channels} bits, above 32")
    require(items.shape and items.size, f"its input has the shape {items.shape}")
    for value in filter(None, (seeds, weights)):
        require(value.dtype == np.float32, f"its tensor {value.name!r} is not float32")
    require(not weights or weights.shape == items.shape[:1], "its weights do not fit its input")
    refuse_if(items.packed_bits, "it has no kernel for packed integers")
    items = builder.cast(items, np.uint8) if items.dtype == np.bool_ else items
    content = builder("BITCAST", builder.reshape(items, items.size), dtype=np.uint8)
    content = builder.reshape(content, items.shape[0], content.size // items.shape[0])
    sums = builder("HASH_PROJECTION", builder("BITCAST", seeds, dtype=np.int32), content, weights)
    bits = builder.cast(builder("GREATER", builder("SUM", sums, [2]), 0), np.int32)
    if node.options.type == "DENSE":
        return builder.reshape(bits, bits.size)
    places = (1 << np.arange(seeds.channels, dtype=np.int64)[::-1]).astype(np.int32)
    signatures = builder("SUM", builder("MUL", bits, places), [1])
    # LiteRT's 32-bit shift takes its count modulo 32.
    spacing = np.int64(1 << seeds.channels % 32).astype(np.int32)
    return builder("ADD", signatures, builder("MUL", builder.count(seeds.rows), spacing))


def _projection_call(node: Node, target: Target) -> KernelCall:
    defines = {
        "LONG_ROWS": _SEED_BYTES + node.input(1).channels > _LONGEST_SHORT_TEXT,
        "WEIGHTED": node.optional(2) is not None,
    }
    names = ["seeds", "bytes", "weights"][: len(node.operands)]
    fields: dict[str, Any] = {"ints": {"chunk": _CHUNK}, "defines": defines, "instructions": 2000}
    return slice_call("indexing/hash_projection.cl", node, target, names, **fields)


def _find_call(node: Node, target: Target) -> KernelCall:
    return slice_call("indexing/find_key.cl", node, target, ["src", "keys"])


OPERATORS = (
    decomposed_operator(
        "HASHTABLE_LOOKUP",
        _look_up,
        folds=False,
        inputs=3,
        types=EVERY_TYPE,
        converts=True,
        result_types=_lookup_types,
        limits="of sorted keys; the first of equal ones counts, and an absent one gives zeros",
    ),
    decomposed_operator(
        "LSH_PROJECTION",
        _project,
        folds=False,
        inputs=range(2, 4),
        options=ProjectionOptions,
        types=["int32"],
        converts=True,
        limits="of any type but float16; sums in float32, where LiteRT uses float64",
    ),
    Operator(
        name="FIND_KEY",
        infer=same_shape,
        inputs=2,
        types=["int32"],
        variants=only_variant("find_key", _find_call),
        internal=True,
    ),
    Operator(
        name="HASH_PROJECTION",
        infer=lambda node: [(*node.input(0).shape, ceil_div(node.input(1).rows, _CHUNK))],
        inputs=range(2, 4),
        converts=True,
        variants=only_variant("hash_projection", _projection_call),
        internal=True,
    ),
)
