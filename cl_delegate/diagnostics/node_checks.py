"""The separation of a node's own error from the error that it inherits.

LiteRT gets exactly the inputs that the node had on the device, so any difference in the results is
the node's own. Nodes that ran as one kernel are checked together in the same way.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.passes.value_ranges import HALF_MAX
from cl_delegate.diagnostics.child_process import CallFailed
from cl_delegate.diagnostics.deviation import Deviation, deviation, max_abs, worst
from cl_delegate.diagnostics.oracle import Arrays, Oracle
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.quantized.rules import treatment

RIGHT, WRONG, UNCHECKED = "right", "wrong", "unchecked"
OVERFLOWS, LOSES_ACCURACY = "overflows", "loses accuracy"
_WORST_FIRST = (WRONG, OVERFLOWS, LOSES_ACCURACY, UNCHECKED, RIGHT)

# Keyed by whether the precision is half: the error that is always allowed, as a fraction of the
# result's max-abs, and the relative change that rounding makes to an input.
_ALLOWED = {False: 5e-5, True: 4e-3}
_ROUNDING = {False: 2.0**-21, True: 2.0**-11}
_BFLOAT16_STEP = 2**-7  # A result near a tie may round either way.
# An error is a fault if it exceeds this multiple of the effect of rounding the inputs.
_BEYOND_ROUNDING = 8


@dataclasses.dataclass
class Check:
    """The check of the last of `nodes`. The others compute its constants or unstored inputs."""

    nodes: list[Node]
    inputs: Arrays
    total: Deviation  # The deviation from LiteRT's run of the whole model.
    verdict: str = UNCHECKED
    own: Deviation | None = None
    inherited: Deviation | None = None
    used_default_resolver: bool = False

    @property
    def node(self) -> Node:
        return self.nodes[-1]


class Checker:
    def __init__(self, graph: Graph, oracle: Oracle, reference: Arrays, half: bool) -> None:
        self._graph, self._oracle, self._reference, self._half = graph, oracle, reference, half
        self._producers = graph.producers()
        self._has_handles = any(node.op in ("VAR_HANDLE", "CALL_ONCE") for node in graph.nodes)

    def checks(self, found: Arrays, skip: Callable[[Value], bool]) -> Iterator[Check]:
        """Yield a check for each node that has a result in `found` and is not skipped."""
        for node in self._graph.nodes:
            results = {value: found[value] for value in node.outputs if value in found}
            if not all(map(skip, results)):
                yield self._check(node, results, found)

    def right_results(self, check: Check) -> Arrays:
        outputs = [value for value in check.node.outputs if value in self._reference]
        return self._oracle.run(check.nodes, check.inputs, outputs)[0]

    def _check(self, node: Node, results: Arrays, found: Arrays) -> Check:
        nodes = self._back_to(found, node)
        made = {value for part in nodes for value in part.outputs}
        read = (value for part in nodes for value in part.operands)
        inputs = {value: found[value] for value in read if value in found and value not in made}
        check = Check(nodes, inputs, _between(results, self._reference))
        if any(map(self._shares_state, nodes)):
            return check
        try:
            right = self.right_results(check)
        except CallFailed:
            return check  # For example, an earlier fault has put an index out of range.
        check.used_default_resolver = self._oracle.used_default_resolver
        check.own, check.inherited = _between(results, right), _between(right, self._reference)
        verdicts = {self._verdict(check, v, array, right[v]) for v, array in results.items()}
        check.verdict = next(verdict for verdict in _WORST_FIRST if verdict in verdicts)
        return check

    def _back_to(self, found: Arrays, last: Node) -> list[Node]:
        nodes, pending = {last}, list(last.operands)
        while pending:
            producer = self._producers.get(value := pending.pop())
            if value not in found and producer is not None and producer not in nodes:
                nodes.add(producer)
                pending += producer.operands
        return sorted(nodes, key=lambda node: node.index)

    def _shares_state(self, node: Node) -> bool:
        return node.op == "VAR_HANDLE" or (self._has_handles and bool(node.callees))

    def _verdict(self, check: Check, value: Value, ours: NDArray[Any], right: NDArray[Any]) -> str:
        own = deviation(ours, right, value)
        if value.quantization is not None:
            exact = all(treatment(REGISTRY[node.op]) == "exact" for node in check.nodes)
            # Float intermediates round differently in each kernel, and XNNPACK is never exact.
            exact &= all(node.output.dtype.kind != "f" for node in check.nodes)
            if own.absolute <= (0 if exact and not check.used_default_resolver else 1):
                return RIGHT
        elif right.dtype.name == "bfloat16":
            if own.relative <= _BFLOAT16_STEP:
                return RIGHT
        elif own.relative <= (_ALLOWED[self._half] if right.dtype.kind in "fc" else 0):
            return RIGHT
        if ours.shape != right.shape:
            return WRONG
        floats = [array for array in (*check.inputs.values(), right) if array.dtype.kind == "f"]
        if not all(np.isfinite(array).all() for array in floats[:-1]) and self._half:
            return UNCHECKED  # After an overflow, which NaNs survive differs from kernel to kernel.
        if self._half and right.dtype == np.float32:
            if not np.isfinite(ours).all() and max(map(max_abs, floats)) > HALF_MAX:
                return OVERFLOWS
            with np.errstate(over="ignore"):
                rounded = right.astype(np.float16).astype(np.float32)
            if own.absolute <= 2 * deviation(rounded, right, value).absolute < np.inf:
                return LOSES_ACCURACY  # It underflows.
        if self._is_like_rounding(own, check, value, right):
            return LOSES_ACCURACY if self._half else RIGHT
        # A loop may accumulate many roundings.
        return UNCHECKED if self._half and check.node.callees else WRONG

    def _is_like_rounding(
        self, own: Deviation, check: Check, value: Value, right: NDArray[Any]
    ) -> bool:
        """Return whether rounding the inputs could explain the error.

        Rounding has a large effect where terms cancel, or where a value is near a threshold.
        """
        generator, step = np.random.default_rng(0), _ROUNDING[self._half]

        def perturbed(array: NDArray[Any]) -> NDArray[Any]:
            if array.dtype != np.float32:
                return array
            return np.asarray(array * generator.uniform(1 - step, 1 + step, array.shape), "f4")

        for _ in range(3):  # One try may miss by chance, if the result is a single number.
            inputs = {operand: perturbed(array) for operand, array in check.inputs.items()}
            try:
                other = self.right_results(dataclasses.replace(check, inputs=inputs))[value]
            except CallFailed:
                break
            effect = deviation(other, right, value)
            if (
                own.absolute <= _BEYOND_ROUNDING * effect.absolute < np.inf
                and own.root_mean_square <= _BEYOND_ROUNDING * effect.root_mean_square
            ):
                return True
        return False


def _between(found: Arrays, right: Arrays) -> Deviation:
    return worst(deviation(array, right[value], value) for value, array in found.items())
