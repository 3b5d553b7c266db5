"""The pass that adds the copies that a graph's inputs and outputs need."""

from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import GraphEditor


def isolate_boundary(graph: Graph, convert: bool) -> None:
    """Give every output memory of its own. With `convert`, copy every input and output.

    Inputs and outputs are always dense, so a forced storage needs that conversion.
    """
    if convert:
        _copy_inputs(graph)
    producers, seen = graph.producers(), set()
    for position, value in enumerate(graph.outputs):
        if not value.state and (convert or value in seen or value not in producers):
            graph.outputs[position] = value.intermediate("output")
            if value.size:
                graph.nodes.append(Node("COPY", [value], [graph.outputs[position]]))
        seen.add(value)


def _copy_inputs(graph: Graph) -> None:
    copies = []
    with GraphEditor(graph) as editor:
        for value in graph.inputs:
            if value.size and not value.state and any(editor.readers(value)):
                copies.append(Node("COPY", [value], [value.intermediate("stored")]))
                editor.redirect_readers(value, copies[-1].output)
    graph.nodes[:0] = copies
