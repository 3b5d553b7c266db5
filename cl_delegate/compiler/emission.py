"""The emission of a compiled graph's execution plan, without allocating or building anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from cl_delegate.cl import CLDevice
from cl_delegate.codegen.chain import Prefetch, Stage, chained_launch
from cl_delegate.codegen.placeholder import Placeholder
from cl_delegate.codegen.standalone import standalone_launch
from cl_delegate.compiler.constant_layout import lay_out_constants
from cl_delegate.compiler.pipeline import CompiledGraph
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import Block
from cl_delegate.compiler.schedule.scheduling import LaunchPlan
from cl_delegate.plan.format import ConstantBlock, ExecutionPlan, Image, Launch, MemoryRef, Region

# More weights than this do not stay in a GPU's cache from one run to the next.
_CACHED_WEIGHT_BYTES = 24 << 20
# Small weights come several stages ahead, since the stage before may run at the same time.
_LOOKAHEAD_BYTES = 1 << 20
_MAX_CONSTANT_BLOCK_BYTES = 256 << 20


def emit_plan(
    compiled: CompiledGraph,
    device: CLDevice,
    resident: Iterable[ConstantBlock] = (),
    *,
    timestamps: bool = False,
    max_block_bytes: int = _MAX_CONSTANT_BLOCK_BYTES,
) -> ExecutionPlan:
    """Generate the kernels' sources and arguments, and list the memory that they refer to.

    Constants that lie in one of the `resident` blocks are used there. The others are packed into
    new blocks of up to `max_block_bytes`. With `timestamps`, chains record their stages' times.
    """
    memory = compiled.memory
    io_buffers = [*memory.inputs, memory.outputs]
    arena = [block for block in memory.arena if block.image is None]
    images = {block: block.image for block in memory.arena if block.image is not None}
    references = {
        **{block: MemoryRef("io_buffers", i) for i, block in enumerate(io_buffers)},
        **{block: MemoryRef("arena", i) for i, block in enumerate(arena)},
        **{block: MemoryRef("images", i) for i, block in enumerate(images)},
    }
    block_limit = min(max_block_bytes, device.limits.max_allocation_size)
    constants, weights = _set_placeholders(compiled, references, resident, block_limit)

    def generate(launch: LaunchPlan) -> Launch:
        operation, target = launch.steps[0].operation, launch.steps[0].target
        ptx = target.capabilities.inline_ptx
        if len(launch.steps) == 1:
            return standalone_launch(device, operation, bake_sizes=compiled.bake_sizes, ptx=ptx)
        stages, groups = _stages(launch, weights), target.parallel_groups
        return chained_launch(device, stages, groups, ptx=ptx, timestamps=timestamps)

    outputs = []
    for value in (value for value in compiled.graph.outputs if not value.state):
        descriptor, place = compiled.storage.descriptor(value), memory.places[value]
        outputs.append(Region(place.offset, place.size, descriptor.shape, descriptor.dtype))
    return ExecutionPlan(
        io_buffers=tuple(block.size for block in io_buffers),
        outputs=tuple(outputs),
        fault_offset=memory.fault_offset,
        arena=tuple(block.size for block in arena),
        images=tuple(Image(image.dtype, image.storage, image.shape) for image in images.values()),
        constants=constants,
        launches=tuple(map(generate, compiled.launches)),
        tensor_shapes=tuple(value.shape for value in compiled.graph.tensors),
        summary=compiled.plan(),
    )


def _set_placeholders(
    compiled: CompiledGraph,
    references: Mapping[Block, MemoryRef],
    resident: Iterable[ConstantBlock],
    block_limit: int,
) -> tuple[tuple[ConstantBlock, ...], dict[Step, Prefetch]]:
    """Tell each operation where its tensors and constants lie.

    Return the constant blocks, and the location of the packed weights of each step that has some.
    """
    steps = compiled.steps
    values = dict.fromkeys(value for step in steps for value in step.values)
    constants = {value: value.data for value in values if value.data is not None}
    packed = [array for step in steps for array in step.packed.values()]
    blocks, locations = lay_out_constants([*constants.values(), *packed], resident, block_limit)
    in_order = (Placeholder(*location) for location in locations)
    tensors = {value: next(in_order) for value in constants}
    for value in values.keys() - constants.keys():
        block, offset, _ = compiled.memory.places[value]
        if (reference := references[block]).kind == "images":
            tensors[value] = Placeholder(reference._replace(kind="image_buffers"), image=reference)
        else:
            tensors[value] = Placeholder(reference, offset)
    weights = {}
    for step in steps:
        for name, value in (step.reads | step.writes).items():
            step.operation.arguments.set_object(name, tensors[value])
        for name, array in step.packed.items():
            step.operation.arguments.set_object(name, placeholder := next(in_order))
            if name == "weights":
                weights[step] = Prefetch(placeholder.resource, array.nbytes)
    return blocks, weights


def _stages(launch: LaunchPlan, weights: Mapping[Step, Prefetch]) -> list[Stage]:
    """Make a chain's stages. If its weights overflow the cache, each prefetches a later one's."""
    own = [weights.get(step) for step in launch.steps]
    overflows = sum(found.size_in_bytes for found in own if found) > _CACHED_WEIGHT_BYTES
    upcoming = _prefetches(own) if overflows else [None] * len(own)
    return list(map(Stage, (step.operation for step in launch.steps), launch.waits, upcoming))


def _prefetches(own: Sequence[Prefetch | None]) -> list[Prefetch | None]:
    """Give each stage the first later weights that no stage has, unless they are too far ahead."""
    sizes = [weights.size_in_bytes if weights else 0 for weights in own]
    chosen: list[Prefetch | None] = [None] * len(own)
    stage = 0
    for reader in range(1, len(own)):
        if sizes[reader]:
            while stage < reader - 1 and sum(sizes[stage + 1 : reader + 1]) > _LOOKAHEAD_BYTES:
                stage += 1
            chosen[stage], stage = own[reader], stage + 1
    return chosen
