"""Builds plugin.c into a shared library, once for each installation."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cl_delegate import files
from cl_delegate.driver.cache_files import key_of
from cl_delegate.errors import InputError, UnsupportedError
from cl_delegate.folders import CACHE_VARIABLE, cache_directory

_SOURCE = Path(__file__).with_name("plugin.c")
_OTHER_WAYS = "cld.GpuDelegate and `python -m cl_delegate.patch` work without the library."


def plugin_path() -> str:
    """Return the path of the library for LiteRT's `load_delegate`. The first call compiles it."""
    if sys.platform == "win32":
        raise UnsupportedError(f"the plug-in library cannot be built on Windows. {_OTHER_WAYS}")
    settings = {
        "PYTHON_EXECUTABLE": "L" + _c_string(map(ord, sys.executable)),
        "PYTHON_LIBRARY": _c_string(os.fsencode(python_library())),
        "PACKAGE_PARENT": _c_string(os.fsencode(Path(__file__).absolute().parents[3])),
    }
    key = key_of(_SOURCE.read_bytes(), settings, sysconfig.get_platform())
    path = cache_directory() / "plugin" / key[:16] / "libcl_delegate.so"
    if not path.is_file():
        content = _compile(settings)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path, 0o755) as file:
                file.write(content)
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}. Set {CACHE_VARIABLE} to a writable folder."
            ) from None
    return str(path)


def python_library() -> str:
    """Return the path of this Python's shared library, which may not be installed."""
    setting = sysconfig.get_config_var
    suffix = ".dylib" if sys.platform == "darwin" else ".so.1.0"
    return os.path.join(setting("LIBDIR") or "", f"libpython{setting('LDVERSION')}{suffix}")


def _compile(settings: dict[str, str]) -> bytes:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise UnsupportedError(
            f"the plug-in library is built once with a C compiler, and `{compiler[0]}` was not "
            "found. Install one (`apt install gcc libc6-dev` on Debian and Ubuntu), or name it in "
            f"the variable CC. {_OTHER_WAYS}"
        )
    defines = [f"-D{name}={text}" for name, text in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "library")
        command = [*compiler, "-shared", "-fPIC", "-O1", *defines, str(_SOURCE), "-o", str(output)]
        result = subprocess.run(
            [*command, "-pthread", "-ldl"], capture_output=True, errors="replace", check=False
        )
        if result.returncode or not output.exists():
            raise UnsupportedError(
                f"`{compiler[0]}` could not build the plug-in library. It needs the C library's "
                f"headers (`apt install libc6-dev`). {_OTHER_WAYS}\n{result.stderr}".strip()
            )
        return output.read_bytes()


def _c_string(characters: Iterable[int]) -> str:
    return '"' + "".join(f"\\x{character:x}" for character in characters) + '"'
