"""The pass that infers shapes, folds constants, and collects all unsupported nodes."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cl_delegate.compiler.composites import named
from cl_delegate.compiler.composites.inlining import inline_composites
from cl_delegate.compiler.fusion.rules import Decline, Declines
from cl_delegate.compiler.passes.constant_budget import (
    MAX_STATIC_ELEMENTS,
    ConstantBudget,
    ConstantsTooLarge,
)
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.checks import can_evaluate, check_arity, infer_shapes
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.quantized.compact_weights import expand_weights
from cl_delegate.ops.stateful.control import COMPOSITE

# Broadcasting could otherwise make a small file fold into a huge constant.
_MAX_FOLDED_GROWTH = 1 << 22


class NeedsData(UnsupportedError):
    """A shape depends on data, so `rest` can be compiled only after `ready` has run.

    Both graphs use the original graph's values.
    """

    ready: Graph
    rest: Graph


def specialize(graph: Graph, input_shapes: Sequence[Shape], declines: Declines = None) -> Graph:
    """Return a copy of the graph for those input shapes, with its composites inlined."""
    return _specialize(graph, input_shapes, ConstantBudget(graph), declines)


def _specialize(
    graph: Graph, input_shapes: Sequence[Shape], budget: ConstantBudget, declines: Declines
) -> Graph:
    reasons = [f"the input {v.name!r} {v.refusal}" for v in graph.inputs if v.refusal]
    if len(set(graph.inputs)) < len(graph.inputs):
        raise ModelError("one tensor is listed as two inputs")
    copies = {
        value: dataclasses.replace(value, shape=shape, data=None)
        for value, shape in zip(graph.inputs, input_shapes, strict=True)
    }
    pending, originals, nodes = list(expanded(graph.nodes, keep=named.has_rule))[::-1], [], []
    waiting: dict[Node, Node] = {}
    late: set[Value] = set()
    while pending:
        original = pending.pop()
        if original.op == COMPOSITE:  # A rule needs the shapes, which are known only now.
            known = [None if v in late else copies.get(v, v).shape for v in original.operands]
            call = _with_rule_applied(original, known, budget, declines)
            pending += list(expanded([call]))[::-1]
            continue
        originals.append(original)
        node = dataclasses.replace(original)
        try:
            node.inputs = [value and _copy_of(value, copies) for value in original.inputs]
            require(not any(v in copies for v in original.outputs), "it overwrites a tensor")
            node.outputs = [dataclasses.replace(value, data=None) for value in original.outputs]
            copies.update(zip(original.outputs, node.outputs, strict=True))
            if dynamic_shape_operands(node) or not late.isdisjoint(original.operands):
                waiting[original] = node
                late.update(original.outputs)
                refuse_if(reason := unsupported_reason(node), reason or "")
            elif not resolve(node, budget):
                budget.charge_constants(node)
                nodes.append(node)
        except ConstantsTooLarge:
            raise
        except UnsupportedError as error:
            reasons.append(f"{node.label}: {error}")
        except ModelError as error:
            # After a refused node, shapes are only the declared ones, which may be wrong.
            if not reasons:
                raise ModelError(f"{node.label}: {error}") from None
    reasons = reasons or [f"the output {v.name!r} {v.refusal}" for v in graph.outputs if v.refusal]
    if reasons:
        raise UnsupportedError(*reasons)
    outputs = [_copy_of(value, copies) for value in graph.outputs]
    if waiting:
        raise _split(dataclasses.replace(graph, nodes=originals), waiting, late)
    tensors = [copies.get(value, value) for value in graph.tensors]
    return Graph(nodes, [copies[value] for value in graph.inputs], outputs, tensors)


def _with_rule_applied(
    call: Node, shapes: Sequence[Shape | None], budget: ConstantBudget, declines: Declines
) -> Node:
    """Return the composite with its body rewritten by its rule, or unchanged if that declines."""
    (body,), known = call.callees, [shape for shape in shapes if shape is not None]
    reason: str | None
    if len(known) < len(shapes):
        reason = "the shape of an input depends on data"
    elif any(node.callees for node in body.nodes):
        reason = "its decomposition calls another subgraph"
    else:
        try:
            body = _specialize(body, known, budget, None)
            reason = named.rewrite_decomposition(call.options.name, body)
        except (ModelError, UnsupportedError):  # A real error is reported after inlining.
            reason = "its decomposition cannot be planned from the shapes of its inputs alone"
    if reason is None:
        return dataclasses.replace(call, callees=[body])
    if declines is not None:
        declines.append(Decline(call, f"{call.options.name} is inlined as it is, because {reason}"))
    return call


def expanded(
    nodes: Iterable[Node], keep: Callable[[Node], bool] = lambda call: False
) -> Iterator[Node]:
    """Yield the nodes with each operator's `expand` applied, and composites inlined unless kept.

    A node that is refused stays, so that the reason is listed with the others.
    """
    for node in inline_composites(nodes, keep):
        expand = REGISTRY[node.op].expand if node.op in REGISTRY else None
        if not expand or node.refusal or any(v.refusal for v in (*node.operands, *node.outputs)):
            yield node
            continue
        try:
            check_arity(node)
            require(node.outputs, "it has no output")
            parts = expand(node)
        except UnsupportedError as error:
            parts = [dataclasses.replace(node, refusal=str(error))]
        except ModelError as error:
            raise ModelError(f"{node.label}: {error}") from None
        origin: dict[str, Any] = {"subgraph": node.subgraph, "part_of": node.part_of or node.op}
        yield from expanded(dataclasses.replace(part, **origin) for part in parts)


def dynamic_shape_operands(node: Node) -> list[Value]:
    """Return the node's shape-determining inputs that are not constants."""
    positions = REGISTRY[node.op].static_inputs if node.op in REGISTRY else ()
    return [v for v in map(node.optional, positions) if v is not None and v.data is None]


def unsupported_reason(original: Node) -> str | None:
    """Return why the node is unsupported, if that can be told before its shapes are known."""
    stand_ins = {
        value: dataclasses.replace(
            value, data=np.broadcast_to(np.ones((), value.dtype), value.shape)
        )
        for value in dynamic_shape_operands(original)
        if not value.refusal
    }
    node = dataclasses.replace(
        original,
        inputs=[value and stand_ins.get(value, value) for value in original.inputs],
        outputs=[dataclasses.replace(value, data=None) for value in original.outputs],
    )
    try:
        infer_outputs(node)
    except UnsupportedError as error:
        return str(error)
    except ModelError:
        pass  # The placeholder values need not be consistent.
    return None


def _split(graph: Graph, waiting: dict[Node, Node], late: set[Value]) -> NeedsData:
    """Split the graph into the nodes that can run now and those that wait for data.

    `waiting` maps each waiting node to its specialized copy, whose folded inputs it takes over.
    """
    rest = [
        dataclasses.replace(
            node,
            inputs=[
                folded if folded and folded.data is not None else value
                for value, folded in zip(node.inputs, copy.inputs, strict=True)
            ],
        )
        for node, copy in waiting.items()
    ]
    passed, given = free_values(rest), set(graph.inputs)
    early = dict.fromkeys(v for v in (*passed, *graph.outputs) if v not in late and v not in given)
    split = NeedsData(f"{rest[0].label}: a size or an index of it is computed at run time")
    split.ready = Graph([n for n in graph.nodes if n not in waiting], graph.inputs, list(early))
    split.rest = Graph(rest, passed, [value for value in graph.outputs if value in late])
    return split


def free_values(nodes: Sequence[Node]) -> list[Value]:
    """Return the non-constant values that the nodes read but do not compute."""
    made: set[Value] = set()
    free: dict[Value, None] = {}
    for node in nodes:
        free |= dict.fromkeys(v for v in node.operands if v not in made and v.data is None)
        made.update(node.outputs)
    return list(free)


def _copy_of(value: Value, copies: dict[Value, Value]) -> Value:
    if value in copies:
        return copies[value]
    if value.refusal or value.data is not None:
        return value
    require(value.size == 0, f"the tensor {value.name!r} is used before anything computes it")
    return value.as_empty_constant()


def infer_outputs(node: Node) -> None:
    """Validate the node, expand its weights in place, and set the shapes of its outputs."""
    operator = REGISTRY.get(node.op)
    if operator is None:
        raise UnsupportedError("this operator is not implemented")
    refuse_if(node.refusal, node.refusal or "")
    for value in filter(None, map(node.optional, operator.static_inputs)):
        refuse_if(value.size > MAX_STATIC_ELEMENTS, f"its parameter has {value.size:,} elements")
    if operator.weights_input is not None:
        expand_weights(node, operator.weights_input)
    shapes = infer_shapes(node)
    require(len(shapes) == len(node.outputs), f"it has {len(node.outputs)} outputs")
    for value, shape in zip(node.outputs, shapes, strict=True):
        value.shape = shape


def resolve(node: Node, budget: ConstantBudget | None = None) -> bool:
    """Infer the node's output shapes and try to constant-fold it. Return whether it was folded."""
    infer_outputs(node)
    operator = REGISTRY[node.op]
    if len(node.outputs) > 1:
        return _fold_decomposition(node, budget)
    growth = node.output.size - sum(value.size for value in node.operands)
    if operator.evaluate is None or not can_evaluate(node) or growth > _MAX_FOLDED_GROWTH:
        return False
    if budget and not budget.try_charge_folding(node):
        return False
    result = np.asarray(operator.evaluate(node), node.output.dtype)
    activation = getattr(node.options, "fused_activation_function", "NONE")
    if activation != "NONE":
        activate = REGISTRY[activation].evaluate
        assert activate is not None
        result = np.asarray(
            activate(node.derive(activation, [Value.constant(result)], node.output))
        )
    limits = node.output.limits
    node.output.data = np.asarray(result.clip(*limits), result.dtype) if limits else result
    return True


def _fold_decomposition(node: Node, budget: ConstantBudget | None) -> bool:
    """Fold a node with several outputs through its decomposition: `evaluate` returns only one."""
    decompose = REGISTRY[node.op].decompose
    values = (*node.operands, *node.outputs)
    if (
        not decompose
        or any(v.data is None for v in node.operands)
        or any(v.quantization for v in values)
    ):
        return False
    if (parts := decompose(node)) and all(resolve(part, budget) for part in parts):
        return True
    for value in node.outputs:
        value.data = None
    return False
