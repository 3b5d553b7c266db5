"""Recognition of the subgraphs with which StableHLO's scatter and reduce-window combine values."""

from cl_delegate.graph import Graph, Node
from cl_delegate.ops.definition import refuse_if
from cl_delegate.ops.reduce.combining import Combination

BODY_LIMITS = (
    "its body is one ADD, MUL, MAXIMUM, MINIMUM, AND or OR; the delegate leaves it to LiteRT"
)
_ON_TRUTH_VALUES = {"ALL": Combination.MINIMUM, "ANY": Combination.MAXIMUM}
_COMBINATIONS = {
    "ADD": Combination.SUM,
    "MUL": Combination.PRODUCT,
    "MAXIMUM": Combination.MAXIMUM,
    "MINIMUM": Combination.MINIMUM,
    "SECOND": Combination.LATEST,
    **_ON_TRUTH_VALUES,
}
_OTHER_NAMES = {"MULTIPLY": "MUL", "AND": "ALL", "OR": "ANY"}


def _name(body: Graph) -> str:
    if len(set(body.inputs)) != 2 or len(body.nodes) > 1:
        return ""
    if not body.nodes:
        return "SECOND" if body.outputs == body.inputs[1:] else ""
    (node,) = body.nodes
    is_plain = (
        node.inputs in (body.inputs, body.inputs[::-1])
        and node.outputs == body.outputs
        and not node.refusal
        and getattr(node.options, "fused_activation_function", "NONE") == "NONE"
    )
    name = node.op.removeprefix("STABLEHLO_").removeprefix("LOGICAL_")
    return _OTHER_NAMES.get(name, name) if is_plain else ""


def combination_of(node: Node) -> Combination:
    """Return the node's binary operation, from its subgraph or from REDUCE_WINDOW's option."""
    dtype = node.input(0).dtype
    name = _name(node.callees[0]) if node.callees else getattr(node.options, "reduce_function", "")
    refuse_if(name not in _COMBINATIONS, "its body is not one of the simple ones that are known")
    refuse_if(
        name in _ON_TRUTH_VALUES and dtype.kind != "b", f"its body is a logical one of {dtype}"
    )
    return _COMBINATIONS[name].on(dtype)
