"""Every variant of the registry is built, run and compared, in each storage and precision."""

import importlib
import re
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl.tensor_descriptor import as_bhwc
from cl_delegate.codegen.matrix_units import NVIDIA
from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv import convolution
from cl_delegate.ops.elementwise import expressions
from cl_delegate.ops.matmul.weight_formats import FLOAT16, INTEGER_FORMATS
from tests.compiler.test_attention import attend
from tests.compiler.test_excitation import squeeze_and_excite
from tests.ops.test_pooling import pool_with_indices, tiling_window, without_ties
from tests.support import (
    STORAGES,
    case,
    check,
    compile_case,
    is_full,
    require_device_for,
    weights,
)

# A registered operator is tested in test_custom.py.
VARIANTS = {
    variant.name: variant
    for operator in REGISTRY.values()
    for variant in (*operator.variants, *expressions.VARIANTS)
    if variant.name != "custom"
}

# A test module of this folder may offer a case for each of its variants, given the channels.
OFFERED = {
    name: make
    for path in sorted(Path(__file__).parent.glob("test_*.py"))
    if path.name != "test_variants.py"
    for name, make in getattr(
        importlib.import_module(f"tests.ops.{path.stem}"), "VARIANT_SAMPLES", {}
    ).items()
}


def sample(name, channels):
    """A model that needs the variant. Its tensors cross slices and tiles where they may."""
    if name in OFFERED:
        return OFFERED[name](channels)
    c, image = channels, (2, 9, 11, channels)
    filters = c if c <= 4 else 21

    def conv(size, **options):
        return lambda op, x: op(
            "CONV_2D", x, weights(filters, size, size, c), weights(filters), **options
        )

    def depthwise(op, x):
        c = x.shape[3]
        return op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, c), weights(c), depth_multiplier=1)

    def less(op, reduction, x):
        return op("SUB", x, op(reduction, x, [3], keep_dims=True))

    if name == "row_statistics" and c == 1:  # One channel is no row to normalize.
        image = (2, 9, 11, 4)

    if name == "winograd":  # It takes only whole slices.
        c, filters = 4 * -(-c // 4), 4 * -(-filters // 4)
        return case(conv(3), (2, 9, 11, c))
    if name == "unpool":
        x = without_ties((2, 4, 6, c))
        maxima = np.repeat(np.repeat(pool_with_indices(x, 2, 2)[0], 2, 1), 2, 2)
        return case(
            lambda op, *inputs: op("MaxUnpooling2D", *inputs, **tiling_window(2, 2)),
            *pool_with_indices(x, 2, 2),
            expected=lambda *inputs: [np.where(x == maxima, x, 0)],
        )
    describe = {
        "elementwise": lambda op, x: op("MUL", op("LOGISTIC", x), weights(c)),
        "concat": lambda op, x: op("CONCATENATION", x, x, axis=2),
        "remap": lambda op, x: op("TRANSPOSE", x, [2, 0, 1, 3]),
        "pool": lambda op, x: op("AVERAGE_POOL_2D", x, filter_width=3, filter_height=2),
        "reduce": lambda op, x: op("MEAN", x, [1, 2]),
        **dict.fromkeys(
            ["batch_matmul", "batch_direct", "batch_staged", "batch_mma"],
            lambda op, x: op("BATCH_MATMUL", op("TANH", x), x, adj_x=True),
        ),
        "arg_extreme": lambda op, x: op("ARG_MAX", x, [1]),
        "row_statistics": lambda op, x: less(op, "REDUCE_MAX", op("TANH", less(op, "MEAN", x))),
        **dict.fromkeys(
            ["attention", "attention_mma"], lambda op, x: attend(op, x, op("TANH", x), x)
        ),
        "excitation": lambda op, x: squeeze_and_excite(op, x, hidden=3),
        "softmax": lambda op, x: op("SOFTMAX", x),
        "bilinear": lambda op, x: op("RESIZE_BILINEAR", x, [13, 7], half_pixel_centers=True),
        "nearest": lambda op, x: op("RESIZE_NEAREST_NEIGHBOR", x, [13, 7]),
        "transposed": lambda op, x: op(
            "TRANSPOSE_CONV", [2, 18, 11, c], weights(c, 3, 3, c), x, weights(c), stride_h=2
        ),
        "pointwise": conv(1),
        "depthwise": depthwise,
        **dict.fromkeys(["naive", "matmul", "direct", "wide", "mma"], conv(3, stride_w=2)),
        **dict.fromkeys(
            ["separable", "separable_mma"], lambda op, x: conv(1)(op, depthwise(op, x))
        ),
        **dict.fromkeys(["expanded", "expanded_mma"], lambda op, x: depthwise(op, conv(1)(op, x))),
    }[name]
    return case(describe, image)


def forcing(name):
    """The options that make a plan use the variant."""
    if name in convolution.VARIANT_NAMES:
        return {"conv_variant": name}
    return {
        "chooser": lambda node, choices: cheapest(
            node, [c for c in choices if c.variant.name == name] or choices
        )
    }


def variant_cases():
    """Pairs each variant with each storage, and takes the layouts in turn; --full takes them all.

    Seven channels end in a ragged slice and eight do not, which the kernels handle differently.
    """
    layouts = [("f32", 7), ("f32_f16", 7), ("f32_f16", 8)]
    return [
        (name, storage, *layout)
        for row, name in enumerate(VARIANTS)
        for column, storage in enumerate(STORAGES)
        for layout in (layouts if is_full() else [layouts[(row + column) % len(layouts)]])
    ]


@pytest.mark.parametrize(("name", "storage", "precision", "channels"), variant_cases())
def test_variant(environment, name, storage, precision, channels):
    require_device_for(name, environment)
    if storage == "SINGLE_TEXTURE_2D":
        channels = 1 if precision == "f32" else 4
    plan = check(sample(name, channels), storage=storage, precision=precision, **forcing(name))
    operation = next(
        o for o in plan.operations[::-1] if o.variant == name and o.operators != ("COPY",)
    )
    if storage is not None and operation.dtype in ("float32", "float16", "int32"):
        too_wide = storage == "SINGLE_TEXTURE_2D" and operation.shape[-1:] > (4,)
        assert operation.storage.name == ("IMAGE_BUFFER" if too_wide else storage)
        assert not operation.dense
        if name not in OFFERED:  # The parts of an operator keep what is between them in float.
            assert operation.dtype in ("int32", "float32" if precision == "f32" else "float16")


@pytest.mark.optimized
@pytest.mark.parametrize("name", VARIANTS)
def test_sizes_bound_and_baked(environment, name):
    require_device_for(name, environment)
    for bake_sizes in (False, True):
        check(sample(name, 7), bake_sizes=bake_sizes, **forcing(name))


def test_every_kernel_file_is_used(h100):
    """By a variant that the tests above run, by an include, or by name as a wrapper or probe."""
    folder = Path(str(resources.files("cl_delegate.kernels")))
    texts = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.cl")}
    calls = [
        step.candidate.build()
        for name in VARIANTS
        for step in compile_case(sample(name, 8), chaining=False, **forcing(name)).steps
    ]
    used = {file for call in calls for file in (call.file, *call.parts)}
    used |= {weight_format.decoder for weight_format in (FLOAT16, *INTEGER_FORMATS)}
    used.add(NVIDIA.emulated().kernel_file)
    for module in Path(cld.__file__).parent.rglob("*.py"):
        named = r"""(?:_file\(|include=|file=(?="[\w/]*custom))["']([\w/]+\.cl)"""
        used.update(re.findall(named, module.read_text()))
    for _depth in range(3):
        used |= {name for file in used for name in re.findall(r'#include "(.+)"', texts[file])}
    assert used == set(texts)


def test_bhwc_view_keeps_row_major_order():
    assert [as_bhwc(s) for s in [(), (5,), (2, 3, 4, 5, 6, 7)]] == [
        (1, 1, 1, 1),
        (1, 1, 1, 5),
        (24, 5, 6, 7),
    ]


@pytest.mark.optimized
@pytest.mark.parametrize("name", VARIANTS)
def test_in_a_chain(environment, name):
    """PoCL compiles a body's loops differently there. A forced storage adds copies as stages."""
    require_device_for(name, environment)
    plan = check(sample(name, 7), chaining=True, storage="BUFFER", **forcing(name))
    assert plan.launches < len(plan.operations)
