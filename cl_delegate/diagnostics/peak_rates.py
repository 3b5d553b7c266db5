"""The measurement of a device's peak copy bandwidth and float32 FLOP/s."""

from typing import Any, NamedTuple

import numpy as np

from cl_delegate import cl
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.driver.kernel_files import read_kernel_file

_COPY_BYTES = 256 << 20  # Well beyond any cache.
_ROUNDS = 1024
_OPERATIONS_PER_ROUND = 128


class PeakRates(NamedTuple):
    bytes_per_second: float
    flops_per_second: float


def measure_peak_rates(environment: cl.Environment) -> PeakRates:
    context, limits = environment.context, environment.device.limits
    size = min(_COPY_BYTES, limits.max_allocation_size, limits.global_memory_size // 8) >> 16 << 16
    pattern = sample_array([1 << 14], np.dtype(np.float32))
    source = cl.Buffer.from_data(context, np.tile(pattern, size >> 16))
    destination = cl.Buffer(context, size)

    def seconds(name: str, items: int, *arguments: Any) -> float:
        kernel = environment.program_cache.get_kernel(
            read_kernel_file("probes/peak_rates.cl"), name
        )
        for argument in arguments:
            kernel.set_next_argument(argument)
        group = 1 << (min(256, kernel.max_work_group_size).bit_length() - 1)
        queue = cl.ProfilingCommandQueue(context)
        launches = (queue.dispatch(kernel, (items // group,), (group,)) for _ in range(4))
        return min(event.duration_ms for event in launches) / 1e3

    items = min(limits.compute_units * 8192, size // 4)
    copying = seconds("copy", size // 16, source.handle, destination.handle)
    computing = seconds(
        "multiply_add", items, destination.handle, np.float32(0.5), np.int32(_ROUNDS)
    )
    return PeakRates(2 * size / copying, items * _ROUNDS * _OPERATIONS_PER_ROUND / computing)
