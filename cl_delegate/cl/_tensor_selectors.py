"""Expands a tensor's selectors into OpenCL C. docs/kernels.md lists them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_delegate import dtypes
from cl_delegate.cl._images import IMAGE_KINDS
from cl_delegate.errors import InputError
from cl_delegate.options import TensorStorageType as Storage


class Addressing(NamedTuple):
    """Holds all that a selector's code depends on. A tensor's sizes are kernel arguments."""

    dtype: np.dtype[Any]
    storage: Storage
    axes: str
    is_dense: bool
    whole_slices: bool  # The number of channels is a multiple of four.


class Position(NamedTuple):
    """Locates a pixel with C expressions, both by coordinates and by its row-major index."""

    x: str
    y: str
    z: str
    b: str
    row: str


def _term(expression: str) -> str:
    return expression if re.fullmatch(r"[\w$]+", expression) else f"({expression})"


def _nest(*steps: str) -> str:
    """Return C for a linear index from (index, size, index, ...), omitting trivial terms."""
    total = steps[0]
    for size, index in zip(steps[1::2], steps[2::2], strict=True):
        if total == "0":
            total = index
        elif size != "1":
            total = f"{_term(total)} * {size} + {_term(index)}"
    return total


class TensorSelectors:
    def __init__(self, tensor: Addressing) -> None:
        self._tensor = tensor
        self._stored = dtypes.stored_type(tensor.dtype)
        self._scalar = dtypes.computed_type(tensor.dtype)
        self._has_batch, self._has_depth = "B" in tensor.axes, "D" in tensor.axes
        self._batch = "$batch" if self._has_batch else "1"
        self._depth = "$depth" if self._has_depth else "1"
        self._whole_slices = tensor.whole_slices
        self._coordinates = ["x", "y", *"z" * self._has_depth, "s", *"b" * self._has_batch]

    def perform(self, selector: str, arguments: Sequence[str]) -> str:
        if (constant := self._constant(selector)) is not None:
            dtypes.require_arguments(selector, arguments, [])
            return constant
        signatures = {
            "Read": self._coordinates,
            "ReadRow": ["row", "s"],
            "ReadHalves": self._coordinates,
            "ReadRowHalves": ["row", "s"],
            "ReadHalvesPair": self._coordinates,
            "ReadRowHalvesPair": ["row", "s"],
            "ReadFlat": ["index"],
            **({"StoreFlat": ["value", "index"]} if self._tensor.is_dense else {}),
            "Write": ["value", *self._coordinates],
            "WriteRow": ["value", "row", "s"],
            "StoreRow": ["value", "row", "s"],
            "ReadRowAfter": ["row", "s", "distance"],
            "StoreRowAfter": ["value", "row", "s", "distance"],
        }
        for read in ("Read", "ReadRow", "ReadHalvesPair", "ReadRowHalvesPair"):
            signatures[f"{read}To"] = ["destination", "exists", *signatures[read]]
        if selector not in signatures:
            raise InputError(f"a tensor has no selector {selector}")
        dtypes.require_arguments(selector, arguments, signatures[selector])
        named = dict(zip(signatures[selector], map(_term, arguments), strict=True))
        if selector == "ReadFlat":
            return self._read_flat(named["index"])
        if selector == "StoreFlat":
            return f"store1_{self._stored}({named['value']}, $buffer, {named['index']})"
        position = self._at_row(named["row"]) if "row" in named else self._at(named)
        if "distance" in named:
            return self._access_after(position, named)
        if "destination" in named:
            return self._read_to(position, named, in_half="Halves" in selector)
        if selector.endswith("Halves"):
            return self._read_halves(position, named["s"])
        if selector.endswith("HalvesPair"):
            return self._read_halves_pair(position, named["s"])
        if "value" not in named:
            return self._read(position, named["s"])
        if selector == "StoreRow":
            return self._store(named["value"], position, named["s"])
        return (
            f"do {{ {self._scalar}4 args_written = {named['value']}; "
            f"$LINK(args_written, {position.row}, {named['s']}); "
            f"{self._store('args_written', position, named['s'])}; }} while (0)"
        )

    def _constant(self, selector: str) -> str | None:
        sizes = [self._batch, "$height", "$width", self._depth]
        return {
            "Width": "$width",
            "Height": "$height",
            "Depth": self._depth,
            "Batch": self._batch,
            "Channels": "$channels",
            "Slices": "$slices",
            "SliceStride": "$slice_stride",
            "Rows": _term(" * ".join(size for size in sizes if size != "1")),
            "type": f"{self._scalar}4",
            "scalar_type": self._scalar,
            "zero_value": f"({self._scalar}4)(0)",
        }.get(selector)

    def _at(self, named: dict[str, str]) -> Position:
        x, y, z, b = (named.get(axis, "0") for axis in "xyzb")
        return Position(x, y, z, b, _nest(b, "$height", y, "$width", x, self._depth, z))

    def _at_row(self, row: str) -> Position:
        column = f"DIV({row}, $depth)" if self._has_depth else row
        line = f"DIV({column}, $width)"
        return Position(
            x=f"MOD({column}, $width)",
            y=f"MOD({line}, $height)",
            z=f"MOD({row}, $depth)" if self._has_depth else "0",
            b=f"DIV({line}, $height)" if self._has_batch else "0",
            row=row,
        )

    def _address(self, at: Position, s: str) -> str:
        storage = self._tensor.storage
        if self._tensor.is_dense:
            return _nest(at.row, "$slices", s)
        column = _nest(at.x, self._batch, at.b)
        layer = _nest(at.z, "$slices", s)
        if storage in (Storage.BUFFER, Storage.IMAGE_BUFFER):
            return _nest(layer, "$height", at.y, "$width_batched", column)
        if storage in (Storage.TEXTURE_3D, Storage.TEXTURE_ARRAY):
            return f"(int4)({column}, {at.y}, {layer}, 0)"
        line = at.y if storage is Storage.SINGLE_TEXTURE_2D else _nest(at.y, "$slices", s)
        return f"(int2)({_nest(column, self._depth, at.z)}, {line})"

    def _partial_slice(self, at: Position, s: str) -> str:
        """Return the pointer, offset and lane count for a dense row that ends inside a slice."""
        return f"$buffer, {_term(at.row)} * $channels + 4 * {s}, $channels - 4 * {s}"

    def _image(self) -> tuple[str, str]:
        return "f" if self._scalar == "float" else "i", f"${IMAGE_KINDS[self._tensor.storage][1]}"

    def _read(self, at: Position, s: str) -> str:
        storage = self._tensor.storage
        if self._tensor.is_dense and not self._whole_slices:
            return f"load_lanes_{self._stored}({self._partial_slice(at, s)})"
        if storage is Storage.BUFFER:
            return f"load4_{self._stored}($buffer, {self._address(at, s)})"
        suffix, image = self._image()
        sampler = "" if storage is Storage.IMAGE_BUFFER else "zero_border, "
        pixel = f"read_image{suffix}({image}, {sampler}{self._address(at, s)})"
        if storage is Storage.SINGLE_TEXTURE_2D and not self._whole_slices:
            return f"first_lanes_{self._scalar}({pixel}, $channels)"  # A missing alpha reads as 1.
        return pixel

    def _read_halves(self, at: Position, s: str) -> str:
        """Return code for a slice as the bits of four halves. Stored halves are not converted."""
        is_vector = self._whole_slices or not self._tensor.is_dense
        if self._stored == "half" and self._tensor.storage is Storage.BUFFER and is_vector:
            return f"load_half_bits($buffer, {self._address(at, s)})"
        return f"pack_half4(convert_float4({self._read(at, s)}))"

    def _read_halves_pair(self, at: Position, s: str) -> str:
        """Return code for slices `s` and `s + 1` as halves. `s` and `Slices()` must be even."""
        if self._stored == "half" and self._tensor.is_dense and self._whole_slices:
            return f"load_half_bits_pair($buffer, {self._address(at, s)})"
        return f"(uint4)({self._read_halves(at, s)}, {self._read_halves(at, f'({s} + 1)')})"

    def _read_to(self, at: Position, named: dict[str, str], in_half: bool) -> str:
        """Return code that brings 16 bytes to local memory, if possible by a plain copy."""
        destination, exists, s = named["destination"], named["exists"], named["s"]
        is_plain = self._tensor.is_dense and self._whole_slices
        if is_plain and self._stored == ("half" if in_half else "float"):
            source = f"(const __global {'uint2' if in_half else 'uint4'}*)$buffer"
            return f"start_copy({destination}, {source} + {_term(self._address(at, s))}, {exists})"
        words = self._read_halves_pair(at, s) if in_half else f"as_uint4({self._read(at, s)})"
        return f"store_or_zero({destination}, {words}, {exists})"

    def _has_adjacent_slices(self) -> bool:
        return self._tensor.is_dense and self._whole_slices

    def _access_after(self, at: Position, named: dict[str, str]) -> str:
        """Return code that reads or stores slice `s + distance`.

        Adding the distance to a pointer, and not to a 32-bit index, shows a CPU's compiler that
        the slices are neighbours. It then computes one address, and merges the accesses.
        """
        s, distance, value = named["s"], named["distance"], named.get("value")
        if not self._has_adjacent_slices():
            s = f"({s} + {distance})"
            return self._store(value, at, s) if value else self._read(at, s)
        place = f"$buffer + 4 * (size_t)({self._address(at, s)}), {distance}"
        if value:
            return f"store4_{self._stored}({value}, {place})"
        return f"load4_{self._stored}({place})"

    def _read_flat(self, index: str) -> str:
        if self._tensor.is_dense:
            return f"load1_{self._stored}($buffer, {index})"
        channel = f"MOD({index}, $channels)"
        pixel = self._read(self._at_row(f"DIV({index}, $channels)"), f"({channel} / 4)")
        return f"lane_{self._scalar}({pixel}, {channel} % 4)"

    def _store(self, value: str, at: Position, s: str) -> str:
        if not self._whole_slices:
            if self._tensor.is_dense:
                return f"store_lanes_{self._stored}({value}, {self._partial_slice(at, s)})"
            # Readers rely on zeros in the padding lanes, where 0 / 0 would have left a NaN.
            value = f"first_lanes_{self._scalar}({value}, $channels - 4 * {s})"
        if self._tensor.storage in (Storage.BUFFER, Storage.IMAGE_BUFFER):
            return f"store4_{self._stored}({value}, $buffer, {self._address(at, s)})"
        if self._stored == "half":
            value = f"round_to_half({value})"  # Drivers may truncate when they convert a pixel.
        suffix, image = self._image()
        return f"write_image{suffix}({image}, {self._address(at, s)}, {value})"
