"""Edits model files, to make ones that the builder would not write."""

import flatbuffers
from ai_edge_litert import schema_py_generated as generated


def edited(model, edit):
    """Applies `edit`, which gets the model and its first subgraph as LiteRT's objects."""
    unpacked = generated.ModelT.InitFromPackedBuf(bytearray(model), 0)
    edit(unpacked, unpacked.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def setting(path, value):
    """Returns an edit that sets a field of the subgraph: "operators.1.builtinOptions.strideW"."""

    def edit(model, target):
        *steps, last = path.split(".")
        for step in steps:
            target = target[int(step)] if step.isdigit() else getattr(target, step)
        setattr(target, last, value)

    return edit
