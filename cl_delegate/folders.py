"""Where the caches are."""

import os
import re
from pathlib import Path

import platformdirs


def cache_directory(chosen: str | os.PathLike[str] | None = None) -> Path:
    if chosen is None:
        chosen = os.environ.get("CL_DELEGATE_CACHE_DIR") or None
    return Path(platformdirs.user_cache_dir("cl-delegate") if chosen is None else chosen)


def tuning_file(caches: Path, device_name: str, driver_version: str) -> Path:
    name = re.sub(r"[^\w.]+", "-", f"{device_name} {driver_version}")
    return caches / "tuning" / f"{name}.json"


def doctor_folder() -> Path:
    return cache_directory() / "doctor"
