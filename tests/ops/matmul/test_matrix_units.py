"""The kernels for matrix units, on any device: an emulated unit runs their indexing."""

import dataclasses

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen import matrix_units, panel_units
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.codegen.matrix_units import INTEL_8, INTEL_16, NVIDIA, RDNA3, RDNA4
from cl_delegate.codegen.unit_probe import unit_works
from cl_delegate.compiler.select.selection import Tactics, cheapest
from cl_delegate.diagnostics.known_answers import known_answers
from cl_delegate.diagnostics.model_check import check_model
from tests.layers import attend
from tests.support import Scaled, case, check, noise, scale, variants_of, weights

UNITS = {"nvidia": NVIDIA, "intel 16": INTEL_16, "intel 8": INTEL_8, "rdna3": RDNA3, "rdna4": RDNA4}
OTHERS = list(UNITS)[1:]


def convolution(op, x):
    return op("CONV_2D", x, weights(21, 3, 3, 7), weights(21), stride_w=2)


def expansion(op, x):
    wide = op("CONV_2D", x, weights(20, 1, 1, 7), weights(20))
    return op("DEPTHWISE_CONV_2D", wide, weights(1, 3, 3, 20), weights(20), depth_multiplier=1)


def quantized(op, x):
    filters = Scaled(noise((21, 37), np.uint8), scale(0.01, 120))
    return op("FULLY_CONNECTED", x, filters, None, result_quantization=scale(0.1, 128))


def nibbles(op, x):
    stored = Scaled(noise((21, 37), np.int8) >> 4, scale(0.1), int4=True)
    return op("FULLY_CONNECTED", x, op("DEQUANTIZE", stored), None)


def product(**options):
    return lambda op, a, b: op("BATCH_MATMUL", a, b, **options)


CASES = {
    "convolution": ("mma", "f32", convolution, (2, 5, 7, 7)),
    "half convolution": ("mma", "f16", convolution, (2, 5, 7, 7)),
    "bytes": ("mma", "f32", quantized, Scaled(noise((19, 37), np.uint8), scale(0.02, 100))),
    "bytes in half": ("mma", "f16", quantized, Scaled(noise((19, 37), np.uint8), scale(0.02, 100))),
    "int4 weights": ("mma", "f32", nibbles, (19, 37)),
    "expansion": ("expanded_mma", "f32", expansion, (1, 5, 7, 7)),
    "product": ("batch_mma", "f32", product(), (2, 1, 19, 37), (3, 37, 21)),
    "transposed": ("batch_mma", "f16", product(adj_x=True, adj_y=True), (2, 37, 19), (2, 21, 37)),
}


def choosing(variant, **sizes):
    """Takes the smallest tiling of the variant that has those sizes."""

    def choose(node, choices):
        own = [
            choice
            for choice in choices
            if choice.variant.name == variant
            and all(getattr(choice.candidate.tiling, name) == size for name, size in sizes.items())
        ]
        if not own:
            return cheapest(node, choices)
        return min(own, key=lambda choice: sum(choice.candidate.tiling))

    return choose


@pytest.fixture
def emulate(monkeypatch):
    def install(unit):
        monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [UNITS[unit].emulated()])
        monkeypatch.setattr(panel_units, "PANEL_UNITS", [])

    return install


@pytest.mark.parametrize(
    ("unit", "name"),
    [("nvidia", name) for name in CASES]
    + [
        pytest.param(unit, name, marks=[pytest.mark.full] * ((row + column) % 4 > 0))
        for row, unit in enumerate(OTHERS)
        for column, name in enumerate(CASES)
    ],
)
def test_products(emulate, unit, name):
    emulate(unit)
    variant, precision, describe, *inputs = CASES[name]
    if name != "bytes" and not UNITS[unit].multiplies("float"):
        precision = "f16"
    forced = {"conv_variant": variant} if variant == "expanded_mma" else {}
    options = {"precision": precision, "chaining": False, **forced}
    assert variant in variants_of(check(case(describe, *inputs), choosing(variant), **options))


@pytest.mark.parametrize(("unit", "window"), [("nvidia", 1), ("nvidia", 3), ("intel 16", 3)])
def test_pairs_of_slices_in_one_read(emulate, unit, window):
    def describe(op, x):  # The TANH gives the layer an input that is stored in half.
        return op("CONV_2D", op("TANH", x), weights(21, window, window, 40), weights(21))

    emulate(unit)
    paired = []

    def choose(node, choices):
        choice = choosing("mma", steps=2)(node, choices)
        paired.append(choice.candidate.build().defines.get("PAIRED_READS"))
        return choice

    check(case(describe, (2, 5, 7, 40)), choose, precision="f16", chaining=False)
    assert any(paired)


def test_a_depth_that_sub_groups_share(emulate):
    emulate("intel 16")
    chooser = choosing("mma", depth_split=2)
    plan = check(case(convolution, (2, 5, 7, 7)), chooser, precision="f16", chaining=False)
    assert variants_of(plan) == ["mma"]


@pytest.mark.parametrize(
    ("unit", "precision", "sizes"),
    [
        ("nvidia", "f32", {}),
        ("nvidia", "f16", {"key_blocks": 2}),
        ("intel 16", "f16", {"key_split": 2}),
        ("rdna3", "f16", {}),
        ("rdna4", "f16", {}),
    ],
)
def test_attention(emulate, unit, precision, sizes):
    emulate(unit)
    subject = case(attend, (2, 19, 22), (2, 37, 22), (2, 37, 18))
    plan = check(subject, choosing("attention_mma", **sizes), precision=precision, chaining=False)
    assert variants_of(plan) == ["attention_mma"]


@pytest.mark.parametrize(
    ("unit", "precision", "key_split"),
    [("nvidia", "f16", 1), ("nvidia", "f32", 2), ("intel 16", "f16", 3)],
)
def test_attention_that_stages_keys_and_values(emulate, unit, precision, key_split):
    emulate(unit)
    subject = case(attend, (2, 39, 22), (2, 71, 22), (2, 71, 18))
    chooser = choosing("attention_mma", staged=1, key_split=key_split)
    options = {"precision": precision, "chaining": False, "tactics": Tactics(group_size=128)}
    assert variants_of(check(subject, chooser, **options)) == ["attention_mma"]


@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
def test_packing_keeps_every_weight(unit):
    matrix = np.arange(32 * 48).reshape(32, 48)
    copies = unit.sub_group_size * unit.lane_weights // 256
    assert np.bincount(unit.fragments(matrix, 8)).tolist() == [copies] * matrix.size


@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
def test_the_known_answer(environment, unit):
    assert unit_works(environment.device, unit.emulated())


@pytest.mark.parametrize(
    "fault",
    [
        {"name": "a wrong layout", "lane_weight_output": (1, 2, 4, 8, 0)},
        {"name": "no such instruction", "kernel_file": INTEL_16.kernel_file},
    ],
    ids=lambda fault: fault["name"],
)
def test_a_unit_that_fails_its_known_answer_is_not_used(environment, monkeypatch, fault):
    unit = dataclasses.replace(RDNA3.emulated(), needs_probe=True, **fault)
    monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [unit])
    assert capabilities_of(environment.device).matrix_unit is None


@pytest.mark.parametrize(
    ("profile", "unit"),
    [("intel-xe-lp", None), ("intel-arc", INTEL_8), ("intel-xe2", INTEL_16), ("amd-rdna3", RDNA3)],
)
def test_the_unit_of_a_profile(profile, unit):
    found = capabilities_of(ProfiledDevice(PROFILES[profile]))
    assert (found.matrix_unit, found.panel_unit) == (unit, None)


@pytest.mark.slow
def test_doctor_skips_only_the_floats_of_a_unit_that_has_none(environment, emulate):
    emulate("rdna4")
    tests = {test.feature: test for test in known_answers()}
    for feature, is_run in {"mma": False, "mma in half": True, "mma in integers": True}.items():
        test = tests[feature]
        lack = check_model(environment, test.problem(), test.options, test.variant, False)
        assert (lack is None) == is_run and "mma" not in test.needs


def test_a_variant_whose_need_is_not_met_is_refused(monkeypatch):
    monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [])
    with pytest.raises(cld.DeviceError, match=r"'mma'.* needs a matrix unit"):
        cld.load(case(convolution, (2, 5, 7, 7)).model, conv_variant="mma")
