"""Writes the table that drives a chain. kernels/launch/chain_table.cl declares its records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_NO_BODY, _ENDLESS = -1, 2**31 - 1


class Place(NamedTuple):
    buffer: int  # Counts the kernel's buffer parameters.
    offset: int

    def as_arguments(self) -> str:
        return f"memory{self.buffer}, {self.offset}UL"


class Record(NamedTuple):
    """Describes one stage. A wait is the position of a stage, and the number of its tasks."""

    tasks: range
    body: int
    tiles: int = 0
    tiles_per_task: int = 0
    waits: Sequence[tuple[int, int]] = ()
    prefetched_lines: int = 0
    prefetched: Place = Place(0, 0)
    places: Sequence[Place] = ()


class Table:
    """Holds the encoded `content`, and the number of `places` that each record has room for."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self.places = max(1, *(len(record.places) for record in records))
        layout = np.dtype([("numbers", np.int32, 10), ("places", np.uint64, 1 + self.places)])
        ending = Record(range(records[-1].tasks.stop, _ENDLESS), _NO_BODY)
        encoded = np.zeros(len(records) + 1, layout)
        earlier_waits: list[tuple[int, int]] = []
        for row, record in zip(encoded, [*records, ending], strict=True):
            *earlier, last_wait = record.waits or [(0, 0)]
            row["numbers"] = (
                *(record.tasks.start, record.tasks.stop, record.body),
                *(record.tiles, record.tiles_per_task, *last_wait),
                *(len(earlier_waits), len(earlier_waits) + len(earlier), record.prefetched_lines),
            )
            places = [record.prefetched, *record.places]
            row["places"][: len(places)] = [buffer << 48 | offset for buffer, offset in places]
            earlier_waits += earlier
        self.content = encoded.tobytes() + np.array(earlier_waits, np.int32).tobytes()

    def as_code(self) -> list[str]:
        """Return a STAGE of kernels/nvidia/chain_unrolled.cl for each record."""
        return [_as_stage(index, record) for index, record in enumerate(self._records)]


def _as_stage(index: int, record: Record) -> str:
    *earlier, (awaited, awaited_tasks) = record.waits or [(0, 0)]
    before = [f"wait_for(TASKS_DONE({stage}), {tasks}, fault);" for stage, tasks in earlier]
    if lines := record.prefetched_lines:
        start = record.prefetched.as_arguments()
        before.insert(0, f"prefetch_lines({start}, {lines}, stage_task, {len(record.tasks)});")
    fields = index, record.tasks.start, record.tasks.stop, " ".join(before), awaited, awaited_tasks
    call = (
        f"body_{record.body}(TASK_ARGUMENTS, {', '.join(map(Place.as_arguments, record.places))})"
    )
    return f"STAGE({', '.join(map(str, fields))},\n    {call})"
