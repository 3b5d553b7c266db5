"""Writes files so that neither a crash nor another process ever sees half of one."""

import contextlib
import errno
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

DRAFT_PATTERN = ".cl-delegate-*.draft"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends well, and else vanishes."""
    path = Path(os.path.realpath(path))  # A link keeps pointing at the file.
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    draft = path.with_name(DRAFT_PATTERN.replace("*", secrets.token_hex(8)))
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Keeps others that ask out of `folder`, where the system can lock one. Death unlocks it."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
