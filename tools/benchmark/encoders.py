"""Transformers and other networks of today, as LiteRT's converter writes them.

The shared files are hollow, and a shared tool fills them with seeded weights.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.tflite.reader import read_network
from tools import accuracy

Arrays = list[NDArray[Any]]

FOUR = ("dinov2_small", "distilbert_128", "whisper_tiny_encoder", "convnext_tiny")
# With seeded weights its output peaks at 1e-9, which half cannot hold.
FLOAT_ONLY = "efficientnet_b0"
NAMES = (*FOUR, FLOAT_ONLY)
_VOCABULARY = 30_000


def cases(name: str, path: Path) -> list[tuple[Arrays, Arrays]]:
    """Write the model to `path`. Return two sets of inputs, with LiteRT's outputs."""
    hollow = accuracy.SHARED / "models" / "hollow" / f"{name}.hollow"
    tool = accuracy.SHARED / "tools" / "hollow.py"
    subprocess.run([sys.executable, tool, "fill", hollow, path], check=True)
    (source,), generator = read_network(path).graphs[0].inputs, np.random.default_rng(0)
    if source.dtype.kind == "f":
        inputs = generator.standard_normal((2, *source.shape), np.float32)
    else:
        inputs = generator.integers(0, _VOCABULARY, (2, *source.shape), source.dtype)
    return [([x], accuracy.run_litert(path.read_bytes(), [x])) for x in inputs]


def in_pytorch(name: str) -> tuple[Any, str]:
    """Return the network that the model was converted from, and the name of its output.

    Its weights are other random ones.
    """
    import transformers as t

    if name == "dinov2_small":
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14, "image_size": 224}
        return t.Dinov2Model(t.Dinov2Config(**sizes)), "last_hidden_state"
    if name == "distilbert_128":
        return t.DistilBertModel(t.DistilBertConfig()), "last_hidden_state"
    if name == "whisper_tiny_encoder":
        return t.WhisperModel(t.WhisperConfig()).encoder, "last_hidden_state"
    if name == "convnext_tiny":
        return t.ConvNextModel(t.ConvNextConfig()), "pooler_output"
    scaling = {"width_coefficient": 1.0, "depth_coefficient": 1.0}
    config = t.EfficientNetConfig(**scaling, hidden_dim=1280, image_size=224)
    return t.EfficientNetModel(config), "pooler_output"
