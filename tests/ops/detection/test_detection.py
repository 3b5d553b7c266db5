import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from tests.entrances import check_calls, reference_of, run
from tests.ops.detection.samples import boxes_of, distinct, suppression
from tests.support import assert_close, check, check_drawn, noise, shapes

POST_PROCESS = "TFLite_Detection_PostProcess"
SCALES = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}


@given(
    st.data(),
    st.sampled_from([0, 1, 6, 70, 700]),
    st.sampled_from([0, 1, 5, 90]),
    st.sampled_from([None, 0.0, 0.5]),
)
def test_suppression(data, count, most, sigma):
    check_drawn(data, suppression(count, most, sigma), precision="f32")


def test_suppression_in_a_chain():
    check(suppression(70, 5, 0.5), chaining=True)


def test_suppression_with_its_limits_given_at_run_time():
    b = cld.ModelBuilder()
    inputs = [b.input(shape) for shape in ((30, 4), (30,), (), (), ())]
    most = b.input((), np.int32)
    outputs = b.op("NON_MAX_SUPPRESSION_V5", *inputs[:2], most, *inputs[2:], result_shape=())
    calls = [
        [boxes_of(30), distinct(30), *np.float32(limits), np.int32(count)]
        for *limits, count in ((0.3456, 0, 0, 4), (1, 0.001, 0.3, 40), (0, 0, 0, 3))
    ]
    assert not check_calls(b.build(outputs), calls).declined


def test_the_first_of_equal_scores_wins_and_a_box_without_area_is_chosen_once():
    subject = suppression(70, 4)
    boxes, scores = np.zeros((70, 4), np.float32), np.ones(70, np.float32)
    scores[0] = np.nan
    indices, count = cld.load(subject.model).run(boxes, scores)
    assert (indices.tolist(), count) == ([1, 2, 3, 4], 4)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    ("classes", "background", "options"),
    [
        (5, 1, {}),
        (5, 0, {"max_classes_per_detection": 2, "max_detections": 30}),
        (1, 1, {"max_classes_per_detection": 3}),
        (5, 1, {"use_regular_nms": True, "detections_per_class": 2}),
        (
            2,
            0,
            {"use_regular_nms": True, "detections_per_class": 2, "max_classes_per_detection": 2},
        ),
        (3, 1, {"use_regular_nms": True, "max_detections": 60}),
    ],
)
def test_post_process(classes, background, options, quantized):
    options = {"max_detections": 6, "max_classes_per_detection": 1} | options
    anchors = np.concatenate([distinct(40, 2) * 20, np.full((40, 2), 0.4, np.float32)], 1)
    inputs = [noise((1, 40, 6)), distinct(1, 40, classes + background) * 8]
    b = cld.ModelBuilder()
    if quantized:
        scales = [cld.Quantization((s,), (z,)) for s, z in ((0.03, 120), (1 / 256, 0), (0.004, 0))]
        *inputs, anchors = (
            np.rint(x / q.scales[0] + q.zero_points[0]).clip(0, 255).astype(np.uint8)
            for x, q in zip((*inputs, anchors), scales, strict=True)
        )
    else:
        scales = [None] * 3
    symbols = [
        b.input(x.shape, x.dtype, quantization=q) for x, q in zip(inputs, scales, strict=False)
    ]
    limits = {"num_classes": classes, "nms_iou_threshold": 0.3, "nms_score_threshold": 0.125}
    model = b.build(
        b.op(POST_PROCESS, *symbols, b.constant(anchors, scales[2]), **limits, **SCALES, **options)
    )
    found, expected = cld.load(model).run(*inputs), run(reference_of(model), inputs)
    # LiteRT leaves the other places as it finds them.
    place, width = np.arange(found[1].size), options["max_classes_per_detection"]
    count = expected[3].item()
    unused = (
        place >= count
        if "use_regular_nms" in options
        else (place // width >= count) | (place % width >= classes)
    )
    for array in expected[:3]:
        array[0, unused] = 0
    assert count > 1
    assert_close(found, expected)


@given(shapes(1, 5), st.sampled_from(["bool", "float32", "int32", "int64", "int8", "uint8"]))
def test_where(shape, dtype):
    b = cld.ModelBuilder()
    model = b.build(b.op("WHERE", b.input(shape, dtype), result_shape=(None, len(shape))))
    x = (noise(shape, dtype) * (noise(shape, seed=3) > 0)).astype(dtype)
    x.flat[-1] = 1  # LiteRT cannot hand out an empty result.
    assert not check_calls(model, [[x]]).declined


def test_nothing_found():
    b = cld.ModelBuilder()
    x = b.input((None,))
    found = b.op("WHERE", x, result_shape=(None, 1))
    picked = b.op("GATHER_ND", x, found)
    model = cld.load(
        b.build([found, b.op("SUM", picked, [0]), *b.op("UNIQUE", picked, result_shape=(None,))])
    )
    for size in (0, 3):
        outputs = model.run(np.zeros(size, np.float32))
        assert [y.shape for y in outputs] == [(0, 1), (), (0,), (0,)] and outputs[1] == 0


@given(
    st.sampled_from([1, 7, 1300]),
    st.sampled_from(["float32", "int32", "int64", "int8", "uint8", "int16"]),
    st.sampled_from(["INT32", "INT64"]),
)
def test_unique(size, dtype, index_type):
    b = cld.ModelBuilder()
    model = b.build(
        b.op("UNIQUE", b.input((size,), dtype), idx_out_type=index_type, result_shape=(None,))
    )
    choices = np.append(noise((size // 3,), dtype), np.array([0.0, -0.0]).astype(dtype))
    x = np.random.default_rng(size).choice(choices, size)
    assert not check_calls(model, [[x]], tolerance=0).declined
