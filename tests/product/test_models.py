"""Whole public models, by the rules of tools/accuracy.py."""

import pytest

import cl_delegate as cld
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.tflite.reader import read_network
from examples import networks
from tests.ops.matmul.layers import grant
from tests.support import PRECISIONS, STORAGES, noise
from tools import accuracy
from tools.benchmark.footprint import arena_bytes

pytestmark = [pytest.mark.slow, pytest.mark.optimized]


def check_model(name, **options):
    with cld.load(accuracy.model_path(name), **options) as model:
        for photo in accuracy.PHOTOS:
            x = accuracy.photo_input(name, photo, model.inputs[0].shape)
            expected = accuracy.run_litert(accuracy.model_path(name).read_bytes(), [x])
            half = options.get("precision", "f32") != "f32"
            assert accuracy.faults(name, half, model.run(x), expected) == []
        return model.plan


@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
@pytest.mark.parametrize("name", accuracy.MODELS)
def test_model(shared, name, precision):
    check_model(name, precision=precision)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name != "face_detection_short_range"))
        for name in accuracy.MODELS
    ],
)
def test_model_in_half_arithmetic(shared, plan_for, monkeypatch, name):
    plan_for("intel-xe-lp")
    grant(monkeypatch, half_arithmetic=True)
    check_model(name, precision="f16", chaining=False)


@pytest.mark.parametrize("storage", STORAGES[1:])
def test_model_in_each_storage(shared, storage):
    precision = PRECISIONS[STORAGES.index(storage) % 2]
    plan = check_model("mobilenet_v1_025_f32", storage=storage, precision=precision)
    inner = {operation.storage.name for operation in plan.operations[:-1]}
    # No tensor of this model has few enough channels for a single texture, but for its input.
    assert inner == {storage} or (storage == "SINGLE_TEXTURE_2D" and "IMAGE_BUFFER" in inner)


@pytest.mark.parametrize("name", ["face_detection_short_range", "pose_landmark_full"])
def test_model_with_portable_kernels(shared, name):
    check_model(name, vendor_kernels=False)


def test_vendor_kernels_can_be_turned_off(shared, environment, h100):
    graph = read_network(accuracy.model_path("face_detection_short_range")).graphs[0]
    for allowed in (True, False):
        options = cld.Options(vendor_kernels=allowed, chaining=False, precision="f16")
        steps = compile_graph(graph, [v.shape for v in graph.inputs], environment, options).steps
        assert any("__asm__" in step.operation.code for step in steps) == allowed


@pytest.mark.parametrize(
    ("network", "batch", "precision"),
    [
        ("mobilenet_v2", 1, "f32"),
        ("mobilenet_v2", 5, "f16"),
        ("resnet50", 1, "f32_f16"),
        ("resnet50", 3, "f32"),
    ],
)
def test_seeded_network(network, batch, precision):
    model = networks.write_model(getattr(networks, network), networks.seeded_weights, batch)
    x = noise((batch, 224, 224, 3))
    outputs = cld.load(model, precision=precision).run(x)
    assert (
        accuracy.faults(network, precision != "f32", outputs, accuracy.run_litert(model, [x])) == []
    )


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("name", accuracy.MODELS)
def test_the_rules_reject_another_photos_result(shared, name, half):
    model = accuracy.model_path(name).read_bytes()
    shape = read_network(model).graphs[0].inputs[0].shape
    first, second = (
        accuracy.run_litert(model, [accuracy.photo_input(name, p, shape)]) for p in accuracy.PHOTOS
    )
    assert accuracy.faults(name, half, first, second) and not accuracy.faults(
        name, half, first, first
    )


@pytest.mark.parametrize("chaining", [False, True])
@pytest.mark.parametrize("name", accuracy.MODELS)
def test_the_arena_is_near_its_least_size(shared, name, chaining):
    arena, alive = arena_bytes(accuracy.model_path(name), chaining=chaining)
    assert alive <= arena <= 1.25 * alive
