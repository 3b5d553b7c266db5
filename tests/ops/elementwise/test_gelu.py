"""GELU has a formula of its own, which must hold in the tails as well."""

import numpy as np
from scipy.special import ndtr

from tests.support import case, run_case


def gelu(x):
    return run_case(case(lambda op, y: op("GELU", y), x))[0][0]


def test_each_result_is_right_relative_to_itself():
    x = np.linspace(-12, 12, 4801, dtype=np.float32)
    error = np.abs(gelu(x) - x * ndtr(x.astype(float))) / np.maximum(np.abs(x) * ndtr(x), 1e-38)
    # Rounding x * x to float32 alone moves the tail by about that many ulp.
    assert (error < 2**-23 * (6 + x * x * (x < 0))).all()


def test_extreme_numbers():
    x = np.float32([np.nan, np.inf, 3e38, -3e38, -20, 0, 1e-30])
    np.testing.assert_allclose(gelu(x), [np.nan, np.inf, 3e38, 0, 0, 0, 5e-31], rtol=1e-6)
