"""Hypothesis strategies for shapes, windows and activations."""

from hypothesis import strategies as st

from tests.support import shapes

paddings = st.sampled_from(["SAME", "VALID"])
images = st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19))
kernels = st.tuples(st.integers(1, 5), st.integers(1, 5))


@st.composite
def windows(draw, dilated=True):
    options = {"stride_h": draw(st.integers(1, 3)), "stride_w": draw(st.integers(1, 3))}
    if dilated:
        options |= {f"dilation_{axis}_factor": draw(st.sampled_from([1, 1, 2, 3])) for axis in "hw"}
    activation = draw(st.sampled_from(["NONE", "NONE", "RELU", "RELU6"]))
    return options | {"padding": draw(paddings), "fused_activation_function": activation}


def fitting(image, kernel, window):
    """Enlarges the image's shape until one window fits."""
    spans = [
        (k - 1) * window[f"dilation_{axis}_factor"] + 1
        for k, axis in zip(kernel, "hw", strict=True)
    ]
    return (image[0], *map(max, image[1:], spans)) if window["padding"] == "VALID" else image


activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])


@st.composite
def broadcasting_shapes(draw):
    full = draw(shapes())
    pair = [[1 if draw(st.booleans()) else size for size in full] for _ in range(2)]
    return [tuple(shape[draw(st.integers(0, len(full))) * draw(st.booleans()) :]) for shape in pair]
