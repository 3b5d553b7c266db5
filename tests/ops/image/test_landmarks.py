import numpy as np
import pytest

import cl_delegate as cld
from tests.ops.image.samples import matrix_around, transformed_landmarks, transformed_tensor
from tests.ops.properties import Call
from tests.support import case, check, noise, run_case


@pytest.mark.parametrize(("subset", "target"), [((7,), 0.0), ((0, 4, 5, 8, 3), 1.1)])
def test_the_matrix_around_landmarks(subset, target):
    check(matrix_around(noise((3, 9, 3)), subset, target).answered())


def test_an_upright_box_worked_by_hand():
    corners = np.float32([[[10, 20, 0], [18, 20, 0], [10, 24, 0]]])
    options = {"subset_idxs": [0, 1, 2], "right_rotation_idx": 1, "scale_x": 1.0, "scale_y": 2.0}
    options |= {"output_width": 4, "output_height": 16}
    matrix = np.float32([[[2, 0, 0, 10], [0, 0.5, 0, 18], [0, 0, 1, 0], [0, 0, 0, 1]]])
    check(Call("Landmarks2TransformMatrix", [corners], options, [matrix]).answered())


def test_crops_and_landmarks_follow_their_own_matrix():
    check(transformed_tensor((3, 5, 8, 6), (4, 7)).answered())
    check(transformed_landmarks((3, 5, 2)).answered())


def test_the_identity_keeps_the_edges_and_a_wild_matrix_gives_zeros():
    image, matrices = noise((3, 4, 5, 2)), np.float32([np.eye(4)] * 3)
    matrices[1, 0, 3], matrices[2, 1, 1] = np.nan, 1e30
    expected = [image * np.float32([1, 0, 0]).reshape(3, 1, 1, 1)]
    size = {"output_height": 4, "output_width": 5}
    check(Call("TransformTensorBilinear", [image, matrices], size, expected).answered())


def test_coordinates_stay_in_float32_in_half_precision():
    call = matrix_around(noise((1, 9, 3)), range(9))

    def describe(op, landmarks, image):
        matrix = op(call.name, op("MUL", landmarks, 3.1), **call.options)
        return op("TransformTensorBilinear", image, matrix, output_height=4, output_width=6)

    _, plan = run_case(case(describe, (1, 9, 3), (1, 8, 8, 4)), precision="f32_f16")
    assert {operation.dtype for operation in plan.operations} == {"float32"}


@pytest.mark.parametrize(
    ("shape", "changes", "cause"),
    [
        ((1, 9, 3), {"subset_idxs": [0, 9]}, "names landmark 9, and has 9"),
        ((1, 9, 3), {"left_rotation_idx": -1}, "names landmark -1"),
        ((1, 9, 3), {"subset_idxs": []}, "subset of landmarks is empty"),
        ((1, 9, 3), {"scale_y": 0.0}, "scales are"),
        ((1, 9, 3), {"output_width": 0}, "output size is"),
        ((1, 1, 1, 27), {}, "version 1"),
    ],
)
def test_a_bad_node_is_refused(shape, changes, cause):
    options = matrix_around(noise((1, 9, 3)), range(9)).options | changes
    with pytest.raises(cld.InputError, match=cause):
        case(lambda op, x: op("Landmarks2TransformMatrix", x, **options), shape)


def test_a_users_own_definition_comes_before_a_stored_plan_of_ours():
    subject = transformed_landmarks((1, 5, 2)).case()
    cld.load(subject.model, store_plans=True)
    source = "args.dst.WriteRow(-args.src0.ReadRow(row, s), row, s);"
    cld.register_operator("TransformLandmarks", source=source, inputs=2)
    model = cld.load(subject.model, store_plans=True)
    assert np.array_equal(model.run(*subject.inputs)[0], -subject.inputs[0])
