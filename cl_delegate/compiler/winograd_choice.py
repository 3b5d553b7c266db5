"""Decides which convolutions go through Winograd's transforms."""

from cl_delegate.cl import CLDevice
from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS
from cl_delegate.compiler.fusion import is_expression
from cl_delegate.compiler.restrictions import RestrictedSelector
from cl_delegate.graph import Graph, Node
from cl_delegate.ops import winograd
from cl_delegate.options import Options

# The estimates are no better than this, and the transforms cost memory and a little accuracy.
_MARGIN = 0.85
# With fewer, the transforms take longer than the products that they save.
_LEAST_CHANNELS = 32
# A CPU has no estimates. With fewer pixels, reading 16 / 9 as many weights takes the saving.
_LEAST_PIXELS_ON_CPU = 48


def use_winograd(
    graph: Graph, selector: RestrictedSelector, device: CLDevice, options: Options
) -> None:
    # The transformed tensors are four times as large, in float. They must not enlarge the arena.
    room = max((_elements(node) for node in graph.nodes if not is_expression(node)), default=0)
    room = room if options.precision == "f32" else room // 2

    def pays(node: Node) -> bool:
        parts = winograd.parts(node)
        largest = max(value.size for part in parts for value in part.operands)
        if largest > min(MAX_ELEMENTS, device.limits.max_allocation_size // 4):
            return False
        if options.conv_variant is not None:
            return options.conv_variant == winograd.VARIANT
        is_thin = min(node.input(0).channels, node.output.channels) < _LEAST_CHANNELS
        stays_compact = node.input(1).compact is not None
        if is_thin or stays_compact or _elements(parts[1]) > room:
            return False
        if not selector.trusts(winograd.VARIANT, node):
            return False
        if not device.is_gpu:
            return node.output.rows >= _LEAST_PIXELS_ON_CPU
        selector.keep_unrounded(parts[1])
        return sum(map(selector.least_cycles, parts)) < _MARGIN * selector.least_cycles(node)

    nodes = []
    for node in graph.nodes:
        if winograd.applies(node) and pays(node):
            nodes += winograd.parts(node, winograd.transformed_weights(node))
            selector.keep_unrounded(nodes[-2])
        else:
            nodes.append(node)
    graph.nodes = nodes


def _elements(node: Node) -> int:
    return sum(value.size for value in {*node.operands, *node.outputs} if value.data is None)
