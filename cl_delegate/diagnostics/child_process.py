"""Function calls in a child process, which isolates native code that crashes or hangs."""

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cl_delegate.errors import printable

_Result = TypeVar("_Result")
_QUOTED_CHARACTERS = 300


class CallFailed(Exception):
    """The function raised, crashed or took too long. The message says which."""


class ChildProcess:
    """A worker process, for a `with` block. It starts at the first call, and after each crash."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._folder.name) / "log"
        self._process: Any = None
        self._pipe: Any = None

    def __enter__(self) -> ChildProcess:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._folder.cleanup()

    def call(
        self, function: Callable[..., _Result], *arguments: Any, seconds: float | None = None
    ) -> _Result:
        """Call an importable function in the child, with a timeout, or raise CallFailed."""
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(seconds):
                self.stop()
                raise CallFailed(f"it did not finish in {seconds:g} s")
            result: _Result
            result, problem = self._pipe.recv()
        except (EOFError, OSError):
            raise CallFailed(self._cause_of_death()) from None
        if problem is not None:
            raise CallFailed(problem)
        return result

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(10)  # Time out, since a process stuck in a driver may never exit.
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # OpenCL does not survive a fork.
        self._log.write_bytes(b"")
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._log), daemon=True)
        process.start()
        theirs.close()
        self._process = process

    def _cause_of_death(self) -> str:
        self._process.join(10)
        code = self._process.exitcode
        self.stop()
        how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        last_words = printable(last_line[-_QUOTED_CHARACTERS:])
        return f"it crashed ({how})" + (f": {last_words}" if last_words else "")


def _serve(pipe: Any, log: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        os.truncate(log, 0)
        try:
            answer = function(*arguments), None
        except Exception as error:
            answer = None, printable(" ".join(str(error).split())) or repr(error)  # type: ignore[assignment]
        pipe.send(answer)
