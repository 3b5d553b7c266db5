"""Sample models of the operators that state in place and language models lead to."""

import numpy as np

import cl_delegate as cld
from cl_delegate.diagnostics.language_samples import attention_model, sampling_graph
from cl_delegate.ops.language.sampling import Sampler
from tests.support import Case, case, in_place, noise, weights

WRITE_STATE = {"update_in_place", "cache_write"}
# The stored type, its bits, the shape of a block, and whether there are zero points.
FORMATS = {
    "int8": ("i1", 8, None, False),
    "int4 blocks": ("i1", 4, (1, 32), False),
    "uint4 blocks with zero points": ("u1", 4, (2, 16), True),
    "int2": ("i1", 2, None, False),
    "uint8 with zero points": ("u1", 8, None, True),
    "int2 blocks": ("i1", 2, (1, 48), False),
    "float16": ("f2", 16, None, False),
    "float32": ("f4", 32, None, False),
}


def stored_weights(builder, name, shape):
    """Returns a constant in one of the FORMATS, and its real values."""
    dtype, bits, block, has_zero_points = FORMATS[name]
    if bits > 8:
        real = weights(*shape).astype(dtype)
        constant = builder.constant(real)
        return constant if bits == 32 else builder.op("DEQUANTIZE", constant), real.astype("f4")
    stored, sizes = noise(shape, dtype) >> 8 - bits, block or (1, shape[1])
    grid = [-(-size // own) for size, own in zip(shape, sizes, strict=True)]
    scales = ((np.abs(noise(grid)) + 0.5) / 2**bits / 8).astype("f2" if bits == 4 else "f4")
    offsets = (noise(grid, "u1") >> 8 - bits) * has_zero_points
    scale, offset = (np.kron(x, np.ones(sizes, "f4"))[: shape[0]] for x in (scales, offsets))
    packing = {"bits": bits} if bits < 8 else {}
    if block:
        zero_points = offsets.astype("f4") if has_zero_points else None
        constant = builder.blockwise_constant(stored, block, scales, zero_points, **packing)
    else:
        by_row = cld.Quantization(*(tuple(x.ravel().tolist()) for x in (scales, offsets)))
        constant = builder.constant(stored, by_row, **packing)
    return constant, (stored - offset) * scale


def stored_layer(name, rows, channels=21, depth=96, lookup=True):
    """Returns a model with state, whose dense layer multiplies rows of its own weights."""
    builder, bias = cld.ModelBuilder(), weights(channels)
    table, real = stored_weights(builder, name, (channels, depth))
    state, x = np.zeros(1, "f4"), noise((rows, depth))
    kept = builder.input(state.shape)
    if lookup:
        given = np.arange(rows, dtype="i4") * 2 + 3  # Some are out of range.
        source = builder.op(
            "EMBEDDING_LOOKUP", builder.input(given.shape, "i4"), table, result_dtype="f4"
        )
        x = real.take(given, 0, mode="clip") * (given < channels)[:, None]
    else:
        given, source = x, builder.input(x.shape)
    y = builder.op("FULLY_CONNECTED", source, table, bias, fused_activation_function="RELU")
    expected = [state, np.maximum(x @ real.T + bias, 0)]
    return in_place(Case(builder.build([kept, y]), [state, given], expected), {0: 0})


def attention(tokens, extra_keys):
    """One head leaves work groups for the parts of its keys."""
    length = 64 + extra_keys
    mask = np.where(np.arange(length) <= 50 + np.arange(tokens)[:, None], 0, -1e30).astype("f4")
    starts = np.int32([0, 0, 50, 0]), np.int32([0, 0, 0, 50])
    inputs = [
        noise((1, 1, length, 8)),
        noise((1, 1, 8, length)),
        noise((1, 1, tokens, 8)),
        mask,
        *starts,
    ]
    return in_place(Case(attention_model(tokens, length), inputs), {0: 0, 1: 1})


def update(channels):
    def describe(op, *operands):
        return op("DYNAMIC_UPDATE_SLICE", *operands)

    starts = np.array([1, 9, 1], "i4")
    return in_place(case(describe, (5, 9, channels + 2), (4, 3, channels), starts), {0: 0})


def choice(channels):
    """Top-k and top-p leave one token, so the draw has one answer."""
    logits = noise((300 * channels + 1,))
    logits[-2] = 9
    inputs = [logits, Sampler(0.7, 5, 0.5, 1).settings(), np.array([3], "i4")]
    return Case(b"", inputs, [np.array([logits.size - 2], "i4")], sampling_graph(logits.size))


VARIANT_SAMPLES = {
    "update_in_place": update,
    **dict.fromkeys(("summarize_logits", "sample_token"), choice),
    **dict.fromkeys(
        ("lookup_rows", "matrix_vector"), lambda c: stored_layer("int4 blocks", 1, 13 * c)
    ),
    **dict.fromkeys(
        ("cached_attention", "merge_attention", "mask_extent"), lambda c: attention(1, c)
    ),
    **dict.fromkeys(("cache_write", "cached_attention_mma"), lambda c: attention(5, c)),
}
