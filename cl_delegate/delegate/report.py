"""What a delegate took, and what it left to LiteRT."""

import collections
import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class DelegatedNode:
    """`subgraph` counts in the order of LiteRT's offers. A declined node has a `reason`."""

    subgraph: int
    index: int
    operator: str
    reason: str | None = None


@dataclasses.dataclass
class DelegateReport:
    """Of the interpreter that was made last with the delegate."""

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
