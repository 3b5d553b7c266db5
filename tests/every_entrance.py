"""Checks a model through every entrance, with the delegate running all of it."""

import numpy as np

import cl_delegate as cld
from tests.delegate.test_delegate import run
from tests.entrances import delegated
from tests.support import assert_close

# Each storage, and half precision with and without images.
CONFIGURATIONS = [
    {},
    *({"storage": name} for name in cld.TensorStorageType.__members__),
    {"precision": "f16"},
    {"precision": "f16", "storage": "TEXTURE_2D"},
]


def results_of_every_entrance(model, inputs, **options):
    delegate = cld.GpuDelegate(**options)
    yield cld.load(model, **options).run(*inputs)
    yield run(cld.Interpreter(model_content=model, **options), inputs)
    yield run(delegated(model, delegate), inputs)
    assert not delegate.report.declined


def check_every_entrance(model, inputs, expected, **options):
    tolerance = 3e-3 if "precision" in options else 1e-5
    for outputs in results_of_every_entrance(model, inputs, **options):
        assert_close(outputs, expected, tolerance)


def assert_identical(outputs, expected):
    """Signs of zeros count, and all NaNs are alike."""
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in expected]
    for found, wanted in zip(outputs, expected, strict=True):
        with np.errstate(invalid="ignore"):
            is_number = wanted == wanted
            np.testing.assert_array_equal(found == found, is_number)
        bits = f"u{wanted.itemsize}"
        np.testing.assert_array_equal(found[is_number].view(bits), wanted[is_number].view(bits))
