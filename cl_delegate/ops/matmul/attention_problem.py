"""The description of an attention: two batched products with a softmax between them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import KernelCall, row_major_steps

BATCH_AXES = 3


@dataclasses.dataclass(frozen=True)
class Matrices:
    """The location of a batch of matrices in a tensor, whose axes may be in another order.

    Steps are strides in rows of the tensor. With `is_across`, the matrices are stored transposed.
    """

    tensor: Value
    batch: tuple[tuple[int, int], ...]  # The size and step of each axis, the innermost first.
    row_step: int
    is_across: bool

    @classmethod
    def of(cls, tensor: Value, axes: Sequence[int], batch: Shape) -> Matrices | None:
        """Locate matrices that broadcast to `batch`, or return None for an unsupported layout.

        `axes` lists the tensor's axes in the matrices' order.
        """
        steps = [*row_major_steps(tensor.shape[:-1]), 0]
        channel_axis, (*outer, rows, columns) = len(axes) - 1, axes
        own = [steps[axis] * (tensor.shape[axis] > 1) for axis in reversed(outer)]
        pairs = itertools.zip_longest(reversed(batch), own, fillvalue=0)
        kept = tuple((size, step) for size, step in pairs if size > 1)
        if channel_axis in outer or len(kept) > BATCH_AXES:
            return None
        return cls(tensor, kept, steps[rows] + steps[columns], rows == channel_axis)

    def ints(self, name: str) -> dict[str, int]:
        ints = {f"{name}_row_step": self.row_step}
        for number, (size, step) in enumerate([*self.batch, *[(1, 0)] * BATCH_AXES][:BATCH_AXES]):
            ints[f"{name}_size{number}"], ints[f"{name}_step{number}"] = size, step
        return ints

    def step_counts(self, name: str, rows: int) -> dict[str, int]:
        """Return the number of positions along each step of `ints`, for matrices of `rows` rows."""
        counts = {f"{name}_step{number}": size for number, (size, _) in enumerate(self.batch)}
        return counts | {f"{name}_row_step": rows}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention:
    """An attention's operands, with a row per query or per key. Only `keys` may be transposed."""

    queries: Matrices
    keys: Matrices
    values: Matrices
    result: Matrices
    scores_shape: Shape
    beta: float
    products: tuple[Node, Node]  # The graph's two BATCH_MATMUL nodes.

    @property
    def matrices(self) -> int:
        return math.prod(self.scores_shape[:-2])

    @property
    def query_count(self) -> int:
        return self.scores_shape[-2]

    @property
    def key_count(self) -> int:
        return self.scores_shape[-1]

    def attach(self, call: KernelCall) -> KernelCall:
        """Add the arguments of kernels/matmul/attention_operands.cl."""
        read = {"queries": self.queries, "keys": self.keys, "values": self.values}
        call.reads |= {name: matrices.tensor for name, matrices in read.items()}
        call.writes["dst"] = self.result.tensor
        call.ints |= {"query_count": self.query_count, "key_count": self.key_count}
        for name, matrices in (read | {"result": self.result}).items():
            call.ints |= matrices.ints(name)
        key_rows = self.queries.tensor.channels if self.keys.is_across else self.key_count
        for name, rows in zip(read, (self.query_count, key_rows, self.key_count), strict=True):
            call.row_steps[name] = read[name].step_counts(name, rows)
        call.floats["beta"] = self.beta
        call.defines |= {"KEYS_TRANSPOSED": not self.keys.is_across, "INTEGERS": False}
        return call
