"""Random graphs of every family, with ranks from 0 to 5 and floats, integers and truth values.

All numbers are small integers, so every result is exact, and no comparison can flip by rounding.
"""

import numpy as np
from hypothesis import strategies as st

from tests.ops.properties import indices, small
from tests.support import case

MAX_SIZE = 2000


class Layers:
    """Each public method adds operators after `x`, along `axis` if it takes one."""

    def __init__(self, draw, op, earlier):
        self._draw, self._op, self._earlier = draw, op, earlier

    def _pick(self, *choices):
        return self._draw(st.sampled_from(choices))

    def _cast(self, x, dtype):
        return x if x.dtype == dtype else self._op("CAST", x, result_dtype=dtype)

    def _bounded(self, x):
        return (
            self._op("FLOOR_MOD", x, np.array(11, x.dtype))
            if len(x.shape) <= 4
            else self._op("SIGN", x)
        )

    def _partner(self, x):
        """Picks an earlier tensor that has the type of `x` and broadcasts with it."""

        def fits(other):
            pairs = zip(other.shape[::-1], x.shape[::-1], strict=False)
            return len(other.shape) <= len(x.shape) and all(a in (1, b) for a, b in pairs)

        return self._cast(self._pick(*filter(fits, self._earlier)), x.dtype)

    def _indices(self, x, limit):
        """Computes indices from the data, so that they are known only at run time."""
        flat = self._op("RESHAPE", self._cast(x, "i4"), [-1])
        return self._op("FLOOR_MOD", self._op("STRIDED_SLICE", flat, [0], [4], [1]), limit)

    def binary(self, x, axis):
        return self._bounded(self._op(self._pick("ADD", "SUB", "MUL"), self._partner(x), x))

    def unary(self, x, axis):
        return self._op(self._pick("NEG", "SIGN", "ZEROS_LIKE"), x)

    def cast(self, x, axis):
        return self._cast(x, "f4" if x.dtype == "i4" else "i4")

    def expand(self, x, axis):
        return self._op("EXPAND_DIMS", x, axis) if len(x.shape) < 5 else x

    def select(self, x, axis):
        x = self._op("RESHAPE", x, [-1, *x.shape[-2:][1:]]) if len(x.shape) > 4 else x
        other = self._partner(x) if x in self._earlier else x
        return self._op("SELECT_V2", self._op("LESS", x, other), other, self._op("NEG", x))

    def reduce(self, x, axis):
        name = self._pick("SUM", "REDUCE_MAX", "REDUCE_ANY")
        source = self._cast(x, "bool") if name == "REDUCE_ANY" else x
        result = self._op(name, source, [axis], keep_dims=self._pick(False, True))
        return self._bounded(self._cast(result, x.dtype))

    def cumsum(self, x, axis):
        return self._bounded(self._op("CUMSUM", x, axis, reverse=self._pick(False, True)))

    def gather(self, x, axis):
        return self._op(
            "GATHER", x, self._indices(self._pick(*self._earlier), x.shape[axis]), axis=axis
        )

    def scatter(self, x, axis):
        return self._bounded(self._op("UNSORTED_SEGMENT_SUM", x, indices(x.shape[:1], 3), 3))

    def top_k(self, x, axis):
        return self._pick(*self._op("TOPK_V2", x, (x.shape[-1] + 1) // 2))

    def search(self, x, axis):
        found = self._op("ARG_MAX", x, [axis])
        return self._op("ONE_HOT", found, 3, 2.0, -1.0, axis=self._pick(0, -1))

    def tile(self, x, axis):
        return self._op("TILE", x, [1 + (a == axis) for a in range(len(x.shape))])

    def mirror(self, x, axis):
        amounts = [[int(a == axis), 0] for a in range(len(x.shape))]
        return self._op("REVERSE_V2", self._op("MIRROR_PAD", x, amounts, mode="SYMMETRIC"), [axis])

    def transpose(self, x, axis):
        return self._op("TRANSPOSE", x, self._draw(st.permutations(range(len(x.shape)))))

    def update(self, x, axis):
        rank = len(x.shape)
        part = self._op("REDUCE_MIN", x, [axis], keep_dims=True)
        return self._op("DYNAMIC_UPDATE_SLICE", x, part, indices((rank,), 4))

    def join(self, x, axis):
        return self._op("CONCATENATION", x, self._op("NEG", x), axis=axis)


KINDS = [name for name in vars(Layers) if not name.startswith("_")]
FOR_SCALARS = KINDS[: KINDS.index("reduce")]


@st.composite
def mixed_graphs(draw):
    def describe(op, *inputs):
        tensors = list(inputs)
        layers = Layers(draw, op, tensors)
        for _ in range(draw(st.integers(3, 7))):
            x = tensors[-draw(st.sampled_from([1, 1, 1, 2, 3]))]
            kinds = KINDS if x.shape else FOR_SCALARS
            kind = draw(st.sampled_from(kinds if np.prod(x.shape) < MAX_SIZE else ["reduce"]))
            axis = draw(st.integers(0, max(0, len(x.shape) - 1)))
            tensors.append(getattr(layers, kind)(x, axis))
        return [tensors[-1], *draw(st.lists(st.sampled_from(tensors), max_size=2))]

    shape = draw(st.sampled_from([(3, 5), (2, 3, 8), (7,), (2, 1, 3, 4)]))
    return case(
        describe,
        small((), "i4"),
        small(shape[-1:], "f4"),
        small(shape, draw(st.sampled_from(["f4", "i4"])), 1),
    )
