"""A device without 64-bit integers, played by a compiler that is made to refuse them."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl import program
from cl_delegate.diagnostics import problems
from cl_delegate.driver import builds
from cl_delegate.driver.quirks import Quirks, quirks_of
from tests.cl.test_limits import SUBJECT, driver, run_on, small_gpu
from tests.support import case, noise, weights

WIDE_TYPES = [f"{sign}long{lanes}" for sign in ("", "u") for lanes in ("", 2, 3, 4, 8, 16)]
EMBEDDED = "\n".join(
    ["#define __EMBEDDED_PROFILE__ 1", *(f"#define {t} no_{t}" for t in WIDE_TYPES), "#line 1\n"]
)


@pytest.fixture
def embedded(environment, monkeypatch):
    build, quirks = program.build_from_source, Quirks(has_int64=False)

    def build_without_wide_types(context, device, source, options=()):
        return build(context, device, EMBEDDED + source, options)

    monkeypatch.setattr(program, "build_from_source", build_without_wide_types)
    monkeypatch.setattr(builds, "quirks_of", lambda device: quirks)
    return small_gpu(environment, quirks)


def test_it_is_recognized_by_its_profile():
    device = driver("Vivante GC7000")
    device.profile = "EMBEDDED_PROFILE"
    assert quirks_of(device) == Quirks(has_int64=False, max_allocation_size=2 << 30)
    device.extensions = "cles_khr_int64"
    assert quirks_of(device) == Quirks()


def test_float_and_int8_models_run(embedded):
    run_on(embedded, precision="f16")
    model, given, answer = problems.quantized_layers([problems.WINDOW])
    np.testing.assert_array_equal(cld.load(model, embedded).run(given)[0], answer)


def test_what_needs_64_bits_is_refused_with_the_reason(embedded):
    wide = case(lambda op, x: op("ADD", x, x), noise((5,), np.int64))
    hashing = case(
        lambda op, x: op("LSH_PROJECTION", weights(3, 2), x, type="DENSE"), noise((4, 2), np.int32)
    )
    for subject, options in ((wide, {}), (hashing, {}), (SUBJECT, {"chaining": True})):
        with pytest.raises(cld.DeviceError, match=r"needs? 64-bit integers"):
            cld.load(subject.model, embedded, **options)
