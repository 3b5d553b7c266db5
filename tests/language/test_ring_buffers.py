"""A sliding window whose cache wraps around, in a model that shows which tokens it can see."""

import zlib

import numpy as np
import pytest
import tokenizers

import cl_delegate as cld
from cl_delegate.language.container import Section, SectionKind
from cl_delegate.language.engine import Text
from cl_delegate.language.model import engine_of
from cl_delegate.ops.language.sampling import Sampler
from tests.language.files import message, written

pytestmark = pytest.mark.slow

VOCABULARY, CONTEXT, RING, WINDOW, PREFILL = 101, 64, 6, 4, 8


def step(builder, length):
    """The ring holds a sum for each position: its token, and the tokens that it saw before it."""
    op, width = builder.op, RING + length * (length > 1)
    tokens, ring = (
        builder.input((1, length), "i4", name="tokens"),
        builder.input((RING, 2), "i4", name="ring"),
    )
    positions = builder.input((length,), "i4", name="input_pos")
    builder.input((1, 1, length, CONTEXT), name="mask")
    mask = op(
        "RESHAPE", builder.input((1, 1, length, width), bool, name="local_mask"), [length, width]
    )
    start, end, *_ = op("UNPACK", builder.input((7,), "i4", name="param_tensor"), num=7)
    own = op("RESHAPE", tokens, [length])
    is_slot = op("EQUAL", op("FLOOR_MOD", positions, RING), np.arange(RING, dtype="i4")[:, None])
    writes = op(
        "LOGICAL_AND", is_slot, op("LESS", np.arange(length, dtype="i4"), op("SUB", end, start))
    )
    old_tokens, old_sums = op("UNPACK", ring, num=2, axis=1)

    def updated(old, new):
        routed = op("SUM", op("SELECT_V2", writes, new, np.int32(0)), [1])
        return op("SELECT_V2", op("REDUCE_ANY", writes, [1]), routed, old)

    new_tokens = updated(old_tokens, own)
    visible = op("CONCATENATION", old_tokens, own, axis=0) if length > 1 else new_tokens
    new_sums = updated(old_sums, op("SUM", op("SELECT_V2", mask, visible, np.int32(0)), [1]))
    outputs = {"ring": op("PACK", new_tokens, new_sums, values_count=2, axis=1)}
    if length == 1:
        total = op(
            "FLOOR_MOD", op("SUM", op("SELECT_V2", mask, new_sums, np.int32(0)), [1]), VOCABULARY
        )
        outputs["logits"] = op("ONE_HOT", total, VOCABULARY, np.float32(1), np.float32(0), axis=-1)
    return outputs


def following(ids):
    sums = [sum(ids[max(0, end - WINDOW) : end]) for end in range(1, len(ids) + 1)]
    return sum(sums[-WINDOW:]) % VOCABULARY


def test_the_masks_of_a_ring_and_the_reuse_of_its_content():
    builder = cld.ModelBuilder()
    for name, length in (("decode", 1), ("prefill", PREFILL)):
        graph = builder.subgraph()
        graph.finish(step(graph, length), name)
    names = dict.fromkeys(
        ("prefill_input", "prefill_output", "decode_input", "decode_output"), "ring"
    )
    executor = {"state": [names | {"kind": 3, "length": RING}], "masks": {"window": WINDOW}}
    tokenizer = bytes(8) + zlib.compress(tokenizers.ByteLevelBPETokenizer().to_str().encode())
    sections = [
        message("ExecutorMetadata", executor=executor),
        Section(SectionKind.HUGGING_FACE_TOKENIZER, "", tokenizer),
        Section(SectionKind.MODEL, "prefill_decode", builder.build(builder.input((1,)))),
    ]
    engine = engine_of(cld.LanguageModel(written(sections)))
    ids = np.random.default_rng(0).integers(VOCABULARY, size=30).tolist()
    # Each text shares a start with the one before. The ring has lost some of those.
    for length in (2, 11, 30, 30, 29, 28, 27, 26, 15, 5):
        text = Text(ids[:length], Sampler(), reuses_cache=True)
        for is_last in (True,) if 25 < length < 30 else (False, False, True):
            wanted = following(text.ids)
            assert engine.next_token(text, is_last) == wanted
