"""The plans of one model on one device, by graph and input shapes."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.constant_pool import ConstantPool
from cl_delegate.runtime.inference_context import InferenceContext, Inputs, prepare


class Session:
    """Keeps the most recent plans, which share their weights. Hold `lock` to use one."""

    def __init__(self, options: Options, max_plans: int = 8) -> None:
        self.environment = Environment.shared(options.device)._caching_in(options.cache_dir)
        self.lock = threading.Lock()
        self.contexts: OrderedDict[Hashable, InferenceContext] = OrderedDict()
        self._options, self._max_plans = options, max_plans
        self._constants = ConstantPool(self.environment.context)
        self._process = os.getpid()

    def context_for(self, graph: Graph, shapes: Sequence[Shape]) -> InferenceContext:
        if os.getpid() != self._process:
            raise DeviceError("a model does not survive a fork; load it in a 'spawn' worker")
        key = (graph, *shapes)
        if key not in self.contexts:
            built = prepare(graph, shapes, self.environment, self._options, self._constants)
            self.contexts[key] = built[1]
            if len(self.contexts) > self._max_plans:
                self.contexts.popitem(last=False)
        self.contexts.move_to_end(key)
        return self.contexts[key]

    def run(self, graph: Graph, inputs: Inputs) -> list[NDArray[Any]]:
        with self.lock:
            return self.context_for(graph, [item.shape for item in inputs]).run(inputs)
