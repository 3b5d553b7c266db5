"""Sample models of the operators that state in place and language models lead to."""

import numpy as np

from cl_delegate.diagnostics.language_samples import sampling_graph
from cl_delegate.ops.language.sampling import Sampler
from tests.support import Case, case, in_place, noise

WRITE_STATE = {"update_in_place"}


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


VARIANT_SAMPLES = {"update_in_place": update, "summarize_logits": choice, "sample_token": choice}
