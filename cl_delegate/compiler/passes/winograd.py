"""The rewrite that decides which convolutions use Winograd's transforms."""

import functools
from typing import Any

from numpy.typing import NDArray

from cl_delegate.cl import CLDevice
from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS
from cl_delegate.compiler.fusion.groups import is_expression
from cl_delegate.compiler.fusion.patterns import Match, Op
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.compiler.select.restrictions import RestrictedSelector
from cl_delegate.graph import Graph, Node
from cl_delegate.ops.conv import winograd
from cl_delegate.options import Options

# Winograd must take less than this fraction of the time: the estimates are rough, and the
# transforms cost memory and a little accuracy.
_MARGIN = 0.85
# With fewer channels, the transforms take longer than the multiplications that they save.
_LEAST_CHANNELS = 32
# A CPU has no estimates. With fewer pixels, reading 16/9 as many weights cancels the saving.
_LEAST_PIXELS_ON_CPU = 48


def rule_for(
    graph: Graph, selector: RestrictedSelector, device: CLDevice, options: Options
) -> Rule[NodeReplacements]:
    @functools.cache
    def room(in_half: bool) -> int:
        """Return how many elements the transformed tensors may have in the arena."""
        most = max((_elements(node) for node in graph.nodes if not is_expression(node)), default=0)
        return most if options.precision == "f32" or in_half else most // 2

    def parts_of(node: Node, weights: NDArray[Any] | None = None) -> list[Node]:
        """Round the transformed tensors only where the layer itself would be summed in half."""
        is_kept = node.input(0).keep_float or node.output.keep_float
        in_half = not is_kept and selector.sums_in_half(node)
        parts = winograd.parts(node, in_half, weights)
        if in_half:
            selector.treat_as_deep(parts[1])
        else:
            selector.keep_unrounded(parts[1])
        return parts

    def condition(match: Match) -> str | None:
        node = match.node("convolution")
        parts = parts_of(node)
        largest = max(value.size for part in parts for value in part.operands)
        if largest > min(MAX_ELEMENTS, device.limits.max_allocation_size // 4):
            return "its transformed tensors would be too large for the device"
        if options.conv_variant is not None:
            is_forced = options.conv_variant == winograd.VARIANT
            return None if is_forced else f"conv_variant is {options.conv_variant!r}"
        if min(node.input(0).channels, node.output.channels) < _LEAST_CHANNELS:
            return f"it has fewer than {_LEAST_CHANNELS} input or output channels"
        if node.input(1).compact is not None:
            return "its weights would no longer be stored compactly"
        if _elements(parts[1]) > room(in_half=not parts[1].output.keep_float):
            return "its transformed tensors would enlarge the arena"
        if not selector.trusts(winograd.VARIANT, node):
            return "`doctor` found a fault in the transforms on this device"
        if not device.is_gpu:
            is_large = node.output.rows >= _LEAST_PIXELS_ON_CPU
            return None if is_large else f"it has fewer than {_LEAST_PIXELS_ON_CPU} pixels"
        is_faster = sum(map(selector.least_cycles, parts)) < _MARGIN * selector.least_cycles(node)
        return None if is_faster else f"the estimated saving is below {1 - _MARGIN:.0%}"

    def replacement(match: Match) -> NodeReplacements:
        node = match.node("convolution")
        return {node: parts_of(node, winograd.transformed_weights(node))}

    pattern = Op("CONV_2D", name="convolution", where=winograd.applies)
    return Rule(pattern=pattern, condition=condition, replacement=replacement)


def _elements(node: Node) -> int:
    return sum(value.size for value in {*node.operands, *node.outputs} if value.data is None)
