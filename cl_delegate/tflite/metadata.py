"""Reading of what a model's file says about the model, by TFLite's metadata schema."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator, Mapping

from cl_delegate.errors import ModelError
from cl_delegate.tflite import limits, schema
from cl_delegate.tflite.archives import attached_files
from cl_delegate.tflite.table import Table, file_range

_ENTRY_NAME, _IDENTIFIER = "TFLITE_METADATA", b"M001"
_NORMALIZATION = 1  # In the union ProcessUnitOptions.
_LABEL_TYPES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS.

# The slots of the schema's tables.
_MODEL_TEXTS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
_SUBGRAPHS = 3


class _Entry(enum.IntEnum):
    NAME = 0
    BUFFER = 1


class _SubGraph(enum.IntEnum):
    INPUTS = 2
    OUTPUTS = 3


class _Tensor(enum.IntEnum):
    NAME = 0
    DESCRIPTION = 1
    PROCESS_UNITS = 4
    FILES = 6


class _ProcessUnit(enum.IntEnum):
    OPTIONS_TYPE = 0
    OPTIONS = 1


class _Normalization(enum.IntEnum):
    MEAN = 0
    STD = 1


class _File(enum.IntEnum):
    NAME = 0
    TYPE = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorMetadata:
    """Holds what the file says about an input or an output. What it does not say is empty.

    A model wants `(x - mean) / std`, where each has one number, or one for each channel.
    """

    name: str = ""
    description: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    labels: tuple[str, ...] = dataclasses.field(default=(), repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metadata:
    """Holds what a model's file says about it. What it does not say is empty.

    `inputs` and `outputs` have an entry for each of the model's, and `files` the attached files.
    """

    name: str = ""
    description: str = ""
    version: str = ""
    author: str = ""
    license: str = ""
    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)


def empty_metadata(inputs: int, outputs: int) -> Metadata:
    return Metadata(inputs=(TensorMetadata(),) * inputs, outputs=(TensorMetadata(),) * outputs)


def read_metadata(content: bytes, inputs: int, outputs: int) -> Metadata:
    """Read the metadata of a model whose main graph has so many inputs and outputs."""
    try:
        return _Reader(content).metadata(inputs, outputs)
    except ModelError as error:
        raise ModelError(f"the model's metadata cannot be read: {error}") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._files = content, attached_files(content)
        self._label_budget = limits.description_budget(len(content))

    def metadata(self, inputs: int, outputs: int) -> Metadata:
        if (root := next(self._roots(), None)) is None:
            return dataclasses.replace(empty_metadata(inputs, outputs), files=self._files)
        main = next(iter(root.tables(_SUBGRAPHS)), None)
        return Metadata(
            **{field: root.string(slot) for field, slot in _MODEL_TEXTS.items()},
            inputs=self._tensors(main.tables(_SubGraph.INPUTS) if main else [], inputs, "inputs"),
            outputs=self._tensors(
                main.tables(_SubGraph.OUTPUTS) if main else [], outputs, "outputs"
            ),
            files=self._files,
        )

    def _roots(self) -> Iterator[Table]:
        model = Table.root(self._content)
        for entry in model.tables(schema.Model.METADATA):
            if entry.string(_Entry.NAME) != _ENTRY_NAME:
                continue
            buffers, index = model.tables(schema.Model.BUFFERS), entry.scalar(_Entry.BUFFER, "I")
            if index >= len(buffers):
                raise ModelError(f"it refers to buffer {index}, and the model has {len(buffers)}")
            buffer = buffers[index]
            if (offset := buffer.scalar(schema.Buffer.OFFSET, "Q")) > 1:
                size = buffer.scalar(schema.Buffer.SIZE, "Q")
                stored = bytes(file_range(self._content, offset, size))
            else:
                stored = buffer.data(schema.Buffer.DATA).tobytes()
            if stored[4:8] != _IDENTIFIER:
                raise ModelError(f"it lacks the {_IDENTIFIER.decode()} identifier")
            yield Table.root(stored)

    def _tensors(self, tables: list[Table], count: int, role: str) -> tuple[TensorMetadata, ...]:
        if tables and len(tables) != count:  # They are matched by position alone.
            raise ModelError(f"it describes {len(tables)} {role}, and the model has {count}")
        return tuple(map(self._tensor, tables)) or (TensorMetadata(),) * count

    def _tensor(self, table: Table) -> TensorMetadata:
        mean = std = tuple[float, ...]()
        for unit in table.tables(_Tensor.PROCESS_UNITS):
            is_normalization = unit.scalar(_ProcessUnit.OPTIONS_TYPE, "B") == _NORMALIZATION
            if is_normalization and (options := unit.table(_ProcessUnit.OPTIONS)):
                mean, std = (tuple(options.vector(slot, "f").tolist()) for slot in _Normalization)
        return TensorMetadata(
            name=table.string(_Tensor.NAME),
            description=table.string(_Tensor.DESCRIPTION),
            mean=mean,
            std=std,
            labels=self._labels(table.tables(_Tensor.FILES)),
        )

    def _labels(self, files: list[Table]) -> tuple[str, ...]:
        """Return the lines of the first label file that is attached. Others are translations."""
        for file in files:
            content = self._files.get(file.string(_File.NAME))
            if content is not None and file.scalar(_File.TYPE, "b") in _LABEL_TYPES:
                self._label_budget.spend(len(content))
                lines = content.rstrip(b"\r\n").splitlines()
                return tuple(line.decode("utf-8-sig", "replace") for line in lines)
        return ()
