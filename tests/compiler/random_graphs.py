"""Random networks, with shared inputs, branches, and outputs that are also consumed."""

from hypothesis import strategies as st

from tests.support import case, weights

KINDS = [
    "conv",
    "depthwise",
    "unary",
    "binary",
    "binary",
    "scale",
    "pad",
    "pool",
    "concat",
    "reshape",
    "gate",
]


def _layer(draw, op, x, earlier):
    b, h, w, c = x.shape
    kind = draw(st.sampled_from(KINDS))
    alike = [other for other in earlier if other.shape == x.shape]
    if kind == "conv":
        filters, size = draw(st.sampled_from([c, c, 3, 8])), draw(st.sampled_from([1, 3]))
        return op(
            "CONV_2D",
            x,
            weights(filters, size, size, c),
            weights(filters),
            fused_activation_function="RELU6",
        )
    if kind == "depthwise":
        return op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, c), weights(c), depth_multiplier=1)
    if kind == "unary":
        return op(draw(st.sampled_from(["LOGISTIC", "HARD_SWISH", "TANH"])), x)
    if kind == "binary":
        return op(draw(st.sampled_from(["ADD", "SUB", "MAXIMUM"])), draw(st.sampled_from(alike)), x)
    if kind == "scale":
        return op("MUL", x, weights(*draw(st.sampled_from([(c,), (w, 1), (1,)]))))
    if kind == "pad":
        border = draw(st.sampled_from([[0, 0], [1, 2]]))
        return op("PAD", x, [[0, 0], border, border, [0, 0 if any(border) else 3]])
    if kind == "pool":
        return op("MAX_POOL_2D", x, filter_width=2, filter_height=2)
    if kind == "concat":
        return op(
            "CONCATENATION", x, draw(st.sampled_from(alike)), axis=draw(st.sampled_from([1, 3]))
        )
    if kind == "reshape":
        return op("RESHAPE", x, [b, w, h, c])
    return op("MUL", x, op("LOGISTIC", op("MEAN", x, [1, 2], keep_dims=True)))


@st.composite
def random_graphs(draw, min_layers=4, max_layers=9):
    def describe(op, *inputs):
        tensors = list(inputs)
        for _ in range(draw(st.integers(min_layers, max_layers))):
            back = draw(st.sampled_from([1, 1, 1, 2, 3]))
            tensors.append(_layer(draw, op, tensors[-min(back, len(tensors))], tensors))
        return [tensors[-1], *draw(st.lists(st.sampled_from(tensors), max_size=2))]

    shape = (draw(st.sampled_from([1, 1, 2])), 6, 8, draw(st.sampled_from([3, 4, 6])))
    return case(describe, shape, shape)
