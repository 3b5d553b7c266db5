"""Layers that read their weights as the file stores them, in every format and schedule."""

import dataclasses

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.codegen import matrix_units
from cl_delegate.compiler.select.selection import cheapest
from tests.ops.language.samples import FORMATS, stored_layer
from tests.support import check, compile_case, constant_bytes, variants_of


@pytest.mark.parametrize("name", FORMATS)
def test_one_row_and_a_lookup(name):
    plan = check(stored_layer(name, rows=1))
    assert variants_of(plan) == ["lookup_rows", "matrix_vector"]


@pytest.mark.slow
@pytest.mark.parametrize("position", range(9))
def test_every_tiling_of_one_row(position):
    def choose(node, choices):
        return choices[position % len(choices)]

    check(stored_layer("int4 blocks", rows=1, channels=333, depth=1056), choose)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
@pytest.mark.parametrize(
    ("variant", "name"),
    [
        *zip(["matmul", "pointwise", "wide", "mma"] * 2, FORMATS, strict=False),
        ("mma", "int4 blocks"),
        ("mma", "int8"),
    ],
)
def test_many_rows(variant, name, precision, monkeypatch, environment):
    if not environment.device.supports_ptx:
        monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [matrix_units.NVIDIA.emulated()])

    def choose(node, choices):
        own = [choice for choice in choices if choice.variant.name == variant]
        paired = [choice for choice in own if getattr(choice.candidate.tiling, "steps", 1) % 2 == 0]
        return cheapest(node, paired or own or choices)

    assert variant in variants_of(check(stored_layer(name, rows=19), choose, precision=precision))


@pytest.mark.parametrize("rows", [1, 19])
def test_blocks_are_not_widened_in_a_model_without_state(rows):
    subject = dataclasses.replace(
        stored_layer("int4 blocks", rows, 64, 256, lookup=False), graph=None
    )
    assert constant_bytes(subject) < 64 * 256 * 0.7


def test_a_forced_variant_still_runs_blocks():
    subject = dataclasses.replace(stored_layer("int4 blocks", 3, lookup=False), graph=None)
    assert variants_of(check(subject, conv_variant="naive")) == ["naive"]


def test_an_input_that_does_not_fit_is_named():
    subject = stored_layer("int8", 3, lookup=False)
    subject.inputs[1] = np.zeros((3, 50), np.float32)
    with pytest.raises(cld.ModelError, match=r"FULLY_CONNECTED\): weights \(21, 96\) do not fit"):
        compile_case(subject)
