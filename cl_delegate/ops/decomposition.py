"""Support for operators that are decomposed into other operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS, MAX_RANK
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import Operator, refuse_if, require

# A step is constant-folded only if its result has at most this many elements more than its
# operands.
_FOLDED_GROWTH = 4096
# The hard limit on that growth, which applies when the whole node must be folded.
_MAX_FOLDED_GROWTH = 1 << 26
_LONGEST_CONSTANT_COUNT = 1 << 20


class Decomposition:
    """A builder for the nodes that replace one node.

    Calling the builder with an operator's name adds a node and returns its output. An operand may
    be a Value, an array, a list of integers, or a number, which takes the type of the first data
    operand.
    """

    def __init__(self, origin: Node, folded_growth: float = _FOLDED_GROWTH) -> None:
        self._origin, self._folded_growth = origin, folded_growth
        self._nodes: list[Node] = []

    def __call__(
        self, op: str, /, *operands: Any, dtype: DTypeLike | None = None, **options: Any
    ) -> Value:
        from cl_delegate.ops import REGISTRY  # At module level, this import would be circular.

        operator = REGISTRY[op]
        data = [
            item
            for position, item in enumerate(operands)
            if isinstance(item, Value) and position not in operator.static_inputs
        ]
        data = data[1:] if op == "SELECT_V2" else data
        usual = data[0].dtype if data else np.dtype(dtype)
        inputs = [
            _as_value(item, np.dtype(np.int32) if position in operator.static_inputs else usual)
            for position, item in enumerate(operands)
        ]
        if dtype is None:
            dtype = operator.types[0] if len(operator.types) == 1 else usual
        name = f"{self._origin.output.name}/{op.lower()}{len(self._nodes)}"
        result = Value(name, (), np.dtype(dtype), keep_float=True)
        node = self._origin.derive(
            op, inputs, result, operator.options and operator.options(**options)
        )
        (result.shape,) = operator.infer(node)
        refuse_if(len(result.shape) > MAX_RANK, f"a step of it has a rank above {MAX_RANK}")
        elements = math.prod(max(size, 1) for size in result.shape)
        refuse_if(elements > MAX_ELEMENTS, f"a step of it has over {MAX_ELEMENTS} elements")
        growth = result.size - sum(value.size for value in node.operands)
        known = all(value.data is not None for value in node.operands)
        if operator.evaluate and known and growth <= self._folded_growth:
            refuse_if(growth > _MAX_FOLDED_GROWTH, "a step of it makes too large a constant")
            result.data = np.asarray(operator.evaluate(node), result.dtype)
        else:
            self._nodes.append(node)
        return result

    def reshape(self, value: Value, *shape: int) -> Value:
        return value if value.shape == shape else self("RESHAPE", value, list(shape))

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return value if value.dtype == dtype else self("CAST", value, dtype=dtype)

    def count(self, size: int, trailing_axes: int = 0) -> Value:
        """Return the int32 range 0 to `size` - 1, followed by `trailing_axes` axes of size 1."""
        shape = (size, *[1] * trailing_axes)
        if size <= _LONGEST_CONSTANT_COUNT:
            return Value.constant(np.arange(size, dtype=np.int32).reshape(shape))
        return self.reshape(self("RANGE", 0, size, 1, dtype=np.int32), *shape)

    def cut(self, value: Value, axis: int, begin: int, size: int) -> Value:
        axes = range(len(value.shape))
        begins, sizes = (
            [begin * (a == axis) for a in axes],
            [size if a == axis else -1 for a in axes],
        )
        return self("SLICE", value, begins, sizes)

    def finish(self, results: Sequence[Value]) -> list[Node]:
        """Return the added nodes, rewired to write `results` to the original node's outputs."""
        made = {node.output for node in self._nodes}
        replaced = {}
        for result, output in zip(results, self._origin.outputs, strict=True):
            if result not in made or result in replaced:
                self._folded_growth = -math.inf
                result = self("RESHAPE", result, list(result.shape))
            replaced[result] = output
        for node in self._nodes:
            node.inputs = [value and replaced.get(value, value) for value in node.inputs]
            node.outputs = [replaced.get(node.output, node.output)]
        return self._nodes


def _as_value(item: Any, number_type: np.dtype[Any]) -> Value | None:
    if item is None or isinstance(item, Value):
        return item
    if isinstance(item, np.ndarray | np.generic):
        return Value.constant(item)
    if isinstance(item, list | tuple):
        largest = np.abs(np.array(item, object)).max(initial=0)
        refuse_if(largest > MAX_ELEMENTS, f"a step of it has over {MAX_ELEMENTS} elements")
        return Value.constant(np.array(item, np.int32))
    return Value.constant(np.array(item, number_type))


def decomposed_operator(
    name: str,
    describe: Callable[[Node, Decomposition], Value | list[Value]],
    *,
    folds: bool = True,
    **fields: Any,
) -> Operator:
    """Define an operator by its decomposition into other operators.

    `describe` validates a node and adds the replacement nodes, from which the output shapes and
    types are inferred. If `folds` is true, every operator that it uses must have an `evaluate`.
    """

    def results(node: Node, builder: Decomposition) -> list[Value]:
        found = describe(node, builder)
        return [found] if isinstance(found, Value) else found

    def infer(node: Node) -> list[Shape]:
        found = results(node, Decomposition(node, -math.inf))
        for result, output in zip(found, node.outputs, strict=False):
            refuse_if(result.dtype != output.dtype, f"it mixes {result.dtype} and {output.dtype}")
        return [result.shape for result in found]

    def evaluate(node: Node) -> NDArray[Any]:
        data = results(node, Decomposition(node, math.inf))[0].data
        assert data is not None
        return data

    def decompose(node: Node) -> list[Node]:
        builder = Decomposition(node)
        return builder.finish(results(node, builder))

    fields.setdefault("evaluate", evaluate if folds else None)
    return Operator(name=name, infer=infer, decompose=decompose, **fields)


def typed_like(position: int) -> dict[str, Any]:
    """Return the Operator fields that give the result the type of input `position`.

    Other inputs, such as indices, may then have other types.
    """
    return {"converts": True, "result_types": lambda node: [node.input(position).dtype]}


def require_indices(value: Value) -> Value:
    require(value.dtype.kind == "i", f"its indices are {value.dtype}, not signed integers")
    return value


def require_alike(*values: Value) -> None:
    for value in values[1:]:
        refuse_if(value.dtype != values[0].dtype, f"it mixes {value.dtype} and {values[0].dtype}")


def single_integer(node: Node, position: int, role: str) -> int:
    require(node.input(position).size == 1, f"it needs exactly one {role}")
    return node.integers(position)[0]


def sizes_in(node: Node, position: int) -> list[int]:
    sizes = node.integers(position)
    require(min(sizes, default=0) >= 0, f"{sizes} has a negative size")
    return sizes


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """Collapse a shape to three sizes: before `axis`, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
