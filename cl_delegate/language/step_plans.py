"""Gets the plan of each step of a language model, from disk or from the compiler."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING

from cl_delegate.errors import InputError
from cl_delegate.language.container import Container
from cl_delegate.language.layout import Layout
from cl_delegate.language.metadata import Metadata
from cl_delegate.options import Options
from cl_delegate.plan.mapped_file import digest_of
from cl_delegate.runtime.executor.inference_context import InferenceContext, load_plan
from cl_delegate.runtime.session import Session

if TYPE_CHECKING:
    from cl_delegate.language.step_graphs import StepGraphs


def step_graphs(
    container: Container, metadata: Metadata, options: Options, max_buffer: int
) -> StepGraphs:
    from cl_delegate.language.step_graphs import StepGraphs  # A warm start needs no compiler.

    if options.float32_nodes:
        raise InputError(
            "float32_nodes cannot name the nodes of a language model, which has several graphs; "
            "precision='f32' keeps them all in float32"
        )
    with container.naming_errors():
        return StepGraphs(container, metadata, options.precision != "f32", max_buffer)


class StepPlans:
    """Loads each step when it is first needed. All steps share the weights on the device.

    A stored plan refers to the weights in the model's file, and holds no copy of them.
    """

    def __init__(
        self, container: Container, metadata: Metadata, session: Session, options: Options
    ):
        self._container, self._metadata = container, metadata
        self._session, self._options = session, options
        self._digest = digest_of(container.content) if session.stored else ""
        self.loaded: dict[str, InferenceContext] = {}
        stored, key = session.stored, self._key("layout")
        if stored and (fields := stored.read_json(key)):
            self.layout = Layout(**fields)
        else:
            self.layout = self._graphs.layout
            if stored and key:
                stored.write_json(key, dataclasses.asdict(self.layout))

    def get(self, step: str) -> InferenceContext:
        if step not in self.loaded:
            self._container.require_unchanged()
            self.loaded[step] = self._restore(step) or self._compile(step)
        return self.loaded[step]

    def close(self) -> None:
        """Drop the plans, and the mapping of the file."""
        self.loaded.clear()
        for name in ("_graphs", "_container"):
            vars(self).pop(name, None)

    @functools.cached_property
    def _graphs(self) -> StepGraphs:
        max_buffer = self._session.environment.device.limits.max_allocation_size
        return step_graphs(self._container, self._metadata, self._options, max_buffer)

    def _key(self, *subject: str) -> str | None:
        stored = self._session.stored
        return stored.key(self._digest, *subject) if stored else None

    def _restore(self, step: str) -> InferenceContext | None:
        session, key = self._session, self._key("step", step)
        if not session.stored or not (plan := session.stored.read(key, self._container.content)):
            return None
        return load_plan(session.environment, plan, session.constants, self._options.on_progress)

    def _compile(self, step: str) -> InferenceContext:
        from cl_delegate.runtime.plans.building import prepare

        graphs, session = self._graphs, self._session
        environment, constants = session.environment, session.constants
        with self._container.naming_errors():
            graph = graphs.graph(step)
            shapes = [value.shape for value in graph.inputs]
            _, plan, context = prepare(graph, shapes, environment, self._options, constants)
        if session.stored and (key := self._key("step", step)):
            session.stored.write(key, plan, lambda b: constants.content_of(b, environment.queue))
        return context
