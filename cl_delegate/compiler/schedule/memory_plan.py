"""The memory planner, which lets tensors with disjoint lifetimes share memory."""

from __future__ import annotations

import collections
import dataclasses
import random
from collections.abc import Sequence
from typing import NamedTuple

from cl_delegate.cl import DeviceLimits, TensorDescriptor
from cl_delegate.cl.buffer import ALIGNMENT, align
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.graph import Graph, Value
from cl_delegate.options import TensorStorageType

_ACCEPTED_WASTE = 1.1
# Bounds the randomized packing attempts, each quadratic in the tensors, to tens of milliseconds.
_RETRY_EFFORT = 400_000
# With more pairs of overlapping lifetimes, the search for gaps would take over a second or so.
_MAX_OVERLAPS = 1_000_000


@dataclasses.dataclass(eq=False)
class Block:
    """One allocation: a buffer, or an image that is reused by tensors with equal descriptors."""

    size: int = 0
    image: TensorDescriptor | None = None


class Place(NamedTuple):
    block: Block
    offset: int
    size: int

    def overlaps(self, other: Place) -> bool:
        apart = self.offset + self.size <= other.offset or other.offset + other.size <= self.offset
        return self.block is other.block and not apart


class Lifetime(NamedTuple):
    """The times of a tensor's first write and last use, both inclusive."""

    first: int
    last: int


@dataclasses.dataclass(kw_only=True)
class MemoryPlan:
    """The placement of a graph's tensors. Constants are elsewhere, shared by a model's plans."""

    places: dict[Value, Place]
    inputs: list[Block]
    # One block holds all outputs and the chains' fault word, so that one copy reads them back.
    outputs: Block
    fault_offset: int
    arena: list[Block]


def pack_arenas(sizes: Sequence[int], lifetimes: Sequence[Lifetime], max_block: int) -> list[Place]:
    """Pack tensors into blocks of up to `max_block` bytes, greedily and largest first.

    If that wastes much space, retry with randomly perturbed orders.
    """
    overlapping: list[list[int]] = [[] for _ in sizes]
    alive: dict[int, None] = {}
    pairs = total = peak = 0
    for index, is_start in _lifetime_events(lifetimes):
        if not is_start:
            del alive[index]
            total -= align(sizes[index])
            continue
        if (pairs := pairs + len(alive)) > _MAX_OVERLAPS:
            return _pack_by_size(sizes, lifetimes, max_block)
        overlapping[index] += alive
        for other in alive:
            overlapping[other].append(index)
        alive[index] = None
        peak = max(peak, total := total + align(sizes[index]))
    good_enough = _ACCEPTED_WASTE * peak
    generator, attempts = random.Random(0), []
    for attempt in range(1 + _RETRY_EFFORT // (len(sizes) + 50) ** 2):
        weights = [size * (generator.uniform(0.5, 1) if attempt else 1) for size in sizes]
        order = sorted(range(len(sizes)), key=weights.__getitem__, reverse=True)
        places = _pack_in_order(order, sizes, overlapping, max_block)
        attempts.append((sum(block.size for block in {place.block for place in places}), places))
        if attempts[-1][0] <= good_enough:
            break
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _lifetime_events(lifetimes: Sequence[Lifetime]) -> list[tuple[int, bool]]:
    """Return (tensor index, is start) for the start and the end of each lifetime, in time order."""
    events = [(life.first, False, index) for index, life in enumerate(lifetimes)]
    events += [(life.last, True, index) for index, life in enumerate(lifetimes)]
    return [(index, not is_end) for _, is_end, index in sorted(events)]


def _pack_in_order(
    order: Sequence[int], sizes: Sequence[int], overlapping: Sequence[Sequence[int]], max_block: int
) -> list[Place]:
    """Place each tensor, in `order`, in the tightest gap that is free for its whole lifetime."""
    blocks: list[Block] = []
    placed: dict[int, Place] = {}
    for index in order:
        size, taken = sizes[index], collections.defaultdict(list)
        for place in (placed[other] for other in overlapping[index] if other in placed):
            taken[place.block].append(place)
        for block in blocks:
            if (offset := _tightest_gap(taken[block], size)) + size <= max_block:
                break
        else:
            block, offset = Block(), 0
            blocks.append(block)
        block.size = max(block.size, offset + size)
        placed[index] = Place(block, offset, size)
    return [placed[index] for index in range(len(sizes))]


def _pack_by_size(
    sizes: Sequence[int], lifetimes: Sequence[Lifetime], max_block: int
) -> list[Place]:
    """Pack quickly but loosely: reuse the place of a dead tensor of equal size, or append one."""
    vacant: dict[int, list[Place]] = collections.defaultdict(list)
    placed: dict[int, Place] = {}
    block = Block()
    for index, is_start in _lifetime_events(lifetimes):
        size = sizes[index]
        if not is_start:
            vacant[size].append(placed[index])
        elif vacant[size]:
            placed[index] = vacant[size].pop()
        else:
            block = block if align(block.size) + size <= max_block else Block()
            placed[index] = Place(block, align(block.size), size)
            block.size = align(block.size) + size
    return [placed[index] for index in range(len(sizes))]


def _tightest_gap(taken: list[Place], size: int) -> int:
    gaps, end = [], 0
    for place in sorted(taken, key=lambda place: place.offset):
        if place.offset - end >= size:
            gaps.append((place.offset - end, end))
        end = max(end, align(place.offset + place.size))
    return min(gaps)[1] if gaps else end


def lifetimes_of(
    steps: Sequence[Step], times: Sequence[int], storage: StorageMap
) -> dict[Value, Lifetime]:
    """Return the lifetime of each tensor that owns its memory, which excludes views."""
    lifetimes: dict[Value, Lifetime] = {}
    for step, time in zip(steps, times, strict=True):
        for root in (storage.root(value)[0] for value in step.values if value.data is None):
            first, last = lifetimes.get(root, (time, time))
            lifetimes[root] = Lifetime(min(first, time), max(last, time))
    return lifetimes


def plan_memory(
    graph: Graph,
    steps: Sequence[Step],
    times: Sequence[int],
    storage: StorageMap,
    limits: DeviceLimits,
) -> MemoryPlan:
    """Place all tensors. Steps with equal `times` may overlap, so they never reuse memory."""

    def size_of(value: Value) -> int:
        return storage.descriptor(value).size_in_bytes

    places = {value: Place(Block(size_of(value)), 0, size_of(value)) for value in graph.inputs}
    # The caller brings the buffers of state, so the plan allocates nothing for them.
    state_blocks: dict[int, Block] = collections.defaultdict(Block)
    for value in graph.inputs:
        if (slot := value.state) is not None:
            places[value] = Place(state_blocks[slot.buffer], slot.offset, size_of(value))
    outputs = Block()
    for value in (value for value in graph.outputs if not value.state):
        places[value] = Place(outputs, outputs.size, size_of(value))
        outputs.size += align(size_of(value), max(ALIGNMENT, limits.sub_buffer_alignment))
    fault_offset, outputs.size = outputs.size, outputs.size + 16

    lifetimes = {
        v: life for v, life in lifetimes_of(steps, times, storage).items() if v not in places
    }
    buffers = [v for v in lifetimes if storage.descriptor(v).storage is TensorStorageType.BUFFER]
    packed = pack_arenas(
        [size_of(v) for v in buffers], [lifetimes[v] for v in buffers], limits.max_allocation_size
    )
    places.update(zip(buffers, packed, strict=True))
    images = {value: life for value, life in lifetimes.items() if value not in places}
    places |= _share_images(images, storage)

    for value in (value for step in steps for value in step.values if value.data is None):
        root, offset = storage.root(value)
        start = places[root].offset + offset * storage.descriptor(value).dtype.itemsize
        places[value] = Place(places[root].block, start, size_of(value))
    return MemoryPlan(
        places=places,
        inputs=list(dict.fromkeys(places[value].block for value in graph.inputs)),
        outputs=outputs,
        fault_offset=fault_offset,
        arena=list(dict.fromkeys(places[value].block for value in lifetimes)),
    )


def _share_images(lifetimes: dict[Value, Lifetime], storage: StorageMap) -> dict[Value, Place]:
    vacant: dict[tuple[object, ...], list[Place]] = collections.defaultdict(list)
    values, places = list(lifetimes), dict[Value, Place]()
    for index, is_start in _lifetime_events(list(lifetimes.values())):
        value, descriptor = values[index], storage.descriptor(values[index])
        alike = vacant[descriptor.dtype, descriptor.storage, descriptor.shape]
        if is_start:
            size = descriptor.size_in_bytes
            places[value] = alike.pop() if alike else Place(Block(size, descriptor), 0, size)
        else:
            alike.append(places[value])
    return places
