"""Sample models of the sorting and scanning operators, which several tests share."""

from tests.ops.properties import Call
from tests.support import noise

VARIANT_SAMPLES = {
    "sort_runs": lambda c: Call("TOPK_V2", [noise((30, 21)), c]).case(),
    "merge_runs": lambda c: Call("TOPK_V2", [noise((3, 700)), c]).case(),
    "scan": lambda c: Call("CUMSUM", [noise((20, 9, c)), 1]).case(),
    "slide": lambda c: Call(
        "LOCAL_RESPONSE_NORMALIZATION",
        [noise((2, 9, 11, c))],
        {"radius": 2, "bias": 1.0, "alpha": 0.5, "beta": 0.75},
        reference=False,
    ).answered(),
}
