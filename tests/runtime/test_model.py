from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pytest

import cl_delegate as cld
from cl_delegate.cl.bound_kernel import BoundKernel, GroupTooLargeError
from cl_delegate.runtime.executor import transfers
from tests.runtime.samples import X, Y, expected, two_by_two
from tests.support import STORAGES, assert_close, noise


@pytest.fixture(scope="module")
def model():
    return cld.load(two_by_two())


def test_from_a_path_with_its_description(tmp_path, environment):
    (path := tmp_path / "mödel.tflite").write_bytes(two_by_two())
    steps = []
    with cld.load(path, on_progress=lambda *step: steps.append(step)) as model:
        assert [(i.name, i.shape, i.dtype, i.quantization) for i in model.inputs] == [
            ("x", (3, 5), np.float32, None),
            ("y", (3, 6), np.float32, None),
        ]
        assert [info.shape for info in model.outputs] == [(3, 6)] * 2
        assert model.device is environment.device
        assert "FULLY_CONNECTED+ADD" in str(model.plan)
        assert steps[-1] == (len(model.plan.operations),) * 2
        model.reset_state()
        results = model.run(X, Y)
    assert_close(results, expected(X, Y))
    model.close()
    with pytest.raises(cld.InputError, match="closed"):
        model.run(X, Y)


def test_signature(model):
    named = model.signature("serving_default")(y=Y, x=X)
    assert_close([named["total"], named["negated"]], expected(X, Y))
    with pytest.raises(cld.InputError, match="takes 'x', 'y', not 'x'"):
        model.signature()(x=X)
    with pytest.raises(cld.InputError, match="the model has: 'serving_default'"):
        model.signature("encode")


@pytest.mark.parametrize(
    "unusual",
    [
        np.asfortranarray(X),
        np.repeat(X, 2, 1)[:, ::2],
        X.astype(">f4"),
        np.frombuffer(X.tobytes(), "f4").reshape(X.shape),
    ],
    ids=["transposed", "strided", "big-endian", "read-only"],
)
def test_unusual_arrays(model, unusual):
    assert_close(model.run(unusual, Y), expected(X, Y))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((X,), r"takes 2 inputs \('x', 'y'\), not 1"),
        ((X.astype(float), Y), "'x' must be float32, not float64"),
        ((X, Y.T), r"'y' must have the shape \(3, 6\), not \(6, 3\)"),
        ((X, [[1], [2, 3]]), "'y' is not an array"),
        ((None, Y), "'x' must be an array or a Tensor, not NoneType"),
    ],
)
def test_wrong_inputs(model, inputs, cause):
    with pytest.raises(cld.InputError, match=cause):
        model.run(*inputs)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "int8"}, "f32, f32_f16, f16"),
        ({"storage": "texture"}, "TEXTURE_2D"),
        ({"threads": 4}, "unknown option threads"),
        ({"fusion": "no"}, "True or False"),
        ({"device": 1.5}, "an index"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(cld.InputError, match=cause):
        cld.load(two_by_two(), **options)


def test_any_batch_with_bounded_plans_and_shared_weights():
    model = cld.load(two_by_two(None), bake_sizes=False)
    assert model.inputs[0].shape_signature == (-1, 5)
    for batch in (*range(12), 1, 70):
        x, y = noise((batch, 5)), noise((batch, 6))
        assert_close(model.run(x, y), expected(x, y))
    held = [
        block
        for context in (segment.context for segment in model._session.plans.segments.values())
        for block in context.executable.constants
    ]
    assert len(set(held)) <= len(held) // 2
    with pytest.raises(cld.InputError, match="do not broadcast"):
        model.run(X, Y[:2])


@pytest.mark.parametrize("storage", STORAGES)
def test_tensors_stay_on_the_device(model, storage):
    x = cld.tensor(X, storage)
    np.testing.assert_array_equal(x.numpy(), X, strict=True)
    first = model.run(x, Y, keep_on_gpu=True)
    second = model.run(X, first[1], keep_on_gpu=True)
    assert_close(model.run(x, second[0]), expected(X, expected(X, -Y)[0]))
    assert_close(model.run(2 * X, Y), expected(2 * X, Y))
    cld.synchronize()
    assert_close([np.asarray(tensor) for tensor in first], expected(X, Y))


def test_a_callers_queue(environment, model):
    queue = pyopencl.CommandQueue(environment.context.handle)
    x = cld.tensor(X, device=queue)
    assert_close(cld.load(two_by_two(), device=queue).run(x, Y), expected(X, Y))
    with pytest.raises(cld.InputError, match="another device or queue"):
        model.run(x, Y)


@pytest.mark.parametrize("shares_host_memory", [False, True])
def test_no_run_overwrites_an_earlier_result(environment, monkeypatch, shares_host_memory):
    """Large outputs are zero-copy views of pinned blocks, and only a view of each is kept here."""
    monkeypatch.setattr(environment.device, "shares_host_memory", shares_host_memory)
    rows = transfers._ZERO_COPY_FROM // 3
    model, x, y = cld.load(two_by_two(rows)), noise((rows, 5)), noise((rows, 6))
    kept = [model.run(x, y + number)[1][::2] for number in range(8)]
    del kept[1]
    kept += [model.run(x, y + number)[1][::2] for number in (8, 9)]
    model.close()
    for number, view in zip((0, *range(2, 10)), kept, strict=True):
        np.testing.assert_array_equal(view, -(y + number)[::2])


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: model.run(X + n, Y), range(200)))
    for n, result in enumerate(results):
        assert_close(result, expected(X + n, Y))


def test_a_kernel_that_allows_only_small_groups_is_planned_again(monkeypatch):
    sizes, build = [], BoundKernel.__init__

    def limited(self, environment, launch, memory):
        sizes.append(launch.group_size)
        if launch.group_size > 8:
            raise GroupTooLargeError(launch.kernel_name)
        build(self, environment, launch, memory)

    monkeypatch.setattr(BoundKernel, "__init__", limited)
    # A CPU's own kernel for the layer has groups of one.
    model = cld.load(two_by_two(), chaining=False, conv_variant="naive")
    assert_close(model.run(X, Y), expected(X, Y))
    assert sizes[0] > sizes[-1] == 8


@pytest.mark.parametrize("shares_host_memory", [False, True])
def test_stream_equals_run(environment, monkeypatch, shares_host_memory):
    """The caller refills one array for every item, changes shapes, and runs in between."""
    monkeypatch.setattr(environment.device, "shares_host_memory", shares_host_memory)
    model, batches = cld.load(two_by_two(None)), [250_000] * 5 + [2, 250_000, 2, 2, 2]
    xs = {batch: noise((batch, 5)) for batch in batches}

    def items():
        ys = {batch: np.empty((batch, 6), np.float32) for batch in batches}
        for number, batch in enumerate(batches):
            ys[batch][...] = number
            yield cld.tensor(xs[batch]) if number == 3 else xs[batch], ys[batch]

    results = []
    for result in model.stream(items()):
        results.append(result)
        assert_close(model.run(X, Y), expected(X, Y))
    for number, (batch, result) in enumerate(zip(batches, results, strict=True)):
        assert_close(result, expected(xs[batch], np.full((batch, 6), number, np.float32)))


def test_stream_yields_every_result_before_a_bad_item(model):
    stream = model.stream([(X, Y), (2 * X, Y), (X, X), (X, Y)])
    assert_close(next(stream), expected(X, Y))
    assert_close(next(stream), expected(2 * X, Y))
    with pytest.raises(cld.InputError, match="'y'"):
        next(stream)
    assert list(model.stream([])) == []
