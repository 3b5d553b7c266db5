"""Signatures that leave results on the device, and whose outputs overwrite their inputs."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl import buffer
from cl_delegate.runtime.model import cached_contexts
from tests.support import noise

CACHE = {"new_cache": "cache"}


def caching_model(reads_old=False):
    builder = cld.ModelBuilder()
    cache, row = builder.input((6, 5), name="cache"), builder.input((1, 5), name="row")
    new = builder.op("DYNAMIC_UPDATE_SLICE", cache, row, builder.input((2,), "i4", name="at"))
    late = builder.op("NEG", builder.op("SUM", builder.op("NEG", cache if reads_old else new), [0]))
    return builder.build({"new_cache": new, "total": builder.op("CUMSUM", late, 0)})


def append_rows(step, cache):
    """Yields each run's outputs, with the cache before and after it."""
    new = np.asarray(cache, np.float32)
    for position in (0, 3, 9):  # The last is moved so that it fits.
        old, new, row = new, new.copy(), noise((1, 5), seed=position)
        new[min(position, 5)] = row
        yield step(cache=cache, row=row, at=np.array([position, 0], "i4")), old, new


def variants_of(model):
    return [o.variant for o in cached_contexts(model)[-1].summary.operations]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("f4", {}), ("f2", {}), ("f4", {"chaining": True}), ("f4", {"storage": "TEXTURE_2D"})],
)
def test_only_the_new_rows_are_written(dtype, options):
    model, cache = cld.load(caching_model(), **options), cld.tensor(noise((6, 5), dtype))
    for outputs, _, new in append_rows(model.signature(in_place=CACHE), cache):
        assert outputs["new_cache"] is cache
        np.testing.assert_array_equal(cache.numpy(), new)
        np.testing.assert_allclose(outputs["total"], new.sum(0).cumsum(), atol=1e-5)
    assert "update_in_place" in variants_of(model) and "update_slice" not in variants_of(model)


def test_a_step_allocates_nothing(monkeypatch):
    runs = append_rows(
        cld.load(caching_model()).signature(in_place=CACHE), cld.tensor(noise((6, 5)))
    )
    next(runs)
    monkeypatch.setattr(buffer, "allocate", None)
    assert len(list(runs)) == 2


@pytest.mark.parametrize("chaining", [False, True])
def test_the_old_content_is_read_before_it_is_overwritten(chaining):
    model, cache = (
        cld.load(caching_model(reads_old=True), chaining=chaining),
        cld.tensor(noise((6, 5))),
    )
    for outputs, old, new in append_rows(model.signature(in_place=CACHE, keep_on_gpu=True), cache):
        np.testing.assert_array_equal(cache.numpy(), new)
        np.testing.assert_allclose(outputs["total"].numpy(), old.sum(0).cumsum(), atol=1e-5)


def test_inputs_may_swap_or_stay():
    builder = cld.ModelBuilder()
    a, b, c = (builder.input((2, 3), name=name) for name in "abc")
    model = cld.load(builder.build({"a": b, "b": builder.op("RESHAPE", a, [2, 3]), "c": c}))
    state = {name: cld.tensor(noise((2, 3), seed=i)) for i, name in enumerate("abc")}
    model.signature(in_place={name: name for name in state})(**state)
    for name, seed in zip("abc", (1, 0, 2), strict=True):
        np.testing.assert_array_equal(state[name].numpy(), noise((2, 3), seed=seed))


def test_a_signature_leaves_results_on_the_device():
    step, cache = cld.load(caching_model()).signature(keep_on_gpu=True), cld.tensor(noise((6, 5)))
    outputs, old, new = next(append_rows(step, cache))
    np.testing.assert_array_equal(outputs["new_cache"].numpy(), new)
    np.testing.assert_array_equal(cache.numpy(), old)


def test_a_result_on_the_device_can_become_state():
    model = cld.load(caching_model())
    cache = next(append_rows(model.signature(keep_on_gpu=True), noise((6, 5))))[0]["new_cache"]
    for _, _, new in append_rows(model.signature(in_place=CACHE), cache):
        np.testing.assert_array_equal(cache.numpy(), new)


def test_a_model_that_was_restored_from_disk(tmp_path):
    (tmp_path / "model").write_bytes(caching_model())
    cld.load(tmp_path / "model")
    model, cache = cld.load(tmp_path / "model"), cld.tensor(noise((6, 5)))
    assert model._restored is not None
    for _, _, new in append_rows(model.signature(in_place=CACHE), cache):
        np.testing.assert_array_equal(cache.numpy(), new)


def test_a_model_with_control_flow():
    builder = cld.ModelBuilder()
    x, branches = builder.input((3,), name="x"), []
    for name in ("ABS", "NEG"):
        branch = builder.subgraph()
        branches.append(branch.finish(branch.op(name, branch.input((3,)))))
    flag = builder.input((1,), bool, name="flag")
    y = builder.op("IF", flag, x, then_subgraph_index=branches[0], else_subgraph_index=branches[1])
    step = cld.load(builder.build({"y": y})).signature(in_place={"y": "x"})
    state = cld.tensor([1.0, -2.0, 3.0])
    assert step(x=state, flag=np.array([False]))["y"].numpy().tolist() == [-1, 2, -3]
    assert state.numpy().tolist() == [-1, 2, -3]
    with pytest.raises(cld.InputError, match="cannot keep it in half"):
        step(x=cld.tensor(np.zeros(3, "f2")), flag=np.array([False]))


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        (["cache"], "maps names of outputs"),
        ({"cache": "cache"}, "names the output 'cache'"),
        ({"new_cache": "old"}, "names the input 'old'"),
        ({"new_cache": "cache", "total": "cache"}, "one input twice"),
        ({"total": "at"}, "types or scales differ"),
        ({"total": "cache"}, r"shape \(5,\) cannot overwrite the input 'cache'"),
        (
            {"new_cache": "cache", "total": "row"},
            "'row' is updated in place, so it must be a dense",
        ),
    ],
)
def test_bad_pairs_are_named(pairs, cause):
    with pytest.raises(cld.InputError, match=cause):
        step = cld.load(caching_model()).signature(in_place=pairs)
        next(append_rows(step, cld.tensor(noise((6, 5)))))


def test_state_shares_no_memory_with_another_input():
    builder = cld.ModelBuilder()
    total = builder.op("ADD", builder.input((4,), name="a"), builder.input((4,), name="b"))
    step, x = (
        cld.load(builder.build({"a": total})).signature(in_place={"a": "a"}),
        cld.tensor(noise((4,))),
    )
    with pytest.raises(cld.InputError, match="'a' and 'b' share memory"):
        step(a=x, b=x)
