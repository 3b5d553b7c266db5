"""Describes a language model's steps, and the memory through which the host steers them.

All inputs of a step are state on the device. The first buffer begins with the control block, which
is a few int32 words, and the caches follow. A decode step advances the control block itself.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cl_delegate.ops.language.sampling import SETTINGS_WORDS, Sampler

DECODE = "decode"
# A decode step that returns its logits as well, to measure accuracy.
DECODE_WITH_LOGITS = "decode with logits"

# The first word of each part of the control block. Each is aligned to 16 bytes.
POSITION, COUNT, SAMPLER, TOKENS = 0, 4, 8, 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Holds all that is needed to run a model's stored plans. It can be stored as JSON."""

    vocabulary: int
    context: int  # The most tokens that the caches hold.
    prefills: dict[str, int]  # The number of tokens that each prefill step takes.
    state_bytes: Sequence[int]  # The size of each buffer of state.


def control_block(
    position: int, count: int, tokens: Sequence[int], sampler: Sampler
) -> NDArray[np.int32]:
    """Return the words that make a step take `count` tokens, and the padding after them."""
    words = np.zeros(TOKENS + len(tokens), np.int32)
    words[POSITION], words[COUNT], words[TOKENS:] = position, count, tokens
    words[SAMPLER : SAMPLER + SETTINGS_WORDS] = sampler.settings()
    return words
