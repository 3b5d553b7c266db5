"""Times the launcher and the plug-in beside `Model.run`, in one process, and checks their outputs.

    python -m tools.benchmark.entrances

It exits with 1 if an output is wrong, or if a geometric mean that has a bound exceeds it.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cl_delegate as cld
from cl_delegate.delegate.stock import stock
from tools.benchmark.engines import Runner, _allocate, device_name, through_buffers
from tools.benchmark.workloads import BENCHMARK_SET, Workload

BOUND = 1.25
_LITERT = "ai_edge_litert.interpreter"
_ROUNDS = 5  # The entrances take turns, so that a slow moment of the machine hits them all.


def _model_run(workload: Workload) -> Runner:
    model = cld.load(workload.path)
    _ = model.plan  # After a quick start, this waits until the plan is stored for the others.
    return Runner(lambda xs: model.run(*xs))


def _whole_call(interpreter: Any, workload: Workload) -> Runner:
    set_inputs, get_outputs = _allocate(interpreter, workload)

    def run(xs: Any) -> list[Any]:
        set_inputs(xs)
        interpreter.invoke()
        return get_outputs()

    return Runner(run)


def _launcher(workload: Workload) -> Runner:
    """`set_tensor`, `invoke` and `get_tensor` of the class that a patched program imports."""
    from tflite_runtime.interpreter import Interpreter

    return _whole_call(Interpreter(str(workload.path)), workload)


def _with_plugin(workload: Workload) -> Any:
    delegate = stock(_LITERT, "load_delegate")(cld.plugin_path(), {"require_whole_graph": True})
    return stock(_LITERT)(str(workload.path), experimental_delegates=[delegate])


def _plugin(workload: Workload) -> Runner:
    """`invoke` alone. `set_tensor` and `get_tensor` are LiteRT's own copies, with any delegate."""
    interpreter = _with_plugin(workload)
    set_inputs, get_outputs = _allocate(interpreter, workload)
    return Runner(
        lambda _: interpreter.invoke(), fetch=lambda _: get_outputs(), before_run=set_inputs
    )


def _compiled_model(workload: Workload) -> Runner:
    return through_buffers(cld.CompiledModel.from_file(workload.path), workload)


ENTRANCES: dict[str, Callable[[Workload], Runner]] = {
    "Model.run": _model_run,
    "launcher": _launcher,
    "plug-in": _plugin,
    "plug-in, with copies": lambda workload: _whole_call(_with_plugin(workload), workload),
    "CompiledModel": _compiled_model,
}
BOUNDED = "launcher", "plug-in"


def measure(workload: Workload, seconds: float) -> tuple[dict[str, float], list[str]]:
    """Return each entrance's median milliseconds, and the faults of their outputs."""
    cases = workload.cases()
    runners = {name: make(workload) for name, make in ENTRANCES.items()}
    times: dict[str, list[float]] = {name: [] for name in runners}
    faults = []
    for turn in range(1 + _ROUNDS):
        for name, runner in runners.items():
            calls, deadline = 0, time.perf_counter() + seconds / _ROUNDS
            while calls < 2 or time.perf_counter() < deadline:
                inputs, expected = cases[(calls := calls + 1) % 2]
                runner.before_run(inputs)
                start = time.perf_counter()
                results = runner.run(inputs)
                times[name] += [time.perf_counter() - start] * bool(turn)  # The first warms up.
            found = workload.faults(False, runner.fetch(results), expected)
            faults += [f"{workload.name}, {name}: {fault}" for fault in found]
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}, faults


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark.entrances", description=__doc__)
    parser.add_argument("--models", nargs="+", default=BENCHMARK_SET, metavar="NAME")
    parser.add_argument("--seconds", type=float, default=0.4, help="of timed calls for each figure")
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {name: [] for name in ENTRANCES}
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload(name, Path(folder)) for name in arguments.models]
        for workload in workloads:
            workload.prepare()  # Before the patch, since LiteRT gives the right outputs.
        cld.patch_litert(require_whole_graph=True)
        print(f"{device_name()}. Median ms, and in brackets the ratio to Model.run.\n")
        print("| Model |", " | ".join(ENTRANCES), "|\n|---" + "|---" * len(ENTRANCES) + "|")
        for workload in workloads:
            medians, found = measure(workload, arguments.seconds)
            faults += found
            for name, median in medians.items():
                ratios[name].append(median / medians["Model.run"])
            cells = (f"{median:.3g} ({ratios[name][-1]:.2f})" for name, median in medians.items())
            print(f"| {workload.name} |", " | ".join(cells), "|", flush=True)
    means = {name: statistics.geometric_mean(each) for name, each in ratios.items()}
    print("| Geometric mean |", " | ".join(f"{mean:.2f}" for mean in means.values()), "|")
    faults += [f"{name} exceeds the bound of {BOUND}" for name in BOUNDED if means[name] > BOUND]
    print(*dict.fromkeys(faults), sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
