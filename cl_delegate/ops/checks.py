"""The checks of arity, types and shapes that are common to all operators."""

from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS, MAX_RANK
from cl_delegate.graph import Node, Shape
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.elementwise import carried_floats
from cl_delegate.ops.quantized import rules


def check_arity(node: Node) -> None:
    counts, optional = REGISTRY[node.op].inputs, REGISTRY[node.op].optional_inputs
    counts = range(counts, counts + 1) if isinstance(counts, int) else counts
    require(len(node.inputs) in counts, f"it has {len(node.inputs)} inputs")
    # A single trailing input, such as a bias, is optional too.
    required = node.inputs[: counts[0]] if len(counts) <= 2 else node.inputs
    missing = {position for position, value in enumerate(required) if value is None}
    require(missing.issubset(optional), "an input that it needs is missing")


def infer_shapes(node: Node) -> list[Shape]:
    """Validate a node and return the shapes of its outputs.

    Raise ModelError or UnsupportedError. The message calls the node "it", so the caller must prefix
    the node's label.
    """
    operator = REGISTRY[node.op]
    check_arity(node)
    require(node.outputs, "it has no output")
    for value in (*node.operands, *node.outputs):
        refuse_if(value.refusal, f"its tensor {value.name!r} {value.refusal}")
    node = rules.stand_in(node)
    _check_types(node)
    shapes = operator.infer(node)
    for shape in shapes:
        refuse_if(len(shape) > MAX_RANK, f"its result has rank {len(shape)}, above {MAX_RANK}")
        elements = 1
        for size in shape:
            elements *= max(size, 1)
        refuse_if(elements > MAX_ELEMENTS, f"its result {shape} has over {MAX_ELEMENTS} elements")
    return shapes


def can_evaluate(node: Node) -> bool:
    """Return whether the node can be constant-folded with its operator's `evaluate`."""
    operator = REGISTRY[node.op]
    known = not operator.reads_data or all(value.data is not None for value in node.operands)
    has_way = operator.evaluate is not None and len(node.outputs) == 1
    return has_way and known and rules.allows_evaluation(node)


def _check_types(node: Node) -> None:
    operator, dtype = REGISTRY[node.op], node.output.dtype
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        if position in operator.static_inputs:
            is_number = value.dtype.kind == "i" or operator.static_floats
            require(is_number, f"input {position} is {value.dtype}, not an integer")
            refuse_if(value.data is None, f"input {position} is computed at run time")
        elif operator.reads_data:
            mixed = value.dtype != dtype and not operator.converts
            refuse_if(mixed, f"it mixes {value.dtype} and {dtype}")
    for value in node.outputs:
        require(value.dtype == dtype or operator.result_types, "its outputs differ in type")
    is_carried = carried_floats.is_carried(node.output) and carried_floats.runs_on_bits(node)
    refuse_if(dtype.name not in operator.types and not is_carried, f"it has no kernel for {dtype}")
