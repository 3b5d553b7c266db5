"""Reading of a model's bytes. This module avoids the operators, which are slow to import."""

import io
import os
from typing import IO

from cl_delegate.errors import InputError, ModelError, printable
from cl_delegate.tflite import schema
from cl_delegate.tflite.limits import MAX_FILE_BYTES

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
LANGUAGE_MODEL_MAGIC = b"LITERTLM"


def content_of(
    source: ModelSource, origin: str | None = None, member: str | None = None
) -> tuple[bytes, str]:
    """Return a model's bytes and its name for error messages: `origin`, or by default its path.

    If the source is a bundle, `member` names one of its models.
    """
    if member is not None and not isinstance(member, str):
        raise InputError(f"member is the name of a model in a bundle, not {member!r}")
    content, name = _read(source, member)
    if content.startswith(LANGUAGE_MODEL_MAGIC):
        raise ModelError(
            f"{origin or name} is a language model, not a .tflite model. Run it with "
            "cl_delegate.LanguageModel, `cl-delegate generate` or `cl-delegate chat`."
        )
    if content[4:8] != schema.IDENTIFIER:
        raise ModelError(
            f"{origin or name} is not a .tflite model: it lacks the TFL3 identifier. "
            "Pass a file from the LiteRT or TFLite converter."
        )
    return content, origin or name


def _read(source: ModelSource, member: str | None) -> tuple[bytes, str]:
    if isinstance(source, bytes | bytearray | memoryview):
        content, origin = bytes(source), "the model data"
        return _from_bundle(io.BytesIO(content), content[:8], origin, member) or (content, origin)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path or bytes, not {type(source).__name__}")
    origin = printable(os.fsdecode(source))
    try:
        with open(source, "rb") as file:
            head = file.peek(8)[:8]
            if bundled := _from_bundle(file, head, origin, member):
                return bundled
            if len(head) == 8 and head[4:] != schema.IDENTIFIER:
                return head, origin  # Read no further: it may be a video, or an endless device.
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ModelError(f"{origin} exceeds the limit of {MAX_FILE_BYTES:,} bytes")
            return file.read(), origin
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {origin}: {cause}. Check the path.") from None


def _from_bundle(
    file: IO[bytes], head: bytes, origin: str, member: str | None
) -> tuple[bytes, str] | None:
    """Return the member's bytes and its name, or None if the file is no bundle."""
    if head[4:] != schema.IDENTIFIER and schema.begins_a_bundle(head):
        from cl_delegate.tflite.archives import bundled_model  # zipfile is slow to import.

        return bundled_model(file, origin, member), f"{member!r} in {origin}"
    if member is not None:
        raise InputError(f"{origin} is not a bundle, so it has no member {member!r}")
    return None
