"""Extracts the code from the pages of the manual."""

import re
from pathlib import Path

import cl_delegate as cld


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def write_model_of_the_docs():
    """Writes `model.tflite`, which takes one 224 x 224 photo."""
    builder = cld.ModelBuilder()
    photo = builder.input((1, 224, 224, 3), name="photo")
    Path("model.tflite").write_bytes(builder.build({"scores": builder.op("MEAN", photo, [1, 2])}))
