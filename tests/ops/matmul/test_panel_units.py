"""The pipelined kernels: on NVIDIA's panel units, and on any device through an emulated unit."""

import random

import numpy as np
import pytest

from cl_delegate.codegen import matrix_units, panel_units
from cl_delegate.codegen.panel_units import BY_TILES, WGMMA
from cl_delegate.compiler.select.selection import Tactics
from tests.layers import attend
from tests.ops.matmul.panels import LONG_LINES, SHORT_LINES, check_tiling, smallest
from tests.support import case, is_full, noise, weights


def convolution(op, x):  # A TANH gives the next layer an input that half precision stores in half.
    y = op("CONV_2D", op("TANH", x), weights(44, 3, 3, 24), weights(44), stride_w=2)
    return op("ADD", y, noise(y.shape))


def grouped(op, x):
    return op("CONV_2D", op("TANH", x), weights(40, 1, 1, 16), weights(40))


def dense(op, x):
    return op("FULLY_CONNECTED", x, weights(150, x.shape[1]), weights(150))


def computed_filters(op, x, filters):
    return op("CONV_2D", op("TANH", x), op("TANH", filters), weights(filters.shape[0]))


def product(**options):
    return lambda op, a, b: op("BATCH_MATMUL", op("TANH", a), op("TANH", b), **options)


def self_attention(op, x):
    return attend(op, op("TANH", x), op("LOGISTIC", x), op("ABS", x))


def masked_attention(op, q, k, v):
    later = np.triu(np.ones((q.shape[1], k.shape[1]), bool), 1 + k.shape[1] - q.shape[1])
    return attend(op, q, k, v, np.where(later, -np.inf, 0).astype(np.float32))


PRODUCTS = {
    "convolution": ("pipelined", convolution, (2, 9, 15, 24)),
    "groups": ("pipelined", grouped, (1, 9, 9, 32)),
    "float input": ("pipelined", dense, (139, 598)),
    "computed filters": ("pipelined", computed_filters, (1, 7, 11, 16), (21, 3, 3, 16)),
    "columns as rows": ("batch_pipelined", product(adj_y=True), (2, 1, 70, 136), (3, 41, 136)),
    "columns across": ("batch_pipelined", product(), (2, 130, 200), (2, 200, 136)),
}
ATTENTIONS = {
    "heads of 64": (self_attention, (2, 150, 64)),
    "heads of 16": (self_attention, (3, 40, 16)),
    "heads of 256": (self_attention, (1, 70, 256)),
    "causal": (masked_attention, (2, 70, 72), (2, 333, 72), (2, 333, 22)),
}
# Only half matrices can lie across.
PRODUCT_CASES = [
    (n, p) for n in PRODUCTS for p in ("f32", "f16") if (n, p) != ("columns across", "f32")
]


@pytest.fixture
def emulate(monkeypatch):
    def install(unit):
        monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [matrix_units.NVIDIA.emulated()])
        monkeypatch.setattr(panel_units, "PANEL_UNITS", [unit])

    return install


@pytest.fixture
def large_memory(environment):
    if environment.device.limits.local_memory_size < LONG_LINES.extended_memory:
        pytest.skip("the emulation of Hopper needs a CPU driver's local memory")


@pytest.mark.parametrize(
    ("name", "precision", "unit", "sizes"),
    [
        ("convolution", "f16", LONG_LINES, {"row_split": 2}),
        ("convolution", "f32", SHORT_LINES, {"column_split": 2}),
        ("groups", "f16", SHORT_LINES, {"row_blocks": 2}),
        ("float input", "f16", SHORT_LINES, {"depth_split": 2}),
        ("float input", "f32", LONG_LINES, {"columns": 48}),
        ("computed filters", "f32", LONG_LINES, {"depth_split": 2}),
        ("columns as rows", "f16", LONG_LINES, {"column_split": 2}),
        ("columns across", "f16", LONG_LINES, {"depth_split": 2}),
        ("columns across", "f16", SHORT_LINES, {"columns": 64, "row_blocks": 2}),
    ],
)
def test_emulated_products(emulate, large_memory, name, precision, unit, sizes):
    emulate(unit)
    variant, *described = PRODUCTS[name]
    check_tiling(variant, case(*described), smallest(**sizes), precision=precision, chaining=False)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("heads of 64", {"query_split": 2, "keys": 32}),
        ("heads of 16", {}),
        ("causal", {"key_split": 2}),
    ],
)
def test_emulated_attention(emulate, large_memory, name, sizes):
    emulate(LONG_LINES)
    subject, options = case(*ATTENTIONS[name]), {"precision": "f16", "chaining": False}
    check_tiling("attention_pipelined", subject, smallest(**sizes), **options)


def check_random_tilings(environment, unit, variant, subject, chained, **options):
    if not unit.is_present(environment.device):
        pytest.skip(f"the device lacks the panel unit {unit.name}")
    tactics = Tactics(winograd=False)
    for seed in range(12 if is_full() else 3):
        pick = random.Random(seed).choice
        check_tiling(variant, subject, pick, chaining=chained, tactics=tactics, **options)


@pytest.mark.parametrize("chained", [False, True], ids=["alone", "chained"])
@pytest.mark.parametrize(("name", "precision"), PRODUCT_CASES)
@pytest.mark.parametrize("unit", [WGMMA, BY_TILES], ids=lambda unit: unit.name)
def test_products(environment, monkeypatch, unit, name, precision, chained):
    monkeypatch.setattr(panel_units, "PANEL_UNITS", [unit])
    variant, *described = PRODUCTS[name]
    check_random_tilings(environment, unit, variant, case(*described), chained, precision=precision)


@pytest.mark.parametrize("chained", [False, True], ids=["alone", "chained"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(environment, name, chained):
    subject = case(*ATTENTIONS[name])
    check_random_tilings(
        environment, WGMMA, "attention_pipelined", subject, chained, precision="f16"
    )
