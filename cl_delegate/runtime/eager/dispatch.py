"""Runs one operator at once, as a graph of a single node."""

from __future__ import annotations

import dataclasses
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cl_delegate import dtypes
from cl_delegate.cl import Environment
from cl_delegate.compiler.passes.specialization import specialize
from cl_delegate.driver.shutdown import would_deadlock
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import InputError, ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.options import Options
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.foreign_arrays import host_view_of
from cl_delegate.runtime.plans.building import prepare
from cl_delegate.runtime.tensor import (
    Tensor,
    environment_of,
    host_data_of,
    is_device_array,
    is_small,
    tensor,
)

_MAX_PLANS = 64
_lock = threading.RLock()
_plans: OrderedDict[Hashable, InferenceContext] = OrderedDict()


@dataclasses.dataclass(frozen=True)
class Constant:
    """Marks an operand whose value the plan is made for: a shape, an axis, or weights to pack."""

    data: Any


@freeing_on_failure
def as_operands(*items: Any) -> list[Any]:
    """Convert operands to Tensors or arrays. Python numbers take the others' type, or 32 bits.

    Beside a Tensor, so do arrays of float64 and int64, the types that numpy gives to such numbers.
    """
    known = list(map(_as_ours, items))
    if beside := [x.dtype for x in known if isinstance(x, Tensor)]:
        known = [_narrowed(x, beside[0]) for x in known]
    typed = [x.dtype for x in known if isinstance(x, Tensor | np.ndarray | np.generic)]
    try:
        loose = [x if isinstance(x, Tensor) else np.asarray(x) for x in known]
    except ValueError as error:
        raise InputError(f"an operand is not an array: {error}") from None
    kinds = {x.dtype.kind for x in loose}
    default = np.dtype(np.float32 if "f" in kinds else np.bool_ if kinds == {"b"} else np.int32)
    return [
        x if isinstance(given, Tensor) else _host_operand(given, x, (typed or [default])[0])
        for given, x in zip(known, loose, strict=True)
    ]


def _as_ours(item: Any) -> Any:
    if isinstance(item, Tensor | np.ndarray | np.generic | int | float | complex | list | tuple):
        return item
    if is_device_array(item):
        return tensor(item)
    array = host_view_of(item, "an operand")
    return array if hasattr(item, "__dlpack__") or hasattr(item, "read") else item


def _narrowed(item: Any, dtype: np.dtype[Any]) -> Any:
    is_wide = isinstance(item, np.ndarray | np.generic) and item.dtype in (np.float64, np.int64)
    return _converted(item, np.asarray(item), dtype) if is_wide and item.dtype != dtype else item


def _host_operand(given: Any, array: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(given, np.ndarray | np.generic) or array.dtype.kind not in "biuf":
        return dtypes.host_array(array, None, "an operand")
    return _converted(given, array, dtype)


def _converted(given: Any, array: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f" and (array.dtype.kind == "f" or not np.array_equal(converted, array)):
        raise InputError(f"{given!r} is not a value of {dtype}, the other operand's type")
    return converted


@freeing_on_failure
def call(
    op: str,
    operands: Sequence[Any],
    options: Any = None,
    dtype: DTypeLike | None = None,
    conv_variant: str | None = None,
) -> Tensor:
    """Run an operator on Tensors, arrays, Constants or None.

    The result has `dtype`, or else the type of the first operand that is not a constant.
    """
    claim_driver()
    environment = _common_environment(operands)
    inputs = [item for item in operands if item is not None and not isinstance(item, Constant)]
    result_type = np.dtype(inputs[0].dtype if dtype is None else dtype)
    key = (environment, op, options, result_type, conv_variant, *map(_identity, operands))
    try:
        if (folded := _on_host(op, operands, options, result_type)) is not None:
            return tensor(folded, device=environment)
        if would_deadlock(_lock):  # The interrupted call may be using any of the shared plans.
            graph = _graph(op, operands, options, result_type)
            return _prepare(graph, environment, conv_variant).run_resident(inputs)[0]
        with _lock:
            if key not in _plans:
                graph = _graph(op, operands, options, result_type)
                _plans[key] = _prepare(graph, environment, conv_variant)
            _plans.move_to_end(key)
            if len(_plans) > _MAX_PLANS:
                _plans.popitem(last=False)
            return _plans[key].run_resident(inputs)[0]
    except (ModelError, UnsupportedError) as error:
        if not str(error).startswith("node "):
            raise  # It is about the device or the variant, and not the operands.
        raise InputError(f"{op}: {str(error).partition(': ')[2]}") from None


def _common_environment(operands: Sequence[Any]) -> Environment:
    environments = [environment_of(item) for item in operands if isinstance(item, Tensor)]
    if any(other.queue is not environments[0].queue for other in environments):
        raise InputError("the operands are Tensors of different devices or queues")
    return environments[0] if environments else Environment.shared()


def _identity(operand: Any) -> Hashable:
    if isinstance(operand, Constant):
        data = np.asarray(operand.data, order="C")
        return data.shape, data.dtype, hashlib.sha256(data.tobytes()).digest()
    return None if operand is None else (operand.shape, operand.dtype)


def _graph(op: str, operands: Sequence[Any], options: Any, dtype: np.dtype[Any]) -> Graph:
    def value_of(item: Any) -> Value:
        if isinstance(item, Constant):
            return Value.constant(np.array(item.data))
        return Value("operand", item.shape, item.dtype)

    values = [None if item is None else value_of(item) for item in operands]
    node = Node(op, values, [Value("result", (), dtype)], options, index=0)
    return Graph([node], [value for value in node.operands if value.data is None], node.outputs)


def _on_host(op: str, operands: Sequence[Any], options: Any, dtype: np.dtype[Any]) -> Any:
    """Compute a small integer or bool result on the host, or return None if that cannot be done."""
    operator = REGISTRY[op]
    if dtype.kind == "f" or not operator.expression or not operator.evaluate:
        return None
    arrays = [host_data_of(item) if isinstance(item, Tensor) else item for item in operands]
    if not all(array is not None and is_small(array.size) for array in arrays):
        return None
    return specialize(_graph(op, list(map(Constant, arrays)), options, dtype), []).outputs[0].data


def _prepare(graph: Graph, environment: Environment, variant: str | None) -> InferenceContext:
    """Load a plan whose sizes are kernel arguments, so that a new shape seldom needs a build."""
    options = Options(conv_variant=variant, chaining=False, bake_sizes=False)
    shapes = [value.shape for value in graph.inputs]
    return prepare(graph, shapes, environment, options, ConstantPool(environment.context)).context
