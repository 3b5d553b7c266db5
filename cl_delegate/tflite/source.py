"""Reading of a model's bytes. This module avoids the operators, which are slow to import."""

import os

from cl_delegate.errors import InputError, ModelError, printable
from cl_delegate.tflite import schema

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
MAX_FILE_BYTES = 16 << 30


def content_of(source: ModelSource, origin: str | None = None) -> tuple[bytes, str]:
    """Return a model's bytes and its name for error messages: `origin`, or by default its path."""
    content, name = _read(source)
    if content[4:8] != schema.IDENTIFIER:
        raise ModelError(
            f"{origin or name} is not a .tflite model: it lacks the TFL3 identifier. "
            "Pass a file from the LiteRT or TFLite converter."
        )
    return content, origin or name


def _read(source: ModelSource) -> tuple[bytes, str]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "the model data"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path or bytes, not {type(source).__name__}")
    origin = printable(os.fsdecode(source))
    try:
        with open(source, "rb") as file:
            head = file.peek(8)[:8]
            if len(head) == 8 and head[4:] != schema.IDENTIFIER:
                return head, origin  # Read no further: it may be a video, or an endless device.
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ModelError(f"{origin} exceeds the limit of {MAX_FILE_BYTES:,} bytes")
            return file.read(), origin
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ModelError(f"cannot read {origin}: {cause}. Check the path.") from None
