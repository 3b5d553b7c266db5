import sys
from datetime import datetime

import numpy as np
from birdnetlib import Recording
from birdnetlib.analyzer import Analyzer
from birdnetlib.species import SpeciesList

recording = Recording(Analyzer(), "calls.wav", min_conf=0.01)
recording.analyze()
recording.extract_embeddings()
species = SpeciesList().return_list(lon=-120.7, lat=35.4, date=datetime(2022, 5, 10), threshold=0.5)
np.savez(
    sys.argv[1],
    detections=[found["label"] for found in recording.detections],
    confidences=[found["confidence"] for found in recording.detections],
    embeddings=[part["embeddings"] for part in recording.embeddings],
    local_species=sorted(found["scientific_name"] for found in species),
)
