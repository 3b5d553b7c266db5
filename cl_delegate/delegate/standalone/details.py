"""Describes tensors and nodes with the dictionaries of LiteRT's Interpreter."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_delegate.graph import BlockQuantization, Node, Shape, Value
from cl_delegate.ops.definition import CUSTOM_PREFIX


def tensor_details(
    value: Value, index: int, shape: Shape, compresses_zero_points: bool
) -> dict[str, Any]:
    quantization = value.quantization
    scales = np.array(quantization.scales if quantization else (), np.float32)
    zero_points = np.array(quantization.zero_points if quantization else (), np.int32)
    if compresses_zero_points and (zero_points == zero_points[:1]).all():
        zero_points = zero_points[:1]
    return {
        "name": value.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(value.shape_signature or shape, np.int32),
        "dtype": value.dtype.type,
        "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": _block_parameters(value.blocks)
        if value.blocks
        else {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": quantization.axis if quantization else 0,
            "block_size": 0,
        },
        "sparsity_parameters": copy.deepcopy(value.sparsity or {}),
    }


def _block_parameters(blocks: BlockQuantization) -> dict[str, Any]:
    """Describe blockwise quantization with LiteRT's keys. The arrays are flat."""
    zero_points = np.zeros(0, np.int32) if blocks.zero_points is None else blocks.zero_points
    return {
        "scales": blocks.scales.astype(np.float32).ravel(),
        "zero_points": zero_points.flatten(),
        "quantized_dimension": 0,
        "block_size": math.prod(blocks.shape),
    }


def node_details(node: Node, indices: Mapping[Value, int]) -> dict[str, Any]:
    return {
        "index": node.index,
        "op_name": node.op.removeprefix(CUSTOM_PREFIX),
        "inputs": np.array([-1 if v is None else indices[v] for v in node.inputs], np.int32),
        "outputs": np.array([indices[value] for value in node.outputs], np.int32),
        "operand_types": [value.dtype.type for value in node.operands],
        "result_types": [value.dtype.type for value in node.outputs],
    }
