"""The tiny models of ../shared/cases, each built around a fault that a GPU delegate has had."""

import numpy as np
import pytest

import cl_delegate as cld
from tests.entrances import litert, run
from tests.support import STORAGES, assert_close

# LiteRT cannot run this one, so its answers were made another way and may be a step off.
_WITHIN_A_STEP = "int16_matmul_columns"


def through_load(path, inputs, **options):
    return cld.load(path, **options).run(*inputs)


def through_the_delegate(path, inputs, **options):
    delegate = cld.GpuDelegate(require_whole_graph=True, **options)
    return run(litert.Interpreter(str(path), experimental_delegates=[delegate]), inputs)


@pytest.mark.parametrize("folder", ["cases", "cases/hard"])
@pytest.mark.parametrize(
    "storage", [pytest.param(None, marks=pytest.mark.optimized), *STORAGES[1:]]
)
def test_regression_cases(shared, storage, folder):
    paths = sorted((shared / folder).glob("*.tflite"))
    assert len(paths) > 20
    for path in paths:
        half = path.stem.endswith("_f16")
        with np.load(path.with_suffix(".npz")) as arrays:
            inputs, expected = (
                [arrays[f"{side}{i}"] for i in range(sum(key.startswith(side) for key in arrays))]
                for side in ("in", "out")
            )
        for entrance in (through_load, through_the_delegate):
            print(path.stem, entrance.__name__)
            outputs = entrance(path, inputs, storage=storage, precision="f16" if half else "f32")
            if path.stem == _WITHIN_A_STEP:
                np.testing.assert_allclose(outputs[0].astype(int), expected[0], rtol=0, atol=1)
            else:
                assert_close(outputs, expected, 1e-3 if half else 1e-5)
