"""The kernels for NVIDIA GPUs compile to PTX and assemble. No GPU is needed, and nothing runs.

The front end is Clang's and not that of NVIDIA's driver, but the assembler is NVIDIA's own.
"""

import importlib.metadata
import itertools
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.codegen.capabilities import MATRIX_UNIT
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.driver import hopper
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from cl_delegate.plan.format import Program
from tests.ops.language.decoders import Layer
from tests.ops.language.samples import choice, stored_layer
from tests.ops.quantized.samples import inverted_residual
from tests.ops.variants import VARIANTS, forcing, sample
from tests.processes import require
from tests.support import PRECISIONS, Case, compile_case, noise, scale, weights

pytestmark = pytest.mark.slow

BUILTINS = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
CLANG = [
    *("clang-14", "-x", "cl", "-cl-std=CL1.2", "-O3", "-S", "-w"),
    *("-target", "nvptx64-nvidia-nvcl", "-march=sm_86"),  # The newest that Clang 14 knows.
    *("-Xclang", "-target-feature", "-Xclang", "+ptx72", "-cl-no-stdinc", "-include", "opencl-c.h"),
    *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(BUILTINS)),
]
MATRIX_VARIANTS = [name for name, variant in VARIANTS.items() if MATRIX_UNIT in variant.needs]
CONVOLUTIONS = [name for name in MATRIX_VARIANTS if name in VARIANT_NAMES]
# For each kind of compact weights, some text that only its decoder has.
DECODERS = {"float16": "HALVES_", "int8": "STORED(char", "int4": "NIBBLES_", "int2": "CRUMBS_"}


@pytest.fixture(scope="module")
def ptxas():
    require(shutil.which(CLANG[0]), "Clang 14 is not installed (apt install clang-14)")
    require(BUILTINS.exists(), "libclc is not installed (apt install libclc-14)")
    wheels = importlib.metadata.distributions(name="nvidia-cuda-nvcc")
    found = [file.locate() for wheel in wheels for file in wheel.files if file.name == "ptxas"]
    require(found, "ptxas is not installed (pip install nvidia-cuda-nvcc)")
    return found[0]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return result.stdout + result.stderr


@pytest.fixture
def assemble(ptxas, tmp_path):
    """Returns a function that builds a program for an H100, and returns its PTX."""

    def build(program):
        source, ptx = tmp_path / "kernel.cl", tmp_path / "kernel.ptx"
        # libclc lacks this function. Any zero that the compiler does not know will do.
        source.write_text(program.source.replace("get_global_offset(0)", "get_group_id(1)"))
        registers = re.findall(r"-cl-nv(-maxrregcount=\d+)", " ".join(program.build_options))
        run(*CLANG, source, "-o", ptx)
        run(ptxas, "-arch", "sm_90", *registers, ptx, "-o", tmp_path / "kernel.cubin")
        if hopper.MARK in program.source:
            newer = ptx.read_bytes().replace(b".version 7.2", b".version 8.0")
            ptx.write_bytes(hopper.retargeted(newer))
            log = run(ptxas, "-arch", "sm_90a", *registers, ptx, "-o", tmp_path / "kernel.cubin")
            assert "instructions are serialized" not in log
        return ptx.read_text()

    return build


def launch_of(device, subject, variant, chained, timestamps=False, **options):
    """Plans the model, and returns the launch that holds the variant."""
    # A forced storage adds copies, so that even a model of one operator makes a chain.
    options |= forcing(variant) | {"chaining": chained, "storage": "BUFFER" if chained else None}
    plan = emit_plan(compile_case(subject, **options), device, timestamps=timestamps)
    number = next(o.launch for o in plan.summary.operations if o.variant == variant)
    assert (plan.launches[number].operation_count > 1) == chained
    return plan.launches[number]


def operand_types(ptx):
    """Returns the types of the left operands of the matrix instructions."""
    return set(re.findall(r"mma\.sync\.aligned\.\w+\.row\.col\.\w+\.(\w+)", ptx))


alone_and_chained = pytest.mark.parametrize("chained", [False, True], ids=["alone", "chained"])


@alone_and_chained
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("variant", MATRIX_VARIANTS)
def test_floats(assemble, h100, variant, precision, chained):
    ptx = assemble(
        launch_of(h100, sample(variant, 7), variant, chained, precision=precision).program
    )
    assert operand_types(ptx) == {"tf32" if precision == "f32" else "f16"}
    assert ("ld.acquire.gpu" in ptx) == chained


@alone_and_chained
@pytest.mark.parametrize(
    ("variant", "precision", "is_hopper"),
    [
        *itertools.product(["pipelined"], PRECISIONS, [False, True]),
        ("batch_pipelined", "f32_f16", True),
        ("attention_pipelined", "f32_f16", True),
    ],
)
def test_panels(assemble, h100, pretend, variant, precision, is_hopper, chained):
    pretend(_has_warp_groups=is_hopper)
    launch = launch_of(h100, sample(variant, 8), variant, chained, precision=precision)
    ptx, operands = assemble(launch.program), {"tf32" if precision == "f32" else "f16"}
    assert set(re.findall(r"wgmma\.mma_async\S*\.(\w+) ", ptx)) == (
        operands if is_hopper else set()
    )
    assert operand_types(ptx) == (set() if is_hopper else operands)


def test_the_probe_of_warp_groups(assemble):
    assert "wgmma" in assemble(Program(read_kernel_file("probes/warp_group.cl"), ()))


@alone_and_chained
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("variant", CONVOLUTIONS)
def test_integers(assemble, h100, variant, dtype, precision, chained):
    """Only products with constant weights take the matrix unit in integers."""
    launch = launch_of(h100, inverted_residual(dtype), variant, chained, precision=precision)
    ptx = assemble(launch.program)
    assert operand_types(ptx) == {"s8" if dtype == "int8" else "u8"}


def compact_sample(variant, kind):
    """Returns a float model whose pointwise convolution has weights of that kind."""
    builder, shape = cld.ModelBuilder(), (24, 1, 1, 24)
    if kind == "float16":
        stored = builder.constant(weights(*shape).astype(np.float16))
    else:
        bits = int(kind.removeprefix("int"))
        data = noise(shape, np.int8) >> 8 - bits
        stored = builder.constant(data, scale(0.1), bits=bits if bits < 8 else None)

    def pointwise(x):
        return builder.op("CONV_2D", x, builder.op("DEQUANTIZE", stored), weights(24))

    def depthwise(x):
        return builder.op(
            "DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 24), weights(24), depth_multiplier=1
        )

    x = noise((1, 9, 11, 24))
    first, second = (depthwise, pointwise) if variant == "separable_mma" else (pointwise, depthwise)
    return Case(builder.build(second(first(builder.input(x.shape)))), [x])


@alone_and_chained
@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("variant", CONVOLUTIONS)
def test_compact_weights(assemble, h100, variant, kind, chained):
    precision = PRECISIONS[chained != (kind in ("int8", "int2"))]
    launch = launch_of(h100, compact_sample(variant, kind), variant, chained, precision=precision)
    assert DECODERS[kind] in launch.program.source
    assert operand_types(assemble(launch.program))


@pytest.mark.parametrize(
    "subject",
    [
        Layer(gemma=True).case,
        Layer(tokens=32).case,
        partial(stored_layer, "int4 blocks", 1),
        partial(choice, 7),
    ],
    ids=["one token", "many tokens", "int4", "sampling"],
)
def test_the_steps_of_a_language_model(assemble, h100, subject):
    (launch,) = emit_plan(compile_case(subject(), precision="f16"), h100).launches
    assert "ld.acquire.gpu" in assemble(launch.program)


def test_a_chain_with_timestamps(assemble, h100):
    launch = launch_of(h100, sample("mma", 7), "mma", chained=True, timestamps=True)
    assert "%globaltimer" in assemble(launch.program)


def test_a_planted_error_in_inline_ptx_is_found(assemble, h100):
    program = launch_of(h100, sample("mma", 7), "mma", chained=False).program
    faulty = program.source.replace("mma.sync.aligned", "mma.sync.aligned,")
    with pytest.raises(AssertionError, match=r"ptxas .*kernel\.ptx, line \d+.*syntax error"):
        assemble(program._replace(source=faulty))
