"""Locates the cache folders."""

import os
import re
from pathlib import Path

from cl_delegate.errors import InputError

CACHE_VARIABLE = "CL_DELEGATE_CACHE_DIR"


def cache_directory(chosen: str | os.PathLike[str] | None = None) -> Path:
    if chosen is not None:
        return Path(chosen)
    if named := os.environ.get(CACHE_VARIABLE):
        return Path(absolute_folder(named, CACHE_VARIABLE))
    import platformdirs  # Not at the top: `load` imports this module before it starts the driver.

    return Path(platformdirs.user_cache_dir("cl-delegate"))


def absolute_folder(given: str | os.PathLike[str], setting: str) -> str | os.PathLike[str]:
    """Expand `~` and make the path absolute, so that a later chdir cannot move it."""
    text = os.fspath(given)
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InputError(f"{setting} must name a folder, not {given!r}")
    try:
        return given if os.path.isabs(text) else Path(text).expanduser().absolute()
    except (RuntimeError, OSError) as error:
        raise InputError(f"cannot use {text} as the {setting}: {error}") from None


def tuning_file(caches: Path, device_name: str, driver_version: str) -> Path:
    name = re.sub(r"[^\w.]+", "-", f"{device_name} {driver_version}")
    return caches / "tuning" / f"{name}.json"


def calibration_file(tuning: Path) -> Path:
    """Return the calibration that goes with a device's `tuning_file`."""
    return tuning.parent / "calibration" / tuning.name


def doctor_folder() -> Path:
    return cache_directory() / "doctor"
