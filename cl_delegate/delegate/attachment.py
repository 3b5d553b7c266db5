"""The state that a delegate keeps for one interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.delegate import abi, bridge
from cl_delegate.delegate.decompositions import Decompositions
from cl_delegate.delegate.report import DelegateReport
from cl_delegate.runtime.state import State

# The indices of the claimed nodes, and the factory of their partitions' kernels.
Decision = tuple[Sequence[int], bridge.KernelFactory | None]
_Kernels = dict[frozenset[int], bridge.Kernel]


class Attachment:
    """Decides what to claim in each subgraph of one interpreter.

    If another delegate does not allow resizing, LiteRT undoes all delegates at each resize and
    offers the subgraph again, with stale shapes. A repeated offer gets the nodes and kernels of the
    first.
    """

    def __init__(
        self,
        decide: Callable[[Attachment, Any, int], Decision],
        runtimes: Sequence[str],
        decompositions: Decompositions,
    ) -> None:
        self.runtimes = runtimes  # The interpreter modules that the interpreter may be from.
        self.decompositions = decompositions
        self.report = DelegateReport()
        self.state = State()
        self.holds_variables: bool | None = None  # None until a subgraph with variables is seen.
        self._decide = decide
        self._answered: dict[int, tuple[Sequence[int], _Kernels]] = {}  # By context address.

    def answer(self, context: Any) -> Decision:
        address, make_kernel = abi.address_of(context), None
        if address not in self._answered:
            claimed, make_kernel = self._decide(self, context, len(self._answered))
            self._answered[address] = claimed, {}
        claimed, kernels = self._answered[address]

        def kernel_for(
            nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
        ) -> bridge.Kernel:
            partition = frozenset(nodes)
            if make_kernel is not None:
                kernels[partition] = make_kernel(nodes, inputs, outputs)
            elif partition not in kernels:
                raise RuntimeError("LiteRT partitioned a subgraph differently after a resize")
            return kernels[partition]

        return claimed, kernel_for
