"""The verifier of graph invariants, so that a faulty pass raises instead of miscompiling."""

from collections.abc import Collection, Sequence

from cl_delegate.compiler.fusion.groups import Group
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY


def graph_fault(graph: Graph) -> str | None:
    """Describe the first unknown operator, or value that is not computed once before its uses."""
    known = set(graph.inputs)
    for node in graph.nodes:
        if node.op not in REGISTRY:
            return f"{node.label} has the unknown operator {node.op}"
        for value in node.inputs:
            if value and value.data is None and value not in known and value.size:
                return f"{node.label} reads {value.name!r} before anything computes it"
        for value in node.outputs:
            if value in known:
                return f"{node.label} computes {value.name!r} a second time"
            known.add(value)
    for value in graph.outputs:
        if value not in known and value.data is None and value.size:
            return f"nothing computes the output {value.name!r}"
    return None


def grouping_fault(graph: Graph, groups: Sequence[Group], views: Collection[Node]) -> str | None:
    """Describe the first node that is not run exactly once, or that cannot get an operand."""
    step_of: dict[Node, int] = {}
    last_nodes = set()
    for step, group in enumerate(groups):
        for node in group.nodes:
            if node in step_of:
                return f"{node.label} is in two groups"
            step_of[node] = step
        last_nodes.add(node)

    computed_in: dict[Value, int] = {}
    unwritten: set[Value] = set()  # These exist only inside their group's kernel.
    for node in graph.nodes:
        if node in step_of:
            step, is_written = step_of[node], node in last_nodes
            for value in node.operands:
                source = computed_in.get(value, -1)
                if source > step:
                    return f"{node.label} runs before the group that computes {value.name!r}"
                if source < step and value in unwritten:
                    return f"{node.label} reads {value.name!r}, which its group does not write"
        elif node in views:
            step = max(computed_in.get(value, -1) for value in node.operands)
            is_written = unwritten.isdisjoint(node.operands)
        else:
            return f"{node.label} is in no group"
        for value in node.outputs:
            computed_in[value] = step
            if not is_written:
                unwritten.add(value)
    for value in graph.outputs:
        if value in unwritten:
            return f"no group writes the output {value.name!r}"
    return None
