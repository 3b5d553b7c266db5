"""Compiles a kernel for an Intel or AMD GPU, and reads what the compiler made of it."""

import dataclasses
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

from cl_delegate.plan.format import Program

# Each compiler's name for a GPU, and the profile that stands for it.
GPUS = {"tgllp": "intel-xe-lp", "dg2": "intel-arc", "lnl-m": "intel-xe2", "gfx1100": "amd-rdna3"}


class CompilerError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Usage:
    """`spilled_bytes` counts spilled registers, and `private_bytes` arrays that lie in memory.

    Intel gives both for a thread, which runs `width` work items. AMD gives them for a work item.
    """

    width: int
    registers: int
    spilled_bytes: int
    private_bytes: int


def compiled_usage(folder: Path, gpu: str, program: Program) -> Usage:
    """Compile with the commands in `folder`, which also keeps the results."""
    cached = folder / "usage" / hashlib.sha256(repr((gpu, *program)).encode()).hexdigest()
    if cached.exists():
        return Usage(**json.loads(cached.read_text()))
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        (scratch / "kernel.cl").write_text(program.source, encoding="utf-8")
        usage = (_for_amd if gpu.startswith("gfx") else _for_intel)(folder, gpu, program, scratch)
        (scratch / "usage").write_text(json.dumps(dataclasses.asdict(usage)))
        cached.parent.mkdir(exist_ok=True)
        (scratch / "usage").replace(cached)
    return usage


def _for_intel(folder: Path, gpu: str, program: Program, scratch: Path) -> Usage:
    command = ["compile", "-q", "-file", "kernel.cl", "-device", gpu, "-output_no_suffix"]
    options = " ".join(["-w", *program.build_options])
    _call(folder / "bin/ocloc", [*command, "-output", "out", "-options", options], scratch)
    notes = (scratch / "out.bin").read_bytes().decode("latin-1")
    return Usage(
        width=min(_numbers(notes, "simd_size")),  # A symbol table may be listed as a kernel too.
        registers=_required(notes, "grf_count"),
        spilled_bytes=max(_numbers(notes, "spill_size"), default=0),
        private_bytes=max(_numbers(notes, "private_size"), default=0),
    )


def _for_amd(folder: Path, gpu: str, program: Program, scratch: Path) -> Usage:
    command = ["-cl-std=CL1.2", "-O3", "-S", "-w", f"-mcpu={gpu}", *program.build_options]
    _call(folder / "bin/amdgcn", [*command, "kernel.cl", "-o", "out.s"], scratch)
    notes = (scratch / "out.s").read_text()
    spilled = 4 * _required(notes, "vgpr_spill_count")
    return Usage(
        width=_required(notes, "wavefront_size"),
        registers=_required(notes, "vgpr_count"),
        spilled_bytes=spilled,
        private_bytes=max(0, _required(notes, "private_segment_fixed_size") - spilled),
    )


def _call(compiler: Path, arguments: list[str], scratch: Path) -> None:
    done = subprocess.run(
        [compiler.absolute(), *arguments], cwd=scratch, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise CompilerError(done.stdout + done.stderr)


def _numbers(notes: str, key: str) -> list[int]:
    return [int(number) for number in re.findall(rf"\b{key}: +(\d+)", notes)]


def _required(notes: str, key: str) -> int:
    if not (found := _numbers(notes, key)):
        raise CompilerError(f"the compiler's output has no {key}")
    return found[0]
