"""The migration of tuning results from formats 1 and 2 to format 3.

Those formats listed a tiling's fields by position, and their keys called all narrow weights int8.
Format 1 also lacks the tactic `winograd`, which simply takes its default.
"""

from typing import Any

# Ends the key of an entry that serves int2, int4 and int8 weights alike.
ANY_WIDTH = "; any width"

# These describe files that exist, so they must not follow later changes to the kernels.
_FIELDS = {
    ("pointwise", "direct", "separable"): "rows slices slice_lanes depth_lanes steps",
    ("matmul",): "rows slices slice_lanes",
    ("wide", "batch_matmul"): "rows",
    ("mma", "separable_mma"): "row_blocks blocks block_split depth_split steps",
    ("expanded", "expanded_mma"): "height width slices run rows steps",
    ("depthwise",): "columns",
    ("attention",): "reduction_groups rows",
    ("excitation",): "run iterations",
    ("reduce", "softmax", "row_statistics"): "lanes",
}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Return the kernels and the models of an old document, in format 3."""
    return {
        "kernels": {
            key + ANY_WIDTH * ("int8" in key): entry | {"tiling": _named_tiling(entry)}
            for key, entry in document["kernels"].items()
        },
        "models": {key + ANY_WIDTH: entry for key, entry in document["models"].items()},
    }


def _named_tiling(entry: dict[str, Any]) -> dict[str, Any]:
    """Name a tiling's sizes. If no release wrote such a tiling, use the positions as names."""
    names = next((own.split() for known, own in _FIELDS.items() if entry["variant"] in known), [])
    sizes = list(entry["tiling"])
    keys = names if len(names) == len(sizes) else map(str, range(len(sizes)))
    return dict(zip(keys, sizes, strict=True))
