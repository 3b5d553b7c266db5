"""Prints the spills and SIMD widths of models' kernels, as Intel's and AMD's compilers build them.

Each model is planned for the GPU's profile. A kernel takes about a second the first time. The exit
status is 1 if a kernel spills, or if less than 90% of a model's arithmetic gets SIMD16 on tgllp.
"""

import argparse
import collections
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cl_delegate.cl.planning import PlanningEnvironment
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.cli.language_models import LanguageStep, is_language_model
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.diagnostics.profile import flops_of
from cl_delegate.graph import Graph
from cl_delegate.options import PRECISIONS, Options
from cl_delegate.plan.format import Program
from cl_delegate.tflite.reader import read_network
from tools import accuracy
from tools.benchmark import encoders
from tools.benchmark.workloads import BENCHMARK_SET
from tools.vendors.compilers import GPUS, Usage, compiled_usage

MODELS = (*BENCHMARK_SET, *encoders.NAMES, "smollm2_135m_int8")
_WIDE_SHARE = 0.9


class Kernel(NamedTuple):
    name: str
    flops: int  # Of all its launches.
    usage: Usage


def kernels_of(graph: Graph, gpu: str, options: Options, folder: Path) -> list[Kernel]:
    """Return a graph's distinct kernels, with the busiest first."""
    environment = PlanningEnvironment(PROFILES[GPUS[gpu]])
    flops, names = collections.Counter[Program](), {}
    for part in static_segments(graph):
        compiled = compile_graph(part, [v.shape for v in part.inputs], environment, options)
        launches = emit_plan(compiled, environment.device).launches
        for planned, launch in zip(compiled.launches, launches, strict=True):
            first = planned.steps[0]
            flops[launch.program] += sum(flops_of(n) for s in planned.steps for n in s.group.nodes)
            names[launch.program] = f"{first.variant} {first.group.result.shape}"
    return [Kernel(names[p], n, compiled_usage(folder, gpu, p)) for p, n in flops.most_common()]


def _path_of(name: str, folder: Path) -> Path:
    """Find a file, a shared model or a hollow one, which is filled once."""
    if hollow := next((accuracy.SHARED / "models/hollow").glob(f"{Path(name).name}.*"), None):
        filled = folder / hollow.stem
        if not filled.exists():
            tool, partial = accuracy.SHARED / "tools/hollow.py", folder / f"{name}.partial"
            subprocess.run([sys.executable, tool, "fill", hollow, partial], check=True)
            partial.replace(filled)
        return filled
    return Path(name) if Path(name).is_file() else accuracy.model_path(name)


def _graphs(path: Path, options: Options) -> Iterator[tuple[str, Graph]]:
    if not is_language_model(path):
        yield path.stem, read_network(path).graphs[0]
        return
    decode = LanguageStep(path, None, options)
    yield f"{path.stem} decode", decode.graph
    for step in decode.steps[1:][-1:]:
        yield f"{path.stem} {step}", LanguageStep(path, step, options).graph


def _report(title: str, gpu: str, kernels: list[Kernel], each: bool) -> bool:
    """Print a row of the table, and return whether it meets the aims."""
    total, usages = sum(k.flops for k in kernels), [k.usage for k in kernels]
    wide = sum(k.flops for k in kernels if k.usage.width >= 16) / max(1, total)
    spills = [usage.spilled_bytes for usage in usages if usage.spilled_bytes]
    private = sum(usage.private_bytes > 0 for usage in usages)
    cells = title, gpu, len(kernels), len(spills), max(spills, default=0), private, f"{wide:.0%}"
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for kernel in kernels if each else ():
        print(f"    {kernel.flops / max(1, total):6.1%} {kernel.name}: {kernel.usage}")
    return not spills and (gpu != "tgllp" or wide >= _WIDE_SHARE)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.vendors.spills", description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that install.sh was given")
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME_OR_FILE")
    parser.add_argument("--gpus", nargs="+", default=list(GPUS), choices=GPUS)
    parser.add_argument("--precision", default="f32", choices=PRECISIONS)
    parser.add_argument("--each", action="store_true", help="list every kernel")
    arguments, verdicts = parser.parse_args(), []
    print("| Model | GPU | Kernels | Spilling | Most bytes | Private arrays | SIMD16 or wider |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.models:
        for gpu in arguments.gpus:
            device = PlanningEnvironment(PROFILES[GPUS[gpu]])
            options = Options(device=device, precision=arguments.precision)
            for title, graph in _graphs(_path_of(name, arguments.folder), options):
                kernels = kernels_of(graph, gpu, options, arguments.folder)
                verdicts.append(_report(title, gpu, kernels, arguments.each))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
