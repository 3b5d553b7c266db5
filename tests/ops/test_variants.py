"""Every variant of the registry is built, run and compared, in each storage and precision."""

import re
from importlib import resources
from pathlib import Path

import pytest

import cl_delegate as cld
from cl_delegate.cl.tensor_descriptor import as_bhwc
from cl_delegate.codegen.matrix_units import MATRIX_UNITS
from cl_delegate.codegen.panel_units import BY_TILES
from cl_delegate.ops.matmul.weight_formats import FLOAT16, INTEGER_FORMATS
from tests.ops.language.samples import WRITE_STATE, stored_layer
from tests.ops.variants import CPU_FILES, OFFERED, VARIANTS, forcing, sample
from tests.support import STORAGES, check, compile_case, is_full, require_device_for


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


def reaching(name):
    """A GPU would put a small sample into a chain, where some variants are never offered."""
    return forcing(name) | ({"chaining": False} if VARIANTS[name].only_alone else {})


@pytest.mark.parametrize(("name", "storage", "precision", "channels"), variant_cases())
def test_variant(environment, name, storage, precision, channels):
    require_device_for(name, environment)
    if storage == "SINGLE_TEXTURE_2D":
        channels = 1 if precision == "f32" else 4
    options = {"storage": storage, "precision": precision} | reaching(name)
    plan, precision = check(sample(name, channels), **options), options["precision"]
    operation = next(
        o for o in plan.operations[::-1] if o.variant == name and o.operators != ("COPY",)
    )
    is_forced = storage is not None and name not in WRITE_STATE  # State is always dense.
    if is_forced and operation.dtype in ("float32", "float16", "int32"):
        too_wide = storage == "SINGLE_TEXTURE_2D" and operation.shape[-1:] > (4,)
        if storage == "SINGLE_TEXTURE_2D" and operation.shape[-1:] in ((2,), (3,)):
            narrow = cld.cl.TensorDescriptor(operation.dtype, storage, as_bhwc(operation.shape))
            too_wide = bool(narrow.obstacle(environment.context))  # Few devices have that format.
        assert operation.storage.name == ("IMAGE_BUFFER" if too_wide else storage)
        assert not operation.dense
        if name not in OFFERED:  # The parts of an operator keep what is between them in float.
            assert operation.dtype in ("int32", "float32" if precision == "f32" else "float16")


@pytest.mark.optimized
@pytest.mark.parametrize("name", VARIANTS)
def test_sizes_bound_and_baked(environment, name):
    require_device_for(name, environment)
    for bake_sizes in (False, True):
        check(sample(name, 7), bake_sizes=bake_sizes, **reaching(name))


def test_every_kernel_file_is_used(h100):
    """A file is used by a tested variant, by an include, or by name as a wrapper or probe."""
    folder = Path(str(resources.files("cl_delegate.kernels")))
    texts = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.cl")}
    calls = [
        step.candidate.build()
        for name in VARIANTS
        for step in compile_case(sample(name, 8), chaining=False, **forcing(name)).steps
    ]
    calls += [step.candidate.build() for step in compile_case(stored_layer("int8", 19)).steps]
    used = {file for call in calls for file in (call.file, *call.parts)}
    used |= {weight_format.decoder for weight_format in (FLOAT16, *INTEGER_FORMATS)}
    used |= {unit.kernel_file for unit in (*(u.emulated() for u in MATRIX_UNITS), BY_TILES)}
    used |= {"probes/matrix_unit.cl", "matmul/multiply_halves.cl", "matmul/multiply_bytes.cl"}
    used |= {"probes/sub_group.cl", *CPU_FILES.values()}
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
@pytest.mark.parametrize("name", [name for name in VARIANTS if not VARIANTS[name].only_alone])
def test_in_a_chain(environment, name):
    """PoCL compiles a body's loops differently there. A forced storage adds copies as stages."""
    require_device_for(name, environment)
    plan = check(sample(name, 7), chaining=True, storage="BUFFER", **forcing(name))
    assert plan.launches < len(plan.operations)
