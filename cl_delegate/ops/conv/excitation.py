"""The dense layers of a squeeze-and-excite block and the use of their result, as one kernel."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.graph import Node
from cl_delegate.ops.conv.operands import operands_of, packed_weights
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
)
from cl_delegate.ops.matmul.product import Padding

EXCITATION = "EXCITATION"
# Every tile reads all the weights. With more, that is slower than separate kernels.
_MAX_WEIGHTS = 32_768
_MAX_PARTS = 32


class Layers(NamedTuple):
    """The options of EXCITATION. Each field names a link of kernels/conv/excitation.cl too."""

    hidden: Node
    factors: Node


class _Tiling(NamedTuple):
    run: int
    iterations: int


class _Terms(NamedTuple):
    launch: float
    waves: float
    weights: float
    iterations: float
    slices: float


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    weights = sum(layer.input(1).size for layer in node.options)
    if weights > _MAX_WEIGHTS or _scratch_bytes(node, target) > target.local_memory:
        return
    for tiling in itertools.starmap(_Tiling, itertools.product((1, 4), (1, 2, 4, 8, 16, 64, 256))):
        tiles = node.input(0).rows * _image_tiles(node, tiling, target)
        waves, build = target.waves(tiles), functools.partial(_call, node, tiling, target)
        iterations = waves * tiling.iterations
        if target.is_gpu:
            terms = _Terms(1, waves, waves * weights, iterations, iterations * tiling.run)
            yield target.candidate(build, Work("excitation", terms), tiling)
        else:
            yield Candidate(build, waves * weights / 400 + iterations * (5 + tiling.run), tiling)


def _image_tiles(node: Node, tiling: _Tiling, target: Target) -> int:
    slices = node.output.rows // node.input(0).rows * node.output.slices
    return ceil_div(slices, tiling.run * tiling.iterations * target.group_size)


def _parts(layer: Node, target: Target) -> int:
    """Count the work items that share the sum of one output slice (split-K)."""
    return max(1, min(target.group_size // layer.output.slices, layer.input(0).slices, _MAX_PARTS))


def _scratch_bytes(node: Node, target: Target) -> int:
    layers: Layers = node.options
    shares = max(_parts(layer, target) * layer.output.slices for layer in layers)
    return 16 * (shares + sum(layer.output.slices for layer in layers))


def _call(node: Node, tiling: _Tiling, target: Target) -> KernelCall:
    images, image_tiles = node.input(0).rows, _image_tiles(node, tiling, target)
    call = KernelCall(
        file="conv/excitation.cl",
        tiles=images * image_tiles,
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints={
            "image_tiles": image_tiles,
            "iterations": tiling.iterations,
            "pixels": node.output.rows // images,
            "hidden_channels": node.options.hidden.output.channels,
        },
        defines={"RUN": tiling.run},
        scratch_bytes=_scratch_bytes(node, target),
        instructions=400,
    )
    # The weights are few, so they are never rounded to half.
    exact = dataclasses.replace(target, half=False)
    for name, layer in node.options._asdict().items():
        product, weights = operands_of(layer, exact).product, packed_weights(layer)
        matrix = weights.matrix(product, Padding(product.rows, product.depth, product.slices))
        call.packed |= {f"{name}_weights": matrix.T, f"{name}_bias": weights.make_bias()}
        call.defines[f"{name.upper()}_PARTS"] = _parts(layer, target)
    return call


OPERATORS = (
    Operator(
        name=EXCITATION,
        infer=lambda node: [node.output.shape],
        variants=[Variant("excitation", _candidates)],
        internal=True,
    ),
)
