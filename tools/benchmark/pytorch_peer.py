"""PyTorch at its best: the faster of its CUDA graphs with and without torch.compile."""

import copy
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

from examples.networks import seeded_weights
from tools.benchmark import encoders, products
from tools.benchmark.workloads import Arrays, Workload

_TRIAL_REPLAYS = 30


@dataclasses.dataclass(frozen=True)
class Capture:
    """A graph that computes `result` from `sources`. `forward` keeps its weights alive."""

    graph: Any
    sources: list[Any]
    result: Any
    forward: Callable[..., Any]

    def seconds(self) -> float:
        import torch

        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_TRIAL_REPLAYS):
            self.graph.replay()
        torch.cuda.synchronize()
        return time.perf_counter() - start


@dataclasses.dataclass(frozen=True)
class Peer:
    captures: list[Capture]
    # The right outputs for the workload's inputs, if the peer's weights are not the model's.
    expected: list[Arrays] | None = None


def _torchvision_network(name: str) -> Any:
    """Return torchvision's network with the model's weights, and so without its batch norms."""
    import torch
    import torchvision

    network = getattr(torchvision.models, name)()
    for key, module in list(network.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d):
            network.set_submodule(key, torch.nn.Identity())
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            arrays = seeded_weights(key, tuple(module.weight.shape))
            module.weight, module.bias = (torch.nn.Parameter(torch.from_numpy(a)) for a in arrays)
    return network


def _calibrate(network: Any, example: Any) -> None:
    """Fit any batch norms to the random weights. Otherwise the output underflows to zeros."""
    import torch

    norms = [m for m in network.eval().modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_parameters()
        norm.train().momentum = 1.0
    if norms:
        network(example)


def _capture(forward: Callable[..., Any], sources: list[Any]) -> Capture:
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward(*sources)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward(*sources)
    return Capture(graph, sources, result, forward)


@functools.cache
def prepared(workload: Workload, half: bool) -> Peer:
    """Compile and capture the workload. That takes up to a minute, so the process keeps it."""
    import torch

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    dtype = torch.float16 if half else torch.float32
    inputs = [[torch.from_numpy(x).cuda() for x in xs] for xs, _ in workload.cases()]
    sources = [x.clone() for x in inputs[0]]
    if workload.name.startswith(products.PREFIX):
        return Peer([_capture(lambda a, b: (a.to(dtype) @ b.to(dtype)).to(a.dtype), sources)])

    expected, output = None, None
    if workload.network:
        network = _torchvision_network(workload.network).eval()
    else:
        network, output = encoders.in_pytorch(workload.name)
        _calibrate(network, inputs[0][0].cpu())
        exact = copy.deepcopy(network.eval()).cuda()
        expected = [[exact(x)[output].cpu().numpy()] for (x,) in inputs]
    network = network.to("cuda", dtype, memory_format=torch.channels_last)

    def forward(x: Any) -> Any:
        x = x.to(dtype) if x.is_floating_point() else x
        return (network(x)[output] if output else network(x.permute(0, 3, 1, 2))).float()

    compiled = torch.compile(forward, options={"freezing": True})
    return Peer([_capture(forward, sources), _capture(compiled, sources)], expected)
