"""Records the features that failed when `cl-delegate doctor` last ran, for each device and driver.

A feature is one of the names here, a built-in function or a family of them, a storage, a variant,
or a form of one of the last two, such as "matmul in half". Users keep these files, so a change of
what those names mean needs a new FORMAT.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import pyopencl

from cl_delegate import files
from cl_delegate.driver.call_graph import called_functions
from cl_delegate.errors import DeviceError, InputError, printable
from cl_delegate.folders import doctor_folder

FORMAT = 1
BASICS, HALF, INT64 = "basic kernels", "half precision", "64-bit integers"
VENDOR_KERNELS, CHAINING, VENDOR_CHAINING = "vendor kernels", "chaining", "vendor chaining"
QUANTIZED, COMMAND_BUFFERS = "quantized kernels", "command buffers"
FUNCTION = "the function "  # Followed by the name of a built-in one.
IN_HALF, IN_INTEGERS, WITH_INT8_WEIGHTS = "in half", "in integers", "with int8 weights"

_log = logging.getLogger("cl_delegate")
_ignored = False


def refusal(device_name: str, feature: str) -> str:
    return (
        f"`cl-delegate doctor` found a fault in {feature} on {device_name}. Run it again if the "
        "cause may be gone."
    )


def require_sound_functions(device_name: str, failed: frozenset[str], source: str) -> None:
    """Raise if a program calls a built-in function that is among the failed features."""
    if faulty := {name.removeprefix(FUNCTION) for name in failed if name.startswith(FUNCTION)}:
        for name in sorted(faulty & called_functions(source)):
            raise DeviceError(refusal(device_name, FUNCTION + name))


def ignore_records() -> None:
    """Disregard earlier findings in this process, so that it can check every feature again."""
    global _ignored
    _ignored = True


def record_path(device: pyopencl.Device) -> Path:
    identity = device.name, device.version, device.driver_version, device.platform.version
    name = re.sub(r"\W+", "-", device.name.strip(), flags=re.ASCII)[:60]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return doctor_folder() / f"{name}-{digest}.json"


def failed_features(device: pyopencl.Device) -> frozenset[str]:
    path = record_path(device)
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']!r}, from another release")
        return frozenset(() if _ignored else record["failed"].keys())
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = printable(repr(error))
        _log.warning("cannot use %s (%s); run `cl-delegate doctor` again", path, cause)
    return frozenset()


def remember(path: Path, failures: Mapping[str, str]) -> None:
    """Replace the record. A device without failures has none."""
    try:
        if failures:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path) as file:
                file.write(json.dumps({"format": FORMAT, "failed": failures}, indent=1).encode())
        elif path.exists():
            path.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
