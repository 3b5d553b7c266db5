"""The `Interpreter` that a patched program gets. Importing this module loads no OpenCL library."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cl_delegate.delegate.stock import RUNTIMES, stock
from cl_delegate.errors import Error, UnsupportedError
from cl_delegate.patch import fallback, settings

_DELEGATE_FAILURE = "cl-delegate: "  # How an error of the delegate shows in LiteRT's message.


class Interpreter:
    """Runs a model with `cl_delegate.Interpreter`.

    A model that it cannot run goes to an installed LiteRT with `GpuDelegate`, and failing that to
    LiteRT alone. Shapes can decide this, so it may happen at any `allocate_tensors`.
    """

    _runtime = RUNTIMES[0]  # The module that the program imported this class from.
    _registerers: Sequence[Any] = ()  # Those of `InterpreterWithCustomOps`.

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        from cl_delegate.delegate.standalone.interpreter import Interpreter as Ours

        given = inspect.signature(Ours).bind(*arguments, **keywords).arguments
        if unknown := given.pop("options", None):
            raise TypeError(f"Interpreter() got an unexpected keyword argument {min(unknown)!r}")
        self._arguments, self._name = given, fallback.name_of(given.get("model_path"))
        self._resizes: dict[int, Sequence[int]] = {}
        self._uses_gpu = self._is_ours = self._is_announced = False
        delegates = given.get("experimental_delegates")
        try:
            if settings.leaves_nodes_to_litert():
                raise UnsupportedError("the options leave nodes to LiteRT")
            if self._registerers and any(self._stock_classes()):
                raise UnsupportedError("the program registers operators of its own")
            self._backend: Any = Ours(**given, **({} if delegates else settings.load_options()))
            self._uses_gpu = self._is_ours = True
        except Error as error:
            self._fall_back(error, lambda: None)

    def allocate_tensors(self) -> None:
        self._with_fallback(lambda: self._backend.allocate_tensors())

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        self._backend.resize_tensor_input(input_index, tensor_size, strict)
        self._resizes[input_index] = list(tensor_size)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._backend.set_tensor(tensor_index, value)

    def invoke(self) -> None:
        self._backend.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        if subgraph_index:  # An older LiteRT does not take it.
            return self._backend.get_tensor(tensor_index, subgraph_index)
        return self._backend.get_tensor(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Any]:
        return lambda: self._backend.tensor(tensor_index)()

    def get_signature_runner(self, signature_key: str | None = None) -> _SignatureRunner:
        return _SignatureRunner(self, signature_key)

    def get_input_details(self) -> Any:
        return self._backend.get_input_details()

    def get_output_details(self) -> Any:
        return self._backend.get_output_details()

    def get_tensor_details(self, *arguments: Any, **keywords: Any) -> Any:
        return self._backend.get_tensor_details(*arguments, **keywords)

    def get_signature_list(self) -> Any:
        return self._backend.get_signature_list()

    def num_subgraphs(self) -> Any:
        return self._backend.num_subgraphs()

    def reset_all_variables(self) -> None:
        self._backend.reset_all_variables()

    def __getattr__(self, name: str) -> Any:
        if name == "_backend":  # The constructor has failed, or has not run.
            raise AttributeError(name)
        return getattr(self._backend, name)

    def _with_fallback(self, action: Callable[[], Any]) -> Any:
        try:
            result = action()
        except (ValueError, RuntimeError) as error:
            is_lack = isinstance(error, Error) or _is_lack_of_the_delegate(error)
            if not (self._uses_gpu and is_lack) or self._holds_state():
                raise
            return self._fall_back(error, action)
        if self._is_ours and not self._is_announced:
            self._is_announced = True
            fallback.announce(self._name)
        return result

    def _holds_state(self) -> bool:
        """Return whether earlier runs may have left variables, which LiteRT could not take over."""
        if self._is_ours:
            return bool(self._backend._session.state)
        return any(bool(delegate._state()) for delegate in self._added_delegates)

    def _fall_back(self, error: Exception, action: Callable[[], Any]) -> Any:
        """Do `action` with the first of LiteRT's interpreters that can, or raise `error`."""
        path = self._arguments.get("model_path")
        if not fallback.may_fall_back(error) or (path and not os.path.exists(path)):
            raise error
        before, has_tried_delegate = dict(vars(self)), self._uses_gpu and not self._is_ours
        failure: Exception | None = None
        for make in self._stock_classes():
            for with_delegate in (False,) if has_tried_delegate else (True, False):
                try:
                    place = self._open_stock(make, with_delegate)
                    result = action()
                except Exception as raised:
                    failure = raised
                    vars(self).update(before)
                    continue
                fallback.warn(self._name, place, error)
                return result
            if not isinstance(failure, SystemError):  # Which tflite-runtime raises with NumPy 2.
                break
        if isinstance(error, UnsupportedError):
            fallback.explain_failure(self._name, failure)
        raise error

    def _open_stock(self, make: Any, with_delegate: bool) -> str:
        """Make LiteRT's interpreter the back end, and return where it runs the model."""
        from cl_delegate.delegate.gpu_delegate import GpuDelegate
        from cl_delegate.delegate.plugin.entry import gpu_delegate_behind

        arguments = dict(self._arguments)
        delegates = list(arguments.get("experimental_delegates") or ())
        ours = [found for found in map(gpu_delegate_behind, delegates) if found]
        if not with_delegate:
            delegates, ours = [item for item in delegates if not gpu_delegate_behind(item)], []
        elif not ours:
            delegates += (ours := [GpuDelegate(**settings.options)])
        if resolver := arguments.get("experimental_op_resolver_type"):
            kinds = stock(make.__module__, "OpResolverType")
            arguments["experimental_op_resolver_type"] = kinds[resolver.name]
        arguments["experimental_delegates"] = delegates
        backend = make.__new__(make)
        backend._custom_op_registerers = self._registerers  # As LiteRT's subclass does.
        backend.__init__(**arguments)
        for index, size in self._resizes.items():
            backend.resize_tensor_input(index, size)
        self._backend, self._added_delegates = backend, ours
        self._is_ours, self._uses_gpu = False, with_delegate
        if not ours or not ours[0].report.claimed:
            return "in LiteRT, without the GPU"
        claimed, declined = len(ours[0].report.claimed), len(ours[0].report.declined)
        return f"in LiteRT, with {claimed} of its {claimed + declined} nodes delegated"

    def _stock_classes(self) -> Iterator[Any]:
        return fallback.installed((self._runtime, *RUNTIMES), "Interpreter")


def _is_lack_of_the_delegate(error: Exception) -> bool:
    kinds = "UnsupportedError", "ModelError", "DeviceError"
    return any(f"{_DELEGATE_FAILURE}{kind}" in str(error) for kind in kinds)


class _SignatureRunner:
    """Follows its interpreter from one back end to the next."""

    def __init__(self, interpreter: Interpreter, key: str | None) -> None:
        self._interpreter, self._key, self._backend = interpreter, key, None
        self._current()

    def __call__(self, /, **inputs: Any) -> Any:
        return self._interpreter._with_fallback(lambda: self._current()(**inputs))

    def get_input_details(self) -> Any:
        return self._current().get_input_details()

    def get_output_details(self) -> Any:
        return self._current().get_output_details()

    def _current(self) -> Any:
        backend = self._interpreter._backend
        if backend is not self._backend:
            self._runner, self._backend = backend.get_signature_runner(self._key), backend
        return self._runner


@functools.cache
def interpreter_classes(runtime: str) -> dict[str, Any]:
    """Return the classes for one of LiteRT's modules, which they prefer when they fall back."""
    plain: Any = type("Interpreter", (Interpreter,), {"_runtime": runtime})

    class InterpreterWithCustomOps(plain):  # type: ignore[misc]
        def __init__(self, custom_op_registerers: Any = None, **keywords: Any) -> None:
            self._registerers = custom_op_registerers or ()
            super().__init__(**keywords)

    return {"Interpreter": plain, "InterpreterWithCustomOps": InterpreterWithCustomOps}


def load_delegate(library: Any, options: Mapping[str, Any] | None = None) -> Any:
    """Load a delegate for a package that is not installed, with another's function if need be."""
    from cl_delegate.delegate.standalone.delegates import load_delegate as load_ours

    load = next(fallback.installed(RUNTIMES, "load_delegate"), load_ours)
    return load(library, options)
