import sys

import numpy as np
import openwakeword
from openwakeword.utils import bulk_predict


def scores(frames):
    return np.array([[frame[word] for word in sorted(frame)] for frame in frames], np.float32)


np.random.seed(0)  # A model starts from the features of random noise.
model = openwakeword.Model(inference_framework="tflite")
streamed = scores(model.predict_clip("voice.wav"))
# This builds its models and then forks.
clips = ["voice.wav", "quiet_voice.wav"]
bulk = bulk_predict(clips, ["alexa", "timer"], ncpu=2, inference_framework="tflite")
np.savez(
    sys.argv[1],
    scores=streamed,
    features=model.preprocessor.get_features(40),
    bulk_predict=[scores(bulk[clip]) for clip in clips],
)
