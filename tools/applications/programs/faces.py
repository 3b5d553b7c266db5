import sys

import numpy as np
from fdlite import (
    FaceDetection,
    FaceDetectionModel,
    FaceLandmark,
    IrisLandmark,
    face_detection_to_roi,
    iris_roi_from_face_landmarks,
)
from matplotlib.cbook import get_sample_data
from PIL import Image


def points(landmarks):
    return [(point.x, point.y, point.z) for point in landmarks]


photo = Image.open(get_sample_data("grace_hopper.jpg"))
faces = {kind.name.lower(): FaceDetection(kind)(photo)[0] for kind in FaceDetectionModel}
mesh = FaceLandmark()(photo, face_detection_to_roi(faces["front_camera"], photo.size))
eye = IrisLandmark()(photo, iris_roi_from_face_landmarks(mesh, photo.size)[0])
boxes = {name: face.data for name, face in faces.items()}
np.savez(sys.argv[1], **boxes, mesh=points(mesh), iris=points(eye.iris))
