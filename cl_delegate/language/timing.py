"""Times a language model on seeded tokens, and counts its memory."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from cl_delegate.language.engine import Engine, Text
from cl_delegate.ops.language.sampling import Sampler


class Timing(NamedTuple):
    first_token_seconds: float  # The prefill, and one decode step.
    token_seconds: list[float]  # For each later token, until it has reached the host.


def time_text(engine: Engine, prompt_tokens: int, new_tokens: int) -> Timing:
    """Continue a seeded prompt greedily. No stop token ends the text."""
    ids = np.random.default_rng(0).integers(engine.layout.vocabulary, size=prompt_tokens)
    text, moments = Text(ids.tolist(), Sampler(), reuses_cache=False), [time.perf_counter()]
    for left in reversed(range(new_tokens)):
        engine.next_token(text, is_last=not left)
        moments.append(time.perf_counter())
    first, *others = np.diff(moments).tolist()
    return Timing(first, others)


def device_memory(engine: Engine) -> dict[str, int]:
    """Return the bytes that the steps loaded so far take on the device."""
    contexts = engine.plans.loaded.values()
    blocks = {block for context in contexts for block in context.executable.constants}
    return {
        "device_arena": sum(context.summary.arena_bytes for context in contexts),
        "device_weights": sum(block.layout.size for block in blocks),
        "device_caches": sum(engine.layout.state_bytes),
    }
