"""A text listing of a graph and its groups, for debugging passes."""

from collections.abc import Sequence

from cl_delegate.compiler.fusion.groups import Group
from cl_delegate.errors import printable
from cl_delegate.graph import Graph, Node, Value

_MAX_PRINTED_ELEMENTS = 6


def listing(graph: Graph, groups: Sequence[Group] | None, kernels: Sequence[str] = ()) -> list[str]:
    """Return a line for each node. `kernels` names the kernel of each group, once it is chosen."""
    computed = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    names = {value: f"%{number}" for number, value in enumerate(computed)}

    def operand(value: Value | None) -> str:
        if value is None or value in names:
            return names[value] if value else "none"
        if value.data is None or value.size > _MAX_PRINTED_ELEMENTS:
            return f"constant {_type(value)}"
        return f"[{', '.join(map(str, value.data.flat))}]"

    def line(node: Node) -> str:
        results = ", ".join(f"{names[value]}: {_type(value)}" for value in node.outputs)
        origin = f"  # {node.label}" if node.index >= 0 else ""
        return f"{results} = {printable(node.op)}({', '.join(map(operand, node.inputs))}){origin}"

    lines = [f"input {names[value]}: {_type(value)}" for value in graph.inputs]
    if groups is None:
        lines += map(line, graph.nodes)
    else:
        grouped = {node for group in groups for node in group.nodes}
        lines += [f"view {line(node)}" for node in graph.nodes if node not in grouped]
        for number, group in enumerate(groups):
            kind = printable(group.anchor.op) if group.anchor else "elementwise"
            lines.append(f"group {number}: {kind}{f', by {kernels[number]}' if kernels else ''}")
            lines += [f"  {line(node)}" for node in group.nodes]
    return lines + [f"output {operand(value)}" for value in graph.outputs]


def _type(value: Value) -> str:
    return f"{value.dtype.name}[{','.join(map(str, value.shape))}]{' unrounded' * value.keep_float}"
