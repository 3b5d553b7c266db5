"""How much a file may ask of the reader. docs/limits.md states these."""

from cl_delegate.errors import ModelError

MAX_FILE_BYTES = 16 << 30
MAX_SUBGRAPHS = 10_000
MAX_NODES = 100_000
MAX_TENSORS = 300_000
MAX_OPERANDS = 10_000  # Inputs, or outputs, of a node or a graph.
MAX_NAME_BYTES = 1 << 16


class Budget:
    """Parts of a flatbuffer may point at the same bytes, so a small file can be endless to read."""

    def __init__(self, amount: int, what: str) -> None:
        self._left, self._amount, self._what = amount, amount, what

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise ModelError(f"it exceeds the limit of {self._amount:,} {self._what}")


def description_budget(file_size: int) -> Budget:
    """For what becomes Python objects: tables, names, shapes and scales."""
    return Budget((16 << 20) + 2 * file_size, "bytes of tables for a file of its size")


def expansion_budget(file_size: int) -> Budget:
    """For constants that cannot be used in place: sparse, packed or misaligned ones."""
    return Budget((32 << 20) + 32 * file_size, "bytes of unpacked data for a file of its size")
