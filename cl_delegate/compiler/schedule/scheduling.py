"""Orders the steps, and cuts them into launches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import MemoryPlan, Place
from cl_delegate.compiler.schedule.storage import StorageMap
from cl_delegate.graph import Value
from cl_delegate.ops.definition import ceil_div

# PoCL's build time grows much faster than the number of barriers in a kernel.
_MAX_GPU_CHAIN, _MAX_CPU_CHAIN = 192, 6
# NVIDIA's build time grows faster than a program's distinct bodies and their instructions. Beyond
# these it nears ten seconds, which is worse than the microseconds that another launch costs.
_MAX_BODIES, _MAX_INSTRUCTIONS = 40, 15_000
# Each block is a kernel parameter, and a device may allow only 1,024 bytes of them.
_MAX_CHAIN_BLOCKS = 64
# Decomposition of one tensor that are told apart. Every reader looks at them all.
_MAX_SPANS = 256


@dataclasses.dataclass(frozen=True)
class LaunchPlan:
    """The steps of one launch, each with the positions of those in it that it must wait for."""

    steps: list[Step]
    waits: list[tuple[int, ...]]


def dependency_levels(steps: Sequence[Step], storage: StorageMap) -> list[int]:
    """Each step's distance from the inputs. Steps of one level do not depend on each other."""
    written: dict[Value, list[tuple[range, int]]] = {}
    levels = []
    for step in steps:
        level = 0
        for value in step.reads.values():
            root, start = storage.root(value)
            for span, writer_level in written.get(root, ()):
                if span.start < start + value.size and start < span.stop:
                    level = max(level, writer_level + 1)
        for value in step.writes.values():
            root, start = storage.root(value)
            spans = written.setdefault(root, [])
            spans.append((range(start, start + value.size), level))
            if len(spans) > _MAX_SPANS:  # One for all errs only towards waiting longer.
                whole = range(min(s.start for s, _ in spans), max(s.stop for s, _ in spans))
                spans[:] = [(whole, max(writer_level for _, writer_level in spans))]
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
    return [LaunchPlan(part, _waits(part, memory)) for run in runs for part in _quick_to_build(run)]


def _quick_to_build(steps: list[Step]) -> Iterator[list[Step]]:
    """In as few parts as the limits ask for, which take about equally long."""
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
    """Reusing memory is a dependency too. What another wait already implies is left out."""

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
