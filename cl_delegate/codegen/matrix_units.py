"""Describes each vendor's matrix unit. A new one needs a record here and one kernel file.

Every unit is presented as a sub-group that multiplies tiles of 16 rows by 16 input channels by 16
output channels. docs/kernels.md lists the functions that its kernel file must define.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import sub_group_sizes

# A coordinate as a function of a lane's or an element's number: what each bit of that number adds
# to it, from the lowest bit on. Such tables describe the register layouts of all vendors.
Strides = tuple[int, ...]


class Instruction(NamedTuple):
    """One native product. `operands` is "half", "integer" (8 bits), or "float" (full accuracy)."""

    operands: str
    rows: int
    columns: int
    depth: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatrixUnit:
    """Says which part of a tile each lane of a sub-group holds.

    `row`, `input_slice` and `result_slice` give the first of a lane's rows and slices; its others
    follow at even distances. A lane's weights lie at the sum of a `lane_` and an `element_` table.
    """

    name: str
    kernel_file: str
    is_present: Callable[[CLDevice], bool]
    instructions: tuple[Instruction, ...]
    registers: int  # Of 32 bits, in one compute unit.
    row: Strides
    input_slice: Strides
    result_slice: Strides
    lane_weight_input: Strides
    lane_weight_output: Strides
    element_weight_input: Strides
    element_weight_output: Strides
    free_registers: int = 128  # The most of a lane's that sums and operands may be counted to take.
    scratch_bytes: int = 0  # Local memory that each sub-group needs to multiply.
    attribute: str = ""  # The kernel attribute that asks for sub-groups of this size.
    # Defines the vendor's built-in functions as they are specified, and includes `kernel_file`.
    emulation_file: str = "matmul/emulated_unit.cl"
    needs_probe: bool = True  # False if `is_present` has already multiplied on it.

    @property
    def sub_group_size(self) -> int:
        return 1 << len(self.row)

    @functools.cached_property
    def lane_rows(self) -> int:
        return 16 // (1 + sum(self.row))

    @functools.cached_property
    def lane_inputs(self) -> int:
        """The number of input slices that a lane reads for each of its rows."""
        return 4 // (1 + sum(self.input_slice))

    @functools.cached_property
    def lane_results(self) -> int:
        """The number of result slices that a lane gets for each of its rows."""
        return 4 // (1 + sum(self.result_slice))

    @property
    def lane_weights(self) -> int:
        return 1 << len(self.element_weight_input)

    def multiplies(self, operands: str) -> bool:
        return any(instruction.operands == operands for instruction in self.instructions)

    def fragments(self, matrix: NDArray[Any], chunk: int) -> NDArray[Any]:
        """Orders a matrix of [output channel][input channel] weights as the lanes read them.

        The order is [block][step][chunk of elements][lane][`chunk` elements].
        """
        inputs = np.add.outer(_table(self.lane_weight_input), _table(self.element_weight_input))
        outputs = np.add.outer(_table(self.lane_weight_output), _table(self.element_weight_output))
        order = (16 * outputs + inputs).reshape(self.sub_group_size, -1, chunk).swapaxes(0, 1)
        tiles = matrix.reshape(len(matrix) // 16, 16, -1, 16).swapaxes(1, 2).reshape(-1, 256)
        return np.asarray(tiles.take(order.ravel(), axis=1)).ravel()

    def macros(self) -> str:
        """Returns the layout as the OpenCL C macros that kernels/matmul/unit_layout.cl uses."""
        sizes = {
            "SUB_GROUP_SIZE": self.sub_group_size,
            "LANE_ROWS": self.lane_rows,
            "LANE_INPUTS": self.lane_inputs,
            "LANE_RESULTS": self.lane_results,
            "LANE_WEIGHTS": self.lane_weights,
            "INPUT_COPY_LANES": _unused_bits(self.row, self.input_slice),
            "WEIGHT_COPY_LANES": _unused_bits(self.lane_weight_input, self.lane_weight_output),
            "UNIT_SCRATCH": f"(SUB_GROUPS * {self.scratch_bytes // 16})",
        }
        tables = {
            "LANE_ROW": self.row,
            "LANE_INPUT": self.input_slice,
            "LANE_RESULT": self.result_slice,
            "LANE_WEIGHT_INPUT": self.lane_weight_input,
            "LANE_WEIGHT_OUTPUT": self.lane_weight_output,
            "ELEMENT_WEIGHT_INPUT": self.element_weight_input,
            "ELEMENT_WEIGHT_OUTPUT": self.element_weight_output,
        }
        lines = [f"#define {name} {value}" for name, value in sizes.items()]
        lines += [f"#define {name}(i) ({_expression(table)})" for name, table in tables.items()]
        return "\n".join([*lines, ""])

    def emulated(self) -> MatrixUnit:
        """Returns a unit with the same layout that runs on any device, for tests."""
        return dataclasses.replace(
            self,
            kernel_file=self.emulation_file,
            is_present=lambda device: True,
            scratch_bytes=2 * 16 * 16 * 4,
            attribute="",
            needs_probe=False,
        )


def _table(strides: Strides) -> NDArray[np.int_]:
    bits = np.arange(1 << len(strides))[:, None] >> np.arange(len(strides)) & 1
    return np.asarray(bits @ strides)


def _unused_bits(*tables: Strides) -> int:
    return sum(1 << bit for bit, own in enumerate(zip(*tables, strict=True)) if not any(own))


def _expression(strides: Strides) -> str:
    """Returns the coordinate of number `i` in C. Bits that move by one distance share a term."""
    moves = [(stride.bit_length() - 1 - bit, bit) for bit, stride in enumerate(strides) if stride]
    terms = []
    for shift, bits in itertools.groupby(moves, key=lambda move: move[0]):
        masked = f"((i) & {sum(1 << bit for _, bit in bits)})"
        terms.append(f"({masked} {'<<' if shift > 0 else '>>'} {abs(shift)})" if shift else masked)
    return " | ".join(terms) or "0"


# Lane 4g + t holds slice t of rows g and g + 8. Its weights are input slice t of output channel
# 4 (g / 2) + g % 2, and of the channel two after that.
NVIDIA = MatrixUnit(
    name="NVIDIA mma.sync",
    kernel_file="nvidia/matrix_unit.cl",
    is_present=lambda device: device.supports_ptx,
    instructions=(
        Instruction("half", 16, 8, 16),
        Instruction("float", 16, 8, 8),
        Instruction("integer", 16, 8, 16),
    ),
    registers=65536,
    row=(0, 0, 1, 2, 4),
    input_slice=(1, 2, 0, 0, 0),
    result_slice=(1, 2, 0, 0, 0),
    lane_weight_input=(4, 8, 0, 0, 0),
    lane_weight_output=(0, 0, 1, 4, 8),
    element_weight_input=(1, 2, 0),
    element_weight_output=(0, 0, 2),
    needs_probe=False,
)


def _has_dpas(lanes: int, device: CLDevice) -> bool:
    """The instructions work only in the smallest sub-groups that the device has."""
    needed = {"cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_required_subgroup_size"}
    return needed <= device.extensions and sub_group_sizes(device)[:1] == (lanes,)


def _may_have_wmma(device: CLDevice) -> bool:
    """No query tells AMD's generations apart, so the probe's build decides."""
    is_amd = device.is_gpu and "cl_amd_device_attribute_query" in device.extensions
    return is_amd and sub_group_sizes(device) == (32,)


# From Xe2 on. Lane i holds all of row i, and the weights of input channel i.
INTEL_16 = MatrixUnit(
    name="Intel DPAS, 16 lanes",
    kernel_file="intel/matrix_unit.cl",
    emulation_file="intel/emulated_unit.cl",
    is_present=functools.partial(_has_dpas, 16),
    instructions=(Instruction("half", 16, 8, 16), Instruction("integer", 16, 8, 32)),
    registers=65536,
    free_registers=64,  # Of 128. Intel's compiler spills at 88.
    attribute="intel_reqd_sub_group_size(16)",
    row=(1, 2, 4, 8),
    input_slice=(0, 0, 0, 0),
    result_slice=(0, 0, 0, 0),
    lane_weight_input=(1, 2, 4, 8),
    lane_weight_output=(0, 0, 0, 0),
    element_weight_input=(0, 0, 0, 0),
    element_weight_output=(1, 2, 4, 8),
)
# Arc A. Lane i holds all of rows i and i + 8, and the weights of input channels 2i and 2i + 1.
INTEL_8 = dataclasses.replace(
    INTEL_16,
    name="Intel DPAS, 8 lanes",
    is_present=functools.partial(_has_dpas, 8),
    instructions=(Instruction("half", 8, 8, 16), Instruction("integer", 8, 8, 32)),
    attribute="intel_reqd_sub_group_size(8)",
    row=(1, 2, 4),
    input_slice=(0, 0, 0),
    result_slice=(0, 0, 0),
    lane_weight_input=(2, 4, 8),
    lane_weight_output=(0, 0, 0),
    element_weight_input=(1, 0, 0, 0, 0),
    element_weight_output=(0, 1, 2, 4, 8),
)
# Lanes i and i + 16 both hold all of row i, and all weights of one output channel. The first gets
# the row's even slices, and the second its odd ones.
RDNA3 = MatrixUnit(
    name="AMD WMMA, RDNA 3",
    kernel_file="amd/matrix_unit.cl",
    emulation_file="amd/emulated_unit.cl",
    is_present=_may_have_wmma,
    instructions=(Instruction("half", 16, 16, 16), Instruction("integer", 16, 16, 16)),
    registers=131072,
    row=(1, 2, 4, 8, 0),
    input_slice=(0, 0, 0, 0, 0),
    result_slice=(0, 0, 0, 0, 1),
    lane_weight_input=(0, 0, 0, 0, 0),
    lane_weight_output=(4, 1, 2, 8, 0),
    element_weight_input=(1, 2, 4, 8),
    element_weight_output=(0, 0, 0, 0),
)
# The two lanes divide the input slices in that way too.
RDNA4 = dataclasses.replace(
    RDNA3,
    name="AMD WMMA, RDNA 4",
    input_slice=(0, 0, 0, 0, 1),
    lane_weight_input=(0, 0, 0, 0, 4),
    lane_weight_output=(1, 2, 8, 4, 0),
    element_weight_input=(1, 2, 8),
    element_weight_output=(0, 0, 0),
)

# A device uses the first that it has, and that passes the known-answer test.
MATRIX_UNITS = [NVIDIA, INTEL_16, INTEL_8, RDNA3, RDNA4]
