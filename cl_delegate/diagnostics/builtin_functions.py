"""Known answers for the built-in functions of OpenCL C that the kernels call.

The bounds are far wider than the standard's, so only a broken function fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.errors import DeviceError

Array = NDArray[Any]
_ITEMS, _TOLERANCE = 16, 2e-5


class Operands(NamedTuple):
    """Holds the variables that kernels/probes/functions.cl describes, in 64 bits."""

    a: Array
    p: Array
    i: Array
    j: Array
    k: Array


# An expression with the size of an int4, and its value. `$` stands for its row.
Call = tuple[str, Callable[[Operands], Any]]


def _unary(operand: str, **functions: Callable[[Array], Any]) -> dict[str, Call]:
    def call(name: str, function: Callable[[Array], Any]) -> Call:
        return f"{name}({operand})", lambda x: function(getattr(x, operand))

    return {name: call(name, function) for name, function in functions.items()}


def _bits(numbers: Array) -> Array:
    return np.asarray(numbers[..., None] >> np.arange(32) & 1)


def _halves(x: Operands) -> Array:
    return x.j.astype(np.int32).view(np.float16).astype(np.float64)


def _atomic(name: str, operand: str, result: Callable[[Array, Array], Array]) -> Call:
    """The second call returns what the first one left in the work item's own int."""
    call = f"{name}(OWN($, int){operand})"
    return f"({call}, (int4)({call}))", lambda x: result(x.k[:, :1], x.k[:, 1:2])


_STORED = "convert_int4(*OWN($, ushort4))"

FAMILIES: dict[str, dict[str, Call]] = {
    "exponential functions": {
        **_unary("a", exp=np.exp, exp2=np.exp2, expm1=np.expm1, tanh=np.tanh),
        **_unary("p", log=np.log, log2=np.log2, log1p=np.log1p),
        "pow": ("pow(p, a)", lambda x: x.p**x.a),
    },
    "roots": {
        **_unary("p", sqrt=np.sqrt, rsqrt=lambda p: p**-0.5, cbrt=np.cbrt),
        "hypot": ("hypot(a, p)", lambda x: np.hypot(x.a, x.p)),
    },
    "trigonometric functions": {
        **_unary("a", sin=np.sin, cos=np.cos),
        **_unary("a", sinpi=lambda a: np.sin(np.pi * a), cospi=lambda a: np.cos(np.pi * a)),
        "atan2": ("atan2(a, p - 2.0f)", lambda x: np.arctan2(x.a, x.p - 2)),
    },
    "rounding functions": {
        **_unary("a", floor=np.floor, ceil=np.ceil, rint=np.rint, trunc=np.trunc),
        "round": ("round(a)", lambda x: np.trunc(x.a + np.copysign(0.5, x.a))),
        "fmod": ("fmod(a, p)", lambda x: np.fmod(x.a, x.p)),
    },
    "float arithmetic": {
        **_unary("a", fabs=np.abs, sign=np.sign),
        # Only a fused product has a remainder, which quantization relies on.
        "fma": (
            "0x1p20f * fma(a, p, -(a * p))",
            lambda x: 2**20 * (x.a * x.p - (x.a * x.p).astype(np.float32)),
        ),
        "mad": ("mad(a, p, p)", lambda x: x.a * x.p + x.p),
        "fmin": ("fmin(a, p)", lambda x: np.minimum(x.a, x.p)),
        "fmax": ("fmax(a, p)", lambda x: np.maximum(x.a, x.p)),
        "mix": ("mix(a, p, 0.25f)", lambda x: 0.75 * x.a + 0.25 * x.p),
        "dot": ("(float4)(dot(a, p))", lambda x: (x.a * x.p).sum(1, keepdims=True)),
    },
    "comparing functions": {
        "isnan": ("isnan(as_float4(i | 0x7f000000))", lambda x: -(x.i >> 23 & 1)),
        "isfinite": ("isfinite(as_float4(i | 0x7f000000))", lambda x: (x.i >> 23 & 1) - 1),
        "select": ("select(i, j, k)", lambda x: np.where(x.k < 0, x.j, x.i)),
        "any": ("(int4)(any(k))", lambda x: (x.k < 0).any(1, keepdims=True)),
        "all": ("(int4)(all(k))", lambda x: (x.k < 0).all(1, keepdims=True)),
    },
    "integer functions": {
        **_unary("i", abs=np.abs, popcount=lambda i: _bits(i).sum(-1)),
        "clz": ("clz(k)", lambda x: (_bits(x.k)[..., ::-1].cumsum(-1) == 0).sum(-1)),
        "min": ("min(i, j)", lambda x: np.minimum(x.i, x.j)),
        "max": ("max(i, j)", lambda x: np.maximum(x.i, x.j)),
        "clamp": ("clamp(k, -9, 20)", lambda x: x.k.clip(-9, 20)),
        "add_sat": ("add_sat(i, j)", lambda x: (x.i + x.j).clip(-(2**31), 2**31 - 1)),
        "mul_hi": ("mul_hi(i, j)", lambda x: x.i * x.j >> 32),
        "upsample": (
            "upsample(convert_short4(k), (ushort4)(7))",
            lambda x: x.k << 16 | 7,
        ),
    },
    "conversions": {
        "convert_float4": ("convert_float4(i)", lambda x: x.i.astype(np.float64)),
        "convert_int4": ("convert_int4(a)", lambda x: x.a.astype(np.int64)),
        "convert_int4_sat": (
            "convert_int4_sat(a * 0x1p30f)",
            lambda x: (x.a * 2**30).astype(np.int64).clip(-(2**31), 2**31 - 1),
        ),
        "convert_int4_sat_rte": ("convert_int4_sat_rte(a)", lambda x: np.rint(x.a).astype(int)),
    },
    "vector loads and stores": {
        "vload4": ("vload4(0, OWN($, int))", lambda x: x.k),
        "vload8": ("vload8(0, OWN($, short))", lambda x: x.k),
        "vstore8": ("(vstore8(as_short8(i), 0, OWN($, short)), *OWN($, int4))", lambda x: x.i),
        "vstore4": ("(vstore4(i, 0, OWN($, int)), *OWN($, int4))", lambda x: x.i),
        "vstorea_half4_rte": (
            f"(vstorea_half4_rte(a, 0, OWN($, half)), {_STORED})",
            lambda x: x.a.astype("f2").view("u2"),
        ),
        "vstore_half_rte": (
            f"(vstore_half_rte(a.y, 1, OWN($, half)), {_STORED}).yyyy",
            lambda x: x.a.astype("f2").view("u2")[:, 1:2],
        ),
        "vloada_half4": ("vloada_half4(0, halves)", lambda x: _halves(x)[:, :4]),
        "vload_half2": ("vload_half2(1, halves).xyxy", lambda x: _halves(x)[:, [2, 3, 2, 3]]),
        "vload_half": ("(float4)(vload_half(5, halves))", lambda x: _halves(x)[:, 5:6]),
    },
    "atomic functions": {
        "atomic_inc": _atomic("atomic_inc", "", lambda old, _: old + 1),
        "atomic_add": _atomic("atomic_add", ", k.y", np.add),
        "atomic_or": _atomic("atomic_or", ", k.y", np.bitwise_or),
        "atomic_min": _atomic("atomic_min", ", k.y", np.minimum),
        "atomic_max": _atomic("atomic_max", ", k.y", np.maximum),
    },
}
CALLS = {name: call for family in FAMILIES.values() for name, call in family.items()}


def check_functions(names: Sequence[str], environment: cl.Environment) -> None:
    """Raise DeviceError unless one kernel with all those functions gives their answers."""
    lines = [f"RESULT($, {CALLS[name][0]});".replace("$", str(n)) for n, name in enumerate(names)]
    body = read_kernel_file("probes/functions.cl").replace("EXPRESSIONS", "\n  ".join(lines))
    kernel = environment.program_cache.get_kernel(f"#define ITEMS {_ITEMS}\n{body}", "probe")
    x = _operands()
    given = np.stack([array.astype(f"{array.dtype.kind}4").view(np.int32) for array in x])
    rows = np.repeat(given[-1:], len(names), axis=0)
    buffers = [cl.Buffer.from_data(environment.context, data) for data in (given, rows, rows)]
    for buffer in buffers:
        kernel.set_next_argument(buffer.handle)
    environment.queue.dispatch(kernel, (_ITEMS,), (1,))
    results = buffers[1].read_data(environment.queue).reshape(rows.shape)
    for name, found in zip(names, results, strict=True):
        wanted = np.broadcast_to(CALLS[name][1](x), found.shape)
        if wanted.dtype.kind == "f":
            is_right = np.allclose(found.view(np.float32), wanted, _TOLERANCE, _TOLERANCE)
        else:
            is_right = np.array_equal(found, wanted)
        if not is_right:
            raise DeviceError(f"{name} gives wrong answers")


def _operands() -> Operands:
    generator, shape = np.random.default_rng(0), (_ITEMS, 4)
    a, p = (generator.uniform(low, 4, shape).astype(np.float32) for low in (-4, 0.1))
    a[0] = 0.5, 1.5, -2.5, 3.0  # Ties, where the ways of rounding differ.
    i, j, k = (generator.integers(-high, high, shape, np.int64) for high in (2**31, 2**31, 99))
    j = j & ~0x04000400 | 0x20002000  # Its halves are finite and normal.
    k[0], k[1] = -1 - abs(k[0]), abs(k[1])
    return Operands(a.astype(np.float64), p.astype(np.float64), i, j, k)
