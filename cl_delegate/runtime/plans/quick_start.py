"""Serves a model's first runs with a few general kernels, while a thread builds its own.

A driver needs seconds for a model's own kernels, which have its sizes as constants. The general
ones take their sizes as arguments, so that about ten short programs serve a whole network.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from numpy.typing import NDArray

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.codegen.capabilities import plain_capabilities
from cl_delegate.codegen.vendor_rules import rules_of
from cl_delegate.compiler.passes.specialization import NeedsData
from cl_delegate.errors import Error
from cl_delegate.graph import Graph
from cl_delegate.options import Options, against_quick_start
from cl_delegate.plan.summary import Plan
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext, Inputs
from cl_delegate.runtime.inputs import check_destinations
from cl_delegate.runtime.plans.building import prepare
from cl_delegate.runtime.tensor import Tensor

_GENERAL = Options(
    conv_variant="naive", fusion=False, chaining=False, bake_sizes=False, use_tuning=False
)
_LAYERS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
# With fewer layers, a model's own kernels are built as soon as the general ones.
_MIN_LAYERS = 8
# The general kernels take some tens of milliseconds for this many products on one core.
_MAX_PRODUCTS_PER_CORE = 200_000_000
# The device holds the weights twice for a while.
_MAX_WEIGHT_BYTES, _MAX_MEMORY_SHARE = 256 << 20, 1 / 16
# Planning holds the interpreter's lock, so it leaves this long for a first run to come.
_HEAD_START_SECONDS = 0.2
# Calls with a shorter pause are back to back, and only so many of those get the general kernels.
_PAUSE_SECONDS, _CALLS_IN_A_ROW = 0.01, 2
_THREAD_NAME = "cl-delegate-plan"


def is_wanted(graph: Graph, device: CLDevice, options: Options) -> bool:
    """By default only a plan that will be stored starts so, which is then once on a machine."""
    if options.quick_start is None:
        is_plain = options.store_plans and not against_quick_start(options)
        return bool(is_plain) and device.is_gpu and _is_worthwhile(graph, device)
    return options.quick_start


def _is_worthwhile(graph: Graph, device: CLDevice) -> bool:
    layers, limits = [node for node in graph.nodes if node.op in _LAYERS], device.limits
    products = sum(node.output.rows * node.input(1).size for node in layers)
    cores = max(1, limits.compute_units // rules_of(device).units_per_core)
    constants = {value for node in graph.nodes for value in node.operands if value.data is not None}
    room = min(_MAX_WEIGHT_BYTES, _MAX_MEMORY_SHARE * limits.global_memory_size)
    return (
        len(layers) >= _MIN_LAYERS
        and products <= _MAX_PRODUCTS_PER_CORE * cores
        and sum(value.size * value.dtype.itemsize for value in constants) <= room
    )


def start_quickly(
    graph: Graph, environment: Environment, build: Callable[[], InferenceContext]
) -> QuickStart | None:
    """Load the general kernels at the declared shapes, or return None if they cannot run them."""
    shapes, constants = [value.shape for value in graph.inputs], ConstantPool(environment.context)
    capabilities = plain_capabilities(environment.device)
    try:
        general = prepare(
            graph, shapes, environment, _GENERAL, constants, capabilities=capabilities
        )
    except (Error, NeedsData):
        return None  # If the fault is the model's, building its own plan will name it.
    with contextlib.suppress(RuntimeError):  # No thread can start.
        return QuickStart(graph, general.context, build)
    return None


class QuickStart:
    """Runs `general` until `build`, which a thread calls, has loaded the graph's own plan."""

    def __init__(
        self, graph: Graph, general: InferenceContext, build: Callable[[], InferenceContext]
    ) -> None:
        self.graph, self._general = graph, general
        self.output_shapes, self.tensor_shapes = general.output_shapes, general.tensor_shapes
        self.coming_summary = Future[Plan]()  # It outlives the model's memory.
        self._built: InferenceContext | None = None
        self._may_build = threading.Event()
        self._calls_in_a_row, self._latest_return = 0, -float("inf")
        # No daemon: a process that ends early still stores the plan, for the next one.
        self._thread = threading.Thread(None, self._build, _THREAD_NAME, [build], daemon=False)
        self._thread.start()

    @property
    def serves_next_run(self) -> bool:
        """A caller that runs flat out, as a benchmark does, waits for the model's own speed."""
        is_flat_out = self._calls_in_a_row >= _CALLS_IN_A_ROW and not self._has_paused()
        return not (self.coming_summary.done() or is_flat_out)

    def wait(self) -> InferenceContext | None:
        """Return the graph's own plan, or None if it failed to build."""
        self._may_build.set()
        self._thread.join()
        return self._built

    def run(self, inputs: Inputs, out: Sequence[NDArray[Any]] | None = None) -> list[NDArray[Any]]:
        if out is not None:
            check_destinations(out, self._general.output_regions)
        with self._counting_call():
            return self._general.run(inputs, out or ())

    def run_resident(self, inputs: Inputs) -> list[Tensor]:
        with self._counting_call():
            return self._general.run_resident(inputs)

    def _has_paused(self) -> bool:
        return time.monotonic() - self._latest_return > _PAUSE_SECONDS

    @contextlib.contextmanager
    def _counting_call(self) -> Iterator[None]:
        self._calls_in_a_row = 1 if self._has_paused() else self._calls_in_a_row + 1
        yield
        self._may_build.set()
        self._latest_return = time.monotonic()

    def _build(self, build: Callable[[], InferenceContext]) -> None:
        self._may_build.wait(_HEAD_START_SECONDS)
        try:
            self._built = build()
            self.coming_summary.set_result(self._built.summary)
        except BaseException as error:  # The next run builds again, and raises.
            self.coming_summary.set_exception(error)


def _finish_builds() -> None:
    """Keep a fork from copying the locks that a build holds."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread is not threading.current_thread():
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_builds)
