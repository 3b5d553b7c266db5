"""The models whose kernels are timed. Each is named, so that a worker process can make it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import cl_delegate as cld
from examples import networks


def _network(name: str, batch: int) -> bytes:
    return networks.write_model(getattr(networks, name), networks.seeded_weights, batch)


def _product(batch: int, rows: int, depth: int, columns: int, transposed: bool) -> bytes:
    """The operands are computed, so that half precision stores them in half."""
    b = cld.ModelBuilder()
    left = b.op("TANH", b.input((batch, rows, depth)))
    right = b.op(
        "TANH", b.input((batch, columns, depth) if transposed else (batch, depth, columns))
    )
    product = b.op("BATCH_MATMUL", left, right, adj_y=transposed)
    return b.build(b.op("SUM", product, [2]))


def _dense_layers(rows: int, width: int) -> bytes:
    """Make layers with constant weights that keep, widen and narrow the channels."""
    b, generator = cld.ModelBuilder(), np.random.default_rng(0)
    x = b.op("TANH", b.input((rows, width)))
    for depth, columns in ((width, width), (width, 3 * width), (3 * width, width)):
        weights = generator.standard_normal((columns, depth), np.float32) * np.float32(depth**-0.5)
        x = b.op("FULLY_CONNECTED", x, weights, np.zeros(columns, np.float32))
    return b.build(b.op("SUM", x, [1]))


def _norms(rows: int, width: int) -> bytes:
    b = cld.ModelBuilder()
    x = b.op("TANH", b.input((rows, width)))
    centered = b.op("SUB", x, b.op("MEAN", x, [1], keep_dims=True))
    variance = b.op("MEAN", b.op("SQUARE", centered), [1], keep_dims=True)
    return b.build(b.op("MUL", centered, b.op("RSQRT", b.op("ADD", variance, np.float32(1e-5)))))


def _attention(heads: int, queries: int, keys: int, size: int, across: bool) -> bytes:
    b = cld.ModelBuilder()
    shapes = (queries, size), (size, keys) if across else (keys, size), (keys, size)
    q, k, v = (b.op("TANH", b.input((heads, *shape))) for shape in shapes)
    scores = b.op("MUL", b.op("BATCH_MATMUL", q, k, adj_y=not across), np.float32(size**-0.5))
    return b.build(b.op("SUM", b.op("BATCH_MATMUL", b.op("SOFTMAX", scores), v), [2]))


_PRODUCT_SIZES = [
    (1, 64, 64, 64),
    (1, 512, 512, 512),
    (1, 2048, 1024, 1024),
    (1, 3072, 2048, 5120),
    (1, 100, 256, 4096),
    (1, 1, 1024, 2048),
    (8, 200, 48, 200),
    (8, 200, 200, 48),
    (16, 4, 128, 1024),
    (64, 49, 32, 49),
    (32, 384, 384, 64),
    (2000, 6, 6, 6),
]
_DENSE_SIZES = [
    (16, 1024),
    (64, 512),
    (120, 1024),
    (200, 640),
    (400, 256),
    (1000, 512),
    (2000, 320),
    (4096, 1024),
    (24000, 256),
]
_NORM_SIZES = [(1, 2048), (40, 1024), (300, 512), (900, 256), (2000, 640), (6000, 64), (9000, 768)]
_ATTENTION_SIZES = [
    (4, 32, 32, 16),
    (8, 64, 64, 32),
    (8, 100, 850, 32),
    (12, 197, 197, 64),
    (16, 384, 384, 64),
    (8, 1024, 1024, 64),
    (4, 2000, 2000, 48),
    (192, 49, 49, 32),
    (16, 1, 512, 128),
    (8, 256, 256, 128),
    (4, 160, 160, 256),
]

PROBLEMS: dict[str, Callable[[], bytes]] = {
    **{
        f"{name}@{batch}": partial(_network, name, batch)
        for name in ("mobilenet_v2", "resnet50")
        for batch in (1, 16)
    },
    **{
        f"product@{sizes}@{transposed}": partial(_product, *sizes, transposed)
        for sizes in _PRODUCT_SIZES
        for transposed in (False, True)
    },
    **{f"dense@{sizes}": partial(_dense_layers, *sizes) for sizes in _DENSE_SIZES},
    **{f"norm@{sizes}": partial(_norms, *sizes) for sizes in _NORM_SIZES},
    **{
        f"attention@{sizes}": partial(_attention, *sizes, across=number % 3 == 2)
        for number, sizes in enumerate(_ATTENTION_SIZES)
    },
}


def model_of(name: str) -> bytes:
    """Makes one of PROBLEMS, or reads the file at that path."""
    return PROBLEMS[name]() if name in PROBLEMS else Path(name).read_bytes()
