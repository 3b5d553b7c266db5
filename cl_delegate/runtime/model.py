"""Defines the model that `load` returns."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from numpy.typing import NDArray

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.driver.forks import keep_in_children
from cl_delegate.driver.lifetime import release_finished
from cl_delegate.errors import ForkError, InputError, ModelError, one_of
from cl_delegate.graph import Graph, Network, Shape, Signature, Value
from cl_delegate.options import Options
from cl_delegate.plan.format import ExecutionPlan
from cl_delegate.plan.summary import Plan, join_plans
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.destinations import has_tensors, run_into
from cl_delegate.runtime.executor.inference_context import (
    Channel,
    InferenceContext,
    Inputs,
    load_plan,
)
from cl_delegate.runtime.in_place import InPlaceUpdates
from cl_delegate.runtime.inputs import (
    TensorInfo,
    check_destinations,
    checked_input,
    filled,
    in_model_order,
    info_of,
)
from cl_delegate.runtime.session import Session
from cl_delegate.runtime.tensor import Tensor

if TYPE_CHECKING:
    from concurrent.futures import Future

    from cl_delegate.runtime.session import Runner
    from cl_delegate.tflite.metadata import Metadata


class Restoration(NamedTuple):
    """Holds a model's stored plan, and a function that parses the file if a run needs another."""

    plan: ExecutionPlan
    read_network: Callable[[], Network]


def _declared_shapes(graph: Graph) -> list[Shape]:
    return [value.shape for value in graph.inputs]


def _output_info(value: Value, shape: Shape | None) -> TensorInfo:
    """Describe an output. If only a run can tell its shape, mark unfixed sizes as changing."""
    if shape is None and not value.shape_signature:
        value = dataclasses.replace(value, shape_signature=(-1,) * len(value.shape))
    return info_of(value, shape)


def find_signature(network: Network, key: str | None) -> Signature:
    signatures = network.signatures
    if key is None and len(signatures) == 1:
        key = next(iter(signatures))
    if key is None or key not in signatures:
        known = one_of(map(repr, signatures)) or "none"
        raise InputError(f"there is no signature {key!r}; the model has: {known}")
    return signatures[key]


class Model:
    """Runs a model that `load` has compiled. Threads may share it."""

    def __init__(
        self,
        network: Network,
        options: Options,
        restoration: Restoration | None = None,
        content: bytes = b"",
    ) -> None:
        """Plan the main graph, or load the `restoration`, whose graphs have no nodes."""
        self._network: Network | None = network
        self._content = content  # The file, for its metadata. Constants are views of it anyway.
        self._is_closed = False
        self._restored: tuple[InferenceContext, Callable[[], Network]] | None = None
        self._latest: tuple[int, list[Shape], InferenceContext] | None = None
        main = network.graphs[0]
        if restoration is None:
            self._plan, shapes = self._open_planned(main, options)
        else:
            session = self._session = Session(options)
            context = load_plan(
                session.environment, restoration.plan, session.constants, options.on_progress
            )
            keep_in_children(context)
            self._restored = context, restoration.read_network
            self._plan, shapes = context.summary, context.output_shapes
        self._inputs = [info_of(value) for value in main.inputs]
        self._outputs = list(map(_output_info, main.outputs, shapes))

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    @functools.cached_property
    def metadata(self) -> Metadata:
        """What the file says about the model: labels, the scaling of inputs, attached files."""
        from cl_delegate.tflite.metadata import read_metadata

        content = self._content
        self._open_network()
        return read_metadata(content, len(self._inputs), len(self._outputs))

    @property
    def plan(self) -> Plan:
        """The plan for the input shapes that the model declares; empty if those cannot work."""
        return self._plan if isinstance(self._plan, Plan) else self._plan.result()

    @property
    def device(self) -> CLDevice:
        return self._session.environment.device

    @overload
    def run(
        self,
        *inputs: Any,
        keep_on_gpu: Literal[False] = False,
        out: Sequence[NDArray[Any]] | None = None,
    ) -> list[NDArray[Any]]: ...

    @overload
    def run(self, *inputs: Any, keep_on_gpu: Literal[True]) -> list[Tensor]: ...

    @overload
    def run(self, *inputs: Any, keep_on_gpu: bool = False, out: Sequence[Any]) -> list[Any]: ...

    def run(
        self, *inputs: Any, keep_on_gpu: bool = False, out: Sequence[Any] | None = None
    ) -> list[Any]:
        """Run the model on arrays or Tensors, and return new arrays, both in the model's order.

        The inputs may also be one dict, by name. With `keep_on_gpu` it returns Tensors, without
        waiting. With `out` it fills those arrays or Tensors.
        """
        if out is not None:
            if keep_on_gpu and not (has_tensors(out) and all(isinstance(y, Tensor) for y in out)):
                raise InputError("keep_on_gpu and an out with arrays exclude each other")
            if has_tensors(out):
                run = functools.partial(self._run, 0, inputs, keep_on_gpu=True)
                return run_into(out, run, self._inputs, self._outputs, self._session.environment)
        return self._run(0, inputs, keep_on_gpu, out)

    def stream(self, items: Iterable[Any]) -> Iterator[list[NDArray[Any]]]:
        """Yield what `run` would return for each item, which is an input or a tuple of inputs.

        It reads one item ahead, whose copies then overlap the work on the one before. It does not
        do so for a model with state, control flow or sizes that depend on data, or for an item
        that is padded to a capacity.
        """
        channels: deque[Channel] = deque()
        context, running, checked = None, None, freeing_on_failure(self._checked)
        try:
            for item in items:
                inputs = checked(0, item if isinstance(item, tuple) else (item,))
                with self._session.lock:
                    wanted = self._context_for(0, [x.shape for x in inputs])
                    if isinstance(wanted, InferenceContext):
                        if wanted is not context:
                            context, channels = wanted, deque(maxlen=2)
                        channels.append(channels[0] if len(channels) == 2 else wanted.new_channel())
                        download = wanted.start(channels[-1], inputs)
                self._free_if_closed()
                earlier, running = running, None
                results = earlier and earlier()
                if isinstance(wanted, InferenceContext):
                    running = functools.partial(wanted.finish, channels[-1], download)
                if results is not None:
                    yield results
                if running is None:  # State must not run ahead of what the caller has seen.
                    yield self._run(0, inputs, keep_on_gpu=False)
        except Exception:
            self._free_if_closed()
            if running is not None:  # A bad item does not cost the good one before it.
                yield running()
            raise
        if running is not None:
            yield running()

    def signature(
        self,
        key: str | None = None,
        *,
        keep_on_gpu: bool = False,
        in_place: Mapping[str, str] | None = None,
    ) -> Callable[..., dict[str, Any]]:
        """Return a function from named inputs to named outputs. A sole signature needs no key.

        With `keep_on_gpu` the function returns Tensors, without waiting. `in_place` maps outputs to
        the inputs that they overwrite. Those must be Tensors, and are returned as the outputs.
        """
        network = self._open_network()
        entry, updates = find_signature(network, key), None
        if in_place is not None:
            updates = InPlaceUpdates(entry, network.graphs[entry.graph], in_place)

        def run_signature(**inputs: Any) -> dict[str, Any]:
            if inputs.keys() != entry.inputs.keys():
                wanted, given = one_of(map(repr, entry.inputs)), one_of(map(repr, inputs))
                raise InputError(f"the signature takes {wanted}, not {given or 'nothing'}")
            ordered = [inputs[name] for name in sorted(inputs, key=entry.inputs.__getitem__)]
            if updates is None:
                results = self._run(entry.graph, ordered, keep_on_gpu)
            else:
                results = self._run_in_place(entry.graph, ordered, updates, keep_on_gpu)
            return {name: results[position] for name, position in entry.outputs.items()}

        return run_signature

    def reset_state(self) -> None:
        """Restore the model's variables to their state at load, if it has any."""
        try:
            with self._session.state_lock:
                self._open_network()
                self._session.state.clear()
        finally:
            self._free_if_closed()

    def close(self) -> None:
        """Free the device memory. Results that were returned stay valid.

        It never waits, so a signal handler may call it. A run that is under way, in this thread or
        another, frees the memory when it ends.
        """
        self._is_closed = True
        self._free_if_closed()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _free_if_closed(self) -> None:
        """Finish a `close` that found the lock taken. Call this after every use of the lock."""
        if self._is_closed:
            self._session.if_idle(self._free)

    def _free(self) -> None:
        self._network = self._restored = self._latest = None
        self._content = b""
        self._session.close()
        release_finished()

    def _open_planned(
        self, main: Graph, options: Options
    ) -> tuple[Plan | Future[Plan], Sequence[Shape | None]]:
        """Open the session, and return the main graph's plan summary and output shapes."""
        # A restored model needs neither, and they import every operator.
        from cl_delegate.compiler.control_flow.shape_inference import works_at_other_sizes
        from cl_delegate.compiler.passes.precision import require_named_nodes
        from cl_delegate.runtime.plans.quick_start import QuickStart

        require_named_nodes(main, options)
        self._session = Session(options)
        try:
            context = self._context_for(0, _declared_shapes(main))
            summary = context.coming_summary if isinstance(context, QuickStart) else context.summary
            return summary, context.output_shapes
        except ModelError:
            if not works_at_other_sizes(main):
                raise
            return join_plans([]), [None] * len(main.outputs)
        except BaseException:
            self._session.close()  # The error's handler may load a smaller model.
            raise

    def _open_network(self) -> Network:
        if self._is_closed or self._network is None:
            raise InputError("this model has been closed; load it again")
        return self._network

    @freeing_on_failure
    def _run(
        self, graph: int, given: Sequence[Any], keep_on_gpu: bool, out: Any = None
    ) -> list[Any]:
        inputs = self._checked(graph, given)
        try:
            with self._session.lock:
                context = self._context_for(graph, [item.shape for item in inputs])
                if keep_on_gpu:
                    return context.run_resident(inputs)
                if not isinstance(context, InferenceContext):
                    return context.run(inputs, out)
                if out is not None:
                    check_destinations(out, context.output_regions)
                return context.run(inputs, out or ())
        except ForkError:
            if keep_on_gpu:
                raise
            return self._run_in_fork(graph, inputs, out)
        finally:
            self._free_if_closed()

    @freeing_on_failure
    def _run_in_place(
        self, graph: int, given: Sequence[Any], updates: InPlaceUpdates, keep_on_gpu: bool
    ) -> list[Any]:
        expected = self._open_network().graphs[graph].inputs
        inputs = updates.checked(given, expected, self._session.environment)
        try:
            with self._session.lock:
                return updates.run(self._session, self._whole_graph(graph), inputs, keep_on_gpu)
        finally:
            self._free_if_closed()

    def _run_in_fork(self, graph: int, inputs: Inputs, out: Any) -> list[Any]:
        if self._restored is not None:
            self._network, self._restored = self._restored[1](), None
        results = self._session.run(self._open_network().graphs[graph], inputs)
        return results if out is None else filled(out, results)

    def _checked(self, graph: int, given: Sequence[Any]) -> Inputs:
        expected = self._open_network().graphs[graph].inputs
        if len(given) == 1 and isinstance(given[0], dict) and graph == 0:
            given = in_model_order(given[0], self._open_network())
        if len(given) != len(expected):
            names = one_of(repr(value.name) for value in expected)
            raise InputError(f"the model takes {len(expected)} inputs ({names}), not {len(given)}")
        return [
            checked_input(item, value, self._session.environment)
            for item, value in zip(given, expected, strict=True)
        ]

    def _context_for(self, graph: int, shapes: list[Shape]) -> Runner:
        if self._latest is not None and self._latest[:2] == (graph, shapes):
            return self._latest[2]
        self._latest = None  # The plan cache may want its memory back.
        context = self._find_context(graph, shapes)
        if isinstance(context, InferenceContext):
            self._latest = graph, shapes, context
        return context

    def _find_context(self, graph: int, shapes: list[Shape]) -> Runner:
        source = self._open_network().graphs[graph]
        if self._restored is not None and graph == 0 and shapes == _declared_shapes(source):
            return self._restored[0]
        source = self._whole_graph(graph)
        try:
            return self._session.context_for(source, shapes)
        except ModelError as error:
            if shapes == _declared_shapes(source):
                raise
            raise InputError(f"the input shapes {list(shapes)} do not work: {error}") from None

    def _whole_graph(self, graph: int) -> Graph:
        """Return a graph with its nodes, for which a restored model must parse its file."""
        if self._restored is not None:
            context, read_network = self._restored
            network = read_network()
            self._session.plans.adopt(network.graphs[0], context)
            self._network, self._restored = network, None
        return self._open_network().graphs[graph]


def store_outline(model: Model, file_digest: str) -> None:
    """Let the next `load` of that file go straight to the stored plan, if the model is one plan."""
    network, session = model._open_network(), model._session
    if session.stored and session.is_one_plan(network.graphs[0]):
        session.stored.write_model(file_digest, network)


def environment_of_model(model: Model) -> Environment:
    return model._session.environment


def cached_contexts(model: Model) -> list[InferenceContext]:
    """Return the loaded plans in the model's plan cache."""
    return [segment.context for segment in model._session.plans.segments.values()]
