"""Classifies a photo with a pretrained ResNet-18, written as .tflite on the way.

    python examples/classify_photo.py [PHOTO]

The weights are timm's (Apache-2.0), from Hugging Face. The default photo is scikit-image's cat, by
Stefan van der Walt (CC0). It needs the `demo` extra.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import networks
import numpy as np
from numpy.typing import NDArray
from numpy_network import NumpyBuilder
from PIL import Image, ImageOps

import cl_delegate as cld

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"
LABELS_REPOSITORY = "microsoft/resnet-50"
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255


def download() -> tuple[networks.Weights, dict[str, str]]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    state = load_file(hf_hub_download(WEIGHTS_REPOSITORY, "model.safetensors"))
    config = Path(hf_hub_download(LABELS_REPOSITORY, "config.json"))

    def weights(name: str, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
        if name == "fc":
            return state["fc.weight"], state["fc.bias"]
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        return state[f"{name}.weight"] * scale[:, None, None, None], bias

    return weights, json.loads(config.read_text(encoding="utf-8"))["id2label"]


def read_photo(path: str | None) -> NDArray[np.float32]:
    if path is None:
        from skimage import data

        photo = Image.fromarray(data.chelsea())
    else:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, (224, 224), Image.Resampling.BICUBIC), np.float32)
    return ((pixels - MEAN) / STD)[None]


def main() -> None:
    photo = read_photo(sys.argv[1] if len(sys.argv) > 1 else None)
    try:
        weights, labels = download()
    except Exception as error:  # The hub's client raises many exception types.
        print(
            f"Hugging Face cannot be reached ({type(error).__name__}), so the weights are seeded."
        )
        weights, labels = networks.seeded_weights, None

    print("Building the kernels...", flush=True)
    with cld.load(networks.write_model(networks.resnet18, weights)) as model:
        times = []
        for _ in range(6):
            start = time.perf_counter()
            (logits,) = model.run(photo)
            times.append(time.perf_counter() - start)

    if labels is None:
        expected = networks.resnet18(NumpyBuilder(), photo, weights)
        error = np.abs(logits - expected).max() / np.abs(expected).max()
        if not error <= 1e-4:
            sys.exit(f"The result is wrong: it differs from numpy's by {error:.1e} of its peak.")
        print(f"The result is right: it differs from numpy's by {error:.1e} of its peak.")
    else:
        scores = np.exp(logits[0] - logits.max())
        for index in np.argsort(-scores)[:5]:
            print(f"{scores[index] / scores.sum():.3f}  {labels[str(index)]}")
    print(f"ResNet-18 took {1e3 * statistics.median(times[1:]):.2f} ms on {model.device.name}.")


if __name__ == "__main__":
    try:
        main()
    except (cld.Error, OSError) as error:
        sys.exit(f"Error: {error}")
