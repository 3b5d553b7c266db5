"""Writes files so that neither a crash nor another process ever sees half of one."""

import contextlib
import errno
import functools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

DRAFT_PATTERN = ".cl-delegate-*.draft"


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` if the block ends well, and is removed otherwise.

    It has the permissions `mode` from its first moment, or else those of the file it replaces.
    """
    path = Path(os.path.realpath(path))  # A link keeps pointing at the file.
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    draft = path.with_name(DRAFT_PATTERN.replace("*", secrets.token_hex(8)))
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=mode or 0o666)) as file:
            if mode is None and path.exists():
                draft.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
