"""Lookups by key, and locality-sensitive hashes."""

import numpy as np
import pytest

from tests.entrances import check_calls
from tests.ops.indexing.samples import lookup, projection
from tests.ops.properties import Call
from tests.support import Scaled, case, check, noise, scale, weights


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "i8", "?"])
@pytest.mark.parametrize("shape", [(1,), (30,), (50, 3), (17, 2, 5)])
def test_lookup(shape, dtype):
    check(lookup(70, noise(shape, dtype)).answered())


def test_the_most_distant_keys_are_found():
    keys = np.int32([-(2**31), -1, 0, 2**31 - 1])
    rows = noise((4, 2))
    call = Call("HASHTABLE_LOOKUP", [keys, keys, rows], expected=[rows, np.ones(4, np.uint8)])
    check(call.answered())


def test_quantized_rows_are_copied_as_they_are_stored():
    def describe(op, wanted):
        rows = Scaled(noise((3, 5), np.int8), scale(0.1, 7))
        return op("HASHTABLE_LOOKUP", wanted, [2, 4, 9], rows)

    subject = case(describe, np.int32([9, 3, 2]))
    assert not check_calls(subject.model, [subject.inputs]).declined


@pytest.mark.parametrize("width", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 300])
def test_projection_of_rows_of_each_length_that_the_hash_tells_apart(width):
    check(projection(noise((6, width), "u1")).answered())


@pytest.mark.parametrize(
    ("shape", "dtype", "bits", "weighted"),
    [((9,), "i4", 3, False), ((4, 2, 3), "f4", 31, True), ((1, 2), "i8", 32, False)],
)
def test_sparse_projection(shape, dtype, bits, weighted):
    subject = projection(noise(shape, dtype), "SPARSE", (4, bits), weighted).case()
    assert not check_calls(subject.model, [subject.inputs]).declined


def test_projection_of_quantized_rows():
    def describe(op, items):
        return op("LSH_PROJECTION", weights(4, 8), items, type="DENSE")

    check(case(describe, Scaled(noise((3, 5), np.int8), scale(0.1, 7))))
