"""The benchmark's measurements, and their Markdown."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence

from tools.benchmark import encoders
from tools.benchmark.engines import OURS
from tools.benchmark.measurement import Result
from tools.benchmark.workloads import BENCHMARK_SET

Row = tuple[str, bool, bool]  # Workload, half, resident.


@dataclasses.dataclass
class Measurements:
    """The last three go by workload."""

    machine: str
    results: list[Result]
    warm_start_s: dict[str, dict[str, float | None]]  # Then by engine.
    cold_load_s: dict[str, list[float | None]]  # In f32, in half, and perhaps litert-gpu's in f32.
    arena_bytes: dict[str, tuple[int, int]]  # And the most that is alive at once.

    def find(self, engine: str, row: Row) -> Result | None:
        wanted = (engine, *row)
        return next(
            (r for r in self.results if (r.engine, r.workload, r.half, r.resident) == wanted), None
        )

    def speedup(self, peer: str, row: Row, ours: str = OURS[0]) -> float | None:
        """The peer's time divided by ours."""
        return _ratio(
            *(getattr(self.find(engine, row), "median_ms", None) for engine in (peer, ours))
        )

    def start_speedup(self, name: str) -> float | None:
        times = self.warm_start_s.get(name, {})
        return _ratio(times.get("litert-gpu"), times.get(OURS[0]))

    def cold_speedup(self, name: str) -> float | None:
        times = self.cold_load_s.get(name, [])
        return _ratio(times[2], times[0]) if len(times) > 2 else None


def report(measured: Measurements) -> str:
    notes = [
        f"* {r.engine}, {r.workload}, {_precision(r.half)}: {r.faults[0].splitlines()[0]}"
        for r in measured.results
        if r.faults
    ]
    parts = [measured.machine, _means(measured), _latencies(measured), _footprints(measured)]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _means(measured: Measurements) -> str:
    means = {
        f"{ours}, {_precision(half)}": _mean(
            measured.speedup("litert-gpu", (name, half, False), ours) for name in BENCHMARK_SET
        )
        for ours in ("cl-delegate", "portable")
        for half in (False, True)
    }
    means["process start to first result"] = _mean(map(measured.start_speedup, BENCHMARK_SET))
    means["cold load to first result"] = _mean(map(measured.cold_speedup, BENCHMARK_SET))
    of_four = {
        _precision(half): _mean(
            measured.speedup("pytorch", (name, half, False)) for name in encoders.FOUR
        )
        for half in (False, True)
    }
    tables = (
        _table(header, [(name, f"{mean:.3g}x") for name, mean in found.items() if mean])
        for header, found in (
            (["Benchmark set", "Geometric mean against litert-gpu"], means),
            (["Four encoders", "Geometric mean against pytorch"], of_four),
        )
    )
    return "\n\n".join(filter(None, tables))


def _latencies(measured: Measurements) -> str:
    engines = list(dict.fromkeys(result.engine for result in measured.results))

    def cell(engine: str, row: Row) -> str:
        result = measured.find(engine, row)
        if result is None or result.median_ms is None:
            return "" if result is None else "failed"
        speedup = None if engine in OURS else measured.speedup(engine, row)
        text = f"{result.median_ms:.3g}" + (f" ({speedup:.2f}x)" if speedup else "")
        return text + " *" * bool(result.faults)

    rows = [
        [
            row[0],
            _precision(row[1]),
            "resident" if row[2] else "host",
            *(cell(e, row) for e in engines),
        ]
        for row in dict.fromkeys((r.workload, r.half, r.resident) for r in measured.results)
    ]
    return _table(["Model", "Precision", "Data", *engines], rows)


def _footprints(measured: Measurements) -> str:
    def seconds(times: Iterable[float | None]) -> str:
        return " / ".join("failed" if time is None else f"{time:.2f}" for time in times)

    rows = [
        (
            name,
            seconds(measured.cold_load_s.get(name, ())),
            seconds(measured.warm_start_s.get(name, {}).values()),
            f"{arena / 2**20:.2f}",
            f"{arena / alive:.2f}" if alive else "",
        )
        for name, (arena, alive) in measured.arena_bytes.items()
    ]
    header = [
        "Model",
        "Cold load, s (f32 / half / litert-gpu)",
        "Warm start, s (ours / litert-gpu)",
    ]
    return _table([*header, "Arena, MiB", "Arena / alive"], rows)


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _mean(ratios: Iterable[float | None]) -> float | None:
    values = list(ratios)
    return statistics.geometric_mean(filter(None, values)) if all(values) else None


def _precision(half: bool) -> str:
    return "half" if half else "f32"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
