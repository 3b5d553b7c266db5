"""Runs a language model's steps on the device, and keeps track of what its caches hold."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.lifetime import enqueue_holding, release_finished
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.language.container import Container
from cl_delegate.language.layout import DECODE, DECODE_WITH_LOGITS, control_block
from cl_delegate.language.metadata import Metadata
from cl_delegate.language.step_plans import StepPlans
from cl_delegate.ops.language.sampling import NOT_FINITE, Sampler
from cl_delegate.options import Options
from cl_delegate.plan.format import Region
from cl_delegate.runtime import faults
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.executor.transfers import Download, Downloader
from cl_delegate.runtime.session import Session

# Up to this many tokens go through decode steps, which is quicker than a padded prefill.
_FEW_TOKENS = 2


class Text:
    """Holds the ids of a text that is being continued, and the way to choose the next one."""

    def __init__(self, ids: Sequence[int], sampler: Sampler, reuses_cache: bool) -> None:
        self.ids, self.sampler, self.reuses_cache = list(ids), sampler, reuses_cache


class Engine:
    """Continues texts, a token at a time. Texts may take turns, and threads may share the engine.

    A decode step leaves its token on the device as the next step's input. So that step is enqueued
    before the token is read, and the device does not wait for the host.
    """

    def __init__(
        self, container: Container, metadata: Metadata, pad: int, options: Options
    ) -> None:
        self._session, self._metadata, self._pad = Session(options), metadata, pad
        self.environment = self._session.environment
        self.plans = StepPlans(container, metadata, self._session, options)
        self.layout = self.plans.layout
        self.context = metadata.usable_tokens(self.layout.context)
        needed, available = (
            sum(self.layout.state_bytes),
            self.environment.device.limits.global_memory_size,
        )
        if needed > available:
            raise DeviceError(
                f"the model's caches need {needed:,} bytes, and {self.environment.device.name} "
                f"has {available:,} (global_memory_size)"
            )
        self._state = [
            cl.Buffer(self.environment.context, n).handle for n in self.layout.state_bytes
        ]
        decode = self.plans.get(DECODE)
        # Every step reports a fault in the word that comes back with the token.
        self._fault = decode.home.fault
        regions = [*decode.output_regions, Region(self._fault.offset, 4, (), np.dtype(np.int32))]
        queue = self.environment.queue
        self._downloaders = collections.deque(
            Downloader(queue, self._fault.handle, regions) for _ in range(2)
        )
        self._running: collections.deque[tuple[Downloader, Download]] = collections.deque()
        self._cached: list[int] = []  # The tokens in the caches, once the queue has finished.
        self._most_cached = 0  # Since the caches were cleared.
        self._text: Text | None = None  # The text that the control block continues.
        self._is_closed = False

    @freeing_on_failure
    def next_token(self, text: Text, is_last: bool) -> int:
        """Append the next token to a text that fits the caches, and return it."""
        with self._exclusively():
            if self._text is not text:
                self._begin(text)
            if not self._running:
                self._decode(text.ids[-1])
            if not is_last and len(text.ids) < self.context:
                self._decode(None)
            token = self._receive()
            if self._running:
                self._cached.append(token)
            text.ids.append(token)
            return token

    def logits(self, ids: Sequence[int], first: int) -> NDArray[np.float32]:
        """Return the logits that follow each of the ids from position `first` on."""
        with self._exclusively():
            self._begin(Text(ids[: first + 1], Sampler(), reuses_cache=False))
            self._text, rows = None, []
            for position in range(first, len(ids)):
                self._write_control(position, 1, [ids[position]], Sampler())
                context = self._enqueue(DECODE_WITH_LOGITS)
                outputs = np.empty(context.executable.io_buffers[-1].size, np.uint8)
                self.environment.queue.read_buffer(context.executable.io_buffers[-1], outputs)
                offset, size, _, dtype = context.output_regions[1]
                rows.append(outputs[offset : offset + size].view(dtype))
            self._cached = []
            return np.array(rows, np.float32)

    def close(self) -> None:
        """Free the device's memory, now or when the token under way has arrived."""
        self._is_closed = True
        self._session.if_idle(self._free)

    def _free(self) -> None:
        self._forget()
        self._state.clear()
        self._downloaders.clear()
        self.plans.close()
        release_finished()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        try:
            with self._session.lock:
                if self._is_closed:
                    raise InputError("this model has been closed; load it again")
                try:
                    yield
                except BaseException:
                    # The caches may hold half a step, so the next text refills them.
                    self._text, self._cached = None, []
                    raise
        finally:
            if self._is_closed:
                self._session.if_idle(self._free)

    def _forget(self) -> None:
        """Wait for the steps whose tokens nobody wants."""
        self._text = None
        while self._running:
            with contextlib.suppress(DeviceError), driver_errors("run the model"):
                self._running.pop()[1].event.wait()

    def _begin(self, text: Text) -> None:
        """Fill the caches with all but the text's last token, which is the first decode's input."""
        self._forget()
        *earlier, last = text.ids
        kept = self._reusable(earlier) if text.reuses_cache else 0
        if not kept:
            self._clear_state()
        while kept < len(earlier):
            step, length, count = self._next_step(kept, len(earlier) - kept)
            tokens = earlier[kept : kept + count] + [self._pad] * (length - count)
            self._write_control(kept, count, tokens, Sampler())
            self._enqueue(step)
            kept += count
        self._write_control(kept, 1, [last], text.sampler)
        self._cached, self._text, text.reuses_cache = earlier, text, True

    def _reusable(self, ids: Sequence[int]) -> int:
        """Count the first ids whose keys and values need not be computed again."""
        pairs = enumerate(zip(self._cached, ids, strict=False))
        common = next(
            (i for i, (old, new) in pairs if old != new), min(len(self._cached), len(ids))
        )
        # Tokens that are dropped have changed a recurrent state, and overwritten a ring's oldest.
        metadata, self._most_cached = self._metadata, max(self._most_cached, len(self._cached))
        if metadata.has_recurrent_state and common < len(self._cached):
            return 0
        spare = metadata.ring_size - metadata.window
        return 0 if metadata.ring_size and self._most_cached - common > spare else common

    def _next_step(self, position: int, left: int) -> tuple[str, int, int]:
        """Return the step for the next tokens of a prompt, its length, and how many it takes.

        A step writes its padding too, so all of it must fit into the caches.
        """
        room, ring = self.layout.context - position, self._metadata.ring_size
        fitting = sorted((n, name) for name, n in self.layout.prefills.items() if n <= room)
        if not fitting or left <= _FEW_TOKENS:
            return DECODE, 1, 1
        wanted = min(left, ring or left)
        length, name = next((step for step in fitting if step[0] >= wanted), fitting[-1])
        return name, length, min(length, wanted)

    def _clear_state(self) -> None:
        queue, self._most_cached = self.environment.queue.handle, 0
        with driver_errors("clear the caches"):
            for buffer in self._state:
                pyopencl.enqueue_fill_buffer(queue, buffer, np.zeros(4, np.int32), 0, buffer.size)
            enqueue_holding(queue, tuple(self._state), lambda: None)

    def _write_control(
        self, position: int, count: int, tokens: list[int], sampler: Sampler
    ) -> None:
        words = control_block(position, count, tokens, sampler)
        queue, block = self.environment.queue.handle, self._state[0]
        # A blocking write would wait for the step before, and leave the device idle after it.
        write = functools.partial(pyopencl.enqueue_copy, queue, block, words, is_blocking=False)
        with driver_errors("run the model"):
            enqueue_holding(queue, block, write)

    def _enqueue(self, step: str) -> InferenceContext:
        context = self.plans.get(step)
        executable = context.executable
        with driver_errors("run the model"):
            if driver_quirks(self.environment.device).limits_runs_in_flight:
                self.environment.queue.finish()
            executable.bind([*self._state, executable.io_buffers[-1]], self._fault)
            executable.enqueue_detached()
        return context

    def _decode(self, token: int | None) -> None:
        """Start a decode step. Its `token` is None if that is still on its way to the host."""
        self._enqueue(DECODE)
        self._downloaders.rotate()
        with driver_errors("run the model"):
            self._running.append((self._downloaders[0], self._downloaders[0].start()))
            self.environment.queue.handle.flush()
        if token is not None:
            self._cached.append(token)

    def _receive(self) -> int:
        downloader, download = self._running[0]
        with driver_errors("run the model"):
            token, fault = downloader.finish(download)
        self._running.popleft()
        release_finished()
        if fault:
            self._forget()
            self.plans.get(DECODE).home.clear_fault()
            raise faults.timed_out()
        if token[0] == NOT_FINITE:
            raise DeviceError(
                "the model's logits are not finite. If it was loaded in half precision, it needs "
                "precision='f32'; otherwise its weights are damaged."
            )
        return int(token[0])
