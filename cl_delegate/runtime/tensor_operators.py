"""Python's operators on a Tensor. Each calls the eager function of that meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cl_delegate.runtime.tensor import Tensor


def _method(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Any, *others: Any) -> Tensor:
        from cl_delegate.runtime.eager import functions

        result: Tensor = getattr(functions, name)(
            *((*others, self) if reflected else (self, *others))
        )
        return result

    return method


def _both_ways(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _method(name), _method(name, reflected=True)


class TensorOperators:
    __array_priority__ = 100  # So that `array + tensor` stays on the device too.

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__: Any = _method("equal")
    __ne__: Any = _method("not_equal")
    __hash__ = object.__hash__
    __neg__ = _method("negative")
    __abs__ = _method("abs")
    __invert__ = _method("bitwise_not")
    __getitem__ = _method("_index")
    __iter__ = None  # Or Python would iterate by indexing, with a launch for each item.
