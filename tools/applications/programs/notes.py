import sys

import numpy as np
from basic_pitch.inference import predict

activations, _, notes = predict("melody.wav")
np.savez(sys.argv[1], **activations, notes=sorted(note[:4] for note in notes))
