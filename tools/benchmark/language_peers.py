"""The peers of the language benchmark. Each gives the milliseconds of a token and a prefill."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# SmolLM2-135M, with a cache of 1,024 tokens.
_LAYERS, _HIDDEN, _INNER, _VOCABULARY = 30, 576, 1536, 49152
_HEADS, _KEY_HEADS, _CHANNELS, _CACHE = 9, 3, 64, 1024


def litert_lm(path: Path, prompt: int, tokens: int) -> dict[str, Any]:
    import litert_lm

    benchmark = litert_lm.Benchmark(
        str(path), backend=litert_lm.Backend.GPU(), prefill_tokens=prompt, decode_tokens=tokens
    )
    benchmark.run()  # The first includes warming up.
    rates = benchmark.run()
    return {
        "token_ms": 1e3 / rates.last_decode_tokens_per_second,
        "prefill_ms": 1e3 * prompt / rates.last_prefill_tokens_per_second,
    }


def llama_steps(device: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return a prefill and a greedy decode step in half, with seeded weights and a static cache."""
    import torch
    from torch.nn import functional

    def seeded(*shape: int) -> Any:
        return (0.02 * torch.randn(shape, device=device)).half()

    sizes = [_CHANNELS * count for count in (_HEADS, _KEY_HEADS, _KEY_HEADS)]
    shapes = [(sum(sizes), _HIDDEN), (_HIDDEN, sizes[0]), (2 * _INNER, _HIDDEN), (_HIDDEN, _INNER)]
    shapes += [(_HIDDEN,)] * 2 + [(1, _KEY_HEADS, _CACHE, _CHANNELS)] * 2
    layers = [[seeded(*shape) for shape in shapes] for _ in range(_LAYERS)]
    table, last_gain = seeded(_VOCABULARY, _HIDDEN), seeded(_HIDDEN)
    places = torch.arange(_CACHE, device=device)
    angles = places[:, None] * 1e5 ** -(torch.arange(0, _CHANNELS, 2, device=device) / _CHANNELS)
    cosines, sines = angles.cos().half(), angles.sin().half()

    def norm(x: Any, gain: Any) -> Any:
        return functional.rms_norm(x, (_HIDDEN,), gain, 1e-5)

    def rotated(x: Any, positions: Any) -> Any:
        (first, second), cos, sin = x.chunk(2, -1), cosines[positions], sines[positions]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def hidden(ids: Any, positions: Any) -> Any:
        x, mask = table[ids], places <= positions[:, None]
        for qkv, output, gate_up, down, first_gain, second_gain, keys, values in layers:
            parts = functional.linear(norm(x, first_gain), qkv).split(sizes, -1)
            q, k, v = (part.view(1, len(ids), -1, _CHANNELS).transpose(1, 2) for part in parts)
            keys[:, :, positions], values[:, :, positions] = rotated(k, positions), v
            stacked = rotated(q, positions).reshape(1, _KEY_HEADS, -1, _CHANNELS)
            repeated = mask.repeat(_HEADS // _KEY_HEADS, 1)
            mixed = functional.scaled_dot_product_attention(stacked, keys, values, repeated)
            by_token = mixed.reshape(_HEADS, len(ids), _CHANNELS).transpose(0, 1).flatten(1)
            x = x + functional.linear(by_token, output)
            gate, up = functional.linear(norm(x, second_gain), gate_up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, down)
        return x

    def prefill(ids: Any, positions: Any) -> None:
        hidden(ids, positions)

    def decode(ids: Any, positions: Any) -> None:
        ids.copy_(functional.linear(norm(hidden(ids, positions), last_gain), table).argmax(-1))
        positions.add_(1)

    return prefill, decode


def pytorch(prompt: int, tokens: int) -> dict[str, Any]:
    """Time the steps compiled with coordinate descent, each in a CUDA graph."""
    import torch

    torch.set_grad_enabled(False)
    ids, positions = (torch.arange(prompt, device="cuda") for _ in range(2))
    token, position = ids[-1:].clone(), positions[-1:].clone()
    steps, graphs = llama_steps("cuda"), [torch.cuda.CUDAGraph() for _ in range(2)]
    for step, graph, sources in zip(
        steps, graphs, ([ids, positions], [token, position]), strict=True
    ):
        compiled = torch.compile(step, options={"coordinate_descent_tuning": True})
        for _ in range(3):
            compiled(*sources)
        with torch.cuda.graph(graph):
            compiled(*sources)

    def milliseconds(graph: Any, count: int) -> float:
        position.fill_(prompt)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            graph.replay()
            token.item()
        return 1e3 * (time.perf_counter() - start) / count

    return {
        name: statistics.median(milliseconds(graph, count) for _ in range(5))
        for name, graph, count in zip(("prefill_ms", "token_ms"), graphs, (1, tokens), strict=True)
    }
