import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import cl_delegate as cld
from cl_delegate.runtime.images.gathering import Gather
from tests.support import noise
from tests.tflite.described import described, scaled_by

FITS = ["stretch", "letterbox", "crop"]
FRAME = noise((37, 64, 3), "uint8")
HEIGHT, WIDTH = 6, 10


def echo(shape=(1, HEIGHT, WIDTH, 3), dtype="float32", quantization=None, scaling=None):
    builder = cld.ModelBuilder()
    content = builder.build(builder.input(shape, dtype, quantization=quantization))
    return cld.load(described(content, [scaled_by(*scaling)], []) if scaling else content)


@pytest.fixture(scope="module")
def model():
    return echo((None, HEIGHT, WIDTH, 3), scaling=([0], [1]))


def sampled(frame, region=None, fit="stretch", fill=0):
    """Samples with SciPy, at positions that are complex numbers."""
    height, width = frame.shape[:2]
    x, y, across, down, angle = [*(region or (width / 2, height / 2, width, height)), 0][:5]
    steps = across / WIDTH, down / HEIGHT
    steps = {"stretch": steps, "letterbox": [max(steps)] * 2, "crop": [min(steps)] * 2}[fit]
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    own = (columns - WIDTH / 2) * steps[0] + 1j * (rows - HEIGHT / 2) * steps[1]
    at = x + 1j * y + own * np.exp(1j * angle)
    edges = [(own.real, across), (own.imag, down)]
    edges += [(at.real - width / 2, width), (at.imag - height / 2, height)]
    inside = np.all([np.abs(offset) <= length / 2 + 1e-3 for offset, length in edges], axis=0)
    planes = [
        ndimage.map_coordinates(plane, [at.imag - 0.5, at.real - 0.5], order=1, mode="nearest")
        for plane in frame.astype(float).transpose(2, 0, 1)
    ]
    return np.where(inside[..., None], np.stack(planes, -1), fill)[None]


def assert_levels(found, wanted, tolerance=0.05):
    """Positions are float32, and noise changes by up to 255 levels from pixel to pixel."""
    assert found.shape == np.shape(wanted)
    np.testing.assert_allclose(np.asarray(found), wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("fit", FITS)
@settings(max_examples=40)
@given(
    st.integers(1, 200),
    st.integers(1, 60) | st.sampled_from([136, 150, 320, 328, 640]),
    st.sampled_from([1, 3, 4]),
    st.sampled_from([np.asarray, cld.tensor, np.asfortranarray]),
)
def test_a_whole_frame(model, fit, height, width, channels, form):
    frame = noise((height, width, channels), "uint8")
    wanted = sampled(np.repeat(frame, 3, -1) if channels == 1 else frame[..., :3], None, fit, 114)
    assert_levels(cld.ImagePreprocessor(model, fit=fit, fill=114)(form(frame)), wanted)


@pytest.mark.parametrize("fit", FITS)
def test_regions_move_without_a_build(model, environment, fit):
    prepare = cld.ImagePreprocessor(model, fit=fit, fill=(1, 2, 3), channel_order="BGR")
    programs, chance = len(environment.program_cache), np.random.default_rng(0)
    for number in range(60):
        region = np.float32(chance.uniform([-10, -10, 1, 1, -4], [80, 50, 50, 50, 4]))
        region = region[: 4 + bool(number % 3)]
        frame = cld.tensor(FRAME) if number & 1 else FRAME
        found = prepare(frame, cld.tensor(region) if number & 2 else region)
        assert_levels(found, sampled(FRAME[..., ::-1], region.tolist(), fit, (1, 2, 3)))
    assert len(environment.program_cache) == programs


def test_exact_crops_and_a_quarter_turn(model):
    prepare = cld.ImagePreprocessor(model)
    assert_levels(prepare(FRAME, (25, 13, WIDTH, HEIGHT)), FRAME[None, 10:16, 20:30], 0)
    # A region that is turned clockwise has its top on the right.
    turned = prepare(FRAME, (23, 15, WIDTH, HEIGHT, np.pi / 2))
    assert_levels(turned, np.rot90(FRAME[10:20, 20:26])[None])


def test_frames_in_other_forms(model):
    prepare, wanted = cld.ImagePreprocessor(model), sampled(FRAME)
    for frame in (FRAME[None], Image.fromarray(FRAME), cld.tensor(FRAME[None])):
        assert_levels(prepare(frame), wanted)
    assert_levels(prepare(FRAME[3:, ::-1]), sampled(FRAME[3:, ::-1]))
    assert_levels(prepare(FRAME[..., 1]), wanted[..., [1, 1, 1]])


def test_a_list_of_regions_is_a_batch(model):
    prepare, regions = cld.ImagePreprocessor(model), [(9, 9, 8, 7, 0.3), (50, 30, 20, 9, -1)]
    wanted = np.concatenate([sampled(FRAME, region) for region in regions])
    assert_levels(model.run(prepare(FRAME, regions))[0], wanted)
    assert_levels(prepare(FRAME, cld.tensor(regions)), wanted)
    assert prepare(FRAME, []).numpy().shape == (0, HEIGHT, WIDTH, 3)


def test_a_wild_region_on_the_device_gives_the_fill(model):
    regions = np.float32([[9, 9, 8, 8, 0]] * 5)
    np.fill_diagonal(regions, [np.nan, 3e38, np.inf, -8, np.nan])
    assert (cld.ImagePreprocessor(model, fill=7)(FRAME, cld.tensor(regions)).numpy() == 7).all()


def test_scaling_comes_from_the_metadata_unless_it_is_given():
    model, pixels = echo(scaling=([10, 20, 30], [2, 4, 8])), sampled(FRAME)
    assert_levels(cld.ImagePreprocessor(model)(FRAME), (pixels - [10, 20, 30]) / [2, 4, 8])
    assert_levels(cld.ImagePreprocessor(model, mean=5, std=2)(FRAME), (pixels - 5) / 2)


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        ((1, 3, HEIGHT, WIDTH), lambda x: x.transpose(0, 3, 1, 2)),
        ((HEIGHT, WIDTH, 4), lambda x: np.pad(x[0], [(0, 0), (0, 0), (0, 1)])),
        ((1, None, None, 1), lambda x: x @ [[0.299], [0.587], [0.114]]),
    ],
)
def test_layouts(shape, arrange):
    prepare = cld.ImagePreprocessor(echo(shape), mean=9, std=1, size=(HEIGHT, WIDTH))
    assert_levels(prepare(FRAME), arrange(sampled(FRAME) - 9))


@pytest.mark.parametrize(
    ("dtype", "keywords", "convert"),
    [
        ("uint8", {}, lambda x: x),
        ("int8", {}, lambda x: x - 128),
        ("int8", {"mean": 100, "std": 2}, lambda x: np.clip((x - 100) * 2 + 3, -128, 127)),
        ("float16", {"mean": 100, "std": 2}, lambda x: (x - 100) / 2),
    ],
)
def test_element_types(dtype, keywords, convert):
    scale = None if dtype == "float16" else cld.Quantization((0.25,), (3,))
    model = echo(dtype=dtype, quantization=scale, scaling=([1], [9]) * (dtype == "uint8"))
    found = cld.ImagePreprocessor(model, **keywords)(FRAME)
    assert found.dtype == dtype
    assert_levels(found, convert(sampled(FRAME)), 0.51 if scale else 0.05)


@pytest.mark.parametrize("fit", FITS)
def test_points_map_back_to_where_they_were_sampled(model, fit):
    ramps = np.uint8(np.stack([*np.indices((200, 250))[::-1], np.full((200, 250), 255)], -1))
    prepare, regions = cld.ImagePreprocessor(model, fit=fit), [(90, 80, 70, 30, 0.7), (99,) * 5]
    centres = (np.stack(np.indices((HEIGHT, WIDTH))[::-1], -1) + 0.5) / (WIDTH, HEIGHT)
    for region, points in [
        (None, centres),
        (cld.tensor(regions[0]), centres),
        (regions, [centres] * 2),
    ]:
        mapped = prepare.to_frame(points, ramps, region)
        seen = prepare(ramps, region).numpy().reshape(*mapped.shape[:-1], 3)
        inside = seen[..., 2] > 0
        assert inside.mean() > 0.5
        assert_levels(mapped[inside], seen[inside][:, :2] + 0.5, 1e-3)


def test_mistakes_in_mapping_back(model):
    prepare = cld.ImagePreprocessor(model)
    for arguments, cause in [
        ((np.zeros((4, 3)), FRAME), "an axis of x and y"),
        ((np.zeros((4, 2)), FRAME.shape), "the frame itself"),
        ((np.zeros((4, 2)), FRAME, [(1, 1, 1, 1)] * 3), "3 regions do not fit"),
    ]:
        with pytest.raises(cld.InputError, match=cause):
            prepare.to_frame(*arguments)


def test_a_result_is_never_overwritten_while_something_refers_to_it(model):
    prepare, frame = cld.ImagePreprocessor(model), np.zeros_like(FRAME)

    def of_level(level):
        frame[...] = level  # The frame is free again as soon as a call has returned.
        return prepare(frame)

    kept, exported = [of_level(level) for level in range(2)], of_level(2).data_to_gpu()
    queued = model.run(of_level(3), keep_on_gpu=True)
    addresses = {of_level(9).data_to_gpu().buffer.int_ptr for _ in range(8)}
    later = [of_level(level) for level in range(10, 17)]
    prepare = None
    gc.collect()
    content = np.empty((HEIGHT, WIDTH, 3), np.float32)
    pyopencl.enqueue_copy(exported.queue, content, exported.buffer)
    levels = [np.unique(np.asarray(x)).item() for x in (*kept, content, *queued, *later)]
    assert levels == [0, 1, 2, 3, *range(10, 17)] and exported.buffer.int_ptr not in addresses


def test_a_loop_allocates_nothing(model, monkeypatch):
    prepare = cld.ImagePreprocessor(model)
    model.run(prepare(FRAME))
    monkeypatch.setattr("cl_delegate.cl.buffer.allocate", None)
    for _ in range(5):
        assert_levels(model.run(prepare(FRAME))[0], sampled(FRAME))


def test_threads_share_it(model):
    prepare = cld.ImagePreprocessor(model)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: prepare(np.full((9 + n % 3, 9), n, "u1")).numpy(), range(80))
        assert [np.unique(result).item() for result in results] == list(range(80))


@pytest.mark.parametrize(("fit", "share"), [("letterbox", 0.02), ("stretch", 0.06)])
def test_little_of_a_large_frame_is_uploaded(fit, share):
    assert Gather((1080, 1920, 3), True, (128, 128), fit).size_in_bytes < share * 1080 * 1920 * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((FRAME.astype("f4"),), "must be uint8"),
        ((None,), "must be an array"),
        (("cat.jpg",), "must be uint8"),
        ((FRAME.transpose(2, 0, 1),), "1, 3 or 4 channels"),
        ((np.stack([FRAME] * 2),), "one image"),
        ((FRAME[:0],), "one image"),
        ((Image.fromarray(FRAME).quantize(),), "mode P"),
        ((FRAME, (1, 2, 3)), "centre_x, centre_y, width, height"),
        ((FRAME, list("abcd")), "centre_x"),
        ((FRAME, [(1, 2, 3, 4), (1,)]), "not an array"),
        ((FRAME, (1, 2, 0, 4)), "size above 0"),
        ((FRAME, (1e39, 2, 3, 4)), "finite"),
    ],
)
def test_bad_frames_and_regions(model, arguments, cause):
    with pytest.raises(cld.InputError, match=cause):
        cld.ImagePreprocessor(model)(*arguments)


@pytest.mark.parametrize(
    ("declared", "keywords", "cause"),
    [
        ({}, {}, "does not say how to scale"),
        ({}, {"mean": 0}, "go together"),
        ({}, {"mean": 0, "std": 0}, "cannot be zero"),
        ({}, {"mean": (0, 1), "std": 1}, "one for each of R, G and B"),
        ({}, {"fit": "pad"}, "'stretch', 'letterbox', 'crop'"),
        ({}, {"channel_order": "bgr"}, "'RGB', 'BGR'"),
        ({}, {"index": 1}, "index is one of 0"),
        ({"dtype": "uint8"}, {"fill": 256}, "0 to 255"),
        ({"dtype": "uint8"}, {"size": (7, 7)}, "not the size"),
        ({"dtype": "uint8"}, {"size": 7}, "a height and a width"),
        ({"dtype": "uint8"}, {"mean": 0, "std": 1}, "has no scale"),
        ({"dtype": "uint8", "shape": (1, None, None, 3)}, {}, "give size="),
        ({"dtype": "int32"}, {}, "images are float32"),
        ({"shape": (1, 10)}, {}, "no image"),
    ],
)
def test_bad_settings(declared, keywords, cause):
    with pytest.raises(cld.InputError, match=cause):
        cld.ImagePreprocessor(echo(**declared), **keywords)
