"""Adds the shuffles of kernels/lib/sub_group.cl to a kernel that can use them."""

from cl_delegate.codegen import sub_groups
from cl_delegate.codegen.sub_groups import Shuffles
from cl_delegate.ops.definition import KernelCall, Target, ceil_div

# The most sub-groups whose results one work item combines.
_MAX_PARTS = 16


def shuffle_width(target: Target) -> int:
    """Count the neighbouring work items that can exchange values, which is one without shuffles."""
    shuffles = target.capabilities.shuffles
    return min(shuffles.width, target.group_size) if shuffles else 1


def attach_shuffles(call: KernelCall, target: Target, shuffles: Shuffles | None) -> KernelCall:
    """Set the switch SHUFFLES. The call's own scratch must be counted already."""
    call.defines = call.defines | {"SHUFFLES": shuffles is not None}
    if shuffles is not None:
        offset = 4 * ceil_div(call.scratch_bytes, 16)
        call.parts.insert(0, sub_groups.FILE)
        call.defines |= shuffles.defines(offset)
        call.attribute = shuffles.attribute
        if shuffles.dialect is None:
            call.scratch_bytes = 4 * (offset + target.group_size)
    return call


def require_full_width(call: KernelCall, target: Target) -> KernelCall:
    """Ask for SIMD16 in a kernel that fits it, and that Intel's compiler would narrow anyway."""
    shuffles = target.capabilities.shuffles
    if shuffles and (shuffles.dialect, shuffles.width) == ("INTEL", 16):
        call.attribute = shuffles.attribute
    return call


def attach_group_reduce(call: KernelCall, target: Target, is_float: bool = True) -> KernelCall:
    """Let kernels/lib/group_reduce.cl shuffle, if a sub-group has several lanes of a reduction."""
    width, size = shuffle_width(target), target.group_size
    helps = is_float and size // call.defines["REDUCE_LANES"] < width and size <= _MAX_PARTS * width
    return attach_shuffles(call, target, target.capabilities.shuffles if helps else None)
