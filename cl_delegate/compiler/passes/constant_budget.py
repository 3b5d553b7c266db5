"""The constant memory budget, which keeps a small model from exhausting the host's memory."""

from typing import Any

from cl_delegate.compiler.composites.inlining import decompositions_in
from cl_delegate.errors import UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY

_BASE_BYTES = 512 << 20
# Each stored byte may be unpacked to a float, which is then packed for a kernel, and rearranged.
_BYTES_PER_STORED_BYTE = 16
_SHAPE_BYTES = 48
# The most elements in a shape-determining input. The compiler turns each into a Python number.
MAX_STATIC_ELEMENTS = 1 << 16


class ConstantBudget:
    """The budget, in bytes, for the constants that one compilation creates on the host."""

    def __init__(self, graph: Graph) -> None:
        nodes = (node for each in (graph, *decompositions_in(graph)) for node in each.nodes)
        data = (v.data for node in nodes for v in node.operands if v.data is not None)
        stored = sum(dict(map(_owner, data)).values())
        self._limit = self._left = _BASE_BYTES + _BYTES_PER_STORED_BYTE * stored
        self._uploaded: set[Value] = set()

    def try_charge_folding(self, node: Node) -> bool:
        """Charge the node's outputs to the budget if they fit, and return whether they did.

        One node may use at most a quarter of what is left. The rest is for temporaries and weights.
        """
        size = sum(value.size * value.dtype.itemsize for value in node.outputs)
        if node.op == "DENSIFY" or size <= _SHAPE_BYTES:
            return True  # These allocate next to nothing, and may have no kernel.
        if affords := size <= self._left // 4:
            self._left -= size
        return affords

    def charge_constants(self, node: Node) -> None:
        """Charge the constant inputs of a node that is not folded, or raise if they do not fit.

        Weights count as float32 at every use, since each use packs its own copy.
        """
        weights = REGISTRY[node.op].weights_input
        for position, value in enumerate(node.inputs):
            if value is not None and value.data is not None:
                if position == weights:
                    self._left -= 4 * value.size
                elif value not in self._uploaded:
                    self._uploaded.add(value)
                    self._left -= value.data.nbytes
        if self._left < 0:
            raise ConstantsTooLarge(
                f"{node.label}: with it, the model's constants exceed the limit of "
                f"{self._limit:,} bytes for a model of its size"
            )


class ConstantsTooLarge(UnsupportedError):
    """The budget is exceeded. Unlike other refusals, this one stops the compilation at once."""


def _owner(array: Any) -> tuple[int, int]:
    """Return the id and the size in bytes of the buffer behind an array, such as the model file."""
    while hasattr(getattr(array, "base", None), "nbytes"):
        array = array.base
    if isinstance(array, memoryview) and isinstance(array.obj, bytes):
        return id(array.obj), len(array.obj)
    return id(array), array.nbytes
