"""The object that LiteRT's interpreter takes as a delegate."""

from __future__ import annotations

import dataclasses
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.compiler.composites.inlining import decompositions_in
from cl_delegate.compiler.passes.precision import require_named_nodes
from cl_delegate.delegate import abi, bridge
from cl_delegate.delegate.appended_options import read_appended_options
from cl_delegate.delegate.attachment import Attachment, Decision
from cl_delegate.delegate.claims import Claims
from cl_delegate.delegate.decompositions import Decompositions
from cl_delegate.delegate.importing import import_subgraph
from cl_delegate.delegate.partition import PartitionKernel
from cl_delegate.delegate.report import DelegatedNode, DelegateReport
from cl_delegate.delegate.self_check import require_known_abi
from cl_delegate.delegate.stock import loaded_runtimes
from cl_delegate.errors import DeviceError, InputError, UnsupportedError, one_of, printable
from cl_delegate.graph import Graph, Node
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.ops.stateful import control, variables
from cl_delegate.options import Options, TensorStorageType, make_options, without_quick_start
from cl_delegate.runtime.state import State
from cl_delegate.tflite.schema import BUILTIN_OPERATORS

_NO_GPU = "there is no OpenCL GPU"
_warned_of_cpu = False


class GpuDelegate:
    """A delegate for `experimental_delegates`, which claims the nodes that it can run.

    Other keywords are the `Options` of `load`. `exclude_nodes` holds indices in the main subgraph.
    A partition's size does not count nodes that only compute constants.
    """

    def __init__(
        self,
        device: Any = None,
        precision: str = "f32",
        storage: TensorStorageType | str | None = None,
        *,
        exclude_operators: Collection[str] = (),
        exclude_nodes: Collection[int] = (),
        min_partition_size: int = 1,
        max_delegated_partitions: int | None = None,
        require_whole_graph: bool = False,
        **options: Any,
    ) -> None:
        chosen = make_options(device=device, precision=precision, storage=storage, **options)
        # A host in C may exit without waiting for a thread that builds.
        self._options = without_quick_start(chosen, "the delegate")
        self._excluded_operators, self._excluded_nodes, self._min_size = check_partition_options(
            exclude_operators, exclude_nodes, min_partition_size, max_delegated_partitions
        )
        self._max_partitions = max_delegated_partitions
        self._whole = require_whole_graph
        self._environment = self._open(device)
        self.report = DelegateReport()
        self._state: Callable[[], State | None] = lambda: None  # The newest interpreter's.
        # Each lives as long as its interpreter, which may offer a subgraph again at any resize.
        self._attachments = weakref.WeakKeyDictionary[Any, list[Attachment]]()

    def _get_native_delegate_pointer(self) -> int:
        """Return a new TfLiteDelegate.

        LiteRT calls this once per interpreter, before delegating.
        """
        return bridge.native_delegate(self._attach(sys._getframe(1)).answer)

    def _attach(self, caller: FrameType | None) -> Attachment:
        module = caller and caller.f_globals.get("__name__")
        loaded = loaded_runtimes() if caller else []
        runtimes = [name for name in loaded if name == module or module not in loaded]
        for runtime in runtimes:
            require_known_abi(runtime)
        arguments = caller.f_locals if caller and module in loaded else {}
        attachment = Attachment(self._decide, runtimes, Decompositions(arguments))
        owner = arguments.get("self", self)
        self._attachments.setdefault(owner, []).append(attachment)
        self.report, self._state = attachment.report, weakref.ref(attachment.state)
        return attachment

    def _open(self, device: Any) -> Environment | None:
        global _warned_of_cpu
        wants_gpu = isinstance(device, str) and device.strip().lower() == "gpu"
        if wants_gpu and not any(found.is_gpu for found in CLDevice.all()):
            if self._whole:
                raise DeviceError(f"require_whole_graph=True, and {_NO_GPU}")
            warnings.warn(f"cl-delegate claims nothing: {_NO_GPU}.", RuntimeWarning, stacklevel=3)
            return None
        environment = Environment.shared(device)
        if environment.device.is_cpu and not _warned_of_cpu:
            _warned_of_cpu = True
            name = environment.device.name
            message = f"cl-delegate runs on the CPU ({name}), where XNNPACK is likely faster."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return environment

    def _decide(self, attachment: Attachment, context: Any, subgraph: int) -> Decision:
        graph = import_subgraph(context, subgraph)
        read_appended_options(context, graph, attachment.runtimes)
        attachment.decompositions.attach_to(graph)
        if subgraph == 0:
            require_named_nodes(graph, self._options)
        if self._environment is None:
            _record(attachment.report, subgraph, graph, dict.fromkeys(graph.nodes, _NO_GPU))
            return [], None
        excluded = self._excluded_nodes if subgraph == 0 else set()
        if absent := excluded - {node.index for node in graph.nodes}:
            raise InputError(f"exclude_nodes names {one_of(sorted(absent))}, which the model lacks")

        def exclusion(node: Node) -> str | None:
            named = node.op.removeprefix(CUSTOM_PREFIX) in self._excluded_operators
            if named or node.index in excluded:
                return "it is excluded"
            if node.callees and self._excludes_a_part_of(node):
                return "an operator of its decomposition is excluded"
            return self._variable_exclusion(attachment) if node.op in variables.NAMES else None

        claims = Claims(graph, self._environment.device, exclusion)
        attachment.report.partitions += self._limit_partitions(context, claims)
        _record(attachment.report, subgraph, graph, claims.reasons)
        self._settle_variables(attachment, claims)
        left = [
            f"{n.label}: {why}" for n, why in claims.reasons.items() if n.op not in control.NAMES
        ]
        if self._whole and left:
            raise UnsupportedError(*left)
        state = attachment.state
        options = self._options
        if not isinstance(options.device, int | str):
            options = dataclasses.replace(options, device=self._environment)

        def make_kernel(
            nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
        ) -> PartitionKernel:
            whole = subgraph == 0 and len(nodes) == len(graph.nodes)
            moves = whole and bool(attachment.runtimes)
            return PartitionKernel(*claims.partition(nodes, outputs), options, moves, state)

        return [node.index for node in claims.nodes], make_kernel

    def _excludes_a_part_of(self, call: Node) -> bool:
        bodies = decompositions_in(Graph([call], [], []))
        names = (node.op.removeprefix(CUSTOM_PREFIX) for body in bodies for node in body.nodes)
        return not self._excluded_operators.isdisjoint(names)

    def _variable_exclusion(self, attachment: Attachment) -> str | None:
        """Return why to decline variable nodes, or None.

        Subgraphs are offered one by one, so anything that could decline a later one counts now.
        """
        if self._excluded_operators & variables.NAMES:
            return "variables live in one place, and an operator of theirs is excluded"
        if self._min_size > 1 or self._max_partitions is not None:
            return "variables live in one place, which a limit on partitions cannot promise"
        if attachment.holds_variables is False:
            return "variables live in one place, and LiteRT has those of another subgraph"
        return None

    def _settle_variables(self, attachment: Attachment, claims: Claims) -> None:
        if not claims.variable_nodes:
            return
        reason = claims.reasons.get(node := claims.variable_nodes[0])
        if reason and attachment.holds_variables:
            raise UnsupportedError(
                f"{node.label}: {reason}, but the delegate has the variables of an earlier "
                "subgraph. Pass exclude_operators=['VAR_HANDLE']."
            )
        attachment.holds_variables = reason is None

    def _limit_partitions(self, context: Any, claims: Claims) -> int:
        """Apply the partition limits until nothing changes, and return the number of partitions."""
        by_index = {node.index: node for node in claims.graph.nodes}
        while True:
            found = abi.preview_partitions(context, [node.index for node in claims.nodes])
            nodes = ([by_index[index] for index in partition] for partition in found)
            working = ([node for node in part if not claims.is_constant(node)] for part in nodes)
            ranked = sorted(filter(None, working), key=len, reverse=True)
            reasons: dict[Node, str] = {}
            for rank, part in enumerate(ranked):
                if len(part) < self._min_size:
                    reasons |= dict.fromkeys(part, "its partition is below min_partition_size")
                elif self._max_partitions is not None and rank >= self._max_partitions:
                    reasons |= dict.fromkeys(
                        part, "its partition is beyond max_delegated_partitions"
                    )
            if not reasons:
                return len(ranked)
            claims.decline(reasons)


def attach(delegate: GpuDelegate, caller: FrameType | None) -> Attachment:
    """Begin to serve an interpreter. `caller` is its constructor, or None in a C program."""
    return delegate._attach(caller)


def detach_all(delegate: GpuDelegate) -> None:
    """Free what the delegate keeps for its interpreters, without waiting for the collector."""
    delegate._attachments.clear()


def options_for_whole_model(delegate: GpuDelegate) -> Options:
    """Return the delegate's options, for an interpreter that has no CPU to leave nodes to."""
    excludes = delegate._excluded_operators or delegate._excluded_nodes
    if excludes or delegate._min_size > 1:
        raise UnsupportedError("a delegate that leaves nodes to LiteRT needs LiteRT's interpreter")
    return delegate._options


def _record(report: DelegateReport, subgraph: int, graph: Graph, reasons: dict[Node, str]) -> None:
    for node in graph.nodes:
        operator, reason = printable(node.op.removeprefix(CUSTOM_PREFIX)), reasons.get(node)
        entry = DelegatedNode(subgraph=subgraph, index=node.index, operator=operator, reason=reason)
        (report.claimed if reason is None else report.declined).append(entry)


def check_partition_options(
    exclude_operators: Collection[str] = (),
    exclude_nodes: Collection[int] = (),
    min_partition_size: int = 1,
    max_delegated_partitions: int | None = None,
) -> tuple[set[str], set[int], int]:
    """Raise if an option is wrong, and else return the first three in their plain forms."""
    if max_delegated_partitions is not None:
        _at_least(1, max_delegated_partitions, "max_delegated_partitions")
    return (
        _checked_operators(exclude_operators),
        {_at_least(0, index, "a node's index") for index in exclude_nodes},
        _at_least(1, min_partition_size, "min_partition_size"),
    )


def _checked_operators(names: Collection[str]) -> set[str]:
    known = {*BUILTIN_OPERATORS, *(name.removeprefix(CUSTOM_PREFIX) for name in REGISTRY)}
    if isinstance(names, str) or not set(names) <= known:
        raise InputError(
            f"exclude_operators takes a list of operator names, such as ['ADD'], not {names!r}"
        )
    return set(names)


def _at_least(least: int, number: Any, name: str) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {number!r}")
    return int(number)
