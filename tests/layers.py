"""Layers and small networks that the compiler fuses or chains."""

import numpy as np

import cl_delegate as cld
from tests.support import case, weights


def attend(op, q, k, v, mask=None):
    scores = op("MUL", op("BATCH_MATMUL", q, k, adj_y=True), np.float32(q.shape[-1] ** -0.5))
    return op("BATCH_MATMUL", op("SOFTMAX", scores if mask is None else op("ADD", scores, mask)), v)


def shares_are_an_output(op, x):
    shares = op("SOFTMAX", op("BATCH_MATMUL", x, x))
    return [op("BATCH_MATMUL", shares, x), shares]


def two_layers(op, x):
    y = op("CONV_2D", x, weights(12, 3, 3, 7), weights(12), fused_activation_function="RELU")
    return op("CONV_2D", y, weights(9, 3, 3, 12), weights(9), stride_h=2)


TWO_LAYERS = case(two_layers, (2, 33, 29, 7))


def dense(op, x, channels, **options):
    if len(x.shape) == 2:
        return op("FULLY_CONNECTED", x, weights(channels, x.shape[1]), weights(channels), **options)
    return op("CONV_2D", x, weights(channels, 1, 1, x.shape[3]), weights(channels), **options)


def excitation_layers(op, x, hidden=4, keep_dims=True):
    squeezed = op("MEAN", x, [1, 2], keep_dims=keep_dims)
    middle = dense(op, squeezed, hidden, fused_activation_function="RELU")
    return middle, op("LOGISTIC", dense(op, middle, x.shape[3]))


def squeeze_and_excite(op, x, hidden=4):
    return op("MUL", x, excitation_layers(op, x, hidden)[1])


EPSILON = np.float32(1e-3)


def rms_norm(op, x):
    power = op("MEAN", op("SQUARE", x), [-1], keep_dims=True)
    return op("GELU", op("DIV", x, op("SQRT", op("ADD", power, EPSILON))))


def self_attention():
    b = cld.ModelBuilder()
    x = b.op("FULLY_CONNECTED", b.input((1, None, 8)), weights(8, 8), None, keep_num_dims=True)
    scores = b.op("SOFTMAX", b.op("BATCH_MATMUL", x, x, adj_y=True))
    return b.build(b.op("MEAN", b.op("BATCH_MATMUL", scores, x), [1]))
