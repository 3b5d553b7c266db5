"""The ordering of steps, and their division into launches."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

from cl_delegate.cl import DeviceLimits
from cl_delegate.codegen.chain import POINTER_BYTES, WRAPPER_BYTES
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import MemoryPlan, Place
from cl_delegate.compiler.select.selection import CHAIN_START_CYCLES
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.graph import Value
from cl_delegate.ops.definition import ceil_div

# PoCL's build time grows much faster than the number of barriers in a kernel.
_MAX_CPU_BODIES = 6
# NVIDIA's build time grows superlinearly with a program's distinct stage bodies and instructions.
# Beyond these limits it nears ten seconds, which is worse than the microseconds of another launch.
_MAX_BODIES, _MAX_INSTRUCTIONS = 40, 15_000
# A chain that runs for long is cut into parts of this size, while that adds little to its time.
_QUICK_INSTRUCTIONS, _CUT_SHARE = 3_000, 0.03
_REPEATED_SHARE = 1.15
# A chain's parameters for constants and its own state, beside those for the blocks of tensors.
_OTHER_BUFFERS = 64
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


def cut_into_launches(
    steps: Sequence[Step], memory: MemoryPlan, limits: DeviceLimits
) -> list[LaunchPlan]:
    runs: list[list[Step]] = []
    blocks, bodies, scratch_bytes = set[object](), set[object](), 0
    for step in steps:
        own = {memory.places[value].block for value in step.values if value in memory.places}
        own_scratch = 0 if step.operation.needs_hopper else step.operation.scratch_bytes
        blocks |= own
        bodies.add(step.body)
        scratch_bytes = max(scratch_bytes, own_scratch)
        # Each buffer is a kernel parameter, and has a pointer in local memory.
        pointer_room = limits.local_memory_size - WRAPPER_BYTES - scratch_bytes
        room = min(limits.max_parameter_size, pointer_room) // POINTER_BYTES - _OTHER_BUFFERS
        fits = len(blocks) <= room and (step.target.is_gpu or len(bodies) <= _MAX_CPU_BODIES)
        if runs and runs[-1][-1].target.chained and step.target.chained and fits:
            runs[-1].append(step)
        else:
            runs.append([step])
            blocks, bodies, scratch_bytes = set(own), {step.body}, own_scratch
    return [
        LaunchPlan(part, _waits(part, memory))
        for run in runs
        for part in _split_for_build_time(run)
    ]


def _split_for_build_time(steps: list[Step]) -> list[list[Step]]:
    """Split a chain into parts whose programs can be built side by side."""
    bodies, instructions = len({step.body for step in steps}), _instructions(steps)
    needed = max(ceil_div(bodies, _MAX_BODIES), ceil_div(instructions, _MAX_INSTRUCTIONS))
    cycles = sum(step.candidate.cycles for step in steps) if steps[0].target.is_gpu else 0
    cheap = int(
        min(instructions / _QUICK_INSTRUCTIONS, 1 + _CUT_SHARE * cycles / CHAIN_START_CYCLES)
    )
    if cheap > needed:
        parts = _equal_parts(steps, cheap)
        # Layers that repeat across a cut are built on both sides of it.
        if sum(map(_instructions, parts)) <= _REPEATED_SHARE * instructions:
            return parts
    return _equal_parts(steps, needed)


def _instructions(steps: Sequence[Step]) -> int:
    return sum({step.body: step.instructions for step in steps}.values())


def _equal_parts(steps: list[Step], count: int) -> list[list[Step]]:
    """Cut where a body first appears, so that the parts bring equally many new instructions."""
    firsts: dict[object, int] = {}
    for index, step in enumerate(steps):
        firsts.setdefault(step.body, index)
    places = list(firsts.values())
    sizes = [steps[index].instructions for index in places]
    middles = [end - size / 2 for end, size in zip(itertools.accumulate(sizes), sizes, strict=True)]
    cuts = (bisect.bisect(middles, sum(sizes) * part / count) for part in range(count))
    starts = sorted({places[cut] for cut in cuts if cut < len(places)})
    return [steps[start:end] for start, end in itertools.pairwise([*starts, len(steps)])]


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
