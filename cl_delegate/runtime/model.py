"""`load`, and the model that it returns."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from numpy.typing import NDArray

from cl_delegate.cl import CLDevice
from cl_delegate.compiler.forecast import works_at_other_sizes
from cl_delegate.compiler.plan import Plan
from cl_delegate.compiler.precision import require_named_nodes
from cl_delegate.errors import InputError, ModelError, one_of
from cl_delegate.graph import Network, Shape, Signature, Value
from cl_delegate.options import Options, TensorStorageType, make_options
from cl_delegate.runtime.inference_context import Channel, InferenceContext, Inputs
from cl_delegate.runtime.inputs import TensorInfo, check_destinations, checked_input, info_of
from cl_delegate.runtime.session import Session
from cl_delegate.runtime.staged_run import StagedGraph
from cl_delegate.runtime.tensor import Tensor
from cl_delegate.tflite.reader import ModelSource, read_network


def load(
    path_or_bytes: ModelSource,
    device: Any = None,
    precision: str = "f32",
    storage: TensorStorageType | str | None = None,
    **options: Any,
) -> Model:
    """Reads a .tflite model, and compiles it for a device. `Options` lists the other keywords."""
    chosen = make_options(device=device, precision=precision, storage=storage, **options)
    return Model(read_network(path_or_bytes), chosen)


def _output_info(value: Value, shape: Shape | None) -> TensorInfo:
    """If only a run can tell the shape, any size that the file does not fix may change."""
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
    """A model that is ready to run; `load` makes one. Threads may share it."""

    def __init__(self, network: Network, options: Options) -> None:
        self._network: Network | None = network
        main = network.graphs[0]
        require_named_nodes(main, options)
        self._session = Session(options)
        try:
            context = self._context_for(0, [value.shape for value in main.inputs])
            self._plan, shapes = context.plan, context.output_shapes
        except ModelError:
            if not works_at_other_sizes(main):
                raise
            self._plan, shapes = Plan._joined([]), [None] * len(main.outputs)
        except BaseException:
            self._session.close()  # The error's handler may load a smaller model.
            raise
        self._inputs = [info_of(value) for value in main.inputs]
        self._outputs = list(map(_output_info, main.outputs, shapes))

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    @property
    def plan(self) -> Plan:
        """The plan for the input shapes that the model declares; empty if those cannot work."""
        return self._plan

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

    def run(
        self, *inputs: Any, keep_on_gpu: bool = False, out: Sequence[NDArray[Any]] | None = None
    ) -> list[Any]:
        """Takes arrays or Tensors, and returns new arrays, both in the model's order.

        With `keep_on_gpu` it returns Tensors, without waiting. With `out` it fills those arrays.
        """
        if keep_on_gpu and out is not None:
            raise InputError("keep_on_gpu and out exclude each other")
        return self._run(0, inputs, keep_on_gpu, out)

    def stream(self, items: Iterable[Any]) -> Iterator[list[NDArray[Any]]]:
        """Yields what `run` would for each item: an input, or a tuple of them.

        It takes one item ahead, whose copies then overlap the work on the one before; but not
        for a model with state, control flow or sizes that data decide.
        """
        channels: deque[Channel] = deque()
        context, running = None, None
        try:
            for item in items:
                inputs = self._checked(0, item if isinstance(item, tuple) else (item,))
                with self._session.lock:
                    wanted = self._context_for(0, [x.shape for x in inputs])
                    if isinstance(wanted, InferenceContext):
                        if wanted is not context:
                            context, channels = wanted, deque(maxlen=2)
                        channels.append(channels[0] if len(channels) == 2 else wanted.new_channel())
                        download = wanted.start(channels[-1], inputs)
                earlier, running = running, None
                results = earlier and earlier()
                if isinstance(wanted, InferenceContext):
                    running = functools.partial(wanted.finish, channels[-1], download)
                if results is not None:
                    yield results
                if running is None:  # State must not run ahead of what the caller has seen.
                    yield self._run(0, inputs, keep_on_gpu=False)
        except Exception:
            if running is not None:  # A bad item does not cost the good one before it.
                yield running()
            raise
        if running is not None:
            yield running()

    def signature(self, key: str | None = None) -> Callable[..., dict[str, Any]]:
        """A function from inputs by name to outputs by name. A sole signature needs no key."""
        entry = find_signature(self._open_network(), key)

        def run_signature(**inputs: Any) -> dict[str, Any]:
            if inputs.keys() != entry.inputs.keys():
                wanted, given = one_of(map(repr, entry.inputs)), one_of(map(repr, inputs))
                raise InputError(f"the signature takes {wanted}, not {given or 'nothing'}")
            ordered = [inputs[name] for name in sorted(inputs, key=entry.inputs.__getitem__)]
            results = self._run(entry.graph, ordered, keep_on_gpu=False)
            return {name: results[position] for name, position in entry.outputs.items()}

        return run_signature

    def reset_state(self) -> None:
        """Returns the model to its state at load. A model without variables is always in it."""
        with self._session.lock:
            self._open_network()
            self._session.state.clear()

    def close(self) -> None:
        """Frees the device memory. Results that were returned stay valid."""
        with self._session.lock:
            self._network = None
            self._session.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_network(self) -> Network:
        if self._network is None:
            raise InputError("this model has been closed; load it again")
        return self._network

    def _run(
        self, graph: int, given: Sequence[Any], keep_on_gpu: bool, out: Any = None
    ) -> list[Any]:
        inputs = self._checked(graph, given)
        with self._session.lock:
            context = self._context_for(graph, [item.shape for item in inputs])
            if isinstance(context, StagedGraph):
                return context.run_resident(inputs) if keep_on_gpu else context.run(inputs, out)
            if out is not None:
                check_destinations(out, context.output_regions)
            return context.run_resident(inputs) if keep_on_gpu else context.run(inputs, out or ())

    def _checked(self, graph: int, given: Sequence[Any]) -> Inputs:
        expected = self._open_network().graphs[graph].inputs
        if len(given) != len(expected):
            names = one_of(repr(value.name) for value in expected)
            raise InputError(f"the model takes {len(expected)} inputs ({names}), not {len(given)}")
        return [
            checked_input(item, value, self._session.environment)
            for item, value in zip(given, expected, strict=True)
        ]

    def _context_for(self, graph: int, shapes: Sequence[Shape]) -> InferenceContext | StagedGraph:
        source = self._open_network().graphs[graph]
        try:
            return self._session.context_for(source, shapes)
        except ModelError as error:
            if list(shapes) == [value.shape for value in source.inputs]:
                raise
            raise InputError(f"the input shapes {list(shapes)} do not work: {error}") from None
