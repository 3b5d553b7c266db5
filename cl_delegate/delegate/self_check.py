"""The check, before any user's model, that the installed LiteRT has the structs of abi.py."""

from __future__ import annotations

import functools
import math
import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_delegate.delegate import abi, bridge
from cl_delegate.delegate.abi import ffi
from cl_delegate.delegate.importing import import_subgraph
from cl_delegate.delegate.stock import stock
from cl_delegate.errors import UnsupportedError
from cl_delegate.tflite.builder import ModelBuilder
from cl_delegate.tflite.reader import read_network

_RECOMMENDED = "2.4.1"
# LiteRT reads the delegate's two structs before anything can be checked, so an untested version is
# probed in a child process.
TESTED_VERSIONS = {"ai_edge_litert": (_RECOMMENDED, "1.2.0"), "tflite_runtime": ("2.14.0",)}
_THREADS = 3
_CHECKED_TENSORS, _MAX_RANK, _FLOAT32 = 8, 64, 1
_DELEGATE_ONLY = (
    "GetExecutionPlan",
    "GetNodeAndRegistration",
    "ReplaceNodeSubsets",
    "PreviewPartitioning",
)
_CHILD = "import sys; from cl_delegate.delegate.self_check import probe; probe(sys.argv[1])"


def require_known_abi(runtime: str) -> None:
    if failure := _failure(runtime):
        raise UnsupportedError(failure)


@functools.cache
def _failure(runtime: str) -> str | None:
    package = runtime.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "of unknown version")
    try:
        if version in TESTED_VERSIONS.get(package, ()):
            probe(runtime)
        else:
            _probe_in_child(runtime)
    except SystemError:
        return (
            f"{package} {version} cannot open any model with NumPy {np.__version__}. Install "
            f"'numpy<2', or use ai-edge-litert {_RECOMMENDED}."
        )
    except (RuntimeError, ValueError) as error:
        return (
            f"the C interface of {package} {version} is not the one that cl-delegate knows "
            f"({error}). Use ai-edge-litert {_RECOMMENDED}, or "
            "cl_delegate.Interpreter, which needs no LiteRT."
        )
    return None


def _probe_in_child(runtime: str) -> None:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _CHILD, runtime]
    child = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(last_line if child.returncode > 0 else "a test of it crashed")


def probe(runtime: str) -> None:
    """Check the structs' layout by reading, then by calling. Raise RuntimeError on a mismatch."""
    builder = ModelBuilder()
    x, constant = builder.input((2, 1, 3), name="x"), np.arange(4, dtype=np.float32).reshape(4, 1)
    model = builder.build(builder.op("ADD", x, constant, fused_activation_function="RELU6"))
    interpreter_type = stock(runtime)

    def interpreter_with(delegate: _Probe) -> Any:
        return interpreter_type(
            model_content=model, experimental_delegates=[delegate], num_threads=_THREADS
        )

    looking = _Probe(calls=False)
    interpreter = interpreter_with(looking)
    _check_layout(looking, read_network(model).graphs[0].tensors)

    calling = _Probe(calls=True)
    interpreter = interpreter_with(calling)
    interpreter.allocate_tensors()
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    _expect(result.tolist() == [7.0] * 5, "a claimed node did not run")


class _Probe:
    """A delegate, and the kernel of the one node that it claims."""

    def __init__(self, calls: bool) -> None:
        self.context_address, self.context_bytes = 0, b""
        self._calls, self._output = calls, 0
        self._pointer = bridge.native_delegate(self._claim)

    def _get_native_delegate_pointer(self) -> int:
        return self._pointer

    def _claim(self, context: Any) -> tuple[Sequence[int], bridge.KernelFactory | None]:
        self.context_address = abi.address_of(context)
        self.context_bytes = _peek(self.context_address, ffi.sizeof("Context"))
        if not self._calls:
            return [], None
        (node,) = import_subgraph(context).nodes
        _expect(node.op == "ADD", "a node has another operator")
        _expect(node.options.fused_activation_function == "RELU6", "a node has other options")
        _expect(node.constant(1).ravel().tolist() == [0, 1, 2, 3], "a constant has other data")
        _expect(abi.preview_partitions(context, [0]) == [(0,)], "the partitions differ")
        return [0], self._kernel

    def _kernel(
        self, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
    ) -> _Probe:
        (self._output,) = outputs
        return self

    def prepare(self, context: Any) -> None:
        abi.resize(context, self._output, [5])

    def invoke(self, context: Any) -> None:
        ffi.cast("float*", context.tensors[self._output].data)[0:5] = [7.0] * 5

    def detach(self) -> None:
        pass


def require_known_tensors(context: Any) -> None:
    """Check the tensors' layout in a C program, whose runtime cannot be given a probe."""
    size, start = ffi.sizeof("Tensor"), abi.address_of(context.tensors)
    try:
        for index in range(min(context.tensors_size, _CHECKED_TENSORS)):
            record = _peek(start + index * size, size)
            kind, dims = _field(record, "Tensor", "type", "i"), _field(record, "Tensor", "dims")
            if not kind:
                continue
            rank = _field(_peek(dims, 4), "IntArray", "size", "I")
            shape = _peek(dims + 4, 4 * min(rank, _MAX_RANK))
            _expect(len(shape) == 4 * rank, "a tensor's shape moved")
            if kind == _FLOAT32 and not _field(record, "Tensor", "sparsity"):
                elements = math.prod(struct.unpack(f"{rank}i", shape))
                _expect(_field(record, "Tensor", "bytes") == 4 * elements, "a tensor's size moved")
    except RuntimeError as error:
        raise UnsupportedError(
            f"the C interface of this program's TFLite is not the one that cl-delegate knows "
            f"({error})"
        ) from None


def _check_layout(seen: _Probe, tensors: Sequence[Any]) -> None:
    before, after = seen.context_bytes, _peek(seen.context_address, ffi.sizeof("Context"))
    _expect(_field(before, "Context", "tensors_size") == len(tensors), "the tensor count moved")
    threads = _field(before, "Context", "recommended_num_threads", "i")
    _expect(threads == _THREADS, "the thread count moved")
    # After delegation, LiteRT replaces some functions by stubs, which locates them without a call.
    for name in (*_DELEGATE_ONLY, "ResizeTensor", "ReportError"):
        swapped = _field(before, "Context", name) != _field(after, "Context", name)
        _expect(swapped == (name in _DELEGATE_ONLY), f"{name} moved")
    size = ffi.sizeof("Tensor")
    for index, value in enumerate(tensors):
        record = _peek(_field(after, "Context", "tensors") + index * size, size)
        dims = struct.pack(f"{1 + len(value.shape)}i", len(value.shape), *value.shape)
        name = value.name.encode()
        _expect(_field(record, "Tensor", "bytes") == 4 * value.size, "a tensor's size moved")
        _expect(
            _peek(_field(record, "Tensor", "dims"), len(dims)) == dims, "a tensor's shape moved"
        )
        _expect(_peek(_field(record, "Tensor", "name"), len(name)) == name, "a tensor's name moved")


def _field(record: bytes, kind: str, name: str, form: str = "Q") -> int:
    _expect(len(record) == ffi.sizeof(kind), f"a {kind} cannot be read")
    return int(struct.unpack_from(form, record, ffi.offsetof(kind, name))[0])


def _peek(address: int, size: int) -> bytes:
    """Read memory through a pipe, so that a bad address gives empty bytes instead of a crash."""
    reading, writing = os.pipe()
    try:
        return (
            os.read(reading, os.write(writing, ffi.buffer(ffi.cast("char*", address), size)))
            if size
            else b""
        )
    except OSError:
        return b""
    finally:
        os.close(reading)
        os.close(writing)


def _expect(condition: bool, surprise: str) -> None:
    if not condition:
        raise RuntimeError(surprise)
