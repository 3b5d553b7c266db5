"""A plan is plain data: it is made without the driver, and survives a trip through bytes."""

import gc
import json
import weakref

import numpy as np
import pyopencl
import pytest

from cl_delegate import cl
from cl_delegate.compiler.constant_layout import lay_out_constants
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.plan.format import MemoryRef
from cl_delegate.plan.serialization import VERSION, deserialize, serialize
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import load_plan
from tests.support import assert_close, case, compile_case, weights


def network(op, x):
    y = op("CONV_2D", x, weights(16, 3, 3, 16), weights(16))
    return op("SOFTMAX", op("LEAKY_RELU", y, alpha=0.1))


SUBJECT = case(network, (1, 6, 6, 16))


def plan_for(environment, resident=(), **options):
    return emit_plan(compile_case(SUBJECT, **options), environment.device, resident)


def blocks_of(plan):
    return {block.key: block.content().tobytes() for block in plan.constants}


@pytest.mark.parametrize(
    "options", [{"bake_sizes": False}, {"chaining": True}, {"storage": "IMAGE_BUFFER"}], ids=str
)
def test_a_decoded_plan_is_equal_and_runs(environment, options):
    plan = plan_for(environment, **options)
    decoded = deserialize(serialize(plan), blocks_of(plan).get)
    assert decoded == plan and serialize(decoded) == serialize(plan)
    context = load_plan(environment, decoded, ConstantPool(environment.context))
    assert_close(context.run(SUBJECT.inputs), SUBJECT.oracle())


def test_another_version_or_a_missing_block_is_no_plan(environment):
    plan = plan_for(environment)
    later = json.dumps(json.loads(serialize(plan)) | {"version": VERSION + 1}).encode()
    assert deserialize(later, blocks_of(plan).get) is None
    assert deserialize(serialize(plan), {}.get) is None


def test_a_plan_for_an_absent_gpu_allocates_and_builds_nothing(h100, monkeypatch):
    compiled = compile_case(SUBJECT)
    monkeypatch.delattr(pyopencl, "Buffer")
    monkeypatch.delattr(cl.ProgramCache, "get_program")
    (launch,) = emit_plan(compiled, h100).launches
    assert launch.operation_count == len(compiled.steps) > 1
    assert "ld.acquire.gpu" in launch.program.source
    assert {type(argument) for argument in launch.arguments} == {MemoryRef}


def test_a_later_plan_uses_resident_constants_and_can_still_be_stored(environment):
    pool, first = ConstantPool(environment.context), plan_for(environment)
    context = load_plan(environment, first, pool)
    second = plan_for(environment, [block.layout for block in pool.resident_blocks()])
    (block,) = second.constants
    assert block.chunks is None
    assert pool.content_of(block, environment.queue).tobytes() == blocks_of(first)[block.key]
    assert load_plan(environment, second, pool).executable.constants == context.executable.constants


def test_a_loaded_plan_keeps_no_weights_on_the_host(environment):
    plan = plan_for(environment)
    chunks = [weakref.ref(chunk) for block in plan.constants for _, chunk in block.chunks]
    context = load_plan(environment, plan, ConstantPool(environment.context))
    del plan
    gc.collect()
    assert chunks and all(chunk() is None for chunk in chunks)
    assert_close(context.run(SUBJECT.inputs), SUBJECT.oracle())


def test_equal_constants_share_a_place_and_blocks_keep_their_limit():
    arrays = [np.full(size, fill, np.uint8) for fill, size in enumerate((100, 300, 100, 0, 900))]
    arrays.append(arrays[0].view(np.int32))
    blocks, locations = lay_out_constants(arrays, [], 450)
    assert [block.size for block in blocks] == [428, 128, 900]
    assert locations[-1] == locations[0]
    for array, (reference, offset) in zip(arrays, locations, strict=True):
        content = blocks[reference.position].content()
        assert content[offset : offset + array.nbytes].tobytes() == array.tobytes()
