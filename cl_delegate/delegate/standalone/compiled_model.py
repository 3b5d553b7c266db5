"""A replacement for LiteRT 2's CompiledModel, which needs no LiteRT."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from cl_delegate.compiler.control_flow.shape_inference import works_at_other_sizes
from cl_delegate.compiler.passes.precision import require_named_nodes
from cl_delegate.delegate.standalone.entry_point import EntryPoint, Port, entry_points
from cl_delegate.delegate.standalone.litert_errors import also, raising
from cl_delegate.delegate.standalone.tensor_buffer import TensorBuffer
from cl_delegate.errors import Error, InputError, ModelError, UnsupportedError, one_of
from cl_delegate.options import Options, make_options, options_for_model
from cl_delegate.runtime.session import Session
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import ModelSource

# LiteRT's numbers: flags of its HardwareAccelerator, and types of buffer.
_CPU_OR_GPU = 0b11
_HOST_MEMORY, _OPENCL_BUFFER = 1, 10


def _options_for(hardware_accel: Any, litert_options: Any, keywords: Mapping[str, Any]) -> Options:
    if hardware_accel is not None and litert_options is not None:
        raise InputError("pass either options or hardware_accel, not both")
    if litert_options is not None:
        if not hasattr(litert_options, "hardware_accelerators"):
            raise InputError("options takes LiteRT's Options. Give those of `load` as keywords.")
        hardware_accel = litert_options.hardware_accelerators
    if not isinstance(hardware_accel, int | None):
        raise InputError(f"hardware_accel takes a HardwareAccelerator, not {hardware_accel!r}")
    if hardware_accel is not None and not hardware_accel & _CPU_OR_GPU:
        raise UnsupportedError("the model may run on neither a GPU nor a CPU, so it needs LiteRT")
    options = make_options(**keywords)
    if litert_options is not None and litert_options.gpu_options.enforce_f32:
        return dataclasses.replace(options, precision="f32")
    return options


class CompiledModel:
    """Runs a model from and to `TensorBuffer`s on the device. It has the methods of LiteRT's."""

    def __init__(self, source: ModelSource, options: Options, environment: Any) -> None:
        self._environment = environment
        is_file = isinstance(source, str | os.PathLike)
        with raising(RuntimeError):
            network = read_network(source)
            require_named_nodes(network.graphs[0], options)
            self._session = Session(options_for_model(options, is_file))
            self._entries: list[EntryPoint] | None = entry_points(network, self._session)
            for entry in self._entries:
                try:
                    entry.plan()
                except ModelError:
                    if not works_at_other_sizes(entry.graph):
                        raise

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: Any = None,
        environment: Any = None,
        options: Any = None,
        **load_options: Any,
    ) -> CompiledModel:
        """Compile a model for the device. Further keywords are the `Options` of `load`."""
        with raising(ValueError):
            chosen = _options_for(hardware_accel, options, load_options)
        return cls(model_path, chosen, environment)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: Any = None,
        environment: Any = None,
        options: Any = None,
        **load_options: Any,
    ) -> CompiledModel:
        """Compile a model's bytes. The other arguments are those of `from_file`."""
        with raising(ValueError):
            chosen = _options_for(hardware_accel, options, load_options)
        return cls(model_data, chosen, environment)

    @property
    def environment(self) -> Any:
        """The LiteRT Environment that was given, if any. Its library paths are not needed here."""
        return self._environment

    def close(self) -> None:
        """Free the device memory. Buffers stay valid."""
        self._entries = None
        self._session.if_idle(self._session.close)

    def __enter__(self) -> CompiledModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def is_fully_accelerated(self) -> bool:
        """Return True, since a model with an unsupported node does not load."""
        return True

    def get_num_signatures(self) -> int:
        return len(self._open_entries())

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {entry.key: entry.names() for entry in self._open_entries()}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        entry = self._at(index)
        return {"key": entry.key, **entry.names()}

    def get_signature_index(self, key: str) -> int:
        """Return a signature's index, or -1 if there is none of that name."""
        keys = [entry.key for entry in self._open_entries()]
        return keys.index(key) if key in keys else -1

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return {port.name: port.details() for port in self._named(signature_key).inputs}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return {port.name: port.details() for port in self._named(signature_key).plan()}

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return _requirements(_pick(self._at(signature_index).inputs, input_index, "input"))

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return _requirements(_pick(self._at(signature_index).plan(), output_index, "output"))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return list(map(self._buffer_for, self._at(signature_index).inputs))

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return list(map(self._buffer_for, self._at(signature_index).plan()))

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        return self._buffer_for(_find(self._named(signature_key).inputs, input_name))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        return self._buffer_for(_find(self._named(signature_key).plan(), output_name))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """Give an input another shape. Create new buffers afterwards."""
        entry = self._at(signature_index)
        entry.resize(_pick(entry.inputs, input_index, "input"), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        entry = self._named(signature_key, ValueError)
        entry.resize(_find(entry.inputs, input_name, ValueError), dims, strict)

    def run_by_index(
        self, signature_index: int, input_buffers: Sequence[Any], output_buffers: Sequence[Any]
    ) -> None:
        """Enqueue a run. Reading an output buffer waits for it."""
        try:
            self._at(signature_index).run(input_buffers, output_buffers)
        except Error as error:
            raise also(RuntimeError, error) from error.__cause__

    def run_by_name(
        self, signature_key: str, input_map: Mapping[str, Any], output_map: Mapping[str, Any]
    ) -> None:
        names = self._named(signature_key).names()
        for side, given in (("inputs", input_map), ("outputs", output_map)):
            if given.keys() != set(names[side]):
                message = f"the {side} are {one_of(names[side])}, not {one_of(given) or 'none'}"
                raise also(RuntimeError, InputError(message))
        self.run_by_index(
            self.get_signature_index(signature_key),
            [input_map[name] for name in names["inputs"]],
            [output_map[name] for name in names["outputs"]],
        )

    def _buffer_for(self, port: Port) -> TensorBuffer:
        return TensorBuffer(port.shape, port.value.dtype, self._session.environment)

    def _open_entries(self) -> list[EntryPoint]:
        if self._entries is None:
            raise also(RuntimeError, InputError("this model has been closed; load it again"))
        return self._entries

    def _at(self, index: int) -> EntryPoint:
        entry: EntryPoint = _pick(self._open_entries(), index, "signature")
        return entry

    def _named(self, key: str, builtin: type[Exception] = RuntimeError) -> EntryPoint:
        if (index := self.get_signature_index(key)) < 0:
            known = one_of(map(repr, self.get_signature_list()))
            raise also(
                builtin, InputError(f"there is no signature {key!r}; the model has: {known}")
            )
        return self._at(index)


def _pick(items: Sequence[Any], index: int, what: str) -> Any:
    if not isinstance(index, numbers.Integral) or not 0 <= index < len(items):
        raise also(RuntimeError, InputError(f"there is no {what} {index!r}, of {len(items)}"))
    return items[index]


def _find(ports: Sequence[Port], name: str, builtin: type[Exception] = RuntimeError) -> Port:
    by_name = {port.name: port for port in ports}
    if name not in by_name:
        raise also(builtin, InputError(f"there is no tensor {name!r}, only {one_of(by_name)}"))
    return by_name[name]


def _requirements(port: Port) -> dict[str, Any]:
    size = math.prod(port.shape) * port.value.dtype.itemsize
    return {"buffer_size": size, "supported_types": [_HOST_MEMORY, _OPENCL_BUFFER]}
