"""Defines Python's operators on a Tensor. Each calls the eager function of the same meaning.

Eager functions depend on Tensor, so the package connects the two by setting `find_function`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Tensor = TypeVar("_Tensor")

find_function: Any = None  # Returns the eager function with a given name.


def _unary(name: str) -> Callable[[_Tensor], _Tensor]:
    def method(self: Any, *others: Any) -> Any:
        return find_function(name)(self, *others)

    return method


def _binary(name: str) -> Callable[[_Tensor, Any], _Tensor]:
    def method(self: Any, *others: Any) -> Any:
        return find_function(name)(self, *others)

    return method


def _reflected(name: str) -> Callable[[_Tensor, Any], _Tensor]:
    def method(self: Any, *others: Any) -> Any:
        return find_function(name)(*others, self)

    return method


class TensorOperators:
    __array_priority__ = 100  # So that `array + tensor` stays on the device too.

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift"), _reflected("right_shift")
    __lt__, __gt__ = _binary("less"), _reflected("less")
    __le__, __ge__ = _binary("less_equal"), _reflected("less_equal")
    __eq__: Any = _binary("equal")
    __ne__: Any = _binary("not_equal")
    __hash__ = object.__hash__
    __neg__ = _unary("negative")
    __abs__ = _unary("abs")
    __invert__ = _unary("bitwise_not")
    __getitem__ = _binary("index")
    __iter__ = None  # Or Python would iterate by indexing, with a launch for each item.

    def astype(self: _Tensor, dtype: Any) -> _Tensor:
        """Return a Tensor of another element type, as `cast` does."""
        converted: _Tensor = find_function("cast")(self, dtype)
        return converted
