"""Sample models of the indexing operators, which several tests share."""

import numpy as np

from tests.ops.properties import Call, indices
from tests.support import noise, weights


def lookup(count, rows):
    keys = np.sort(indices(rows.shape[:1], 40, low=-40))  # Some are equal.
    return Call("HASHTABLE_LOOKUP", [indices((count,), 45, low=-45), keys, rows])


def projection(items, kind="DENSE", hashes=(5, 7), weighted=True):
    operands = [weights(*hashes), items, *[noise(items.shape[:1])] * weighted]
    return Call("LSH_PROJECTION", operands, {"type": kind})


VARIANT_SAMPLES = {
    "find_key": lambda c: lookup(300, noise((30, c))).answered(),
    "hash_projection": lambda c: projection(noise((3, c), "i4"), hashes=(40, c)).answered(),
    "gather": lambda c: Call("GATHER", [noise((2, 9, c)), indices((5, 3), 9)], {"axis": 1}).case(),
    "flat_index": lambda c: Call("GATHER_ND", [noise((5, 9)), indices((40, c, 2), (5, 9))]).case(),
    "scatter": lambda c: Call(
        "UNSORTED_SEGMENT_MAX", [noise((90, c)), np.arange(90, dtype="i4") % 41, 41]
    ).case(),
    "update_slice": lambda c: Call(
        "DYNAMIC_UPDATE_SLICE", [noise((5, 9, c)), noise((2, 3, c)), np.array([1, 4, 0], "i4")]
    ).case(),
}
