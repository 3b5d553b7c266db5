"""The project and its peers, behind one interface. Each peer gets its best settings."""

import dataclasses
import itertools
import os
from collections.abc import Callable
from typing import Any

from tools.benchmark import encoders, products, pytorch_peer, quantized
from tools.benchmark.workloads import SCALED, Arrays, Workload

XNNPACK_THREADS = min(8, os.cpu_count() or 1)
# These show what half arithmetic gives the portable kernels.
_PORTABLE_ENCODERS, _PORTABLE_BATCH = ("whisper_tiny_encoder", "convnext_tiny"), "resnet50@32"


def _unchanged(value: Any) -> Any:
    return value


@dataclasses.dataclass(frozen=True)
class Runner:
    """Only `run` is timed. It takes a list of inputs, and returns once the results are complete."""

    run: Callable[[Any], Any]
    stage: Callable[[Any], Any] = _unchanged
    fetch: Callable[[Any], Any] = _unchanged
    before_run: Callable[[Any], Any] = _unchanged
    expected: list[Arrays] | None = None  # For each case, if they are not the workload's.


def project(workload: Workload, half: bool, resident: bool, **options: Any) -> Runner:
    import cl_delegate as cld

    model = cld.load(workload.path, **{"precision": "f32_f16" if half else "f32"} | options)
    _ = model.plan  # After a quick start, this waits for the model's own kernels.
    if not resident:
        return Runner(lambda xs: model.run(*xs))

    def run(xs: list[cld.Tensor]) -> list[cld.Tensor]:
        results = model.run(*xs, keep_on_gpu=True)
        cld.synchronize()
        return results

    return Runner(
        run, lambda xs: list(map(cld.tensor, xs)), lambda results: [y.numpy() for y in results]
    )


def streamed(workload: Workload, half: bool, resident: bool) -> Runner:
    """`Model.stream`, in which each call passes one input and gets the result of the one before."""
    import cl_delegate as cld

    latest = [workload.cases()[0][0]]
    model = cld.load(workload.path, precision="f32_f16" if half else "f32", quick_start=False)
    results = model.stream(tuple(latest[0]) for _ in itertools.count())

    def run(x: Any) -> list[Any]:
        latest[0] = x
        return next(results)

    return Runner(run, fetch=lambda _: next(results))


def _allocate(
    interpreter: Any, workload: Workload
) -> tuple[Callable[[Any], None], Callable[[], list[Any]]]:
    """Sizes it for the workload. Gives what sets its inputs and gets its outputs."""
    for detail, x in zip(interpreter.get_input_details(), workload.cases()[0][0], strict=True):
        if tuple(detail["shape"]) != x.shape:
            interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def set_inputs(xs: Any) -> None:
        for index, x in zip(sources, xs, strict=True):
            interpreter.set_tensor(index, x)

    return set_inputs, lambda: [interpreter.get_tensor(index) for index in results]


def delegated(workload: Workload, half: bool, resident: bool) -> Runner:
    """`invoke` through the delegate. `set_tensor` and `get_tensor`, LiteRT's own, are not timed."""
    from ai_edge_litert.interpreter import Interpreter

    import cl_delegate as cld

    delegate = cld.GpuDelegate(precision="f32_f16" if half else "f32", require_whole_graph=True)
    interpreter = Interpreter(str(workload.path), experimental_delegates=[delegate])
    set_inputs, get_outputs = _allocate(interpreter, workload)
    return Runner(
        lambda x: interpreter.invoke(),
        fetch=lambda _: get_outputs(),
        before_run=set_inputs,
    )


def portable(workload: Workload, half: bool, resident: bool) -> Runner:
    """What other vendors' GPUs get. In half, it also multiplies in half."""
    options = {"matrix_units": False, "chaining": False, "precision": "f16" if half else "f32"}
    return project(workload, half, resident, **options)


def litert_gpu(workload: Workload, half: bool, resident: bool) -> Runner:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import Options

    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))
    model = CompiledModel.from_file(str(workload.path), options=options)
    if not model.is_fully_accelerated():
        raise RuntimeError("LiteRT did not put the whole model on the GPU")
    return through_buffers(model, workload)


def through_buffers(model: Any, workload: Workload) -> Runner:
    """`write`, `run_by_index` and `read` of a CompiledModel, LiteRT's or ours."""
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    expected = workload.cases()[0][1]

    def run(xs: Any) -> list[Any]:
        inputs[0].write(xs[0])
        model.run_by_index(0, inputs, outputs)
        return [
            buffer.read(y.size, y.dtype.type) for buffer, y in zip(outputs, expected, strict=True)
        ]

    return Runner(
        run, fetch=lambda ys: [y.reshape(e.shape) for y, e in zip(ys, expected, strict=True)]
    )


def xnnpack(workload: Workload, half: bool, resident: bool) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(workload.path), num_threads=XNNPACK_THREADS)
    set_inputs, get_outputs = _allocate(interpreter, workload)

    def run(xs: Any) -> list[Any]:
        set_inputs(xs)
        interpreter.invoke()
        return get_outputs()

    return Runner(run)


def pytorch(workload: Workload, half: bool, resident: bool) -> Runner:
    import torch

    peer = pytorch_peer.prepared(workload, half)
    best = min(peer.captures, key=pytorch_peer.Capture.seconds)

    def run(xs: Any) -> Any:
        for source, x in zip(best.sources, xs, strict=True):
            source.copy_(x)
        best.graph.replay()
        return [best.result.cpu().numpy()]

    if not resident:
        return Runner(run, lambda xs: list(map(torch.from_numpy, xs)), expected=peer.expected)

    # A resident input is already where the graph reads it, so that copy is not timed.
    def place(xs: Any) -> None:
        for source, x in zip(best.sources, xs, strict=True):
            source.copy_(x)
        torch.cuda.synchronize()

    def replay(xs: Any) -> None:
        best.graph.replay()
        torch.cuda.synchronize()

    return Runner(
        replay,
        stage=lambda xs: [torch.from_numpy(x).cuda() for x in xs],
        fetch=lambda _: [best.result.cpu().numpy()],
        before_run=place,
        expected=peer.expected,
    )


ENGINES: dict[str, Callable[[Workload, bool, bool], Runner]] = {
    "cl-delegate": project,
    "stream": streamed,
    "delegate": delegated,
    "portable": portable,
    "litert-gpu": litert_gpu,
    "xnnpack": xnnpack,
    "pytorch": pytorch,
}
OURS = ("cl-delegate", "stream", "delegate", "portable")


def applies(engine: str, workload: Workload, half: bool, resident: bool) -> bool:
    if workload.name in SCALED:
        return engine == "cl-delegate" and not half
    if workload.name in _PORTABLE_ENCODERS and engine in ("portable", "litert-gpu"):
        return half and not resident
    if (engine, workload.name) == ("portable", _PORTABLE_BATCH) and resident:
        return True
    against_pytorch = engine in ("pytorch", "cl-delegate")
    if workload.name.startswith(products.PREFIX):
        return against_pytorch and half and resident
    if workload.name in encoders.NAMES:
        return (
            against_pytorch and not resident and not (half and workload.name == encoders.FLOAT_ONLY)
        )
    if (engine, workload.name) == ("litert-gpu", quantized.DYNAMIC_RANGE):
        return False  # It takes only fixed shapes.
    if engine == "pytorch" or resident:
        return workload.network is not None and against_pytorch
    return not half or engine not in ("xnnpack", "portable", "delegate", "stream")


def device_name() -> str:
    from cl_delegate.cl import CLDevice

    device = CLDevice.select()
    return f"{device.name}, driver {device.driver_version}"
