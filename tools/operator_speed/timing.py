"""Times one case, and formats the table of all."""

from typing import NamedTuple

import cl_delegate as cld
from cl_delegate.diagnostics.peak_rates import PeakRates
from cl_delegate.diagnostics.profile import KernelProfile, profile_graph
from tools.operator_speed.case import Case
from tools.operator_speed.cases import CASES


class Timing(NamedTuple):
    name: str
    kernels: list[KernelProfile]
    bytes: int
    flops: int

    @property
    def microseconds(self) -> float:
        return sum(kernel.duration_us for kernel in self.kernels)

    def floor_us(self, peak: PeakRates) -> float:
        return 1e6 * max(self.bytes / peak.bytes_per_second, self.flops / peak.flops_per_second)


def time_case(case: Case, precision: str = "f32", chained: bool = False) -> Timing:
    graph, inputs = case.build()
    options = cld.Options(
        precision=precision, chaining=None if chained else False, use_tuning=False
    )
    kernels = profile_graph(graph, cld.cl.Environment.shared(), options, inputs)
    flops = 2 * case.terms * sum(value.size for value in graph.outputs)
    return Timing(case.name, kernels, case.least_bytes(graph), flops)


def try_case(name: str, precision: str, chained: bool) -> Timing | str:
    try:
        return time_case(CASES[name], precision, chained)
    except cld.Error as error:
        return f"{name} failed: {error}"


def report(timings: list[Timing], peak: PeakRates, launch_us: float) -> str:
    def ratio(timing: Timing) -> float:
        return timing.microseconds / (timing.floor_us(peak) + launch_us)

    lines = [f"{'operator':44}{'x floor':>8}{'µs':>10}{'MB':>7}{'of copy':>9}  slowest kernels"]
    for timing in sorted(timings, key=ratio, reverse=True):
        share = 1e6 * timing.bytes / timing.microseconds / peak.bytes_per_second
        slowest = sorted(timing.kernels, key=lambda kernel: -kernel.duration_us)
        parts = [f"{kernel.variant} {kernel.duration_us:.0f}" for kernel in slowest[:3]]
        parts += [f"{len(slowest) - 3} more"] * (len(slowest) > 3)
        lines.append(
            f"{timing.name:44}{ratio(timing):8.1f}{timing.microseconds:10.1f}"
            f"{timing.bytes / 1e6:7.1f}{share:9.1%}  {', '.join(parts)}"
        )
    return "\n".join(lines)
