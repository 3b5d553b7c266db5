"""Under Oclgrind, each convolution variant on integers and on compact weights stays in bounds."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.ops.quantized.samples import dynamic_range, inverted_residual
from tests.ops.quantized_data import bias_for, filters, plain
from tests.processes import ROOT, require
from tests.support import assert_close, case, compile_case, scale, weights
from tools.simulator import OCLGRIND, run_apart


def subjects():
    x, packed = plain((1, 3, 4, 5)), filters((7, 2, 2, 5), int4=True)
    for variant in ("direct", "matmul", "wide"):
        yield variant, case(lambda op, y: op("CONV_2D", y, packed, bias_for(x, packed)), x)
    yield "separable", inverted_residual("uint8")
    yield "expanded", inverted_residual("uint8")
    yield (
        "direct",
        dynamic_range(
            lambda op, y, w: op("CONV_2D", y, w, weights(7)), filters((7, 2, 2, 5)), x.real
        ),
    )

    def classifier(op, y):
        y = op(
            "DEPTHWISE_CONV_2D", op("QUANTIZE", y, result_quantization=x.quantization), *depthwise
        )
        y = op("FULLY_CONNECTED", op("LEAKY_RELU", y, alpha=0.2), filters((7, 5)), None)
        return op("SOFTMAX", y, result_quantization=scale(1 / 256, -128))

    depthwise = (w := filters((1, 3, 3, 5), 3)), bias_for(x, w)
    yield None, case(classifier, x.real)


def main():
    os.environ["CL_DELEGATE_DEVICE"] = "oclgrind"
    for variant, subject in subjects():
        # The last tiling splits the depth furthest.
        compiled = compile_case(
            subject, lambda _, found: found[-1], conv_variant=variant, chaining=False
        )
        assert_close(run_apart(compiled, subject.inputs), subject.oracle())


@pytest.mark.slow
def test_no_access_is_out_of_bounds_or_races():
    require(shutil.which("oclgrind"), "Oclgrind is not installed (apt install oclgrind)")
    command = [*OCLGRIND, sys.executable, "-m", __name__]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr[:3000]) == (0, "")


if __name__ == "__main__":
    main()
