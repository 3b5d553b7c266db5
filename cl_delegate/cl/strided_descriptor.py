"""Lets a kernel read a rearranged part of a dense tensor as if it were a tensor of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from cl_delegate.cl._tensor_selectors import Addressing, Position, TensorSelectors
from cl_delegate.cl.tensor_descriptor import Layout, TensorDescriptor

# Nested loops, the outermost first, as (count, step).
_Loops = tuple[tuple[int, int], ...]


class Strides(NamedTuple):
    """Locates a view's slices among those of its owner: at the origin plus what both loops add."""

    origin: int
    rows: _Loops
    slices: _Loops


class StridedDescriptor(TensorDescriptor):
    """Takes the owner's memory, but its selectors read the view, which has whole slices."""

    def __init__(self, owner: TensorDescriptor, shape: Sequence[int], strides: Strides) -> None:
        super().__init__(owner.dtype, owner.storage, owner.shape, Layout.DENSE)
        self._view = TensorDescriptor(owner.dtype, owner.storage, shape, Layout.DENSE)
        self._strides = strides

    def __repr__(self) -> str:
        return f"StridedDescriptor({super().__repr__()}, {self._view.shape}, {self._strides})"

    def perform_selector(self, selector: str, arguments: Sequence[str]) -> str:
        code = _Selectors(self._view._addressing, self._strides).perform(selector, arguments)
        sizes = self._view._sizes()
        return re.sub(r"\$(\w+)", lambda name: str(sizes.get(name[1], name[0])), code)


class _Selectors(TensorSelectors):
    def __init__(self, view: Addressing, strides: Strides) -> None:
        super().__init__(view)
        self._strides = strides

    def _address(self, at: Position, s: str) -> str:
        origin, rows, slices = self._strides
        return " + ".join([*_terms(at.row, rows), *_terms(s, slices), str(origin)])

    def _has_adjacent_slices(self) -> bool:
        return False

    def _read_flat(self, index: str) -> str:
        at = self._at_row(f"DIV({index}, $channels)")
        address = self._address(at, f"DIV(MOD({index}, $channels), 4)")
        return f"load1_{self._stored}($buffer, 4 * ({address}) + MOD({index}, 4))"


def _terms(index: str, loops: _Loops) -> list[str]:
    """Return C for what each loop adds to an address, at position `index` of all the loops."""
    terms, inner = [], 1
    for number, (count, step) in reversed(list(enumerate(loops))):
        digit = f"DIV({index}, {inner})" if inner > 1 else f"({index})"
        terms.append(f"{f'MOD({digit}, {count})' if number else digit} * {step}")
        inner *= count
    return terms
