"""The C callbacks. They are created once, are never freed, and find Python objects by id."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Protocol, cast

from cl_delegate.delegate import abi
from cl_delegate.delegate.abi import ffi


class Kernel(Protocol):
    """The kernel that runs one partition."""

    def prepare(self, context: Any) -> None: ...

    def invoke(self, context: Any) -> None: ...

    def detach(self) -> None:
        """Stop using the context, which may be about to end. A later `prepare` may follow."""


# Creates a kernel from a partition's node, input and output indices.
KernelFactory = Callable[[Sequence[int], Sequence[int], Sequence[int]], Kernel]
# Chooses the nodes to claim in a subgraph, given its context.
Claimer = Callable[[Any], tuple[Sequence[int], KernelFactory | None]]

_numbers = itertools.count(1)
# The object and the function of each method. A WeakMethod can print an error while Python exits.
_claimers: dict[int, tuple[weakref.ref[Any], Callable[..., Any]]] = {}
_factories: dict[int, KernelFactory] = {}  # By context address, during ReplaceNodeSubsets.
_kernels: dict[int, Kernel | BaseException] = {}


def native_delegate(claimer: Claimer) -> int:
    """Create a TfLiteDelegate and return its address. It holds the method `claimer` weakly."""
    number = next(_numbers)
    method, known = cast(MethodType, claimer), _claimers
    _claimers[number] = weakref.ref(method.__self__, lambda _: known.pop(number)), method.__func__
    fields = {"data": ffi.cast("void*", number), "Prepare": _claim}
    fields["flags"] = abi.ALLOW_DYNAMIC_TENSORS
    return abi.address_of(abi.immortal(ffi.new("Delegate*", fields)))


def _report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Report an exception, which cannot cross C, as the text of LiteRT's RuntimeError."""
    if traceback is not None:
        context = traceback.tb_frame.f_locals["context"]
        message = f"cl-delegate: {kind.__name__}: {error}".encode(errors="replace")
        context.ReportError(context, b"%s", ffi.new("char[]", message))


def _callback(signature: str, **on_error: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: abi.immortal(ffi.callback(signature, function, **on_error))


@_callback("int(Context*, Delegate*)", error=abi.ERROR, onerror=_report)
def _claim(context: Any, delegate: Any) -> int:
    if (claimer := _claimers.get(abi.address_of(delegate.data))) is None:
        raise RuntimeError("the delegate was destroyed before its interpreter")
    owner, function = claimer
    nodes, factory = function(owner(), context)
    if not nodes or factory is None:
        return abi.OK
    _factories[abi.address_of(context)] = factory
    try:
        return int(
            context.ReplaceNodeSubsets(context, _registration[0], abi.int_array(nodes), delegate)
        )
    finally:
        del _factories[abi.address_of(context)]


@_callback("void*(Context*, const char*, size_t)", onerror=_report)
def _init(context: Any, parameters: Any, length: int) -> Any:
    number, partition = next(_numbers), ffi.cast("Partition*", parameters)
    try:
        lists = map(abi.integers, (partition.nodes, partition.inputs, partition.outputs))
        _kernels[number] = _factories[abi.address_of(context)](*lists)
    except BaseException as error:  # LiteRT ignores a failure here, so `prepare` reports it.
        _kernels[number] = error
    return ffi.cast("void*", number)


@_callback("void(Context*, void*)", onerror=lambda *failure: None)
def _free(context: Any, user_data: Any) -> None:
    kernel = _kernels.pop(abi.address_of(user_data), None)
    if kernel is not None and not isinstance(kernel, BaseException):
        kernel.detach()


def _kernel_of(node: Any) -> Kernel:
    kernel = _kernels[abi.address_of(node.user_data)]
    if isinstance(kernel, BaseException):
        raise kernel
    return kernel


@_callback("int(Context*, Node*)", error=abi.ERROR, onerror=_report)
def _prepare(context: Any, node: Any) -> int:
    _kernel_of(node).prepare(context)
    return abi.OK


@_callback("int(Context*, Node*)", error=abi.ERROR, onerror=_report)
def _invoke(context: Any, node: Any) -> int:
    _kernel_of(node).invoke(context)
    return abi.OK


_registration = abi.immortal(
    ffi.new(
        "Registration*",
        {
            "init": _init,
            "free": _free,
            "prepare": _prepare,
            "invoke": _invoke,
            "builtin_code": abi.DELEGATE_CODE,
            "custom_name": abi.immortal(ffi.new("char[]", b"cl-delegate")),
            "version": 1,
        },
    )
)
