"""Fixes a graph's shapes, folds its constants, and finds all that cannot run."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.checks import can_evaluate, infer_shapes
from cl_delegate.ops.constants import expand_weights
from cl_delegate.ops.definition import refuse_if, require

# Broadcasting could otherwise make a small file fold into a huge constant.
_MAX_FOLDED_GROWTH = 1 << 22


def specialize(graph: Graph, input_shapes: Sequence[Shape]) -> Graph:
    """A copy for those input shapes. The original is left as it was."""
    reasons = [f"the input {v.name!r} {v.refusal}" for v in graph.inputs if v.refusal]
    if len(set(graph.inputs)) < len(graph.inputs):
        raise ModelError("one tensor is listed as two inputs")
    copies = {
        value: dataclasses.replace(value, shape=shape, data=None)
        for value, shape in zip(graph.inputs, input_shapes, strict=True)
    }
    nodes = []
    for original in graph.nodes:
        node = dataclasses.replace(original)
        try:
            node.inputs = [value and _copy_of(value, copies) for value in original.inputs]
            require(not any(v in copies for v in original.outputs), "it overwrites a tensor")
            node.outputs = [dataclasses.replace(value, data=None) for value in original.outputs]
            copies.update(zip(original.outputs, node.outputs, strict=True))
            if not resolve(node):
                nodes.append(node)
        except UnsupportedError as error:
            reasons.append(f"{node.label}: {error}")
        except ModelError as error:
            # After a refused node, shapes are only the declared ones, which prove nothing.
            if not reasons:
                raise ModelError(f"{node.label}: {error}") from None
    reasons = reasons or [f"the output {v.name!r} {v.refusal}" for v in graph.outputs if v.refusal]
    if reasons:
        raise UnsupportedError(*reasons)
    outputs = [_copy_of(value, copies) for value in graph.outputs]
    tensors = [copies.get(value, value) for value in graph.tensors]
    return Graph(nodes, [copies[value] for value in graph.inputs], outputs, tensors)


def _copy_of(value: Value, copies: dict[Value, Value]) -> Value:
    if value in copies:
        return copies[value]
    if value.refusal or value.data is not None:
        return value
    require(value.size == 0, f"the tensor {value.name!r} is used before anything computes it")
    return dataclasses.replace(value, data=np.zeros(value.shape, value.dtype))


def resolve(node: Node) -> bool:
    """Sets the output shapes. True if the node was computed here, on the host."""
    operator = REGISTRY.get(node.op)
    if operator is None:
        raise UnsupportedError("this operator is not implemented")
    refuse_if(node.refusal, node.refusal or "")
    if operator.weights_input is not None:
        expand_weights(node, operator.weights_input)
    shapes = infer_shapes(node)
    require(len(shapes) == len(node.outputs), f"it has {len(node.outputs)} outputs")
    for value, shape in zip(node.outputs, shapes, strict=True):
        value.shape = shape
    growth = node.output.size - sum(value.size for value in node.operands)
    if operator.evaluate is None or not can_evaluate(node) or growth > _MAX_FOLDED_GROWTH:
        return False
    result = np.asarray(operator.evaluate(node), node.output.dtype)
    activation = getattr(node.options, "fused_activation_function", "NONE")
    if activation != "NONE":
        activate = REGISTRY[activation].evaluate
        assert activate is not None
        result = np.asarray(
            activate(node.derive(activation, [Value.constant(result)], node.output))
        )
    node.output.data = result
    return True
