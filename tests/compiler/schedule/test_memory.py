import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_delegate import cl
from cl_delegate.cl.buffer import ALIGNMENT
from cl_delegate.cl.tensor_descriptor import as_bhwc
from cl_delegate.compiler.fusion import convolution_pairs
from cl_delegate.compiler.schedule import memory_plan
from cl_delegate.compiler.schedule.memory_plan import Lifetime, pack_arenas
from examples import networks
from tests.compiler.random_graphs import random_graphs
from tests.support import STORAGES, Case, case, check, compile_case, weights

lifetimes = st.tuples(st.integers(0, 12), st.integers(0, 12)).map(
    lambda pair: Lifetime(*sorted(pair))
)


def bytes_of(place):
    return {(id(place.block), index) for index in range(place.offset, place.offset + place.size)}


@pytest.mark.parametrize("is_very_wide", [False, True])
@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(1, 900), lifetimes), max_size=25), st.sampled_from([1000, 10**6])
)
def test_packed_tensors_never_overlap_while_alive(is_very_wide, tensors, max_block):
    lives = [life for _, life in tensors]
    with pytest.MonkeyPatch.context() as patch:
        if is_very_wide:
            patch.setattr(memory_plan, "_MAX_OVERLAPS", 0)
        places = pack_arenas([size for size, _ in tensors], lives, max_block)
    for place, (size, _) in zip(places, tensors, strict=True):
        assert (place.size, place.offset % ALIGNMENT) == (size, 0)
        assert place.offset + size <= place.block.size <= max_block
    for time in range(13):
        alive = [
            bytes_of(p)
            for p, life in zip(places, lives, strict=True)
            if life.first <= time <= life.last
        ]
        assert sum(map(len, alive)) == len(set().union(*alive))


@settings(max_examples=100)
@given(random_graphs(8, 20), st.sampled_from([None, None, "BUFFER", "TEXTURE_2D"]))
def test_no_step_overwrites_a_tensor_that_is_still_needed(subject, storage):
    compiled = compile_case(subject, storage=storage)
    places, steps = compiled.memory.places, compiled.steps
    for index, step in enumerate(steps):
        written_before = [v for earlier in steps[:index] for v in earlier.writes.values()]
        read_from_now = [v for later in steps[index:] for v in later.reads.values()]
        needed = {compiled.storage.root(v)[0] for v in read_from_now + compiled.graph.outputs}
        alive = [v for v in written_before if compiled.storage.root(v)[0] in needed]
        for new, old in itertools.product(step.writes.values(), alive):
            assert not places[new].overlaps(places[old])


def tower(op, x):
    for _ in range(8):
        x = op("CONV_2D", x, weights(8, 3, 3, 8), weights(8))
    return x


@pytest.mark.parametrize("storage", [None, "TEXTURE_2D"])
def test_the_arena_is_reused(storage):
    assert compile_case(case(tower, (1, 8, 8, 8)), storage=storage).plan().arena_bytes == 2 * 2048


@pytest.mark.parametrize("storage", STORAGES[1:])
@given(random_graphs())
def test_a_forced_storage_holds_every_activation_that_fits(context, storage, subject):
    compiled = compile_case(subject, storage=storage)
    for step, operation in zip(compiled.steps, compiled.plan().operations, strict=True):
        if step.group.result not in compiled.graph.outputs:
            wanted = cl.TensorDescriptor("float32", storage, as_bhwc(operation.shape))
            used = storage if wanted.obstacle(context) is None else "IMAGE_BUFFER"
            assert (operation.storage.name, operation.dense) == (used, False)


def test_a_tensor_too_large_for_its_storage_falls_back(context):
    x = np.ones((1, 1, context.device.limits.image2d_max_width + 1, 4), np.float32)
    plan = check(case(lambda op, x: op("RELU", x), x), storage="TEXTURE_2D")
    assert plan.operations[1].storage.name == "IMAGE_BUFFER" and "IMAGE_BUFFER" in str(plan)


def test_a_small_device(pretend):
    """The limits force several arenas and constant blocks, groups of eight, and no images."""
    pretend(
        max_allocation_size=12000,
        max_work_group_size=8,
        local_memory_size=1024,
        image2d_max_width=0,
    )
    plan = check(case(tower, (1, 16, 16, 8)), storage="TEXTURE_2D")
    assert {operation.storage.name for operation in plan.operations} == {"BUFFER"}


def planned_mobilenet(batch, size, **options):
    model = networks.write_model(networks.mobilenet_v2, networks.seeded_weights, batch, size)
    return compile_case(Case(model, [np.empty((batch, size, size, 3))]), **options)


@pytest.mark.parametrize("options", [{}, {"precision": "f32_f16"}, {"vendor_kernels": False}])
@pytest.mark.slow
def test_the_arena_grows_no_faster_than_the_work(h100, options):
    one, batch, pixels = (
        planned_mobilenet(*sizes, **options).plan().arena_bytes
        for sizes in ((1, 224), (10, 224), (1, 708))
    )
    assert max(batch, pixels) <= 10 * one


def test_memory_is_worth_only_so_much_time(h100, monkeypatch):
    def arena_and_cycles(worth):
        monkeypatch.setattr(convolution_pairs, "_MEMORY_WEIGHT", worth)
        compiled = planned_mobilenet(10, 224)
        return compiled.plan().arena_bytes, sum(step.candidate.cycles for step in compiled.steps)

    (small, slower), (large, fastest) = arena_and_cycles(0.2), arena_and_cycles(0.001)
    assert small <= 0.75 * large and fastest < slower <= 1.05 * fastest
