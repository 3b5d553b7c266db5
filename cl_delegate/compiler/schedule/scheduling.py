"""The ordering of steps, and their division into launches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import MemoryPlan, Place
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.graph import Value
from cl_delegate.ops.definition import ceil_div

# PoCL's build time grows much faster than the number of barriers in a kernel.
_MAX_GPU_CHAIN, _MAX_CPU_CHAIN = 192, 6
# NVIDIA's build time grows superlinearly with a program's distinct stage bodies and instructions.
# Beyond these limits it nears ten seconds, which is worse than the microseconds of another launch.
_MAX_BODIES, _MAX_INSTRUCTIONS = 40, 15_000
# Each block is a kernel parameter, and a device may allow only 1,024 bytes of them.
_MAX_CHAIN_BLOCKS = 64
# The most written ranges that are tracked for one tensor, since every reader scans them all.
_MAX_SPANS = 256


@dataclasses.dataclass(frozen=True)
class LaunchPlan:
    """The steps of one launch, each with the positions of the steps that it waits for."""

    steps: list[Step]
    waits: list[tuple[int, ...]]


def dependency_levels(steps: Sequence[Step], storage: StorageMap) -> list[int]:
    """Return each step's depth in the dependency graph. Steps of one level are independent."""
    written: dict[Value, list[tuple[range, int]]] = {}
    levels = []
    state_reads: dict[Value, int] = {}  # State is overwritten only after its earlier readers.
    for step in steps:
        overwritten = (storage.root(value)[0] for value in step.writes.values() if value.state)
        level = max((state_reads.get(root, -1) + 1 for root in overwritten), default=0)
        for value in step.reads.values():
            root, start = storage.root(value)
            for span, writer_level in written.get(root, ()):
                if span.start < start + value.size and start < span.stop:
                    level = max(level, writer_level + 1)
        for value in step.writes.values():
            root, start = storage.root(value)
            spans = written.setdefault(root, [])
            spans.append((range(start, start + value.size), level))
            if len(spans) > _MAX_SPANS:  # Merging them can only add dependencies, which is safe.
                whole = range(min(s.start for s, _ in spans), max(s.stop for s, _ in spans))
                spans[:] = [(whole, max(writer_level for _, writer_level in spans))]
        for root, _ in map(storage.root, step.reads.values()):
            if root.state:
                state_reads[root] = max(level, state_reads.get(root, 0))
        levels.append(level)
    return levels


def cut_into_launches(steps: Sequence[Step], memory: MemoryPlan) -> list[LaunchPlan]:
    runs: list[list[Step]] = []
    blocks: set[object] = set()
    for step in steps:
        own = {memory.places[value].block for value in step.values if value in memory.places}
        if (
            runs
            and runs[-1][-1].target.chained
            and step.target.chained
            and len(runs[-1]) < (_MAX_GPU_CHAIN if step.target.is_gpu else _MAX_CPU_CHAIN)
            and len(blocks | own) <= _MAX_CHAIN_BLOCKS
        ):
            runs[-1].append(step)
            blocks.update(own)
        else:
            runs.append([step])
            blocks = set(own)
    return [
        LaunchPlan(part, _waits(part, memory))
        for run in runs
        for part in _split_for_build_time(run)
    ]


def _split_for_build_time(steps: list[Step]) -> Iterator[list[Step]]:
    """Split a chain into the fewest equal parts that stay within the build-time limits."""
    firsts: dict[object, int] = {}
    for index, step in enumerate(steps):
        shapes = (value.shape for value in step.values)
        firsts.setdefault((step.variant, step.candidate.tiling, *shapes), index)
    bodies = list(firsts.values())
    instructions = sum(steps[index].instructions for index in bodies)
    parts = max(ceil_div(len(bodies), _MAX_BODIES), ceil_div(instructions, _MAX_INSTRUCTIONS))
    starts = sorted({bodies[len(bodies) * part // parts] for part in range(parts)})
    for start, end in itertools.pairwise([*starts, len(steps)]):
        yield steps[start:end]


def _waits(steps: Sequence[Step], memory: MemoryPlan) -> list[tuple[int, ...]]:
    """Return each step's direct dependencies, including memory reuse, without transitive ones."""

    def places(values: dict[str, Value]) -> list[Place]:
        return [memory.places[value] for value in values.values() if value in memory.places]

    def touch(these: list[Place], those: list[Place]) -> bool:
        return any(this.overlaps(that) for this in these for that in those)

    reads, writes = [places(s.reads) for s in steps], [places(s.writes) for s in steps]
    ancestors: list[set[int]] = []
    waits = []
    for index in range(len(steps)):
        implied: set[int] = set()
        direct = []
        for earlier in reversed(range(index)):
            if earlier not in implied and (
                touch(reads[index] + writes[index], writes[earlier])
                or touch(writes[index], reads[earlier])
            ):
                direct.append(earlier)
                implied |= ancestors[earlier] | {earlier}
        ancestors.append(implied)
        waits.append(tuple(reversed(direct)))
    return waits
