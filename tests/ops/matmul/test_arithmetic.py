"""Half arithmetic and integer dot products. A driver that lacks them runs their plain forms."""

import numpy as np
import pytest

from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen.arithmetic_probes import dot_products_work, half_sums_work
from cl_delegate.codegen.capabilities import capabilities_of
from tests.layers import attend
from tests.ops.matmul.layers import grant, layers, recording
from tests.support import case, check, noise, run_case

VARIANTS = ["pointwise", "direct", "matmul", "separable", "expanded"]


@pytest.fixture(autouse=True)
def _narrow_arithmetic(monkeypatch):
    grant(monkeypatch, half_arithmetic=True, integer_dot_products=True)


def uses(switch, subject, **options):
    seen = []
    check(subject, recording(switch, seen), chaining=False, **options)
    return any(seen)


@pytest.mark.parametrize("variant", VARIANTS)
def test_half_sums(variant):
    assert uses("HALF_SUMS", layers(variant), precision="f16", conv_variant=variant)


def test_half_sums_in_attention():
    subject = case(attend, (2, 19, 22), (2, 75, 22), (2, 75, 70))
    assert uses("HALF_SUMS", subject, precision="f16")


@pytest.mark.parametrize("variant", ["pointwise", "matmul"])
@pytest.mark.parametrize(("precision", "lost"), [("f16", 7), ("f32_f16", 0)])
def test_only_one_run_is_summed_in_half(variant, precision, lost):
    """After 2048, a sum in half loses every further one. There is a one in each other slice."""
    x = np.zeros((1, 400), np.float32)
    x[0, ::4], x[0, 0] = 1, 256
    filters = np.ones((4, 400), np.float32)
    filters[:, 0] = 7.99609375  # The product is 2047.
    x[0, 1] = 1
    subject = case(lambda op, x: op("FULLY_CONNECTED", x, filters, np.float32([-2048] * 4)), x)

    def whole_depth(node, choices):
        return next(c for c in choices if getattr(c.candidate.tiling, "depth_lanes", 1) == 1)

    options = {"precision": precision, "conv_variant": variant, "chaining": False}
    (found,), _ = run_case(subject, whole_depth, **options)
    assert found.tolist() == [[99 - lost] * 4]


def test_weights_that_could_overflow_a_run_stay_in_float():
    filters = np.float32([[300] * 4 + [-300] * 4 + [1] * 248] * 4)
    subject = case(
        lambda op, x: op("FULLY_CONNECTED", x, filters, None), np.full((3, 256), 200, np.float32)
    )
    assert not uses("HALF_SUMS", subject, precision="f16", conv_variant="pointwise")


@pytest.mark.parametrize(("largest", "in_half"), [(0.01, False), (0.5, True), (4, False)])
def test_a_result_that_is_kept_in_float_needs_weights_that_keep_the_scale(largest, in_half):
    filters = np.float32(largest) * noise((8, 260)) / np.abs(noise((8, 260))).max()

    def describe(op, x):
        return op("L2_NORMALIZATION", op("FULLY_CONNECTED", x, filters, None))

    subject = case(describe, noise((3, 260)))
    assert uses("HALF_SUMS", subject, precision="f16", conv_variant="pointwise") == in_half


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [
        pytest.param(variant, dtype, marks=[pytest.mark.full] * ((row + column) % 2))
        for row, variant in enumerate(VARIANTS)
        for column, dtype in enumerate([np.int8, np.uint8])
    ],
)
def test_dot_products_are_exact(variant, dtype):
    assert uses("BYTE_PRODUCTS", layers(variant, dtype), conv_variant=variant)


@pytest.mark.parametrize("variant", ["direct", "matmul"])
def test_dot_products_of_int4_weights(variant):
    assert uses("BYTE_PRODUCTS", layers(variant, np.int8, int4=True), conv_variant=variant)


def test_the_known_answers_agree_with_the_extensions(environment):
    device = environment.device
    if device.supports_ptx:
        assert dot_products_work(device, ptx=True)
        assert half_sums_work(device, ptx=False)
    elif not device.is_gpu:
        assert half_sums_work(device, False) == ("cl_khr_fp16" in device.extensions)
        listed = "cl_khr_integer_dot_product" in device.extensions
        assert dot_products_work(device, False) == listed


def test_vendors_dot_products_are_not_standard():
    device = ProfiledDevice(PROFILES["amd-rdna3"])
    assert capabilities_of(device).integer_dot_products
    assert not capabilities_of(device, vendor_kernels=False).integer_dot_products
