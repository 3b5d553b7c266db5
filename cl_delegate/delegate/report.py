"""The report of which nodes a delegate claimed, and which it left to LiteRT."""

import collections
import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class DelegatedNode:
    """A node in a report. Subgraphs are numbered in the order in which LiteRT offers them.

    A declined node has a `reason`.
    """

    subgraph: int
    index: int
    operator: str
    reason: str | None = None


@dataclasses.dataclass
class DelegateReport:
    """The claimed and declined nodes of the newest interpreter that uses the delegate."""

    claimed: list[DelegatedNode] = dataclasses.field(default_factory=list)
    declined: list[DelegatedNode] = dataclasses.field(default_factory=list)
    partitions: int = 0

    def __str__(self) -> str:
        total = len(self.claimed) + len(self.declined)
        causes = collections.Counter((node.operator, node.reason) for node in self.declined)
        lines = [
            f"  {count} x {operator}: {reason}" for (operator, reason), count in causes.items()
        ]
        return "\n".join(
            [f"{len(self.claimed)} of {total} nodes claimed, partitions: {self.partitions}", *lines]
        )
