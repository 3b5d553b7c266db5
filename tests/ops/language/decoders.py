"""Builds one layer of a transformer decoder, in the spellings that exporters use."""

import dataclasses

import numpy as np

import cl_delegate as cld
from tests.support import Case, in_place, noise, weights
from tools.accuracy import run_litert


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layer:
    tokens: int = 1
    position: int = 37
    length: int = 72
    window: int = 10_000
    heads: int = 4
    key_heads: int = 2
    channels: int = 16
    hidden: int = 48
    # As the GPU composites: fused projections, a bool mask, and a rotation half by half.
    composites: bool = False
    # As Gemma: norms of the heads, capped scores, copies that transpose the caches, and GELU.
    gemma: bool = False
    bias: bool = False

    def case(self, unfilled=0.0):
        """Returns the case, in which the caches hold `unfilled` beyond the last token."""
        end, shape = self.position + self.tokens, (1, self.key_heads, self.length, self.channels)
        ages = np.arange(self.position, end)[:, None] - np.arange(self.length)
        visible = ((ages >= 0) & (ages < self.window))[None, None]
        mask = visible if self.composites else np.where(visible, 0, -1e30).astype("f4")
        keys, values = noise(shape, seed=1), noise(shape, seed=2).swapaxes(2, 3).copy()
        angles = noise((1, self.tokens, self.channels // (1 + self.composites)))
        starts = (np.int32([0, 0, self.position, 0]), np.int32([0, 0, 0, self.position]))
        inputs = [keys, values, noise((1, self.tokens, self.hidden)), mask, angles, *starts]
        builder = cld.ModelBuilder()
        symbols = [builder.input(array.shape, array.dtype) for array in inputs]
        model = builder.build(self._describe(builder.op, *symbols))
        expected = run_litert(model, inputs, reference=True)
        for some_keys, some_values in (inputs[:2], expected[:2]):
            some_keys[:, :, end:] = some_values[..., end:] = unfilled
        return in_place(Case(model, inputs, expected), {0: 0, 1: 1})

    def _describe(self, op, keys, values, x, mask, angles, key_starts, value_starts):
        counts = self.heads, self.key_heads, self.key_heads
        sizes = [count * self.channels for count in counts]
        projected = self._project(op, _norm(op, x), sizes, self.bias)
        q, k, v = (
            op("RESHAPE", part, [1, self.tokens, count, self.channels])
            for part, count in zip(projected, counts, strict=True)
        )
        if self.gemma:
            q, k, v = _norm(op, q), _norm(op, k), _norm(op, v, has_gain=False)
        q, k = (self._rotate(op, op("TRANSPOSE", y, [0, 2, 1, 3]), angles) for y in (q, k))
        keys = op("DYNAMIC_UPDATE_SLICE", keys, k, key_starts)
        values = op("DYNAMIC_UPDATE_SLICE", values, op("TRANSPOSE", v, [0, 2, 3, 1]), value_starts)
        (attended,) = self._project(op, self._attend(op, q, keys, values, mask), [self.hidden])
        x = op("ADD", x, attended)
        gate, up = self._project(op, _norm(op, x), [80, 80])
        gate = (
            op("GELU", gate, approximate=True)
            if self.gemma
            else op("MUL", gate, op("LOGISTIC", gate))
        )
        (down,) = self._project(op, op("MUL", gate, up), [self.hidden])
        return [keys, values, op("ADD", x, down)]

    def _project(self, op, x, sizes, has_bias=False):
        def dense(size, seed):
            bias = weights(size, seed=seed) if has_bias and seed != 1 else None
            matrix = weights(size, x.shape[-1], seed=seed)
            return op("FULLY_CONNECTED", x, matrix, bias, keep_num_dims=True)

        if not self.composites or len(sizes) == 1:
            return [dense(size, seed) for seed, size in enumerate(sizes)]
        whole = dense(sum(sizes), 0)
        return [_cut(op, whole, sum(sizes[:i]), size) for i, size in enumerate(sizes)]

    def _rotate(self, op, x, angles):
        half = self.channels // 2
        first, second, cos, sin = (
            _cut(op, x, 0, half),
            _cut(op, x, half, half),
            op("COS", angles),
            op("SIN", angles),
        )
        if not self.composites:
            turned = op("CONCATENATION", op("NEG", second), first, axis=3)
            return op("ADD", op("MUL", x, cos), op("MUL", turned, sin))
        low = op("SUB", op("MUL", first, cos), op("MUL", second, sin))
        return op(
            "CONCATENATION", low, op("ADD", op("MUL", second, cos), op("MUL", first, sin)), axis=3
        )

    def _attend(self, op, q, keys, values, mask):
        def times_transposed(left, right):
            if self.gemma:
                return op("BATCH_MATMUL", left, op("TRANSPOSE", right, [0, 1, 3, 2]))
            return op("BATCH_MATMUL", left, right, adj_y=True)

        sharing = self.heads // self.key_heads
        stacked = [1, self.key_heads, sharing * self.tokens, self.channels]
        scores = times_transposed(op("RESHAPE", op("MUL", q, self.channels**-0.5), stacked), keys)
        if self.gemma:
            scores = op("MUL", op("TANH", op("DIV", scores, 2.0)), 2.0)
        if self.composites:
            repeated = op("CONCATENATION", *[op("CAST", mask, result_dtype="f4")] * sharing, axis=1)
            mask = op("RESHAPE", op("NOT_EQUAL", repeated, 0.0), [1, 1, stacked[2], self.length])
            scores = op("SELECT_V2", mask, scores, np.float32(-1e4))
        else:
            scores = op("ADD", scores, op("CONCATENATION", *[mask] * sharing, axis=2))
        mixed = times_transposed(op("SOFTMAX", scores), values)
        by_head = op("RESHAPE", mixed, [1, self.heads, self.tokens, self.channels])
        by_token = op("TRANSPOSE", by_head, [0, 2, 1, 3])
        return op("RESHAPE", by_token, [1, self.tokens, self.heads * self.channels])


def _cut(op, x, begin, size):
    return op("SLICE", x, [0] * (len(x.shape) - 1) + [begin], [*x.shape[:-1], size])


def _norm(op, x, has_gain=True):
    mean = op("MEAN", op("MUL", x, x), [len(x.shape) - 1], keep_dims=True)
    normalized = op("MUL", x, op("RSQRT", op("ADD", mean, 0.01)))
    return op("MUL", normalized, 1 + weights(x.shape[-1]) / 4) if has_gain else normalized
