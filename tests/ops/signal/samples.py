"""Sample models of the signal operators, which several tests share."""

import numpy as np

from tests.ops.properties import Call
from tests.support import case, noise


def rotation(shape, size):
    options = {"hadamard_size": size}
    return Call("aeq.hadamard_rotation", [noise(shape)], options, reference=False)


def resampled(image, warp):
    """Resamples with a tent filter around each pixel, independently of the kernel's four reads."""
    across, down = (
        np.maximum(0, 1 - np.abs(warp[..., i, None] - np.arange(image.shape[2 - i])))
        for i in (0, 1)
    )
    return np.einsum("bijy,bijx,byxc->bijc", down, across, image).astype("f4")


def resampling(shape, size):
    image, warp = noise(shape), 4 * noise((shape[0], *size, 2))
    return Call("Resampler", [image, warp], expected=[resampled(image, warp)])


VARIANT_SAMPLES = {
    "hadamard_pass": lambda c: rotation((3, 50, 4 * c), 4 if c % 2 else 16).answered(),
    "resample": lambda c: resampling((2, 5, 4, c), (9, 11)).answered(),
    **dict.fromkeys(
        ["fft_rows", "fft_columns"],
        lambda c: case(lambda op, x: op("COMPLEX_ABS", op("RFFT2D", x, [16, 32])), (3, 11, 3 * c)),
    ),
}
