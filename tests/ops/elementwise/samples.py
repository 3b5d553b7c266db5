"""Sample models of the elementwise operators, which several tests share."""

from tests.ops.properties import Call
from tests.support import noise

VARIANT_SAMPLES = {
    "bucketize": lambda c: Call(
        "BUCKETIZE", [noise((9, 11, c))], {"boundaries": [-1, 0, 0, 0.5, 2]}
    ).case(),
}
