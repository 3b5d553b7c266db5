"""The pass that lets a graph update its state without copying it.

The graph arrives with a final COPY into each updated input. If the new content is the old one with
blocks overwritten, and nothing else reads the old one, only those blocks are written.
"""

import dataclasses

from cl_delegate.errors import InputError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops.indexing.updating import UPDATE_IN_PLACE
from cl_delegate.ops.movement import reshaping


def update_in_place(graph: Graph) -> None:
    inputs = {value.state: value for value in graph.inputs}
    stores = [node for node in graph.nodes if node.output.state]
    snapshots = []
    with GraphEditor(graph) as editor:
        for store in stores:
            state = inputs[store.output.state]
            if store.output.shape != state.shape:
                raise InputError(
                    f"an output of the shape {store.output.shape} cannot overwrite the input "
                    f"{state.name!r} of the shape {state.shape}"
                )
            if (updates := _updates_leading_to(store, state, editor)) is not None:
                _write_blocks(updates, store, editor)
        for store in stores:
            # Another store may overwrite what this one reads, as when two inputs swap.
            if store.output in graph.outputs and _is_view_of_state(store.input(0), editor):
                snapshots.append(
                    Node("COPY", [store.input(0)], [store.input(0).intermediate("old")])
                )
                snapshots[-1].output.keep_float = True
                editor.replace(store, [dataclasses.replace(store, inputs=[snapshots[-1].output])])
    copies = (i for i, node in enumerate(graph.nodes) if node.op == "COPY" and node.output.state)
    first_store = next(copies, 0)
    graph.nodes[first_store:first_store] = snapshots


def _updates_leading_to(store: Node, state: Value, editor: GraphEditor) -> list[Node] | None:
    """Return the DYNAMIC_UPDATE_SLICE nodes from `state` to the store, if they may overwrite it."""
    updates, value = list[Node](), store.input(0)
    while value is not state:
        node = editor.producer(value)
        if node is None or node.op != "DYNAMIC_UPDATE_SLICE" or value in editor.graph.outputs:
            return None
        value = node.input(0)
        if list(editor.readers(value)) != [node] or value in editor.graph.outputs:
            return None
        updates.append(node)
    return updates[::-1]


def _write_blocks(updates: list[Node], store: Node, editor: GraphEditor) -> None:
    for node in updates:
        node.op, node.output.state = UPDATE_IN_PLACE, store.output.state
    editor.replace_value(store.output, store.input(0))
    editor.replace(store, [])


def _is_view_of_state(value: Value, editor: GraphEditor) -> bool:
    while (node := editor.producer(value)) is not None and node.op in reshaping.NAMES:
        value = node.input(0)
    return value.state is not None
