"""The schedule of kernels/matmul/mma.cl, which multiplies on the device's matrix unit."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.codegen.matrix_units import MatrixUnit
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import work
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines

# What a block of row-major weights costs: so many reads of packed ones, and more instructions.
_ROW_MAJOR_READS, _DECODING = 8, 30
# Even a small layer of a decoder takes most compute units here. On panels, the layers for its keys
# and values would take few, and so run beside that for its queries.
_CROWDING = 1.4


class MmaTiling(NamedTuple):
    """A sub-group computes `row_blocks` x `blocks` 16x16 tiles, and loads `steps` at a time."""

    row_blocks: int
    blocks: int
    block_split: int
    depth_split: int
    steps: int


def unit_of(target: Target) -> MatrixUnit:
    assert target.capabilities.matrix_unit is not None  # The variant needs one.
    return target.capabilities.matrix_unit


def can_multiply(product: Product, target: Target) -> bool:
    """Return whether the matrix unit can run the product.

    Integers must be 8-bit, with packed weights whose bias subtracts the input's zero point.
    """
    if product.input_bits > 8 or product.long_sums or (product.input_bits and not product.packed):
        return False
    unit = unit_of(target)
    exact = product.weights.is_exact_in_half
    needed = product.operand_type(target) if exact else "float"
    return unit.multiplies(needed) and unit.sub_group_size <= target.group_size


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    if can_multiply(operands.product, target):
        for cycles, tiling, counted in _tilings(operands.product, target):
            build = functools.partial(_call, operands, target, tiling)
            yield Candidate(build, cycles, tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tilings(product: Product, target: Target) -> list[tuple[float, MmaTiling, Work | None]]:
    found: list[tuple[float, MmaTiling, Work | None]] = []
    all_blocks, all_steps = ceil_div(product.slices, 4), ceil_div(product.depth, 4)
    sub_groups, operands = target.group_size // target.sub_group_size, product.operand_type(target)
    for (row_blocks, blocks), block_split, depth_split in itertools.product(
        ((1, 1), (1, 2), (1, 3), (1, 4), (1, 6), (2, 1), (2, 2), (2, 3), (2, 4), (4, 1), (4, 2)),
        (1, 2, 4, 8),
        (1, 2, 4, 8, 16),
    ):
        wasteful = blocks * block_split >= 2 * all_blocks or depth_split >= 2 * all_steps
        if wasteful or block_split * depth_split > sub_groups:
            continue
        # Float operands would spill registers here, and a stage of a chain has fewer of them.
        crowded = target.chained and target.group_size > 256 and row_blocks * blocks >= 8
        if operands == "float" and (row_blocks > 2 or crowded):
            continue
        if product.depthwise_taps and (row_blocks > 1 or block_split > 2):
            continue
        if would_spill(product, target, row_blocks, blocks):
            continue
        room = 1 if product.depthwise_taps else room_for_steps(product, target, row_blocks, blocks)
        own_steps = ceil_div(all_steps, depth_split)
        unrolled = {work.unrolled_steps(own_steps, room, target)}
        can_hold_two = room > 1 or not target.limits_unrolling
        if own_steps > 1 and can_hold_two and _can_pair_reads(product, target):
            unrolled.add(2 * work.unrolled_steps(ceil_div(own_steps, 2), room // 2, target))
        for steps in sorted(unrolled):
            tiling = MmaTiling(row_blocks, blocks, block_split, depth_split, steps)
            if _scratch_bytes(tiling, target) > target.local_memory:
                continue
            if target.is_gpu:
                tile = _tile_work(product, target, tiling)
                counted = work.product_work(f"mma_{operands}", product, tile, target)
                crowds = product.row_major and target.chained and operands == "half"
                found.append(
                    (target.cycles(counted) * (_CROWDING if crowds else 1), tiling, counted)
                )
            else:
                found.append((work.rank_on_cpu(*tiling), tiling, None))
    return found


def _can_pair_reads(product: Product, target: Target) -> bool:
    """Return whether a lane can read two slices of halves at once. No pair may span two taps."""
    in_half = product.operand_type(target) == "half" and product.weights.is_exact_in_half
    is_plain = product.packed and not product.depthwise_taps
    return in_half and is_plain and product.depth // product.taps % 2 == 0


def _pairs_reads(product: Product, target: Target, tiling: MmaTiling) -> bool:
    return tiling.steps % 2 == 0 and _can_pair_reads(product, target)


def free_registers(target: Target) -> int:
    """Count the registers that a work item has for sums and operands, beside its addresses."""
    unit, items = unit_of(target), target.group_size * target.groups_per_unit
    return min(unit.free_registers, unit.registers // items - 40)


def room_for_steps(product: Product, target: Target, row_blocks: int, blocks: int) -> int:
    """Count the steps whose operands fit into a work item's registers, beside its sums."""
    unit = unit_of(target)
    is_narrow = product.weights.is_exact_in_half and product.packed
    step = 4 * unit.lane_rows * unit.lane_inputs * row_blocks
    step += unit.lane_weights * blocks // (2 if is_narrow else 1)
    return (free_registers(target) - 4 * lane_results(target, row_blocks, blocks)) // step


def would_spill(product: Product, target: Target, row_blocks: int, blocks: int) -> bool:
    """Return whether the vendor's rules forbid so many tiles. One is always allowed."""
    is_ruled = target.capabilities.rules.registers is not None and row_blocks * blocks > 1
    return is_ruled and room_for_steps(product, target, row_blocks, blocks) < 1


def lane_results(target: Target, row_blocks: int, blocks: int) -> int:
    """Count the result slices that one lane holds."""
    return unit_of(target).lane_rows * unit_of(target).lane_results * row_blocks * blocks


def lane_reads(product: Product, target: Target, row_blocks: int, blocks: int) -> tuple[int, int]:
    """Count one lane's reads of the input and of weights, for one step."""
    unit = unit_of(target)
    if product.packed:
        fragment_reads = unit.lane_weights // _chunk(product)
    else:
        fragment_reads = unit.lane_weights // (4 if product.transposed else 2)
    return unit.lane_rows * unit.lane_inputs * row_blocks, fragment_reads * blocks


def step_instructions(product: Product, target: Target, row_blocks: int, blocks: int) -> int:
    """Count one sub-group's instructions for one step."""
    input_reads, weight_reads = lane_reads(product, target, row_blocks, blocks)
    reads = input_reads * work.read_instructions(product, target)
    reads += 0 if product.packed else 8 * weight_reads
    results = lane_results(target, row_blocks, blocks)
    if product.operand_type(target) != "float":
        return reads + 6 * results
    products = (28 if product.weights.is_exact_in_half else 40) * results
    return reads + products + 24 * row_blocks + 20 * blocks


def unit_scratch_bytes(target: Target) -> int:
    return unit_of(target).scratch_bytes * target.group_size // target.sub_group_size


def attach_unit(call: KernelCall, target: Target, *, in_half: bool) -> None:
    """Add the tile multiply of the device's matrix unit, for operands that are both half or not."""
    unit = unit_of(target)
    call.header += unit.macros()
    call.attribute = unit.attribute
    call.parts[:0] = ["matmul/unit_layout.cl", unit.kernel_file]
    call.defines |= {"MATRIX_UNIT": True, "HALF_WEIGHTS": in_half, "HALF_PRODUCTS": in_half}


def attach_with_unit(
    operands: Operands, call: KernelCall, padding: Padding, target: Target, paired: bool = False
) -> KernelCall:
    """Complete a call whose kernel includes kernels/matmul/sub_group_product.cl."""
    product = operands.product

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        if paired:  # Of every eight slices, the even ones come first.
            matrix = matrix.reshape(len(matrix), -1, 4, 2, 4).swapaxes(2, 3).reshape(matrix.shape)
        return unit_of(target).fragments(matrix, _chunk(product))

    half_weights = product.weights.is_exact_in_half
    attach_unit(call, target, in_half=half_weights and product.operand_type(target) == "half")
    operands.attach(call, padding, arrange)
    has_operand_type = product.weights.bits == 8 if product.input_bits else product.weights.bits > 8
    call.defines |= {
        "HALF_WEIGHTS": half_weights,
        "PAIRED_READS": paired,
        "STORED_AS_OPERANDS": has_operand_type,
        "UNSIGNED_INPUT": product.unsigned_input,
        "WEIGHTS_OFFSET": bool(product.input_bits and call.ints["weights_zero_point"]),
    }
    return call


def _chunk(product: Product) -> int:
    """Count the packed weights that a lane gets from one read."""
    return 8 if product.weights.is_exact_in_half else 4


def _tile_rows(tiling: MmaTiling, target: Target) -> int:
    sub_groups = target.group_size // target.sub_group_size
    return 16 * tiling.row_blocks * sub_groups // (tiling.block_split * tiling.depth_split)


def _scratch_bytes(tiling: MmaTiling, target: Target) -> int:
    shares = lane_results(target, tiling.row_blocks, tiling.blocks) * target.group_size
    return unit_scratch_bytes(target) + 16 * shares * (tiling.depth_split > 1)


def _tile_work(product: Product, target: Target, tiling: MmaTiling) -> work.TileWork:
    row_blocks, blocks, block_split, depth_split, unrolled = tiling
    rounds = ceil_div(product.depth, 4 * depth_split * unrolled)
    steps, results = rounds * unrolled, lane_results(target, row_blocks, blocks)
    step = step_instructions(product, target, row_blocks, blocks)
    finish = work.finish_instructions(product)
    input_reads, weight_reads = lane_reads(product, target, row_blocks, blocks)
    reads = steps * input_reads * (product.depthwise_taps or 1)
    if product.row_major:  # A read brings one slice, from each of eight cache lines.
        weight_reads *= _ROW_MAJOR_READS
        step += _DECODING * blocks
    if _pairs_reads(product, target, tiling):
        reads //= 2
        step -= input_reads * work.read_instructions(product, target) // 2
    rows_at_once = 16 // unit_of(target).lane_rows
    row_lines = product.depth / product.taps * work.slice_bytes(product, target) / 16
    tiles, traffic = work.tiles_and_traffic(
        product, target, _tile_rows(tiling, target), 4 * blocks * block_split
    )
    return work.TileWork(
        tiles=tiles,
        dependent_reads=rounds * (1 + product.depthwise_taps // 5),
        code=unrolled * step + finish * ceil_div(results, depth_split),
        arithmetic=steps * step + finish * results,
        input_reads=reads,
        input_lines=reads * min(rows_at_once, row_lines),
        weight_reads=steps * (weight_reads + product.depthwise_taps),
        output_lines=rows_at_once * results / depth_split,
        local_accesses=2 * results * (depth_split > 1),
        serial_sums=depth_split - 1,
        traffic=traffic,
        weight_lines=0 if product.packed else 16 * steps * blocks,
    )


def _call(operands: Operands, target: Target, tiling: MmaTiling) -> KernelCall:
    product, (_, blocks, block_split, depth_split, unrolled) = operands.product, tiling
    tile_rows, tile_slices = _tile_rows(tiling, target), 4 * blocks * block_split
    slice_tiles = product.slice_tiles(tile_slices)
    steps = ceil_div(product.depth, 4 * depth_split * unrolled) * depth_split * unrolled
    call = KernelCall(
        file="matmul/mma.cl",
        tiles=product.row_tiles(tile_rows) * slice_tiles,
        ints={"slice_tiles": slice_tiles, "steps": steps},
        defines=tiling_defines(tiling) | {"SPLIT_DEPTH": depth_split > 1},
        scratch_bytes=_scratch_bytes(tiling, target),
        instructions=_tile_work(product, target, tiling).code,
    )
    rows = ceil_div(product.rows, tile_rows) * tile_rows
    padding = Padding(rows, 4 * steps, slice_tiles * tile_slices)
    return attach_with_unit(operands, call, padding, target, _pairs_reads(product, target, tiling))
