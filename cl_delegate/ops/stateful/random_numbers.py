"""The random operators, which give the same numbers as LiteRT's for the same seeds.

Each seeded node has its own random stream, which compiler/control_flow/staging.py keeps in a
variable. That module replaces the node by a pure one that takes the stream's state and returns the
next state.
"""

import dataclasses
import math
import os
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    decomposed_operator,
    single_integer,
    sizes_in,
)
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
from cl_delegate.ops.element_types import INDICES
from cl_delegate.ops.movement.remap import slice_call

_STREAM_WORDS = 6  # kernels/stateful/random_stream.cl describes them.
_WORD = np.dtype(np.int32)
_PURE_PREFIX = "PURE_"
_BIT_TYPES = ("uint32", "uint64", *INDICES)
# TensorFlow skips this many generator blocks per sample, after rounding a row's samples up to a
# multiple of four.
_BLOCKS_PER_SAMPLE = 512
_SEEDS = "see [random numbers](#random-numbers)"


@dataclasses.dataclass(frozen=True)
class RandomOptions:
    seed: int = 0
    seed2: int = 0


@dataclasses.dataclass(frozen=True)
class BitGeneratorOptions:
    algorithm: str = "DEFAULT"


@dataclasses.dataclass(frozen=True)
class NumbersOptions:
    count: int
    normal: bool = False
    threefry: bool = False


@dataclasses.dataclass(frozen=True)
class CountOptions:
    count: int


@dataclasses.dataclass(frozen=True)
class RandomStream:
    """The key of the variable that holds the random stream of the node that outputs `owner`."""

    owner: Value
    seeds: RandomOptions

    def declared(self) -> Value:
        """Return a new tensor of the stream's shape and type."""
        return Value(f"{self.owner.name}/stream", (_STREAM_WORDS,), _WORD)

    def start(self) -> NDArray[Any]:
        """Return the stream's first state, which is unpredictable if both seeds are zero."""
        # LiteRT keeps only the low 32 bits of each seed, as a signed number.
        key, upper = np.array(dataclasses.astuple(self.seeds), np.int64).astype(np.int32).tolist()
        if key == upper == 0:
            key, upper = struct.unpack("<2q", os.urandom(16))
        return np.array([key, 0, upper], "<i8").view("<i4")


def drawing_from(node: Node, stream: Value, advanced: Value) -> Node:
    """Return the pure form of a random node, which reads `stream` and also outputs `advanced`."""
    return dataclasses.replace(
        node,
        op=_PURE_PREFIX + node.op,
        inputs=[*node.inputs, stream],
        outputs=[*node.outputs, advanced],
        part_of=node.part_of or node.op,
    )


def _shape_of_floats(node: Node) -> Shape:
    require_rank(node.input(0), 1, "shape")
    return tuple(sizes_in(node, 0))


def _shape_of_classes(node: Node) -> Shape:
    logits, count = node.input(0), single_integer(node, 1, "number of samples")
    refuse_if(logits.dtype != np.float32, f"its logits are {logits.dtype}")
    require_rank(logits, 2, "logits")
    require(logits.channels, "it has no classes")
    require(count >= 0, f"its number of samples is {count}")
    return logits.rows, count


def _numbers(
    builder: Decomposition, stream: Value, shape: Shape, dtype: DTypeLike, **kind: bool
) -> Value:
    vector = builder("RANDOM_NUMBERS", stream, dtype=dtype, count=math.prod(shape), **kind)
    return builder.reshape(vector, *shape)


def _draw_floats(node: Node, builder: Decomposition) -> list[Value]:
    shape, stream = _shape_of_floats(node), node.input(1)
    node.output.keep_float = True  # In half, a uniform number could round to 1.
    numbers = _numbers(builder, stream, shape, np.float32, normal=node.op.endswith("NORMAL"))
    return [numbers, builder("ADVANCE_STREAM", stream, count=ceil_div(numbers.size, 4))]


def _draw_classes(node: Node, builder: Decomposition) -> list[Value]:
    (rows, count), logits, stream = _shape_of_classes(node), node.input(0), node.input(2)
    is_finite = builder("LESS", builder("ABS", logits), math.inf)
    logits = builder("SELECT_V2", is_finite, logits, -math.inf)
    maximum = builder("REDUCE_MAX", logits, [1], keep_dims=True)
    weights = builder("SELECT_V2", is_finite, builder("EXP", builder("SUB", logits, maximum)), 0.0)
    classes = builder("DRAW_CLASSES", stream, weights, builder("CUMSUM", weights, 1), count=count)
    blocks = rows * 4 * ceil_div(count, 4) * _BLOCKS_PER_SAMPLE
    return [
        builder.cast(classes, node.output.dtype),
        builder("ADVANCE_STREAM", stream, count=blocks),
    ]


def _generate_bits(node: Node, builder: Decomposition) -> list[Value]:
    require(len(node.outputs) == 2, f"it has {len(node.outputs)} outputs")
    state, bits, threefry = node.input(0), node.outputs[1], node.options.algorithm == "THREEFRY"
    require(state.dtype == np.uint64, f"its state is {state.dtype}, not uint64")
    fits = state.shape == (2,) or (state.shape == (3,) and not threefry)
    require(fits, f"its state has the shape {state.shape}")
    refuse_if(bits.dtype.name not in _BIT_TYPES, f"it has no kernel for {bits.dtype}")
    stream = builder.reshape(builder("BITCAST", state, dtype=_WORD), 2 * state.size)
    if stream.size < _STREAM_WORDS:  # The key then serves as the counter's upper words too.
        stream = builder("CONCATENATION", stream, builder.cut(stream, 0, 0, 2))
    words = _numbers(
        builder, stream, (bits.size, bits.dtype.itemsize // 4), _WORD, threefry=threefry
    )
    advanced = builder("ADVANCE_STREAM", stream, count=ceil_div(words.size, 2 if threefry else 4))
    advanced = builder.reshape(builder.cut(advanced, 0, 0, 2 * state.size), state.size, 2)
    return [
        builder("BITCAST", advanced, dtype=np.uint64),
        builder.reshape(builder("BITCAST", words, dtype=bits.dtype), *bits.shape),
    ]


def _numbers_call(node: Node, target: Target) -> KernelCall:
    defines = {
        "FLOATS": node.output.dtype.kind == "f",
        "NORMAL": node.options.normal,
        "THREEFRY": node.options.threefry,
    }
    return slice_call("stateful/random_numbers.cl", node, target, ["stream"], defines=defines)


def _advance_call(node: Node, target: Target) -> KernelCall:
    low, high = struct.unpack("<2i", struct.pack("<Q", node.options.count))
    ints = {"low": low, "high": high}
    return slice_call("stateful/advance_stream.cl", node, target, ["stream"], ints=ints)


def _classes_call(node: Node, target: Target) -> KernelCall:
    return slice_call("stateful/draw_classes.cl", node, target, ["stream", "weights", "sums"])


def _with_pure_form(
    name: str,
    shape_of: Callable[[Node], Shape],
    draw: Callable[[Node, Decomposition], list[Value]],
    inputs: int,
    limits: str,
    types: tuple[str, ...] = ("float32",),
) -> tuple[Operator, Operator]:
    common: dict[str, Any] = {
        "options": RandomOptions,
        "types": types,
        "converts": True,
        "static_inputs": [inputs - 1],
    }
    return (
        Operator(
            name=name, infer=lambda node: [shape_of(node)], inputs=inputs, limits=limits, **common
        ),
        decomposed_operator(
            _PURE_PREFIX + name,
            draw,
            folds=False,
            inputs=inputs + 1,
            result_types=lambda node: [node.output.dtype, _WORD],
            internal=True,
            **common,
        ),
    )


NAMES = frozenset(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"))
OPERATORS = (
    *_with_pure_form("RANDOM_UNIFORM", _shape_of_floats, _draw_floats, 1, _SEEDS),
    *_with_pure_form("RANDOM_STANDARD_NORMAL", _shape_of_floats, _draw_floats, 1, _SEEDS),
    *_with_pure_form(
        "MULTINOMIAL",
        _shape_of_classes,
        _draw_classes,
        2,
        "never draws a class whose logit is not finite; a row of only such gives the class count",
        ("int64", "int32"),
    ),
    decomposed_operator(
        "STABLEHLO_RNG_BIT_GENERATOR",
        _generate_bits,
        folds=False,
        options=BitGeneratorOptions,
        types=("uint64", "uint32", *INDICES),
        converts=True,
        result_types=lambda node: [np.dtype(np.uint64), np.dtype(np.uint32)],
        limits="the bits have the shape that the file declares",
    ),
    Operator(
        name="RANDOM_NUMBERS",
        infer=lambda node: [(node.options.count,)],
        options=NumbersOptions,
        types=("float32", "int32"),
        converts=True,
        variants=only_variant("random_numbers", _numbers_call),
        internal=True,
    ),
    Operator(
        name="ADVANCE_STREAM",
        infer=same_shape,
        options=CountOptions,
        types=["int32"],
        variants=only_variant("advance_stream", _advance_call),
        internal=True,
    ),
    Operator(
        name="DRAW_CLASSES",
        infer=lambda node: [(node.input(1).rows, node.options.count)],
        inputs=3,
        options=CountOptions,
        types=["int32"],
        converts=True,
        variants=only_variant("draw_classes", _classes_call),
        internal=True,
    ),
)
