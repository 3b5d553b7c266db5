"""Adds metadata and attached files to a model, and writes bundles."""

import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as litert


def zipped(files, start=b"", method=zipfile.ZIP_STORED):
    file = io.BytesIO(start)
    with zipfile.ZipFile(file, "a", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def _write(builder, item):
    """Writes a dict as a table by slot, and a list as a vector of tables."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(builder, entry) for entry in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {slot: _write(builder, v) for slot, v in item.items() if not isinstance(v, int)}
    builder.StartObject(8)
    for slot, value in item.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, value, 0)
    return builder.EndObject()


def scaled_by(mean, std):
    return {0: "image", 4: [{0: 1, 1: {0: np.float32(mean), 1: np.float32(std)}}]}


def labelled_by(*names):
    return {6: [{0: "readme", 2: 1}, *({0: name, 2: 2} for name in names)]}


def described(model, inputs, outputs, files=None):
    builder = flatbuffers.Builder()
    root = {0: "Colours", 3: [{2: inputs, 3: outputs}], 5: "MIT"}
    builder.Finish(_write(builder, root), b"M001")
    tree, entry = litert.ModelT.InitFromPackedBuf(model), litert.MetadataT()
    tree.buffers.append(litert.BufferT())
    tree.buffers[-1].data = np.frombuffer(builder.Output(), np.uint8)
    entry.name, entry.buffer, tree.metadata = "TFLITE_METADATA", len(tree.buffers) - 1, [entry]
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return zipped(files, bytes(builder.Output())) if files else bytes(builder.Output())
