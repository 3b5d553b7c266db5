"""The choice of the next token from a model's logits, on the device.

The settings are a tensor, so one plan serves every temperature, top-k and top-p.
"""

from __future__ import annotations

import math
import numbers
import secrets
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import InputError
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    ceil_div,
    only_variant,
    refuse_if,
)

SUMMARIZE, SAMPLE = "SUMMARIZE_LOGITS", "SAMPLE_TOKEN"
SETTINGS_WORDS = 12
NOT_FINITE = -1  # The token that is chosen from logits with a NaN or an infinite maximum.
_LOGITS_PER_SUMMARY = 2048
_MAX_VOCABULARY = 1 << 24  # A summary holds an id as a float.


class Sampler(NamedTuple):
    temperature: float = 0.0
    top_k: int = 0  # Zero keeps all tokens.
    top_p: float = 1.0
    seed: int = 0

    @classmethod
    def checked(cls, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampler:
        """Validate a user's settings. Without a seed, draw one."""
        if not (_is_a(temperature, numbers.Real) and 0 <= temperature < math.inf):
            raise InputError(f"temperature must be a finite number from 0, not {temperature!r}")
        if top_k is not None and not (_is_a(top_k, numbers.Integral) and top_k >= 1):
            raise InputError(f"top_k must be None or an integer from 1, not {top_k!r}")
        if top_p is not None and not (_is_a(top_p, numbers.Real) and 0 < top_p <= 1):
            raise InputError(f"top_p must be None or above 0 and at most 1, not {top_p!r}")
        if seed is not None and not (_is_a(seed, numbers.Integral) and 0 <= seed < 1 << 64):
            raise InputError(f"seed must be None or an integer from 0 to 2**64 - 1, not {seed!r}")
        seed = secrets.randbits(64) if seed is None else int(seed)
        return cls(
            float(temperature), min(int(top_k or 0), _MAX_VOCABULARY), float(top_p or 1), seed
        )

    def settings(self) -> NDArray[np.int32]:
        """Return the words that kernels/language/logit_summary.cl describes."""
        is_random = self.temperature > 0 and self.top_k != 1
        sharpness = 1 / min(max(self.temperature, 1e-30), 1e30) if is_random else 1
        words = np.zeros(SETTINGS_WORDS, np.uint32)
        words[:2] = self.seed & 0xFFFFFFFF, self.seed >> 32
        words[6:8] = is_random, self.top_k
        words[8:10] = np.array([sharpness, self.top_p], np.float32).view(np.uint32)
        return words.view(np.int32)


def _is_a(item: object, kind: type) -> bool:
    return isinstance(item, kind) and not isinstance(item, bool)


def sample(op: Decomposition, logits: Value, settings: Value, position: Value) -> Value:
    """Add the nodes that choose a token. Each position has random numbers of its own."""
    return op(SAMPLE, logits, settings, op(SUMMARIZE, logits, settings), position)


def _infer_summaries(node: Node) -> list[Shape]:
    vocabulary = node.input(0).size
    refuse_if(not 0 < vocabulary <= _MAX_VOCABULARY, f"its vocabulary has {vocabulary:,} tokens")
    return [(ceil_div(vocabulary, _LOGITS_PER_SUMMARY), 4)]


def _summarize(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="language/summarize_logits.cl",
        tiles=node.output.rows,
        reads={"logits": node.input(0), "stream": node.input(1)},
        writes={"dst": node.output},
        defines={"TILE_SLICES": _LOGITS_PER_SUMMARY // 4},
        scratch_bytes=16 * target.group_size,
    )


def _sample(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="language/sample_token.cl",
        tiles=1,
        reads=dict(zip(("logits", "stream", "summaries", "position"), node.operands, strict=True)),
        writes={"dst": node.output},
        defines={"NOT_FINITE": NOT_FINITE},
        scratch_bytes=max(16 * target.group_size, 1024),
        instructions=600,
    )


OPERATORS = (
    Operator(
        name=SUMMARIZE,
        infer=_infer_summaries,
        inputs=2,
        converts=True,
        variants=only_variant("summarize_logits", _summarize),
        internal=True,
    ),
    Operator(
        name=SAMPLE,
        infer=lambda node: [(1,)],
        inputs=4,
        types=["int32"],
        converts=True,
        variants=only_variant("sample_token", _sample),
        internal=True,
    ),
)
