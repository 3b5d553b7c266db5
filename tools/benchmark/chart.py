"""Draws each peer's time divided by cl-delegate's."""

from pathlib import Path

from tools.benchmark import encoders
from tools.benchmark.report import Measurements
from tools.benchmark.workloads import BENCHMARK_SET, SEEDED


def draw(measured: Measurements, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        "litert-gpu": ("LiteRT GPU, numpy in and out", [(name, False) for name in BENCHMARK_SET]),
        "pytorch": (
            "torch.compile, CUDA graph",
            [(name, name.endswith("@32")) for name in (*encoders.FOUR, *SEEDED)],
        ),
    }
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle("Times as fast as the peer (the line marks a tie)")
    for axes, (peer, (title, rows)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for half, label in ((False, "f32"), (True, "half")):
            ratios = [
                measured.speedup(peer, (name, half, resident)) or 0 for name, resident in rows
            ]
            bars = axes.barh(
                [i + 0.4 * half - 0.2 for i in range(len(rows))], ratios, 0.4, label=label
            )
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        labels = [name + ", resident" * resident for name, resident in rows]
        axes.set(title=title, yticks=range(len(rows)), yticklabels=labels, xmargin=0.1)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)
