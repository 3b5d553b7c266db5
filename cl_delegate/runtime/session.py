"""One model on one device: its plans and its state."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.cl._process import claim_driver
from cl_delegate.compiler.forecast import awaited_inputs, require_supported
from cl_delegate.compiler.staging import is_plain, stages_of
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.inference_context import InferenceContext, Inputs
from cl_delegate.runtime.plan_cache import PlanCache
from cl_delegate.runtime.staged_run import StagedGraph, State


class Session:
    """Hold `lock` to use a context. Sessions that are given one `state` share their variables."""

    def __init__(self, options: Options, state: State | None = None) -> None:
        self.environment = Environment.shared(options.device)._caching_in(options.cache_dir)
        self._lock = threading.Lock()
        self.plans = PlanCache(self.environment, options)
        self.state = State() if state is None else state
        self._stages = functools.cache(stages_of)
        self._is_staged: dict[Graph, bool] = {}

    @property
    def lock(self) -> threading.Lock:
        claim_driver()  # A fork copies a lock that is held, so this check must come first.
        return self._lock

    def context_for(self, graph: Graph, shapes: Sequence[Shape]) -> InferenceContext | StagedGraph:
        if graph not in self._is_staged:
            if is_staged := not is_plain(graph) or bool(awaited_inputs(graph)):
                require_supported(graph, self._stages)
            self._is_staged[graph] = is_staged
        if not self._is_staged[graph]:
            piece = self.plans.get(graph, shapes)
            if piece.outputs is graph.outputs:
                return piece.context
            self._is_staged[graph] = True
        return StagedGraph(self.environment, graph, shapes, self._stages, self.plans, self.state)

    def run(self, graph: Graph, inputs: Inputs) -> list[NDArray[Any]]:
        with self.lock:
            return self.context_for(graph, [item.shape for item in inputs]).run(inputs)

    def close(self) -> None:
        self.plans.pieces.clear()
        self.state.clear()
        self._stages.cache_clear()
        self._is_staged.clear()
