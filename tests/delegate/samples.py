"""A model that the delegate splits, and a delegate that watches."""

import numpy as np

from cl_delegate.delegate import bridge
from cl_delegate.delegate.appended_options import read_appended_options
from cl_delegate.delegate.importing import import_subgraph
from tests.entrances import RUNTIME
from tests.support import case, weights


def three_parts(op, x):
    """Nodes 0 to 2, 4 and 5, and 7, between two TANH. Node 0 makes weights for 1 and 4."""
    w = op("DEQUANTIZE", weights(4, 3, 3, 4).astype(np.float16))
    y = op("TANH", op("RELU", op("CONV_2D", x, w, weights(4))))
    z = op("TANH", op("ADD", op("CONV_2D", y, w, weights(4)), y))
    return {"scaled": op("MUL", z, 3.0), "middle": y}


SUBJECT = case(three_parts, (1, 5, 6, 4))
# Its tensors are large enough for pinned memory.
LARGE = case(lambda op, x: op("NEG", x), (40_000,))


class Watcher:
    def __init__(self):
        self._pointer = bridge.native_delegate(self.claim)

    def _get_native_delegate_pointer(self):
        return self._pointer

    def claim(self, context):
        self.graph = import_subgraph(context)
        read_appended_options(context, self.graph, [RUNTIME])
        return [], None
