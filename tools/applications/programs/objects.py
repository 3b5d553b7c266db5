import sys

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from ultralytics import YOLO, settings

settings.update({"sync": False})  # Its telemetry.
photo = Image.open(get_sample_data("grace_hopper.jpg"))
(result,) = YOLO("detector.tflite", task="detect")(photo)
boxes = result.boxes.numpy()
np.savez(sys.argv[1], boxes=boxes.xyxy, confidences=boxes.conf, classes=boxes.cls.astype(int))
