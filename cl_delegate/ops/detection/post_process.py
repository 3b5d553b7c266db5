"""TFLite_Detection_PostProcess, which decodes an SSD's boxes and suppresses overlapping ones."""

import dataclasses
import math

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import Operator, refuse_if, require
from cl_delegate.ops.detection.suppression import count_found, select_boxes

_IN_FLOAT = "DETECTIONS"


@dataclasses.dataclass(frozen=True)
class PostProcessOptions:
    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0


def _check(node: Node) -> None:
    (encodings, scores, anchors), options = node.operands, node.options
    for value in node.operands:
        refuse_if(value.dtype != np.float32, f"it has no kernel for {value.dtype}")
    count = anchors.rows
    require(anchors.shape == (count, 4) and count, f"its anchors have the shape {anchors.shape}")
    fits = encodings.shape[:-1] == scores.shape[:-1] == (1, count) and encodings.channels >= 4
    require(fits, f"{encodings.shape} and {scores.shape} do not fit {count} anchors")
    classes = options.num_classes
    require(classes > 0 and scores.channels - classes in (0, 1), f"it has {classes} classes")
    require(0 < options.nms_iou_threshold <= 1, f"its overlap limit is {options.nms_iou_threshold}")
    counts = options.max_detections, options.max_classes_per_detection, options.detections_per_class
    require(
        min(counts[: 2 + options.use_regular_nms]) > 0, f"its limits on detections are {counts}"
    )
    refuse_if(counts[0] * counts[1] > 1 << 24, f"its limits on detections are {counts}")


def _decode(node: Node, builder: Decomposition) -> Value:
    """Decode offsets from the anchors' centres and sizes into (top, left, bottom, right) boxes."""
    encodings, anchors, options = node.input(0), node.input(2), node.options
    encodings = builder.reshape(encodings, *encodings.shape[1:])
    scales = np.array(
        [[options.y_scale, options.x_scale], [options.h_scale, options.w_scale]], np.float32
    )
    shift, growth = (
        builder("DIV", builder.cut(encodings, 1, 2 * i, 2), scales[i]) for i in range(2)
    )
    sizes = builder.cut(anchors, 1, 2, 2)
    centres = builder("ADD", builder("MUL", shift, sizes), builder.cut(anchors, 1, 0, 2))
    halves = builder("MUL", builder("EXP", growth), builder("MUL", sizes, 0.5))
    return builder(
        "CONCATENATION", builder("SUB", centres, halves), builder("ADD", centres, halves), axis=1
    )


def _select(
    node: Node, builder: Decomposition, boxes: Value, scores: Value, max_boxes: int
) -> tuple[Value, Value]:
    limits = node.options.nms_iou_threshold, node.options.nms_score_threshold, 0.0
    return select_boxes(builder, boxes, scores, *limits, max_boxes=max_boxes, tensorflow=False)


def _by_best_class(node: Node, builder: Decomposition, boxes: Value, scores: Value) -> list[Value]:
    """Run class-agnostic NMS. Return the chosen anchors, their best classes and those scores."""
    max_boxes, kept = (
        node.options.max_detections,
        min(node.options.max_classes_per_detection, scores.channels),
    )
    best = builder.reshape(builder("REDUCE_MAX", scores, [1]), 1, scores.rows)
    chosen = builder.reshape(_select(node, builder, boxes, best, max_boxes)[0], max_boxes)
    rows = builder("GATHER", scores, builder("MAXIMUM", chosen, 0))
    classes = builder("ARG_SORT", rows, kept=kept, descending=True)
    return [chosen, classes, builder("GATHER", rows, classes, axis=1, batch_dims=1)]


def _by_each_class(node: Node, builder: Decomposition, boxes: Value, scores: Value) -> list[Value]:
    """Run NMS per class. Return the chosen anchors, with one class and one score for each."""
    most = node.options.max_detections
    max_boxes = min(node.options.detections_per_class, most)
    chosen, kept = _select(node, builder, boxes, builder("TRANSPOSE", scores, [1, 0]), max_boxes)
    padding = [[0, max(0, most - chosen.size)]]
    chosen = builder("PADV2", builder.reshape(chosen, chosen.size), padding, -1)
    kept = builder("PADV2", builder.reshape(kept, kept.size), padding, 0.0)
    ranked = builder("SELECT_V2", builder("LESS", chosen, 0), np.float32(-math.inf), kept)
    order = builder("ARG_SORT", ranked, kept=most, descending=True)
    column = builder.reshape(order, most, 1)
    return [
        builder("GATHER", chosen, order),
        builder("FLOOR_DIV", column, max_boxes),
        builder("GATHER", kept, column),
    ]


def _detect(node: Node, builder: Decomposition) -> list[Value]:
    _check(node)
    options, boxes, scores = node.options, _decode(node, builder), node.input(1)
    scores = builder.reshape(scores, *scores.shape[1:])
    scores = builder.cut(scores, 1, scores.channels - options.num_classes, options.num_classes)
    choose = _by_each_class if options.use_regular_nms else _by_best_class
    chosen, classes, scores = choose(node, builder, boxes, scores)
    max_boxes, width = options.max_detections, options.max_classes_per_detection
    found = builder("GREATER_EQUAL", builder.reshape(chosen, max_boxes, 1, 1), 0)
    boxes = builder.reshape(
        builder("GATHER", boxes, builder("MAXIMUM", chosen, 0)), max_boxes, 1, 4
    )

    def arranged(value: Value, *tail: int) -> Value:
        """Arrange a result in the output's layout, with zeros for missing boxes and classes."""
        value = builder.reshape(value, max_boxes, value.shape[1], math.prod(tail))
        value = builder("SELECT_V2", found, value, 0.0)
        if options.use_regular_nms:
            padding = [[0, max_boxes * (width - 1)], [0, 0], [0, 0]]
        else:
            padding = [[0, 0], [0, width - value.shape[1]], [0, 0]]
        return builder.reshape(builder("PAD", value, padding), 1, max_boxes * width, *tail)

    return [
        arranged(builder("BROADCAST_TO", boxes, [max_boxes, classes.channels, 4]), 4),
        arranged(builder.cast(classes, np.float32)),
        arranged(scores),
        builder.reshape(count_found(builder, found, np.float32), 1),
    ]


def _expand(node: Node) -> list[Node]:
    floats = {
        value: Value(f"{value.name}/float", value.shape, np.dtype(np.float32), keep_float=True)
        for value in node.operands
        if value.quantization
    }
    inputs = [value and floats.get(value, value) for value in node.inputs]
    nodes = [node.derive("DEQUANTIZE", [value], result) for value, result in floats.items()]
    return [*nodes, dataclasses.replace(node, op=_IN_FLOAT, inputs=inputs)]


def _declared_shapes(node: Node) -> list[Shape]:
    count = node.options.max_detections * node.options.max_classes_per_detection
    return [(1, count, 4), (1, count), (1, count), (1,)]


def _result_types(node: Node) -> list[np.dtype[np.generic]]:
    return [np.dtype(np.float32)] * 4


OPERATORS = (
    Operator(
        name="TFLite_Detection_PostProcess",
        infer=_declared_shapes,
        inputs=3,
        options=PostProcessOptions,
        result_types=_result_types,
        expand=_expand,
        custom=True,
        limits="from float or quantized inputs; zeros follow the last detection",
    ),
    decomposed_operator(
        _IN_FLOAT, _detect, folds=False, inputs=3, result_types=_result_types, internal=True
    ),
)
