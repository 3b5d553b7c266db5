"""The Hadamard rotation."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import cl_delegate as cld
from tests.ops.signal.samples import rotation
from tests.support import assert_close, check
from tests.tflite.editing import edited
from tools.accuracy import run_litert


@pytest.mark.parametrize("size", [1, 2, 4, 8, 32, 64, 128, 2048, 32768])
@pytest.mark.parametrize(("leading", "blocks"), [((5,), 1), ((2, 3), 3)])
def test_rotation(leading, blocks, size):
    check(rotation((*leading, blocks * size), size).answered())


def test_the_signs_in_the_file_have_no_effect_as_in_litert():
    def add_signs(model, graph):
        options = {"hadamard_size": 4, "random_binary_vector": [1, -1, -1, 1]}
        graph.operators[0].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)

    subject = rotation((3, 8), 4).case()
    model = edited(subject.model, add_signs)
    assert_close(cld.load(model).run(*subject.inputs), run_litert(model, subject.inputs))


@pytest.mark.parametrize(
    ("shape", "size", "cause"),
    [((2, 6), 3, "power of two"), ((2, 6), 4, "does not divide"), ((1, 2, 2, 4), 4, "rank 4")],
)
def test_what_litert_leaves_unrotated_is_refused(shape, size, cause):
    with pytest.raises(cld.InputError, match=cause):
        rotation(shape, size).case()
