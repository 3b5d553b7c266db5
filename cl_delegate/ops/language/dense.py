"""Fully connected layers and embedding tables whose weights stay as the file stores them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from cl_delegate.codegen.capabilities import MATRIX_UNIT, PANEL_UNIT
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    only_variant,
    require,
    require_rank,
)
from cl_delegate.ops.language.matrix_vector import MATRIX_VECTOR
from cl_delegate.ops.matmul import direct, mma, per_item, pipelined, staged
from cl_delegate.ops.matmul.product import Operands, Padding, Product
from cl_delegate.ops.matmul.row_major import RowMajorWeights, attach_matrices
from cl_delegate.ops.movement.remap import slice_call

DENSE, LOOKUP = "ROW_MAJOR_FULLY_CONNECTED", "ROW_MAJOR_LOOKUP"


@dataclasses.dataclass(frozen=True, eq=False)
class DenseOptions:
    weights: RowMajorWeights
    bias: NDArray[np.float32] | None = None
    keep_num_dims: bool = True
    fused_activation_function: str = "NONE"


@dataclasses.dataclass(frozen=True)
class _RowsInput:
    source: Value

    def attach(self, call: KernelCall, product: Product, padding: Padding) -> None:
        call.reads["src"] = self.source
        call.parts.append("matmul/input_rows.cl")


def _infer_dense(node: Node) -> list[Shape]:
    source, weights = node.input(0), node.options.weights
    fault = f"weights {(weights.channels, weights.depth)} do not fit the input {source.shape}"
    require(source.size % weights.depth == 0, fault)
    if node.options.keep_num_dims:
        require(source.shape[-1:] == (weights.depth,), fault)
        return [(*source.shape[:-1], weights.channels)]
    return [(source.size // weights.depth, weights.channels)]


def _decompose_dense(node: Node) -> list[Node] | None:
    """Give one row to the matrix-vector kernel. For more, scale and offset the sums afterwards."""
    source, weights, bias = node.input(0), node.options.weights, node.options.bias
    has_plain_rows = source.rows != 1 and source.channels == weights.depth
    if has_plain_rows and bias is None and not weights.has_one_scale_per_row:
        return None
    op = Decomposition(node, -math.inf)
    source = op.reshape(source, *node.output.shape[:-1], weights.depth)
    if source.rows == 1:
        return op.finish([op(MATRIX_VECTOR, source, matrices=(weights,), bias=bias)])
    if weights.has_one_scale_per_row:
        sums, scales = op(DENSE, source, weights=weights.unscaled()), weights.scales[:, 0]
        offsets = np.float32(0) if bias is None else bias
        return op.finish([op("SCALE_SUMS", sums, scales.astype(np.float32), offsets)])
    sums = op(DENSE, source, weights=weights)
    return op.finish([sums if bias is None else op("ADD", sums, bias)])


def _scheduled(
    schedule: Callable[[Operands, Target], Iterable[Candidate]],
) -> Callable[[Node, Target], Iterable[Candidate]]:
    def candidates(node: Node, target: Target) -> Iterable[Candidate]:
        weights, source, result = node.options.weights, node.input(0), node.output
        product = Product(
            rows=result.rows,
            depth=source.slices,
            slices=result.slices,
            weights=weights.product_format(target),
            row_major=True,
            wide_input=source.keep_float,
        )
        return schedule(Operands(product, _RowsInput(source), weights, result), target)

    return candidates


def _infer_lookup(node: Node) -> list[Shape]:
    require_rank(node.input(0), 1, "indices")
    return [(node.input(0).size, node.options.weights.depth)]


def _lookup(node: Node, target: Target) -> KernelCall:
    ints = {"entries": node.options.weights.channels}
    call = slice_call("language/lookup_rows.cl", node, target, ["indices"], ints=ints)
    attach_matrices(call, [node.options.weights])
    return call


OPERATORS = (
    Operator(
        name=DENSE,
        infer=_infer_dense,
        options=DenseOptions,
        decompose=_decompose_dense,
        variants=(
            Variant("matmul", _scheduled(staged.candidates)),
            Variant("pointwise", _scheduled(direct.candidates)),
            Variant("wide", _scheduled(per_item.wide_candidates)),
            Variant("mma", _scheduled(mma.candidates), needs=(MATRIX_UNIT,), built_on=("mma",)),
            Variant("pipelined", _scheduled(pipelined.candidates), needs=(PANEL_UNIT,)),
        ),
        internal=True,
    ),
    Operator(
        name=LOOKUP,
        infer=_infer_lookup,
        options=DenseOptions,
        converts=True,
        variants=only_variant("lookup_rows", _lookup),
        internal=True,
    ),
)
