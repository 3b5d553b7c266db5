"""Shape inference and support checks across the blocks of a graph with control flow."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from cl_delegate.compiler.control_flow.staging import Block, Stages, Variable, is_plain, stages_of
from cl_delegate.compiler.passes.specialization import NeedsData, dynamic_shape_operands, specialize
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops.stateful.control import arguments_of

# Compiles a block for its input shapes, and returns the output shapes that do not depend on data.
Planner = Callable[[Graph, Sequence[Shape]], Mapping[Value, Shape]]
StagesOf = Callable[[Graph], Stages]
_Shapes = tuple[Shape | None, ...]
# For every common stride and block size, one of these is a multiple.
_TRIAL_SIZES = (64, 224, 480)


def shape_determining_inputs(graph: Graph) -> list[Value]:
    """Return the graph's inputs whose values determine a shape."""
    needed = {value for node in graph.nodes for value in dynamic_shape_operands(node)}
    return [value for value in graph.inputs if value in needed]


def require_supported(graph: Graph, stages: StagesOf) -> None:
    """Raise UnsupportedError with all unsupported nodes of the graph and its callees."""
    reasons = [f"the input {v.name!r} {v.refusal}" for v in graph.inputs if v.refusal]
    reasons += [f"the output {v.name!r} {v.refusal}" for v in graph.outputs if v.is_handle]
    reachable, seen = [graph], {graph}
    for caller in reachable:
        for item in stages(caller).items:
            if isinstance(item, Node):
                reachable += [
                    callee for callee in dict.fromkeys(item.callees) if callee not in seen
                ]
                seen.update(item.callees)
                continue
            try:
                with contextlib.suppress(ModelError, NeedsData):  # Declared shapes may be wrong.
                    specialize(item.graph, [value.shape for value in item.graph.inputs])
            except UnsupportedError as error:
                reasons += error.reasons
    if reasons:
        raise UnsupportedError(*dict.fromkeys(reasons))


class ShapeInference:
    """Propagation of shapes through the stages. It compiles each block whose shapes are known."""

    def __init__(self, stages: StagesOf, plan: Planner) -> None:
        self.shapes: dict[Value, Shape | None] = {}  # None: known only at run time.
        self._stages, self._plan = stages, plan
        self._variables: dict[Variable, Shape | None] = {}
        self._inferred: dict[Graph, tuple[_Shapes, _Shapes]] = {}

    def infer(self, graph: Graph, shapes: Sequence[Shape | None]) -> _Shapes:
        """Return the graph's output shapes. Visit each graph only once, which bounds the work."""
        if graph in self._inferred:
            earlier, results = self._inferred[graph]
            return results if earlier == tuple(shapes) else (None,) * len(results)
        stages = self._stages(graph)
        self.shapes |= zip(graph.inputs, shapes, strict=True)
        for item in stages.items:
            self._block(item) if isinstance(item, Block) else self._call(item)
        self._inferred[graph] = tuple(shapes), self._of(stages.outputs)
        return self._inferred[graph][1]

    def _of(self, values: Sequence[Value]) -> _Shapes:
        return tuple(self.shapes.get(value, value.shape) for value in values)

    def _block(self, block: Block) -> None:
        for variable, value in block.loads.items():
            # Converters declare a variable of unknown rank as a scalar.
            is_tensor = isinstance(variable, Value) and variable.is_variable
            trusted = is_tensor or (value.shape and -1 not in (value.shape_signature or ()))
            self.shapes[value] = self._variables.get(variable, value.shape if trusted else None)
        graph = block.graph
        shapes = [shape for shape in self._of(graph.inputs) if shape is not None]
        plannable = (
            graph.outputs
            and len(shapes) == len(graph.inputs)
            and not shape_determining_inputs(graph)
        )
        known = self._plan(graph, shapes) if plannable else {}
        self.shapes |= {value: known.get(value) for value in graph.outputs}
        self._variables |= zip(block.stores, self._of(list(block.stores.values())), strict=True)

    def _call(self, node: Node) -> None:
        arguments = self._of(arguments_of(node))
        outcomes = [self.infer(callee, arguments) for callee in node.callees]
        if node.op == "WHILE":  # If one shape changes in an iteration, any may in the next.
            outcomes = [arguments if outcomes[1] == arguments else (None,) * len(arguments)]
        for value, *shapes in zip(node.outputs, *outcomes, strict=True):
            self.shapes[value] = shapes[0] if len(set(shapes)) == 1 else None


def static_segments(graph: Graph) -> list[Graph]:
    """Return the straight-line graphs that a run at the declared shapes compiles.

    Those whose shapes depend on data are left out.
    """
    if is_plain(graph):
        with contextlib.suppress(NeedsData):
            specialize(graph, [value.shape for value in graph.inputs])
            return [graph]
    segments = []

    def plan(block: Graph, shapes: Sequence[Shape]) -> dict[Value, Shape]:
        try:
            specialized = specialize(block, shapes)
        except NeedsData as split:
            block, specialized = split.ready, specialize(split.ready, shapes)
        sized = {
            v: dataclasses.replace(v, shape=s) for v, s in zip(block.inputs, shapes, strict=True)
        }
        segments.append(block.substituting(sized))
        return {v: known.shape for v, known in zip(block.outputs, specialized.outputs, strict=True)}

    stages = functools.cache(stages_of)
    require_supported(graph, stages)
    ShapeInference(stages, plan).infer(graph, [value.shape for value in graph.inputs])
    return segments


def works_at_other_sizes(graph: Graph) -> bool:
    """Return whether the model compiles if its dynamic sizes are larger than the declared 1.

    That distinguishes a model with a minimum size from a damaged one.
    """

    def sized(value: Value, size: int) -> Value:
        signature = value.shape_signature or value.shape
        shape = [size if extent == -1 else extent for extent in signature]
        if -1 in signature[1:]:  # The first axis is then the batch, and keeps its size.
            shape[0] = value.shape[0]
        return dataclasses.replace(value, shape=tuple(shape))

    if not all(value.has_rank for value in graph.inputs):
        return True  # There are too many shapes to try.
    changing = [value for value in graph.inputs if -1 in (value.shape_signature or ())]
    for size in _TRIAL_SIZES if changing else ():
        with contextlib.suppress(ModelError, UnsupportedError):
            static_segments(graph.substituting({value: sized(value, size) for value in changing}))
            return True
    return False
