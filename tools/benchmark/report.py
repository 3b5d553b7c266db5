"""The benchmark's results as Markdown."""

import statistics
from collections.abc import Sequence

from tools.benchmark.engines import OURS
from tools.benchmark.measurement import Result
from tools.benchmark.workloads import BENCHMARK_SET


def report(results: Sequence[Result]) -> str:
    """Median milliseconds. After a peer's time comes that time divided by cl-delegate's."""
    found = {(r.engine, r.workload, r.half, r.resident): r for r in results}
    engines = list(dict.fromkeys(result.engine for result in results))
    rows = dict.fromkeys((r.workload, r.half, r.resident) for r in results)

    def ratio(peer: str, ours: str, row: tuple[str, bool, bool]) -> float | None:
        times = [getattr(found.get((engine, *row)), "median_ms", None) for engine in (peer, ours)]
        return times[0] / times[1] if times[0] and times[1] else None

    def cell(engine: str, row: tuple[str, bool, bool]) -> str:
        result = found.get((engine, *row))
        if result is None or result.median_ms is None:
            return "" if result is None else "failed"
        speedup = None if engine in OURS else ratio(engine, OURS[0], row)
        text = f"{result.median_ms:.3g}" + (f" ({speedup:.2f}x)" if speedup else "")
        return text + " *" * bool(result.faults)

    lines = [_row(["Model", "Precision", "Data", *engines]), _row(["---"] * (3 + len(engines)))]
    for row in rows:
        labels = [row[0], _precision(row[1]), "resident" if row[2] else "host"]
        lines.append(_row(labels + [cell(engine, row) for engine in engines]))
    lines.append("")
    for ours in OURS:
        for half in (False, True):
            ratios = [ratio("litert-gpu", ours, (name, half, False)) for name in BENCHMARK_SET]
            if all(ratios):
                mean = statistics.geometric_mean(filter(None, ratios))
                lines.append(f"Benchmark set, {_precision(half)}, litert-gpu / {ours}: {mean:.2f}x")
    lines += [
        f"* {r.engine}, {r.workload}, {_precision(r.half)}: {r.faults[0]}"
        for r in results
        if r.faults
    ]
    return "\n".join(lines)


def _precision(half: bool) -> str:
    return "half" if half else "f32"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
