"""Estimates, in cycles, that choose among the tilings of a convolution without measuring."""

from cl_delegate.ops.conv_problem import Product
from cl_delegate.ops.definition import Target, ceil_div


def unrolled_steps(steps: int, room: int, target: Target) -> int:
    """How many steps to load at once: few rounds of at most `room`, with little padding."""
    if not target.is_gpu:
        return 1
    options = range(1, max(1, min(room, steps)) + 1)
    return min(options, key=lambda size: ceil_div(steps, size) * (size + 1))


def _gpu_cycles(
    product: Product,
    target: Target,
    tile_rows: int,
    tile_slices: int,
    *,
    latency: float,
    issue: float,
    cache: float,
) -> float:
    tiles = ceil_div(product.rows, tile_rows) * ceil_div(product.slices, tile_slices)
    input_bytes: float = min(tile_rows, product.rows) * product.depth * (8 if target.half else 16)
    input_bytes *= (3 if product.depthwise_taps else 1) / min(product.taps, 3)
    weight_bytes = tile_slices * product.depth * (32 if product.half_weights else 64)
    output_bytes = tile_rows * tile_slices * (8 if target.half else 16)
    memory = (input_bytes + weight_bytes + output_bytes) / 32
    busy = max(issue, cache, memory) + 0.3 * (issue + cache + memory)
    return (
        ceil_div(tiles, target.parallel_groups) * latency
        + ceil_div(tiles, target.compute_units) * busy
    )


def direct(
    product: Product,
    target: Target,
    rows: int,
    slices: int,
    slice_lanes: int,
    depth_lanes: int,
    unrolled: int,
) -> float:
    reads = rows * (2 * product.depthwise_taps or 1)
    if not target.is_gpu:
        # Work items run one after another, so only the register tile counts. The size of the
        # problem hardly matters here, which keeps the programs few.
        padding = ceil_div(product.slices, slices) * slices / product.slices
        per_result = (1 + reads / (rows * slices) + 2 / rows) * padding
        return (
            product.rows * product.depth * product.slices * per_result * slice_lanes * depth_lanes
        )
    rounds = ceil_div(product.depth, depth_lanes * unrolled)
    steps, warps = rounds * unrolled, target.group_size / 32
    per_step = (
        16 * rows * slices
        + reads * (2 if product.taps == 1 else 10)
        + 4 * slices * (5 if product.half_weights else 1)
    )
    shares = (rows * slices * 8 if depth_lanes > 1 else 0) * warps
    lines = max(4, min(32, 32 / (slice_lanes * min(depth_lanes, 8))))
    return _gpu_cycles(
        product,
        target,
        rows * target.group_size // (slice_lanes * depth_lanes),
        slices * slice_lanes,
        latency=400 + 400 * rounds + (100 + 8 * depth_lanes if depth_lanes > 1 else 0),
        issue=warps * (steps * per_step + 40 + 20 * rows * slices) / 4,
        cache=warps
        * (
            steps * (reads * lines + 4 * slices * 3)
            + rows * slices * max(4, 32 / slice_lanes) / depth_lanes
        )
        + shares,
    )


def matmul(product: Product, target: Target, rows: int, slices: int, slice_lanes: int) -> float:
    if not target.is_gpu:
        return (
            product.rows * product.depth * product.slices * 1e3
            + abs(4 - rows)
            + slices
            + abs(4 - slice_lanes)
        )
    steps, warps = ceil_div(product.depth, 4), target.group_size / 32
    return _gpu_cycles(
        product,
        target,
        rows * target.group_size // slice_lanes,
        slices * slice_lanes,
        latency=800 + 300 * steps,
        issue=warps
        * (steps * (64 * rows * slices + 4 * rows + 16 * slices + 50) + 20 * rows * slices)
        / 4,
        cache=warps * steps * (4 * rows * 2 + 16 * slices * 2 + 24),
    )


def mma(
    product: Product,
    target: Target,
    row_blocks: int,
    blocks: int,
    block_warps: int,
    depth_warps: int,
    unrolled: int,
) -> float:
    rounds = ceil_div(product.depth, 4 * depth_warps * unrolled)
    steps, warps = rounds * unrolled, target.group_size / 32
    reads = 2 * row_blocks * (product.depthwise_taps or 1)
    products = 2 * row_blocks * blocks * (1 if target.half else 4 if product.half_weights else 6)
    results = 2 * row_blocks * blocks
    per_step = 6 * products + reads * (
        4 if product.taps == 1 and not product.depthwise_taps else 12
    )
    per_step += 0 if target.half else 24 * row_blocks + 20 * blocks + 4 * results
    weight_reads = blocks * (1 if product.half_weights else 2) + product.depthwise_taps / 2
    return _gpu_cycles(
        product,
        target,
        16 * row_blocks * target.group_size // (32 * block_warps * depth_warps),
        4 * blocks * block_warps,
        latency=400 + 450 * rounds + (100 + 8 * depth_warps if depth_warps > 1 else 0),
        issue=warps * (steps * per_step + 40 + 15 * results) / 4,
        cache=warps * (steps * (6 * reads + 4 * weight_reads) + results * 8),
    )
