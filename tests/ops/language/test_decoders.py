"""A decoder's layer becomes a few kernels, which agree with LiteRT's reference kernels."""

import dataclasses

import numpy as np
import pytest

from cl_delegate.codegen import matrix_units
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.select.selection import Tactics
from tests.ops.language.decoders import Layer
from tests.ops.matmul.panels import check_tiling, smallest
from tests.support import algorithms_of, check, compile_case, variants_of

ONE_TOKEN = ["matrix_vector", "cached_attention", *["matrix_vector"] * 3]
SPELLINGS = {
    "plain": Layer(),
    "composites": Layer(composites=True, length=71, window=9),
    "gemma": Layer(gemma=True, bias=True, window=9, channels=24),
}
slow = pytest.mark.slow


def layer_variants(plan):
    return [name for name in algorithms_of(plan) if name not in ("elementwise", "mask_extent")]


@pytest.mark.parametrize("name", SPELLINGS)
def test_one_token_takes_five_steps_and_reads_only_the_filled_cache(name, pretend):
    pretend(compute_units=1)
    assert layer_variants(check(SPELLINGS[name].case(unfilled=np.nan))) == ONE_TOKEN


@pytest.mark.parametrize(
    "name", ["plain", *(pytest.param(n, marks=slow) for n in ("composites", "gemma"))]
)
def test_many_tokens(name):
    layer = dataclasses.replace(SPELLINGS[name], tokens=11)
    variants = layer_variants(check(layer.case(unfilled=np.nan)))
    assert variants.count("cache_write") == 2 and variants.count("cached_attention") == 1
    assert not {"remap", "concat", "softmax"} & set(variants) or layer.composites


@slow
@pytest.mark.parametrize(
    "layer",
    [
        Layer(position=0),
        Layer(position=299, length=300, channels=64, hidden=576),
        Layer(position=200, length=301, window=150, channels=256, heads=2, key_heads=1, gemma=True),
        Layer(tokens=19, position=250, length=301, channels=80, composites=True),
    ],
    ids=["first", "last", "wide heads", "many tokens"],
)
def test_the_tilings_of_a_gpu(layer, pretend):
    """Large groups, and keys that are divided among them."""
    pretend(is_gpu=True, compute_units=6)
    plan = check(layer.case(unfilled=np.nan), tactics=Tactics(group_size=256), chaining=False)
    (attention,) = (o for o in plan.operations if o.variant.startswith("cached_attention"))
    assert layer.tokens > 1 or (
        attention.shape[0] > layer.heads and layer_variants(plan) == ONE_TOKEN
    )


@pytest.mark.parametrize(
    ("layer", "precision", "sizes"),
    [
        (Layer(tokens=19, position=50, length=91, channels=24, window=20), "f32", {"key_split": 2}),
        pytest.param(Layer(tokens=37, gemma=True, window=9), "f16", {"staged": 1}, marks=slow),
        pytest.param(Layer(tokens=11, composites=True, length=71), "f16", {}, marks=slow),
    ],
    ids=["window", "gemma", "composites"],
)
def test_many_tokens_on_a_matrix_unit(layer, precision, sizes, monkeypatch, environment):
    if not environment.device.supports_ptx:
        monkeypatch.setattr(matrix_units, "MATRIX_UNITS", [matrix_units.NVIDIA.emulated()])
    options = {"precision": precision, "chaining": False, "tactics": Tactics(group_size=128)}
    check_tiling("cached_attention_mma", layer.case(unfilled=np.nan), smallest(**sizes), **options)


def test_without_fusion():
    steps = compile_case(Layer().case(), fusion=False).steps
    assert "cached_attention" not in [step.variant for step in steps]


def test_a_rotation_that_differs_is_not_taken_for_one(monkeypatch):
    def without_the_sign(layer, op, x, angles):
        return rotate(
            layer, lambda name, *a, **k: op("ABS" if name == "NEG" else name, *a, **k), x, angles
        )

    rotate = Layer._rotate
    monkeypatch.setattr(Layer, "_rotate", without_the_sign)
    assert "cached_attention" in variants_of(check(Layer().case()))


def test_one_token_and_many_share_their_weights(h100):
    def matrices(tokens):
        compiled = compile_case(Layer(tokens=tokens).case(), precision="f16")
        blocks = emit_plan(compiled, h100).constants
        return {
            constant for block in blocks for constant, _, size in block.constants if size > 1000
        }

    assert matrices(1) == matrices(32) == matrices(5) and len(matrices(1)) >= 5
