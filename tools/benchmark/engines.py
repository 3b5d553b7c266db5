"""The project and its peers, behind one interface. Each peer gets its best settings."""

import dataclasses
import itertools
import os
from collections.abc import Callable
from typing import Any

from examples.networks import seeded_weights
from tools.benchmark import quantized
from tools.benchmark.workloads import SCALED, Workload

XNNPACK_THREADS = min(8, os.cpu_count() or 1)


def _unchanged(value: Any) -> Any:
    return value


@dataclasses.dataclass(frozen=True)
class Runner:
    """Only `run` is timed. It takes a list of inputs, and returns once the results are complete."""

    run: Callable[[Any], Any]
    stage: Callable[[Any], Any] = _unchanged
    fetch: Callable[[Any], Any] = _unchanged
    before_run: Callable[[Any], Any] = _unchanged


def project(workload: Workload, half: bool, resident: bool, **options: Any) -> Runner:
    import cl_delegate as cld

    model = cld.load(workload.path, precision="f32_f16" if half else "f32", **options)
    if not resident:
        return Runner(lambda xs: model.run(*xs))

    def run(x: cld.Tensor) -> list[cld.Tensor]:
        results = model.run(x, keep_on_gpu=True)
        cld.synchronize()
        return results

    return Runner(run, lambda xs: cld.tensor(xs[0]), lambda results: [y.numpy() for y in results])


def streamed(workload: Workload, half: bool, resident: bool) -> Runner:
    """`Model.stream`, in which each call passes one input and gets the result of the one before."""
    import cl_delegate as cld

    latest = [workload.cases()[0][0]]
    model = cld.load(workload.path, precision="f32_f16" if half else "f32")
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
    """What other vendors' GPUs get."""
    return project(workload, half, resident, vendor_kernels=False, chaining=False)


def litert_gpu(workload: Workload, half: bool, resident: bool) -> Runner:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import Options

    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))
    model = CompiledModel.from_file(str(workload.path), options=options)
    if not model.is_fully_accelerated():
        raise RuntimeError("LiteRT did not put the whole model on the GPU")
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
    """torchvision's network with the same weights, batch norm folded, as a CUDA graph."""
    import torch
    import torchvision

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    network = getattr(torchvision.models, str(workload.network))().eval()
    for name, module in list(network.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d):
            network.set_submodule(name, torch.nn.Identity())
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            arrays = seeded_weights(name, tuple(module.weight.shape))
            module.weight, module.bias = (torch.nn.Parameter(torch.from_numpy(a)) for a in arrays)
    dtype = torch.float16 if half else torch.float32
    network = network.to("cuda", dtype, memory_format=torch.channels_last)
    source = torch.zeros(workload.cases()[0][0][0].shape, device="cuda")

    def forward() -> Any:
        return network(source.permute(0, 3, 1, 2).to(dtype)).float()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()

    # `forward` is passed along to keep the weights, which the graph only points at, alive.
    def run(x: Any, keep: Any = forward) -> Any:
        source.copy_(x)
        graph.replay()
        if resident:
            torch.cuda.synchronize()
            return result
        return [result.cpu().numpy()]

    if resident:
        return Runner(run, lambda xs: torch.from_numpy(xs[0]).cuda(), lambda y: [y.cpu().numpy()])
    return Runner(run, lambda xs: torch.from_numpy(xs[0]))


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
    if (engine, workload.name) == ("litert-gpu", quantized.DYNAMIC_RANGE):
        return False  # It takes only fixed shapes.
    if engine == "pytorch" or resident:
        return workload.network is not None and engine in ("pytorch", "cl-delegate")
    return not half or engine not in ("xnnpack", "portable", "delegate")


def device_name() -> str:
    from cl_delegate.cl import CLDevice

    device = CLDevice.select()
    return f"{device.name}, driver {device.driver_version}"
