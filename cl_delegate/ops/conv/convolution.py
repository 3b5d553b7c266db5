"""Convolution, depthwise convolution and fully connected layers."""

import dataclasses
from collections.abc import Callable, Iterable

from cl_delegate.codegen.capabilities import MATRIX_UNIT, PANEL_UNIT
from cl_delegate.graph import Node, Shape
from cl_delegate.ops.conv import expanded, general, winograd
from cl_delegate.ops.conv.operands import is_product, operands_of
from cl_delegate.ops.conv.problem import EXPANDED, SEPARABLE, has_unit_window, window_of
from cl_delegate.ops.definition import (
    Candidate,
    Operator,
    Target,
    Variant,
    refuse_if,
    require,
    require_rank,
)
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.image.window import NO_EXTRA_PADDING, ExtraPadding
from cl_delegate.ops.matmul import direct, mma, per_item, pipelined, staged, tiled
from cl_delegate.ops.matmul.product import FullyConnectedOptions, Operands, ProductOptions
from cl_delegate.ops.movement.reshaping import reshape_node


@dataclasses.dataclass(frozen=True)
class ConvOptions(ProductOptions):
    padding: str = "SAME"
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: str = "NONE"
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1
    depth_multiplier: int = 0  # Ignored: like LiteRT, the kernels use the shapes.
    quantized_bias_type: str = "FLOAT32"  # INT32 changes how 16-bit activations round.
    extra_padding: ExtraPadding = NO_EXTRA_PADDING


def _require_bias(node: Node, filters: int) -> None:
    bias = node.optional(2)
    require(bias is None or bias.size == filters, f"its bias does not have {filters} values")


def _infer_convolution(node: Node) -> list[Shape]:
    source, weights = node.input(0), node.input(1)
    require_rank(source, 4, "input")
    require_rank(weights, 4, "filter")
    fault = f"filter {weights.shape} does not fit the input {source.shape}"
    require(weights.size and source.channels, fault)
    if node.op == "DEPTHWISE_CONV_2D":
        filters = weights.shape[3]
        require(weights.shape[0] == 1 and filters % source.channels == 0, fault)
    else:
        filters = weights.shape[0]
        groups, rest = divmod(source.channels, weights.shape[3])
        require(rest == 0 and filters % groups == 0, fault)
    _require_bias(node, filters)
    vertical, horizontal = window_of(node)
    return [(source.shape[0], vertical.steps, horizontal.steps, filters)]


def _infer_fully_connected(node: Node) -> list[Shape]:
    source, weights = node.input(0), node.input(1)
    refuse_if(node.options.weights_format != "DEFAULT", "its weights are shuffled")
    require_rank(weights, 2, "weights")
    filters, depth = weights.shape
    fault = f"weights {weights.shape} do not fit the input {source.shape}"
    require(weights.size and source.size % depth == 0, fault)
    _require_bias(node, filters)
    if node.options.keep_num_dims:
        require(source.shape[-1:] == (depth,), fault)
        return [(*source.shape[:-1], filters)]
    return [(source.size // depth, filters)]


def _flatten_input(node: Node) -> list[Node] | None:
    source, depth = node.input(0), node.input(1).channels
    if source.channels == depth:
        return None
    rows = source.intermediate("rows", (source.size // depth, depth))
    product = node.derive(node.op, [rows, *node.inputs[1:]], node.output, node.options)
    return [reshape_node(node, source, rows), product]


def _scheduled(
    schedule: Callable[[Operands, Target], Iterable[Candidate]],
    applies: Callable[[Node], bool] = lambda node: True,
) -> Callable[[Node, Target], Iterable[Candidate]]:
    def candidates(node: Node, target: Target) -> Iterable[Candidate]:
        can_run = is_product(node) and applies(node)
        return schedule(operands_of(node, target), target) if can_run else ()

    return candidates


def _on_matrix_unit(
    name: str, candidates: Callable[[Node, Target], Iterable[Candidate]]
) -> Variant:
    return Variant(name, candidates, needs=(MATRIX_UNIT,), built_on=("mma",))


_NAIVE = Variant("naive", general.naive)
_PRODUCTS = (
    _NAIVE,
    Variant("matmul", _scheduled(staged.candidates)),
    Variant("tiled", _scheduled(tiled.candidates), only_alone=True),
    Variant("pointwise", _scheduled(direct.candidates, has_unit_window)),
    Variant("direct", _scheduled(direct.candidates, lambda node: not has_unit_window(node))),
    Variant("wide", _scheduled(per_item.wide_candidates)),
    _on_matrix_unit("mma", _scheduled(mma.candidates)),
    Variant("pipelined", _scheduled(pipelined.candidates), needs=(PANEL_UNIT,)),
)

OPERATORS = (
    Operator(
        name="CONV_2D",
        infer=_infer_convolution,
        inputs=range(2, 4),
        options=ConvOptions,
        types=FLOATS,
        weights_input=1,
        variants=_PRODUCTS,
        limits="integer run-time weights, and groups of no whole slices, use `naive`",
    ),
    Operator(
        name="DEPTHWISE_CONV_2D",
        infer=_infer_convolution,
        inputs=range(2, 4),
        options=ConvOptions,
        types=FLOATS,
        weights_input=1,
        variants=(_NAIVE, Variant("depthwise", general.depthwise)),
        limits="depth multipliers and run-time weights use `naive`",
    ),
    Operator(
        name="FULLY_CONNECTED",
        infer=_infer_fully_connected,
        inputs=range(2, 4),
        options=FullyConnectedOptions,
        types=FLOATS,
        weights_input=1,
        decompose=_flatten_input,
        variants=_PRODUCTS,
        limits="integer run-time weights use `naive`",
    ),
    Operator(
        name=SEPARABLE,
        infer=lambda node: [node.output.shape],
        variants=(
            Variant("separable", _scheduled(direct.candidates)),
            _on_matrix_unit("separable_mma", _scheduled(mma.candidates)),
        ),
        internal=True,
    ),
    Operator(
        name=EXPANDED,
        infer=lambda node: [node.output.shape],
        variants=(
            Variant("expanded", expanded.portable),
            _on_matrix_unit("expanded_mma", expanded.on_matrix_unit),
        ),
        internal=True,
    ),
    *winograd.OPERATORS,
)
FUSED_VARIANT_NAMES = tuple(
    v.name for op in OPERATORS if op.name in (SEPARABLE, EXPANDED) for v in op.variants
)
VARIANT_NAMES = tuple(dict.fromkeys(v.name for operator in OPERATORS for v in operator.variants))
