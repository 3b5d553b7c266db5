"""Finds a face and its 468 landmarks without leaving the device, and draws them.

    python examples/face_landmarks.py face_detection_short_range.tflite face_landmark.tflite \\
        photo.jpg landmarks.png

Kernels of this program's own prepare the photo, choose the detector's best box and crop it. The
two models are MediaPipe's.
"""

import sys
from typing import Any

import numpy as np
import pyopencl
import pyopencl.array
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import cl_delegate as cld

# A square is its centre (x, y) and its side, in the photo's pixels, and then a score.
KERNELS = """
float3 pixel(__global const uchar* photo, int2 size, int2 at) {
  const bool inside = all(at >= 0) && all(at < size);
  return inside ? convert_float3(vload3(at.y * size.x + at.x, photo)) : (float3)(0.0f);
}

// Samples a square of the photo, scaled to lowest..1. Sixteen samples a pixel smooth a reduction.
__kernel void crop(__global const uchar* photo, int2 size, __global const float4* square,
                   float lowest, __global float* dst) {
  const int x = get_global_id(0), y = get_global_id(1), side = get_global_size(0);
  float3 sum = 0.0f;
  for (int i = 0; i < 16; ++i) {
    const float2 within = ((float2)(x, y) + ((float2)(i % 4, i / 4) + 0.5f) / 4) / side - 0.5f;
    sum += pixel(photo, size, convert_int2_rtn(square->xy + within * square->z));
  }
  vstore3(lowest + sum / (16 * 255.0f) * (1.0f - lowest), y * side + x, dst);
}

// The detector has 2 anchors in each cell of a 16 x 16 grid, then 6 in each of an 8 x 8 one.
__kernel void best_face(__global const float* boxes, __global const float* logits, int anchors,
                        __global const float4* view, __global float4* face) {
  int best = 0;
  for (int i = 1; i < anchors; ++i) best = logits[i] > logits[best] ? i : best;
  const int grid = best < 512 ? 16 : 8, cell = best < 512 ? best / 2 : (best - 512) / 6;
  const float4 box = vload4(4 * best, boxes) / 128;
  const float2 centre = ((float2)(cell % grid, cell / grid) + 0.5f) / grid + box.xy;
  *face = (float4)(view->xy + (centre - 0.5f) * view->z, 1.5f * fmax(box.z, box.w) * view->z,
                   1.0f / (1.0f + exp(-logits[best])));
}
"""


def find_landmarks(
    detector: cld.Model, landmarker: cld.Model, pixels: NDArray[np.uint8]
) -> tuple[NDArray[Any], float]:
    """Return the landmarks, as (x, y) in the photo's pixels, and the detector's score."""
    height, width, _ = pixels.shape
    photo = cld.tensor(pixels).data_to_gpu()
    queue = photo.queue  # Commands on it run in order with the models' own.
    program = pyopencl.Program(queue.context, KERNELS).build()
    crop, best_face = (pyopencl.Kernel(program, name) for name in ("crop", "best_face"))

    def cropped(square: pyopencl.array.Array, model: cld.Model, lowest: float) -> Any:
        result = pyopencl.array.empty(queue, model.inputs[0].shape, np.float32)
        size = np.array([width, height], np.int32)
        crop(
            queue,
            result.shape[1:3],
            None,
            photo.buffer,
            size,
            square.data,
            np.float32(lowest),
            result.data,
        )
        return result

    whole = np.array([width / 2, height / 2, max(width, height), 0], np.float32)
    view, face = pyopencl.array.to_device(queue, whole), pyopencl.array.empty(queue, 4, np.float32)
    boxes, logits = (
        y.data_to_gpu() for y in detector.run(cropped(view, detector, -1), keep_on_gpu=True)
    )
    with photo.tensor_ref, boxes.tensor_ref, logits.tensor_ref:
        anchors = np.int32(logits.buf_size // 4)
        best_face(queue, (1,), None, boxes.buffer, logits.buffer, anchors, view.data, face.data)
        points = landmarker.run(cropped(face, landmarker, 0))[0].reshape(-1, 3)[:, :2]
    x, y, side, score = face.get()
    return (points / landmarker.inputs[0].shape[1] - 0.5) * side + (x, y), float(score)


def main(detector: str, landmarker: str, photo: str, result: str) -> None:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    points, score = find_landmarks(cld.load(detector), cld.load(landmarker), np.asarray(image))
    if score < 0.5:
        sys.exit(f"No face was found: the best score is {score:.2f}.")
    pen = ImageDraw.Draw(image)
    for x, y in points:
        pen.ellipse((x - 1, y - 1, x + 1, y + 1), fill="lime")
    image.save(result)
    print(f"Drew {len(points)} landmarks of a face with the score {score:.2f} to {result}.")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
