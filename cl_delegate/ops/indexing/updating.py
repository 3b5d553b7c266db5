"""DYNAMIC_UPDATE_SLICE, which overwrites a block of a tensor at an offset given at run time."""

from typing import Any

from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.decomposition import require_alike, require_indices, typed_like
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    only_variant,
    require,
    streaming_cycles,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import AXES, move_defines, slice_call

# DYNAMIC_UPDATE_SLICE with a result that lies in the memory of its first input.
UPDATE_IN_PLACE = "UPDATE_SLICE_IN_PLACE"


def _infer(node: Node) -> list[Shape]:
    base, update, starts = node.operands
    require_alike(node.output, base, update)
    fits = require_indices(starts).shape == (len(base.shape),) == (len(update.shape),)
    fits = fits and all(part <= whole for part, whole in zip(update.shape, base.shape, strict=True))
    require(fits, f"{update.shape}, at starts of {starts.shape}, does not fit into {base.shape}")
    return [base.shape]


def _axis_sizes(node: Node, whole_rows: bool) -> dict[str, int]:
    base, update, _ = node.operands
    axes = list(zip(base.shape, update.shape, strict=True))[: len(base.shape) - whole_rows]
    ints = {"last": len(axes) - 1}
    for number, (size, count) in enumerate(axes[::-1] + [(1, 1)] * (AXES - len(axes))):
        ints[f"size{number}"], ints[f"count{number}"] = size, count
    return ints


def _update(node: Node, target: Target) -> KernelCall:
    base, update, _ = node.operands
    whole_rows = bool(base.shape) and base.channels == update.channels
    ints = _axis_sizes(node, whole_rows)
    names, defines = ("base", "src", "starts"), move_defines(whole_rows, base=True)
    return slice_call("indexing/update_slice.cl", node, target, names, ints=ints, defines=defines)


def _update_in_place(node: Node, target: Target) -> list[Candidate]:
    elements = node.input(1).size
    call = KernelCall(
        file="indexing/update_in_place.cl",
        tiles=max(1, ceil_div(elements, target.group_size)),
        reads=dict(zip(("base", "src", "starts"), node.operands, strict=True)),
        writes={"dst": node.output},
        ints=_axis_sizes(node, whole_rows=False) | {"elements": elements},
    )
    return [Candidate(lambda: call, streaming_cycles(call.tiles, target))]


def _updated_constant(node: Node) -> NDArray[Any]:
    result, update, place = node.constant(0).copy(), node.constant(1), []
    for start, size, count in zip(node.integers(2), result.shape, update.shape, strict=True):
        start = min(max(start, 0), size - count)
        place.append(slice(start, start + count))
    result[tuple(place)] = update
    return result


OPERATORS = (
    Operator(
        name="DYNAMIC_UPDATE_SLICE",
        infer=_infer,
        inputs=3,
        types=EVERY_TYPE,
        evaluate=_updated_constant,
        variants=only_variant("update_slice", _update),
        limits="a start is moved so that the update fits",
        **typed_like(0),
    ),
    Operator(
        name=UPDATE_IN_PLACE,
        infer=_infer,
        variants=(Variant("update_in_place", _update_in_place),),
        internal=True,
    ),
)
