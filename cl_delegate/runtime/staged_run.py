"""Runs a graph that takes several plans: it has state, control flow or data-dependent sizes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.compiler.control_flow.shape_inference import ShapeInference, StagesOf
from cl_delegate.compiler.control_flow.staging import Block, Variable
from cl_delegate.errors import InputError, ModelError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops.stateful.control import arguments_of
from cl_delegate.ops.stateful.random_numbers import RandomStream
from cl_delegate.plan.summary import Plan, join_plans
from cl_delegate.runtime.executor.inference_context import Inputs
from cl_delegate.runtime.inputs import filled
from cl_delegate.runtime.plans.plan_cache import PlanCache
from cl_delegate.runtime.state import State
from cl_delegate.runtime.tensor import Tensor, tensor

# The array, Tensor or variable name that each value has in one call of a graph.
_Frame = dict[Value, Any]


def initial_content(variable: Value) -> NDArray[Any]:
    """Return a variable's first value: zeros, or as in LiteRT the zero point for int8."""
    quantization = variable.quantization if variable.dtype == np.int8 else None
    zero = np.array(quantization.zero_points[0] if quantization else 0).astype(variable.dtype)
    return np.full(variable.shape, zero)


@dataclasses.dataclass
class StagedGraph:
    """Runs a graph at one set of input shapes. Tensors stay on the device between its plans."""

    environment: Environment
    graph: Graph
    shapes: Sequence[Shape]
    stages: StagesOf
    plans: PlanCache
    state: State

    @property
    def summary(self) -> Plan:
        """The joined summaries of the plans whose shapes do not depend on data."""
        return self._inferred[0]

    @property
    def output_shapes(self) -> Sequence[Shape | None]:
        """The shape of each output, or None where it depends on data."""
        return self._inferred[1]

    @functools.cached_property
    def _inferred(self) -> tuple[Plan, Sequence[Shape | None]]:
        parts = []

        def build(block: Graph, shapes: Sequence[Shape]) -> dict[Value, Shape]:
            segment = self.plans.get(block, shapes)
            parts.append(segment.context.summary)
            return dict(zip(segment.outputs, segment.context.output_shapes, strict=True))

        self.plans.runs += 1
        shapes = ShapeInference(self.stages, build).infer(self.graph, self.shapes)
        return join_plans(parts), shapes

    def run(self, inputs: Inputs, out: Sequence[NDArray[Any]] | None = None) -> list[NDArray[Any]]:
        def fetch(results: list[Any]) -> list[Any]:
            arrays = [x.numpy() if isinstance(x, Tensor) else x.copy() for x in results]
            return arrays if out is None else filled(out, arrays)

        return self._transaction(inputs, fetch)

    def run_resident(self, inputs: Inputs) -> list[Tensor]:
        def detach(results: list[Any]) -> list[Any]:
            """Copy each result that shares memory with an input or a variable."""
            shared = {id(item) for item in (*inputs, *self.state.values())}
            return [
                self._copied(x) if id(x) in shared or not isinstance(x, Tensor) else x
                for x in results
            ]

        return self._transaction(inputs, detach)

    def _copied(self, item: Any) -> Tensor:
        if not isinstance(item, Tensor):
            return tensor(item, device=self.environment)
        return self.plans.get(_identity(item.dtype), [item.shape]).context.run_resident([item])[0]

    def _transaction(self, inputs: Inputs, finish: Any) -> list[Any]:
        """Run the graph and `finish` its results. Restore the state if either fails."""
        before = dict(self.state)
        self.plans.runs += 1
        try:
            results: list[Any] = finish(self._call(self.graph, inputs))
        except BaseException as error:
            self.state.clear()
            self.state.update(before)
            if isinstance(error, ModelError):
                raise InputError(f"the model cannot run on these values: {error}") from None
            raise
        return results

    def _call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        stages = self.stages(graph)
        frame: _Frame = stages.handles | dict(zip(graph.inputs, arguments, strict=True))
        for item in stages.items:
            if isinstance(item, Block):
                self._run_block(item, frame)
            else:
                frame |= zip(item.outputs, self._run_control(item, frame), strict=True)
        return _contents(stages.outputs, frame)

    def _run_block(self, block: Block, frame: _Frame) -> None:
        def named(variable: Variable) -> Variable:
            if isinstance(variable, Value) and variable.is_handle:
                variable = _contents([variable], frame)[0]
            return variable

        for variable, value in block.loads.items():
            frame[value] = self._load(named(variable), value)
        graph = block.graph if block.graph.outputs else None
        while graph is not None:
            known = {
                value: np.asarray(frame[value])
                for value in self.plans.shape_determining_inputs(graph)
            }
            segment = self.plans.get(graph, [frame[value].shape for value in graph.inputs], known)
            results = segment.context.run_resident([frame[value] for value in segment.inputs])
            frame |= zip(segment.outputs, results, strict=True)
            graph = segment.rest
        for variable, value in block.stores.items():
            (content,) = _contents([value], frame)
            is_new = value in block.graph.outputs  # Else it may be memory of the caller's.
            self.state[named(variable)] = content if is_new else self._copied(content)

    def _load(self, variable: Variable, value: Value) -> Any:
        if variable not in self.state:
            if isinstance(variable, RandomStream):
                return variable.start()
            if not isinstance(variable, Value):
                raise ModelError(f"it reads the variable {value.name!r} before it has a value")
            return initial_content(variable)
        if (found := self.state[variable].dtype) != value.dtype:
            raise ModelError(f"it reads the {found} variable {value.name!r} as {value.dtype}")
        return self.state[variable]

    def _run_control(self, node: Node, frame: _Frame) -> list[Any]:
        arguments, callees = _contents(arguments_of(node), frame), node.callees
        if node.op == "WHILE":
            while _scalar(node, self._call(callees[0], arguments)[0]):
                arguments = self._call(callees[1], arguments)
            return arguments
        if node.op == "CALL_ONCE":
            if callees[0] not in self.state:
                self.state[callees[0]] = self._call(callees[0], [])
            return []
        choice = _scalar(node, _contents(node.operands[:1], frame)[0])
        index = int(not choice) if node.op == "IF" else choice
        return self._call(callees[index if 0 <= index < len(callees) else -1], arguments)


@functools.cache
def _identity(dtype: np.dtype[Any]) -> Graph:
    value = Value("copy", (), dtype)
    return Graph([], [value], [value])


def _contents(values: Sequence[Value], frame: _Frame) -> list[Any]:
    contents = [frame.get(value, value.data) for value in values]
    for value, content in zip(values, contents, strict=True):
        if content is None:
            raise ModelError(f"the tensor {value.name!r} is used before anything computes it")
    return contents


def _scalar(node: Node, content: Any) -> int:
    array = np.asarray(content)
    if array.size != 1:
        raise ModelError(f"{node.label}: its condition has the shape {array.shape}")
    return int(array.item())
