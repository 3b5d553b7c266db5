"""The comparison that most tests rely on can fail."""

import numpy as np
import pytest

from tests.support import TOLERANCE, assert_close


@pytest.mark.parametrize("precision", TOLERANCE)
def test_zeros_do_not_pass_for_small_values(precision):
    probabilities = np.full(1002, 1 / 1002, np.float32)
    with pytest.raises(AssertionError):
        assert_close([0 * probabilities], [probabilities], TOLERANCE[precision])
