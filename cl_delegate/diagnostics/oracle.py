"""The reference results: LiteRT's outputs for a model, or for some of its nodes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.delegate.stock import stock
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.diagnostics.excerpts import Excerpts
from cl_delegate.graph import Node, Value
from cl_delegate.runtime.observation import POOL_WITH_INDICES

Arrays = dict[Value, NDArray[Any]]
_POST_PROCESS = "TFLite_Detection_PostProcess"
_LEAST_SECONDS = 10


class Oracle:
    """LiteRT's reference kernels, or else its default ones.

    If both fail, `run` raises CallFailed.
    """

    def __init__(self, excerpts: Excerpts, child: ChildProcess) -> None:
        self._excerpts, self._child = excerpts, child
        self.used_default_resolver = False  # Describes the last call of `run`.
        self._seconds: float | None = None

    def run(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[Value, NDArray[Any]],
        outputs: Sequence[Value],
        calls: int = 1,
    ) -> list[Arrays]:
        """Run the nodes `calls` times in a fresh interpreter, and return each call's outputs.

        The first use must be for the whole model. Its time sets the timeout of later uses, since a
        loop with other inputs may never end.
        """
        start = time.monotonic()
        shapes = {value: array.shape for value, array in inputs.items()}
        used = {*outputs, *(value for node in nodes for value in node.operands)}
        # XNNPACK, which runs this operator, fails if one of its outputs is unused.
        pools = (node for node in nodes if node.op == POOL_WITH_INDICES)
        spare = [value for node in pools for value in node.outputs if value not in used]
        model = self._excerpts.cut(nodes, shapes, [*outputs, *spare])
        arguments = model, list(inputs.values()), calls
        try:
            results = self._child.call(_invoke, "BUILTIN_REF", *arguments, seconds=self._seconds)
            self.used_default_resolver = False
        except CallFailed:
            results = self._child.call(_invoke, "AUTO", *arguments, seconds=self._seconds)
            self.used_default_resolver = True
        self._seconds = self._seconds or _LEAST_SECONDS + 10 * (time.monotonic() - start)
        named = [dict(zip(outputs, arrays, strict=False)) for arrays in results]
        for node in (node for node in nodes if node.op == _POST_PROCESS):
            for arrays in named:
                _clear_unwritten_detections(node, arrays)
        return named


def _clear_unwritten_detections(node: Node, arrays: Arrays) -> None:
    """Zero the rows beyond the detection count, which LiteRT leaves uninitialized."""
    *tables, count = (arrays.get(value) for value in node.outputs)
    options = node.options
    rows_each = 1 if options.use_regular_nms else options.max_classes_per_detection
    for table in tables:
        if table is not None and count is not None:
            detection, rank = np.divmod(np.arange(table.shape[1]), rows_each)
            table[:, (detection >= count[0]) | (rank >= options.num_classes)] = 0


def _invoke(
    resolver: str, model: bytes, inputs: Sequence[NDArray[Any]], calls: int
) -> list[list[NDArray[Any]]]:
    import ml_dtypes  # noqa: F401  # Without it, LiteRT cannot return a bfloat16 tensor.
    from ai_edge_litert.interpreter import OpResolverType

    interpreter = stock("ai_edge_litert.interpreter")(
        model_content=model, experimental_op_resolver_type=OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    results = []
    for _ in range(calls):
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        results.append([_read(interpreter, detail) for detail in interpreter.get_output_details()])
    return results


def _read(interpreter: Any, detail: dict[str, Any]) -> NDArray[Any]:
    if 0 in detail["shape"]:  # LiteRT refuses to read a tensor that has no memory.
        return np.zeros(detail["shape"], detail["dtype"])
    return np.asarray(interpreter.get_tensor(detail["index"]))
