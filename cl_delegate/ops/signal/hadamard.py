"""The Hadamard rotation that AI Edge Quantizer puts before layers with low-bit weights."""

import dataclasses

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    refuse_if,
    require,
    same_shape,
)
from cl_delegate.ops.movement.remap import slice_call

_RADIX = 16


@dataclasses.dataclass(frozen=True)
class HadamardOptions:
    hadamard_size: int = 0


@dataclasses.dataclass(frozen=True)
class PassOptions:
    """The arguments of kernels/signal/hadamard_pass.cl."""

    lanes: int
    stride: int
    radix: int
    factor: float


def _rotate(node: Node, builder: Decomposition) -> Value:
    value, size = node.input(0), node.options.hadamard_size
    require(size > 0 and size & (size - 1) == 0, f"its size {size} is not a power of two")
    # In these two cases LiteRT leaves some or all of the tensor unrotated.
    refuse_if(len(value.shape) not in (2, 3), f"its input has rank {len(value.shape)}, not 2 or 3")
    require(value.channels % size == 0, f"its size {size} does not divide {value.channels}")
    slices, stride, lanes = max(1, size // 4), 1, min(size, 4)
    while True:
        radix = min(_RADIX, slices // stride)
        is_last = stride * radix == slices
        factor = size**-0.5 if is_last else 1.0
        value = builder(
            "HADAMARD_PASS", value, lanes=lanes, stride=stride, radix=radix, factor=factor
        )
        if is_last:
            return value
        stride, lanes = stride * radix, 1


def _pass_call(node: Node, target: Target) -> KernelCall:
    ints = dataclasses.asdict(node.options)
    floats = {"factor": ints.pop("factor")}
    return slice_call("signal/hadamard_pass.cl", node, target, ["src"], ints=ints, floats=floats)


OPERATORS = (
    decomposed_operator(
        "aeq.hadamard_rotation",
        _rotate,
        folds=False,
        options=HadamardOptions,
        custom=True,
        limits="of rank 2 or 3; as in LiteRT, `random_binary_vector` has no effect",
    ),
    Operator(
        name="HADAMARD_PASS",
        infer=same_shape,
        options=PassOptions,
        variants=only_variant("hadamard_pass", _pass_call),
        internal=True,
    ),
)
