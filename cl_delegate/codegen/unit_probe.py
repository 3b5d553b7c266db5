"""The known-answer test of a matrix unit: its own kernel file and record multiply a tile."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cl_delegate.cl import CLDevice
from cl_delegate.codegen.matrix_units import MatrixUnit
from cl_delegate.codegen.probes import Probe, passes
from cl_delegate.driver.kernel_files import specialized_file

_SUB_GROUPS = 2


def unit_works(device: CLDevice, unit: MatrixUnit) -> bool:
    return passes(device, (unit.name, unit.kernel_file), lambda: probes_of(unit))


def probes_of(unit: MatrixUnit) -> Iterator[Probe]:
    """Yield a test for halves, for signed bytes and for unsigned bytes. All sums are exact."""
    generator = np.random.default_rng(0)
    for weights_type, lowest in (("float16", -128), ("int8", -128), ("int8", 0)):
        inputs = generator.integers(lowest, lowest + 256, (16, 16), np.int32)
        weights = generator.integers(-128, 128, (16, 16), np.int32)
        packed = unit.fragments(weights.astype(weights_type), unit.lane_weights)
        integers = weights_type == "int8"
        switches = {"INTEGERS": integers, "UNSIGNED_INPUT": lowest == 0}
        switches |= {"HALF_PRODUCTS": not integers, "HALF_WEIGHTS": True}
        files = "matmul/unit_layout.cl", unit.kernel_file, "probes/matrix_unit.cl"
        source = unit.macros() + "".join(specialized_file(file, dict(switches)) for file in files)
        scalar = "int" if integers else "float"
        source = source.replace("args.dst::type", f"{scalar}4")
        yield Probe(
            source.replace("args.dst::scalar_type", scalar),
            _SUB_GROUPS * unit.sub_group_size,
            given=np.concatenate([inputs.ravel(), packed.view(np.int32)]),
            wanted=np.add.outer(np.arange(_SUB_GROUPS, dtype=np.int32), inputs @ weights.T),
            attribute=unit.attribute,
            scratch_bytes=_SUB_GROUPS * unit.scratch_bytes,
        )
