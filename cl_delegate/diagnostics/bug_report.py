"""The bug report of `verify`: a failing node as a tiny model, with the inputs that fail."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

from cl_delegate import files
from cl_delegate.diagnostics.excerpts import Excerpts
from cl_delegate.diagnostics.verification import Report, verify_model
from cl_delegate.errors import Error, InputError
from cl_delegate.graph import Network
from cl_delegate.options import Options
from cl_delegate.tflite.reader import read_network


def arrays_path(model_path: Path) -> Path:
    return model_path.with_suffix(".npz")


def write_bug_report(
    path: Path, content: bytes, network: Network, report: Report, options: Options
) -> tuple[Options, bool]:
    """Write the failing nodes as a model. Return its options, and whether it fails alone too.

    A .npz file beside it holds its inputs (in0, in1, ...) and LiteRT's outputs (out0, ...).
    """
    culprit, right = report.culprit, report.right_results
    assert culprit is not None
    shapes = {value: array.shape for value, array in culprit.inputs.items()}
    model = Excerpts(content, network, dequantize=False).cut(culprit.nodes, shapes, list(right))
    arrays = {f"in{i}": array for i, array in enumerate(culprit.inputs.values())}
    arrays |= {f"out{i}": array for i, array in enumerate(right.values())}
    try:
        with files.replacing(path) as file, files.replacing(arrays_path(path)) as archive:
            file.write(model)
            np.savez_compressed(archive, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    kept = [i for i, node in enumerate(culprit.nodes) if node.index in options.float32_nodes]
    options = dataclasses.replace(options, float32_nodes=kept)
    try:
        again = verify_model(model, read_network(model), list(culprit.inputs.values()), options)
    except Error:  # For example, a forced variant may not apply to these nodes.
        return options, False
    return options, not again.passed
