"""The comparison of a model with LiteRT, and the search for the cause of a difference."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.passes.precision import can_be_named
from cl_delegate.diagnostics import node_checks
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.diagnostics.deviation import Deviation, deviation, worst
from cl_delegate.diagnostics.excerpts import Excerpts
from cl_delegate.diagnostics.float32_search import find_float32_nodes
from cl_delegate.diagnostics.intermediates import run_with_intermediates
from cl_delegate.diagnostics.node_checks import Check, Checker
from cl_delegate.diagnostics.oracle import Arrays, Oracle
from cl_delegate.errors import Error, UnsupportedError
from cl_delegate.graph import Network, Value
from cl_delegate.ops.conv.convolution import FUSED_VARIANT_NAMES
from cl_delegate.ops.stateful import random_numbers
from cl_delegate.options import Options
from cl_delegate.runtime.model import Model
from cl_delegate.runtime.observation import observable_values

# Every output is within the tolerance; or one is not, though every node is right on its inputs.
AGREES, AMPLIFIES_ROUNDING = "agrees", "amplifies rounding"
# A node is wrong on its own, only when it is fused, or only when it is chained.
NODE, FUSION, CHAINING = "node", "fusion", "chaining"
HALF_PRECISION, UNLOCATED = "half precision", "unlocated"

# The tolerance as a fraction of an output's max-abs, keyed by whether the precision is half.
_TOLERANCE = {False: 1e-4, True: 0.03}
# Faults in state show from the second call on, and a race need not show in the first.
_CALLS = 3


@dataclasses.dataclass(kw_only=True)
class Report:
    """The result of a verification. `outputs` holds each output's worst deviation in any call."""

    device: str
    tolerance: float
    outputs: list[Deviation]
    checks: list[Check]
    used_default_resolver: bool
    has_dequantized: bool
    finding: str = AGREES
    passed: bool = True
    culprit: Check | None = None
    right_results: Arrays = dataclasses.field(default_factory=dict)  # LiteRT's, for `culprit`.
    first_wrong_call: int | None = None
    cure: dict[str, Any] = dataclasses.field(default_factory=dict)  # Keywords of `load`.
    cured_outputs: list[Deviation] = dataclasses.field(default_factory=list)


def verify_model(
    content: bytes,
    network: Network,
    inputs: Sequence[NDArray[Any]],
    options: Options,
    tolerance: float | None = None,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Compare a model with LiteRT. This sets the main graph's input shapes to those of `inputs`."""
    for value, array in zip(network.graphs[0].inputs, inputs, strict=True):
        value.shape = array.shape
    excerpts = Excerpts(content, network, dequantize=True)
    with ChildProcess() as child:
        verifier = _Verifier(network, inputs, options, tolerance, on_step)
        return verifier.report(Oracle(excerpts, child), excerpts.has_dequantized)


class _Verifier:
    def __init__(
        self,
        network: Network,
        inputs: Sequence[NDArray[Any]],
        options: Options,
        tolerance: float | None,
        on_step: Callable[[int, int], None],
    ) -> None:
        self._network, self._graph, self._inputs = network, network.graphs[0], inputs
        self._options, self._half = options, options.precision != "f32"
        self._is_strict = tolerance is not None
        self._tolerance = _TOLERANCE[self._half] if tolerance is None else tolerance
        self._on_step, self._steps = on_step, itertools.count(1)
        self._values = observable_values(self._graph)
        self._has_state = any(
            value.is_variable or value.is_handle or node.op in ("VAR_HANDLE", *random_numbers.NAMES)
            for graph in network.graphs
            for node in graph.nodes
            for value in (*node.operands, *node.outputs)
        )
        self._expected: list[Arrays] = []

    def report(self, oracle: Oracle, has_dequantized: bool) -> Report:
        with Model(self._network, self._options) as model:  # Load first, to refuse a bad model.
            calls = [model.run(*self._inputs) for _ in range(_CALLS)]
            device, plan = model.device, model.plan
        if not device.supports_int64:  # The model's int64 tensors are then shapes, on the host.
            self._values = [value for value in self._values if value.dtype.itemsize < 8]
        for node in (node for graph in self._network.graphs for node in graph.nodes):
            if node.op in random_numbers.NAMES and node.options == random_numbers.RandomOptions():
                raise UnsupportedError(f"{node.label} has no seed, so no two runs can be compared")
        self._ask(oracle)
        default_resolver = oracle.used_default_resolver
        checker = Checker(self._graph, oracle, self._expected[0], self._half)
        alone = self._intermediates(self._values, fusion=False, chaining=False)
        report = Report(
            device=device.name,
            tolerance=self._tolerance,
            outputs=self._deviations(calls),
            checks=self._check(checker, alone),
            used_default_resolver=default_resolver,
            has_dequantized=has_dequantized,
        )
        last_nodes = {max(operation.nodes) for operation in plan.operations if operation.nodes}
        stored = {v for node in self._graph.nodes if node.index in last_nodes for v in node.outputs}
        stored.update(self._graph.outputs)
        checked = alone
        if culprit := _first_wrong(report.checks):
            report.finding, report.culprit = NODE, culprit
        elif self._options.fusion or plan.launches < len(plan.operations):
            values = [value for value in self._values if value in stored]
            checked = self._check_as_planned(report, checker, alone, values)
        if report.culprit is not None:
            report.right_results = checker.right_results(report.culprit)
        elif self._excess(report.outputs) > 1:
            self._explain(report, calls, checked)
        tolerated = report.finding == AMPLIFIES_ROUNDING and not self._is_strict
        report.passed = report.finding == AGREES or tolerated
        return report

    def _ask(self, oracle: Oracle) -> None:
        graph, count = self._graph, _CALLS if self._has_state else 1
        inputs = dict(zip(graph.inputs, self._inputs, strict=True))
        wanted = list(dict.fromkeys([*graph.outputs, *self._values]))
        try:
            self._expected = oracle.run(graph.nodes, inputs, wanted, count) * (_CALLS // count)
        except CallFailed as error:
            raise UnsupportedError(f"LiteRT, the oracle, cannot run the model: {error}") from None

    def _check_as_planned(
        self, report: Report, checker: Checker, alone: Arrays, stored: Sequence[Value]
    ) -> Arrays:
        """Check the kernels as planned.

        Reading only stored tensors keeps fusions and chains intact.
        """
        found = self._intermediates(stored)
        if as_planned := _first_wrong(self._check(checker, found, alone)):
            fused = _first_wrong(
                self._check(checker, self._intermediates(stored, chaining=False), alone)
            )
            report.finding, report.culprit = (FUSION, fused) if fused else (CHAINING, as_planned)
            self._try_remedy(report, {report.finding: False})
        return found

    def _explain(self, report: Report, calls: list[list[NDArray[Any]]], seen: Arrays) -> None:
        """Find the cause when an output exceeds the tolerance but no node was seen to be wrong."""
        excesses = (self._excess(self._deviations(calls[: i + 1])) for i in range(_CALLS))
        report.first_wrong_call = next(i for i, excess in enumerate(excesses) if excess > 1)
        in_float32 = {"precision": "f32"}  # A model that calls subgraphs may need this.
        if self._half and (self._keep_in_float32(report) or self._try_remedy(report, in_float32)):
            report.finding = HALF_PRECISION
            return
        # The run that was checked node by node shows how much error correct nodes can accumulate.
        first = self._expected[0]
        checked = [deviation(seen.get(v, first[v]), first[v], v) for v in self._graph.outputs]
        all_right = all(check.verdict == node_checks.RIGHT for check in report.checks)
        is_steady = all(
            np.array_equal(x, y, equal_nan=True)
            for later in calls[1:]
            for x, y in zip(calls[0], later, strict=True)
        )
        is_alike = self._excess(report.outputs) <= 10 * self._excess(checked) < np.inf
        if all_right and is_steady and is_alike:
            report.finding = AMPLIFIES_ROUNDING
            return
        report.finding = UNLOCATED
        for name in ("chaining", "fusion", "use_tuning", "vendor_kernels"):
            if getattr(self._options, name) is not False and self._try_remedy(
                report, {name: False}
            ):
                report.finding = name if name in (CHAINING, FUSION) else UNLOCATED
                return

    def _keep_in_float32(self, report: Report) -> bool:
        checks = [check for check in report.checks if can_be_named(check.node)]
        overflowing = [c.node.index for c in checks if c.verdict == node_checks.OVERFLOWS]
        fixed = {*self._options.float32_nodes, *overflowing}
        everything = {node.index for node in self._graph.nodes if can_be_named(node)}

        def suffices(nodes: Collection[int]) -> bool:
            return self._try_remedy(report, {"float32_nodes": sorted({*fixed, *nodes})})

        def with_only(in_half: Collection[int]) -> list[list[NDArray[Any]]]:
            # Without chains and baked sizes, the trials share their programs instead of rebuilding.
            kept = everything.difference(in_half)
            count = _CALLS if self._has_state else 1
            return self._run(count, float32_nodes=kept, chaining=False, bake_sizes=False)

        def effect(in_half: Collection[int]) -> float:
            return self._excess(self._deviations(with_only(in_half), exact))

        if overflowing and suffices(()):
            return True
        in_float = with_only(())
        if self._excess(self._deviations(in_float)) > 1:
            return False
        exact = [dict(zip(self._graph.outputs, call, strict=True)) for call in in_float]
        candidates = [check.node.index for check in checks if check.node.index not in fixed]
        found = find_float32_nodes(candidates, effect, suffices)
        return bool(report.cure) or suffices(found)

    def _try_remedy(self, report: Report, changes: dict[str, Any]) -> bool:
        try:
            outputs = self._deviations(self._run(_CALLS, **changes))
        except Error:  # The change may conflict with the other options.
            return False
        if cured := self._excess(outputs) <= 1:
            report.cure, report.cured_outputs = changes, outputs
        return cured

    def _check(self, checker: Checker, found: Arrays, known: Arrays | None = None) -> list[Check]:
        """Check each node, skipping those whose results equal the already checked `known` ones."""

        def is_known(value: Value) -> bool:
            return known is not None and np.array_equal(found[value], known[value])

        checks = []
        for check in checker.checks(found, is_known):
            checks.append(check)
            self._step()
        return checks

    def _intermediates(self, values: Sequence[Value], **changes: Any) -> Arrays:
        self._step()
        return run_with_intermediates(self._network, self._changed(changes), self._inputs, values)

    def _run(self, calls: int, **changes: Any) -> list[list[NDArray[Any]]]:
        self._step()
        with Model(self._network, self._changed(changes)) as model:
            return [model.run(*self._inputs) for _ in range(calls)]

    def _changed(self, changes: dict[str, Any]) -> Options:
        if self._options.conv_variant in FUSED_VARIANT_NAMES and changes.get("fusion") is False:
            changes = changes | {"conv_variant": None}
        return dataclasses.replace(self._options, **changes)

    def _step(self) -> None:
        self._on_step(next(self._steps), 0)

    def _deviations(
        self, calls: Sequence[Sequence[NDArray[Any]]], right: Sequence[Arrays] = ()
    ) -> list[Deviation]:
        pairs = list(zip(calls, right or self._expected, strict=False))
        return [
            worst(deviation(found[position], wanted[value], value) for found, wanted in pairs)
            for position, value in enumerate(self._graph.outputs)
        ]

    def _excess(self, outputs: Sequence[Deviation]) -> float:
        """Return the worst error as a multiple of the tolerance."""
        shares = (
            d.absolute if d.in_steps and not self._is_strict else d.relative / self._tolerance
            for d in outputs
        )
        return max(shares, default=0.0)


def _first_wrong(checks: Sequence[Check]) -> Check | None:
    return next((check for check in checks if check.verdict == node_checks.WRONG), None)
