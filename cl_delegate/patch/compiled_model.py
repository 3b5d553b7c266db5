"""The `CompiledModel` that a patched program gets."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cl_delegate.delegate.standalone import compiled_model
from cl_delegate.delegate.standalone.tensor_buffer import TensorBuffer
from cl_delegate.errors import Error, UnsupportedError
from cl_delegate.patch import fallback, settings

_MODULE = "ai_edge_litert.compiled_model"
_NPU = 4


class CompiledModel(compiled_model.CompiledModel):
    """Compiles for the GPU. LiteRT's class takes no delegate, so it gets other models whole."""

    @classmethod
    def from_file(  # type: ignore[override]
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: Any = None,
        environment: Any = None,
        options: Any = None,
    ) -> Any:
        return _compile(super().from_file, model_path, hardware_accel, environment, options)

    @classmethod
    def from_buffer(  # type: ignore[override]
        cls,
        model_data: bytes,
        hardware_accel: Any = None,
        environment: Any = None,
        options: Any = None,
    ) -> Any:
        return _compile(super().from_buffer, model_data, hardware_accel, environment, options)


def _compile(
    ours: Callable[..., Any], source: Any, accelerators: Any, environment: Any, options: Any
) -> Any:
    name, arguments = fallback.name_of(source), (source, accelerators, environment, options)
    theirs = next(fallback.installed([_MODULE], "CompiledModel"), None)
    try:
        if theirs and (getattr(options, "hardware_accelerators", accelerators) or 0) & _NPU:
            raise UnsupportedError("the program asks for an NPU")
        if settings.leaves_nodes_to_litert():
            raise UnsupportedError("the options leave nodes to LiteRT")
        model = ours(*arguments, **settings.load_options())
    except Error as error:
        if not theirs or not fallback.may_fall_back(error):
            raise
        try:
            model = getattr(_taking_our_buffers(theirs), ours.__name__)(*arguments)
        except (ValueError, RuntimeError):
            raise error from None
        fallback.warn(name, "in LiteRT's own CompiledModel", error)
    else:
        fallback.announce(name)
    return model


@functools.cache
def _taking_our_buffers(theirs: Any) -> Any:
    """Subclass LiteRT's class, so that it can feed a model on the GPU and be fed by one."""

    class CompiledModel(theirs):  # type: ignore[misc]
        def run_by_index(
            self, signature_index: int, input_buffers: Sequence[Any], output_buffers: Sequence[Any]
        ) -> None:
            names = self.get_signature_by_index(signature_index)
            if any(isinstance(item, TensorBuffer) for item in (*input_buffers, *output_buffers)):
                inputs = dict(zip(names["inputs"], input_buffers, strict=True))
                outputs = dict(zip(names["outputs"], output_buffers, strict=True))
                return self.run_by_name(names["key"], inputs, outputs)
            super().run_by_index(signature_index, input_buffers, output_buffers)

        def run_by_name(
            self, signature_key: str, input_map: Mapping[str, Any], output_map: Mapping[str, Any]
        ) -> None:
            inputs, outputs = dict(input_map), dict(output_map)
            for name in _names_of_ours(input_map):
                inputs[name] = self.create_input_buffer_by_name(signature_key, name)
                inputs[name].write(np.asarray(input_map[name]))
            for name in _names_of_ours(output_map):
                outputs[name] = self.create_output_buffer_by_name(signature_key, name)
            super().run_by_name(signature_key, inputs, outputs)
            for name in _names_of_ours(output_map):
                details = outputs[name].get_tensor_details()
                result = outputs[name].read(math.prod(details["shape"]), details["dtype"])
                output_map[name].write(result)

    return CompiledModel


def _names_of_ours(buffers: Mapping[str, Any]) -> list[str]:
    return [name for name, buffer in buffers.items() if isinstance(buffer, TensorBuffer)]
