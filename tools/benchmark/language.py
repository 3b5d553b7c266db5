"""Times language models beside LiteRT-LM and PyTorch, in half precision, after a prompt of 128.

Each token is read back. See docs/language-models.md.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tools.accuracy import SHARED
from tools.benchmark import language_peers

PARTS = ("small", "portable", "litert-lm", "pytorch", "large")
_PROMPT = 128
# The largest difference from the float32 path's logits, as a share of their peak.
_HALF_TOLERANCE = 0.05
_FIRST_TOKEN = """
import resource, sys, time
import cl_delegate as cld
next(cld.LanguageModel(sys.argv[1], precision="f16").generate(range(100, 228), 1), None)
print(time.time(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _apart(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Measure in a process of its own. A peer may be missing, or find no GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except Exception as error:
            return {"fault": f"{type(error).__name__}: {error}"}


def _ours(path: Path, tokens: int, options: dict[str, Any], checks: bool) -> dict[str, Any]:
    import numpy as np

    import cl_delegate as cld
    from cl_delegate.diagnostics.peak_rates import measure_peak_rates
    from cl_delegate.language.model import engine_of
    from cl_delegate.language.timing import device_memory, time_text

    engine = engine_of(cld.LanguageModel(path, precision="f16", **options))
    prompt = min(_PROMPT, engine.context // 4)

    def token_ms(prompt: int, count: int) -> float:
        texts = [time_text(engine, prompt, count + 1) for _ in range(4)][1:]
        return 1e3 * statistics.median(statistics.fmean(text.token_seconds) for text in texts)

    found: dict[str, Any] = {"device": engine.environment.device.name}
    found["token_ms"] = token_ms(prompt, tokens)
    # The prefill takes all of a prompt but its last token, which one decode step then takes.
    firsts = [time_text(engine, prompt + 1, 1).first_token_seconds for _ in range(5)]
    found["prefill_ms"] = 1e3 * statistics.median(firsts) - found["token_ms"]
    found["late_token_ms"] = token_ms(min(1000, engine.context - 24), min(tokens, 20))
    found["launches"] = {step: c.summary.launches for step, c in engine.plans.loaded.items()}
    found |= device_memory(engine)
    found["copy_bytes_per_second"] = measure_peak_rates(engine.environment).bytes_per_second
    if checks:
        ids = list(range(100, 100 + prompt + 3))
        exact = cld.LanguageModel(path, chaining=False, vendor_kernels=False)
        half, wanted = (e.logits(ids, prompt) for e in (engine, engine_of(exact)))
        found["error_of_half"] = float(np.abs(half - wanted).max() / np.abs(wanted).max())
        if not found["error_of_half"] <= _HALF_TOLERANCE:
            found["fault"] = "its logits differ from those of the portable float32 path"
    return found


def _starts(path: Path) -> dict[str, Any]:
    """Time a process to its first token, first with our caches and the driver's empty."""
    found = {}
    for name in ("cold", "warm"):
        start, command = time.time(), [sys.executable, "-c", _FIRST_TOKEN, path]
        end, peak = subprocess.check_output(command).split()
        found |= {f"{name}_seconds": float(end) - start, f"{name}_host_peak": int(peak)}
    return found


def _filled(path: Path | None, folder: Path) -> Path | None:
    if path is None or path.suffix != ".hollow":
        return path
    command = [sys.executable, SHARED / "tools/hollow.py", "fill", path, folder / path.stem]
    subprocess.run(command, check=True)
    return folder / path.stem


def _table(found: dict[str, dict[str, Any]]) -> str:
    def memory(own: dict[str, Any]) -> float:
        used = own["device_arena"] + own["device_weights"] + own["device_caches"]
        return used / (own["file_bytes"] + own["device_caches"])

    def bandwidth(own: dict[str, Any]) -> float:
        return 1e3 * own["device_weights"] / own["token_ms"] / own["copy_bytes_per_second"]

    def ratio(peer: str, ours: str, key: str = "token_ms") -> Callable[[], float]:
        return lambda: found[peer][key] / found[ours][key]

    rows: dict[str, Callable[[], float]] = {
        "Decode: LiteRT-LM's time over ours": ratio("litert-lm", "small"),
        "Decode: PyTorch's time over ours": ratio("pytorch", "small"),
        "Prefill: PyTorch's time over ours": ratio("pytorch", "small", "prefill_ms"),
        "Portable decode: LiteRT-LM's time over ours": ratio("litert-lm", "portable"),
        "Position 1,000 over 128": lambda: (
            found["small"]["late_token_ms"] / found["small"]["token_ms"]
        ),
        "Device memory over the file and the cache": lambda: memory(found["small"]),
        "Seconds to the first token, cold": lambda: found["small"]["cold_seconds"],
        "Seconds to the first token, warm": lambda: found["small"]["warm_seconds"],
        "Large int8: weight bytes a second over the copy's": lambda: bandwidth(found["int8"]),
        "Large: int8's time over int4's": ratio("int8", "int4"),
        "Large int8: host peak over the file": lambda: (
            found["int8"]["cold_host_peak"] / found["int8"]["file_bytes"]
        ),
    }
    lines = ["| Figure | Value |", "|---|---|"]
    for name, compute in rows.items():
        try:
            lines.append(f"| {name} | {compute():.2f} |")
        except KeyError:
            lines.append(f"| {name} | not measured |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark.language", description=__doc__)
    # With seeded weights, half precision alone moves this model's logits by up to 12%.
    parser.add_argument("small", type=Path, help="the real SmolLM2-135M in int8")
    parser.add_argument("--int8", type=Path, help="a large model in int8, real or hollow")
    parser.add_argument("--int4", type=Path, help="the same in int4 blocks")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--tokens", type=int, default=128, help="to time after the prompt")
    parser.add_argument("--quick", action="store_true", help="skip the starts and the checks")
    arguments = parser.parse_args()
    parts, tokens, found = arguments.parts, arguments.tokens, {}

    def report(name: str, figures: dict[str, Any]) -> None:
        found[name] = figures
        print(name, json.dumps(figures), flush=True)

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        os.environ.update(dict.fromkeys(("CL_DELEGATE_CACHE_DIR", "CUDA_CACHE_PATH"), name))
        large = [arguments.int8, arguments.int4] if "large" in parts else [None, None]
        small, (int8, int4) = arguments.small, pool.map(_filled, large, [folder] * 2)
        portable = {"vendor_kernels": False, "chaining": False}
        for subject, path, options in [
            ("small", small if "small" in parts else None, {}),
            ("portable", small if "portable" in parts else None, portable),
            ("int8", int8, {}),
            ("int4", int4, {}),
        ]:
            if path is not None:
                is_whole = not arguments.quick and not options
                figures = {"file_bytes": path.stat().st_size} | (_starts(path) if is_whole else {})
                report(subject, figures | _apart(_ours, path, tokens, options, is_whole))
        if "litert-lm" in parts:
            report("litert-lm", _apart(language_peers.litert_lm, small, _PROMPT, tokens))
        if "pytorch" in parts:
            report("pytorch", _apart(language_peers.pytorch, _PROMPT, tokens))
    print(_table(found))
    return int(any("fault" in found.get(own, ()) for own in ("small", "portable", "int8", "int4")))


if __name__ == "__main__":
    sys.exit(main())
