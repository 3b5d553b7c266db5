"""Layers that read their weights as the file stores them, in every format and schedule."""

import dataclasses

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.codegen import matrix_units, panel_units
from cl_delegate.compiler.select.selection import Tactics, cheapest
from cl_delegate.ops.language import matrix_vector
from tests.ops.language.samples import FORMATS, stored_layer
from tests.ops.matmul.panels import SHORT_LINES, check_tiling, smallest
from tests.support import check, compile_case, constant_bytes, variants_of


@pytest.mark.parametrize("name", FORMATS)
def test_one_row_and_a_lookup(name):
    plan = check(stored_layer(name, rows=1))
    assert variants_of(plan) == ["lookup_rows", "matrix_vector"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_one_long_row(name, monkeypatch):
    """NVIDIA's way with integers in half precision is right to float32's tolerance too."""
    monkeypatch.setattr(matrix_vector, "_multiplies_subnormals", lambda *_: FORMATS[name][1] <= 8)
    check(stored_layer(name, rows=1, channels=24, depth=1056))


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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "precision"), [("int8", "f32_f16"), ("int4 blocks", "f32")])
def test_many_rows_in_panels(name, precision, monkeypatch, environment):
    if not environment.device.supports_ptx:
        monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [matrix_units.NVIDIA.emulated()])
        monkeypatch.setattr(panel_units, "PANEL_UNITS", [SHORT_LINES])
    subject = stored_layer(name, rows=70, channels=50, depth=352)
    check_tiling("pipelined", subject, smallest(), precision=precision, chaining=False)


@pytest.mark.parametrize(("channels", "depth", "item_rows"), [(21, 96, 1), (40, 1056, 2)])
def test_spare_work_items_of_a_gpu_share_a_slice(pretend, channels, depth, item_rows):
    pretend(is_gpu=True, compute_units=6)
    subject = stored_layer("int8", rows=1, channels=channels, depth=depth)
    options = {"tactics": Tactics(group_size=256), "chaining": False}
    steps = compile_case(subject, **options).steps
    assert [s.candidate.tiling.item_rows for s in steps if s.variant == "matrix_vector"] == [
        item_rows
    ]
    check(subject, **options)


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
