"""The state that the passes share, and the loop that runs them."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

from cl_delegate.cl import Environment
from cl_delegate.codegen.capabilities import Capabilities
from cl_delegate.compiler.fusion.groups import Group, GroupIndex
from cl_delegate.compiler.fusion.rules import Decline, Declines
from cl_delegate.compiler.passes import verifier
from cl_delegate.compiler.passes.value_ranges import Range
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import MemoryPlan
from cl_delegate.compiler.schedule.scheduling import LaunchPlan
from cl_delegate.compiler.select.restrictions import RestrictedSelector
from cl_delegate.compiler.select.selection import Chooser, Tactics
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.graph.editing import UseLists
from cl_delegate.ops.definition import Target
from cl_delegate.options import Options, TensorStorageType


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The graph-wide decisions that follow from the options, the tuning results and the device."""

    tactics: Tactics
    chooser: Chooser
    forced_storage: TensorStorageType | None
    chained: bool
    targets: list[Target]

    @property
    def half(self) -> bool:
        return self.targets[0].half


@dataclasses.dataclass(eq=False)
class Compilation:
    """The state of one graph's compilation, which the passes read and update."""

    graph: Graph
    input_shapes: Sequence[Shape]
    environment: Environment
    options: Options
    tactics: Tactics | None = None
    group_limit: int = 1024
    chooser: Chooser | None = None
    capabilities: Capabilities | None = None

    # The passes fill in the rest, in this order.
    settings: Settings = dataclasses.field(init=False)
    ranges: dict[Value, Range] = dataclasses.field(default_factory=dict)
    unrounded: set[Node] = dataclasses.field(default_factory=set)
    storage: StorageMap = dataclasses.field(init=False)
    norms: list[Group] = dataclasses.field(default_factory=list)
    groups: list[Group] | None = None
    steps: list[Step] = dataclasses.field(default_factory=list)
    times: list[int] = dataclasses.field(default_factory=list)  # Equal for steps that overlap.
    memory: MemoryPlan = dataclasses.field(init=False)
    launches: list[LaunchPlan] = dataclasses.field(default_factory=list)

    declines: Declines = None  # The near misses that the running pass reports.

    @functools.cached_property
    def selector(self) -> RestrictedSelector:
        settings, device = self.settings, self.environment.device
        return RestrictedSelector(
            settings.targets, self.options.conv_variant, settings.chooser, device, self.unrounded
        )

    @functools.cached_property
    def uses(self) -> UseLists:
        """The use lists of the final graph. Only passes after the last rewrite may read them."""
        return UseLists(self.graph)

    def group_index(self) -> GroupIndex:
        assert self.groups is not None, "a fusion must come after the pass that forms the groups"
        return GroupIndex(self.uses, self.groups)


@dataclasses.dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Compilation], None]
    enabled: Callable[[Compilation], bool] = lambda compilation: True
    changes_nodes: bool = True  # If not, the graph need not be verified again.


@dataclasses.dataclass(frozen=True)
class PassReport:
    name: str
    seconds: float
    declines: list[Decline]


# Called after each pass that ran, before the next one changes the compilation.
Observer = Callable[[PassReport, Compilation], None]


def run_passes(passes: Sequence[Pass], state: Compilation, observer: Observer | None) -> None:
    """Run the enabled passes in order, and verify the graph after each one."""
    for each in passes:
        if not each.enabled(state):
            continue
        state.declines = [] if observer else None
        groups_before, start = state.groups and list(state.groups), time.perf_counter()
        each.run(state)
        seconds = time.perf_counter() - start
        if state.groups is None:
            fault = verifier.graph_fault(state.graph) if each.changes_nodes else None
        elif state.groups != groups_before:
            fault = verifier.grouping_fault(state.graph, state.groups, state.storage.view_nodes)
        else:
            fault = None
        if fault:
            raise AssertionError(f"a bug in the compiler: after the pass {each.name}, {fault}")
        if observer:
            observer(PassReport(each.name, seconds, state.declines or []), state)
