"""Describes the ways in which a device multiplies matrices that lie in local memory.

kernels/matmul/panels.cl defines their common layout, and the functions that each must have.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import has_warp_groups

WARP_GROUP_SIZE = 128
WARP_GROUP_ROWS = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class PanelUnit:
    name: str  # Part of its kernels' names in the cost model.
    kernel_file: str
    is_present: Callable[[CLDevice], bool]
    line_chunks: int  # The 16-byte chunks in a line of a panel.
    # The bytes of local memory that a compute unit's groups share, if they exceed OpenCL's limit.
    extended_memory: int = 0
    is_asynchronous: bool = False  # It reads the panels itself, while the work items go on.


WGMMA = PanelUnit(
    name="wgmma",
    kernel_file="nvidia/warp_group.cl",
    is_present=has_warp_groups,
    line_chunks=8,
    extended_memory=228 << 10,
    is_asynchronous=True,
)
# It needs a matrix unit with NVIDIA's layout. Its short lines let several steps fit into 48 KiB.
BY_TILES = PanelUnit(
    name="tiles",
    kernel_file="matmul/panels_by_tiles.cl",
    is_present=lambda device: device.supports_ptx,
    line_chunks=4,
)

# A device uses the first that it has.
PANEL_UNITS = [WGMMA, BY_TILES]
