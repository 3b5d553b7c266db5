"""Holds the plans and the state of one model on one device.

A stored model runs without the compiler, which is slow to import, so that is imported on demand.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.cl.internals import with_cache_folder
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.forks import keep_in_children
from cl_delegate.driver.process import is_fork_of_owner
from cl_delegate.driver.shutdown import would_deadlock
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import ForkError, InputError
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext, Inputs
from cl_delegate.runtime.executor.transfers import pinned_array
from cl_delegate.runtime.plans.stored_plans import StoredPlans
from cl_delegate.runtime.state import State

if TYPE_CHECKING:
    from cl_delegate.compiler.control_flow.shape_inference import StagesOf
    from cl_delegate.runtime.fork_helper import ForkedSession
    from cl_delegate.runtime.plans.padded_run import PaddedRun
    from cl_delegate.runtime.plans.plan_cache import PlanCache
    from cl_delegate.runtime.plans.quick_start import QuickStart
    from cl_delegate.runtime.staged_run import StagedGraph

    Runner = InferenceContext | PaddedRun | QuickStart | StagedGraph

# From this many bytes, an input that the caller writes straight to pinned memory saves time.
PIN_FROM = 32 << 10


class Session:
    """Finds or builds a model's plans. Hold `lock` while using one.

    Sessions that are given the same `state` share their variables.
    """

    def __init__(self, options: Options, state: State | None = None) -> None:
        self.state = State() if state is None else state
        self._options, self._lock = options, threading.RLock()
        self._is_staged: dict[Graph, bool] = {}
        # The graphs made for signatures that run in place, or None where one plan cannot do that.
        self.graphs_with_state: dict[Hashable, Graph | None] = {}
        if is_fork_of_owner() and isinstance(options.device, int | str | None):
            return  # `run` and `shapes_for` still work, in a helper process.
        self.environment = with_cache_folder(Environment.shared(options.device), options.cache_dir)
        self.constants = ConstantPool(self.environment.context)
        self.stored = StoredPlans(self.environment.device, options) if options.store_plans else None
        keep_in_children(self)

    @property
    def lock(self) -> threading.RLock:
        claim_driver()  # A fork copies a lock that is held, so this check must come first.
        if would_deadlock(self._lock):
            raise InputError(
                "the model is in the middle of a call that cannot go on until this one returns. A "
                "signal handler, a finalizer or a progress callback can only close it."
            )
        return self._lock

    @property
    def state_lock(self) -> contextlib.AbstractContextManager[object]:
        """The lock to hold while changing `state`. Unlike `lock`, it serves in a fork too."""
        return contextlib.nullcontext() if is_fork_of_owner() else self.lock

    @functools.cached_property
    def plans(self) -> PlanCache:
        from cl_delegate.runtime.plans.plan_cache import PlanCache

        return PlanCache(self.environment, self._options, self.constants, self.stored)

    @functools.cached_property
    def _stages(self) -> StagesOf:
        from cl_delegate.compiler.control_flow.staging import stages_of

        return functools.cache(stages_of)

    def context_for(self, graph: Graph, shapes: Sequence[Shape]) -> Runner:
        if graph not in self._is_staged:
            self._is_staged[graph] = self._needs_stages(graph)
        if not self._is_staged[graph]:
            if (runner := self.plans.runner_for(graph, shapes)) is not None:
                return runner
            self._is_staged[graph] = True
        from cl_delegate.runtime.staged_run import StagedGraph

        return StagedGraph(self.environment, graph, shapes, self._stages, self.plans, self.state)

    def is_one_plan(self, graph: Graph) -> bool:
        """Return whether the graph has been planned, and needed only one plan so far."""
        return not self._is_staged.get(graph, True)

    @freeing_on_failure
    def run(self, graph: Graph, inputs: Inputs) -> list[NDArray[Any]]:
        try:
            with self.lock:
                return self.context_for(graph, [item.shape for item in inputs]).run(inputs)
        except ForkError:
            return self._forked.run(graph, inputs)

    def shapes_for(
        self, graph: Graph, shapes: Sequence[Shape]
    ) -> tuple[Sequence[Shape | None], Sequence[Shape] | None]:
        """Plan a graph. Return the shapes of its outputs, and of all tensors if it is one plan."""
        if is_fork_of_owner():
            return self._forked.shapes_for(graph, shapes)
        with self.lock:
            context = self.context_for(graph, shapes)
            return context.output_shapes, getattr(context, "tensor_shapes", None)

    def pinned_copy(self, array: NDArray[Any]) -> NDArray[Any] | None:
        """Return a copy that `run` uploads without copying it again, or None if none is faster."""
        if is_fork_of_owner() or self.environment.device.shares_host_memory:
            return None
        with driver_errors("allocate pinned memory"):
            pinned = pinned_array(self.environment.queue, array.shape, array.dtype)
        pinned[...] = array
        return pinned

    @freeing_on_failure
    def run_keeping(
        self, graph: Graph, inputs: Inputs
    ) -> tuple[list[NDArray[Any]], InferenceContext | None]:
        """Run, and also return the context, if its buffer keeps the outputs until its next run."""
        try:
            with self.lock:
                runner = self.context_for(graph, [item.shape for item in inputs])
                results = runner.run(inputs)
        except ForkError:
            return self._forked.run(graph, inputs), None
        if isinstance(runner, InferenceContext) and not self.environment.device.shares_host_memory:
            return results, runner
        return results, None

    def download_again(self, context: InferenceContext) -> list[NDArray[Any]]:
        with self.lock, driver_errors("read the outputs"):
            return context.home.downloader.finish(context.home.downloader.start())

    @functools.cached_property
    def _forked(self) -> ForkedSession:
        from cl_delegate.runtime.fork_helper import ForkedSession

        options = self._options
        if not isinstance(options.device, int | str | None):
            options = dataclasses.replace(options, device=self.environment.device.name)
        return ForkedSession(options, self.state)

    def if_idle(self, action: Callable[[], None]) -> None:
        """Call `action` under the lock, unless some thread holds that, this one included."""
        if is_fork_of_owner():  # The device's memory is the parent's.
            return
        if not would_deadlock(self._lock) and self._lock.acquire(blocking=False):
            try:
                action()
            finally:
                self._lock.release()

    def close(self) -> None:
        if "plans" in vars(self):
            self.plans.clear()
        vars(self).pop("_stages", None)
        self.state.clear()
        self._is_staged.clear()
        self.graphs_with_state.clear()

    def _needs_stages(self, graph: Graph) -> bool:
        from cl_delegate.compiler.control_flow.shape_inference import (
            require_supported,
            shape_determining_inputs,
        )
        from cl_delegate.compiler.control_flow.staging import is_plain

        if is_plain(graph) and not shape_determining_inputs(graph):
            return False
        require_supported(graph, self._stages)
        return True
