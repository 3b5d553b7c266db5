"""The known-answer tests of half arithmetic and of integer dot products, on the kernels' code."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cl_delegate.cl import CLDevice
from cl_delegate.codegen.probes import Probe, passes
from cl_delegate.driver.kernel_files import specialized_file

_ITEMS, _ZERO_POINT = 32, -3


def half_sums_work(device: CLDevice, ptx: bool) -> bool:
    return passes(device, ("half arithmetic", ptx), lambda: [half_probe(ptx)])


def dot_products_work(device: CLDevice, ptx: bool) -> bool:
    return passes(device, ("integer dot products", ptx), lambda: dot_product_probes(ptx))


def half_probe(ptx: bool = False) -> Probe:
    """The operands and the last sum must round to the nearest half. All else is exact."""
    operands = np.random.default_rng(0).integers(1, 26, (_ITEMS, 5, 4))
    operands[:, 0, 3], operands[:, 4] = 2, operands[:, 4] + 999
    sums = np.einsum("ni,nio->no", operands[:, 0], operands[:, 1:]).astype(np.float16)
    given = (operands * (1 - 2.0**-14)).astype(np.float32)
    source = _source("matmul/multiply_halves.cl", {"HALF_SUMS": 1, "RUN_SLICES": 1})
    return Probe(source, _ITEMS, given, sums.astype(np.int32) + 1, ptx=ptx)


def dot_product_probes(ptx: bool = False) -> Iterator[Probe]:
    given = np.random.default_rng(0).integers(-128, 128, (_ITEMS, 5, 4), np.int8)
    weights = given[:, 1:].astype(np.int32) - _ZERO_POINT
    for inputs in (given[:, 0], given[:, 0].view(np.uint8)):
        unsigned = inputs.dtype == np.uint8
        switches = {"HALF_SUMS": 0, "WEIGHTS_OFFSET": 1, "UNSIGNED_INPUT": int(unsigned)}
        source = _source("matmul/multiply_bytes.cl", switches)
        source = source.replace("args.weights_zero_point", f"({_ZERO_POINT})")
        yield Probe(source, _ITEMS, given, np.einsum("ni,noi->no", inputs, weights) + 1, ptx=ptx)


def _source(file: str, switches: dict[str, int]) -> str:
    tested = specialized_file(file, switches)
    return tested + specialized_file("probes/narrow_products.cl", switches)
